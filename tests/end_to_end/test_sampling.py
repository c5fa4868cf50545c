"""Logits processors against transformers' own, the frequencies of samples, and their reproducibility."""

import itertools
import random
from collections import Counter

import numpy
import pytest
import torch
import transformers as hf
from models import FAMILIES, random_rows, write_model
from oracle import Oracle
from support import BIN, flags, generate, run, write_rows, zero3

PROMPT = [5, 9, 7, 5, 9, 3, 5, 9]
ENDS = [2, 4]
STEPS = 6
SAMPLE = {"do_sample": True, "top_k": 0}
# Our keys, and transformers' processors given how many tokens a warper must keep.
PROCESSORS = {
    "repetition": ({"repetition_penalty": 1.3}, lambda _: [hf.RepetitionPenaltyLogitsProcessor(1.3)]),
    "ngram": ({"no_repeat_ngram_size": 3}, lambda _: [hf.NoRepeatNGramLogitsProcessor(3)]),
    "source-ngram": (
        {"encoder_no_repeat_ngram_size": 2},
        lambda _: [hf.EncoderNoRepeatNGramLogitsProcessor(2, torch.tensor([PROMPT]))],
    ),
    "bad-words": (
        {"bad_words_ids": [[2], [8], [9, 1], [5, 9, 6], [3, 9, 0]]},
        lambda _: [hf.NoBadWordsLogitsProcessor([[2], [8], [9, 1], [5, 9, 6], [3, 9, 0]], ENDS)],
    ),
    "suppress": (
        {"suppress_tokens": [1, 6], "begin_suppress_tokens": [7]},
        lambda _: [hf.SuppressTokensLogitsProcessor([1, 6]), hf.SuppressTokensAtBeginLogitsProcessor([7], len(PROMPT))],
    ),
    "forced-end": (
        {"forced_eos_token_id": [3, 6]},
        lambda _: [hf.ForcedEOSTokenLogitsProcessor(len(PROMPT) + STEPS, [3, 6])],
    ),
    "temperature": (SAMPLE | {"temperature": 0.7}, lambda _: [hf.TemperatureLogitsWarper(0.7)]),
    "top-k": (SAMPLE | {"top_k": 2}, lambda keep: [hf.TopKLogitsWarper(2, min_tokens_to_keep=keep)]),
    "top-k-by-default": ({"do_sample": True}, lambda _: [hf.TopKLogitsWarper(50)]),
    "top-p": (SAMPLE | {"top_p": 0.8}, lambda keep: [hf.TopPLogitsWarper(0.8, min_tokens_to_keep=keep)]),
    "top-p-0": (SAMPLE | {"top_p": 0}, lambda keep: [hf.TopPLogitsWarper(0, min_tokens_to_keep=keep)]),
    "min-p": (SAMPLE | {"min_p": 0.1}, lambda keep: [hf.MinPLogitsWarper(0.1, min_tokens_to_keep=keep)]),
    "typical": (SAMPLE | {"typical_p": 0.4}, lambda keep: [hf.TypicalLogitsWarper(0.4, min_tokens_to_keep=keep)]),
    "epsilon": (
        SAMPLE | {"epsilon_cutoff": 0.01},
        lambda keep: [hf.EpsilonLogitsWarper(0.01, min_tokens_to_keep=keep)],
    ),
    "eta": (SAMPLE | {"eta_cutoff": 0.02}, lambda keep: [hf.EtaLogitsWarper(0.02, min_tokens_to_keep=keep)]),
    "together": (
        SAMPLE
        | {"repetition_penalty": 0.8, "temperature": 1.5, "top_k": 300, "top_p": 0.9, "renormalize_logits": True},
        lambda _: [
            hf.RepetitionPenaltyLogitsProcessor(0.8),
            hf.TemperatureLogitsWarper(1.5),
            hf.TopKLogitsWarper(300),
            hf.TopPLogitsWarper(0.9),
            hf.LogitNormalization(),
        ],
    ),
}


def make_job(folder, vocabulary, rows):
    write_model(folder, FAMILIES["llama"] | {"vocab_size": vocabulary, "eos_token_id": None})
    return {"model_name_or_path": folder, "test_file": write_rows(folder / "rows.jsonl", rows), "num_ranks": 1}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return make_job(tmp_path_factory.mktemp("wide"), 5003, [{"input_ids": PROMPT}] * 2)


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    return make_job(tmp_path_factory.mktemp("narrow"), 10, [{"input_ids": PROMPT}])


@pytest.mark.parametrize("beams", [1, 2])
@pytest.mark.parametrize("name", PROCESSORS)
def test_a_processor_on_the_same_logits(tmp_path, wide, device, name, beams):
    keys, make_processors = PROCESSORS[name]
    logits = torch.randn(STEPS, 2 * beams, 5003, generator=torch.Generator().manual_seed(1)) * 2
    logits[:, :, :10] += 6  # so that rows choose the tokens that the rules are about
    logits.numpy().tofile(tmp_path / "logits")
    keys = keys | {"num_beams": beams, "eos_token_id": ENDS, "min_new_tokens": STEPS, "max_new_tokens": STEPS}
    result = run(BIN / "search_probe", *flags(wide | keys | {"device": device, "output_dir": tmp_path}))
    assert result.returncode == 0, result.stderr
    scores = torch.from_numpy(numpy.fromfile(tmp_path / "scores", numpy.float32)).view(logits.shape)
    histories = torch.from_numpy(numpy.fromfile(tmp_path / "histories", numpy.int32)).view(STEPS, 2 * beams, -1)

    processors = [hf.MinLengthLogitsProcessor(len(PROMPT) + STEPS, ENDS), *make_processors(3 if beams > 1 else 1)]
    for step in range(STEPS):
        ids = torch.cat([torch.tensor([PROMPT] * 2 * beams), histories[step, :, 1 : step + 1]], dim=1)
        expected = hf.LogitsProcessorList(processors)(ids, logits[step].log_softmax(1) if beams > 1 else logits[step])
        torch.testing.assert_close(scores[step], expected, rtol=1e-5, atol=1e-5)


def assert_frequencies(samples, probabilities):
    """A chi-square test at the 0.1% level, with rare outcomes pooled."""
    counts = Counter(samples)
    assert all(probabilities.get(outcome, 0) > 0 for outcome in counts)
    cells = {}
    for outcome, probability in probabilities.items():
        if probability > 0:
            cell = cells.setdefault(outcome if probability * len(samples) >= 5 else None, [0, 0])
            cell[0] += counts[outcome]
            cell[1] += probability * len(samples)
    assert len(cells) > 5
    statistic = sum((seen - expected) ** 2 / expected for seen, expected in cells.values())
    assert torch.special.gammaincc(torch.tensor((len(cells) - 1) / 2), torch.tensor(statistic / 2)) > 1e-3


def next_log_probabilities(oracle, ids):
    return oracle.forward({"input_ids": ids, "labels": ids}).logits[0, -1].double().log_softmax(0)


@pytest.mark.parametrize("name", ["temperature", "top-p", "typical"])
def test_frequencies_of_two_tokens(tmp_path, narrow, device, name):
    keys, make_processors = PROCESSORS[name]
    oracle = Oracle(narrow["model_name_or_path"])

    def chances(ids):
        return make_processors(1)[0](None, next_log_probabilities(oracle, ids)[None])[0].softmax(0).tolist()

    probabilities = {(a, b): p * q for a, p in enumerate(chances(PROMPT)) for b, q in enumerate(chances([*PROMPT, a]))}
    outputs = generate(tmp_path, **narrow, **keys, device=device, max_new_tokens=2, num_return_sequences=20_000)
    assert_frequencies([tuple(each["token_ids"]) for each in outputs.predictions[0]["sequences"]], probabilities)


def test_frequencies_of_beam_samples(tmp_path, narrow, device):
    """The two beams of one step are the first two draws without replacement, and each scores as transformers'."""
    scores = next_log_probabilities(Oracle(narrow["model_name_or_path"]), PROMPT) / 0.7
    p = scores.softmax(0).tolist()
    probabilities = {
        (a, b): p[a] * p[b] * (1 / (1 - p[a]) + 1 / (1 - p[b])) for a, b in itertools.combinations(range(10), 2)
    }
    job = narrow | {"test_file": write_rows(tmp_path / "rows.jsonl", [{"input_ids": PROMPT}] * 6000)}
    keys = SAMPLE | {"temperature": 0.7, "num_beams": 2, "num_return_sequences": 2, "max_new_tokens": 1}
    outputs = generate(tmp_path, **job, **keys, device=device, per_device_eval_batch_size=500)
    pairs = [tuple(sorted(each["token_ids"][0] for each in row["sequences"])) for row in outputs.predictions]
    assert_frequencies(pairs, probabilities)
    assert [row["score"] for row in outputs.predictions] == pytest.approx(
        scores[sum(outputs.tokens, [])].tolist(), rel=1e-4
    )


def test_beam_sampling_over_several_steps_is_distributed_as_transformers(tmp_path, narrow):
    keys = SAMPLE | {"num_beams": 2, "max_new_tokens": 3, "eos_token_id": 2, "temperature": 2.0}
    torch.manual_seed(0)
    model = Oracle(narrow["model_name_or_path"]).model
    theirs = model.generate(
        torch.tensor([PROMPT] * 4000), **keys, pad_token_id=2, output_scores=True, return_dict_in_generate=True
    )
    job = narrow | {"test_file": write_rows(tmp_path / "rows.jsonl", [{"input_ids": PROMPT}] * 4000)}
    outputs = generate(tmp_path, **job, **keys, device="cpu", per_device_eval_batch_size=500)
    # A two-sample Kolmogorov-Smirnov test of the best beam's score, at the 0.1% level.
    ours = torch.tensor([row["score"] for row in outputs.predictions])
    edges = ours[:, None] + 1e-4
    gap = ((ours < edges).float().mean(1) - (theirs.sequences_scores < edges).float().mean(1)).abs().max()
    assert gap < 1.95 * (2 / 4000) ** 0.5


@pytest.mark.parametrize("precision", [{}, {"bf16": True}, {"fp16": True}], ids=["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("search", [{"num_return_sequences": 2}, {"num_beams": 3}], ids=["rows", "beams"])
def test_samples_follow_the_prompt_and_the_seed_alone(tmp_path, wide, device, search, precision):
    rows = [
        {"input_ids": row["input_ids"]} for row in random_rows([(n % 7 + 1, 0) for n in range(10)], FAMILIES["llama"])
    ]
    rows.append(rows[3])

    def sample(order, **keys):
        file = write_rows(tmp_path / "rows.jsonl", [rows[i] for i in order])
        job = wide | {
            "test_file": file,
            "device": device,
            "do_sample": True,
            "top_p": 0.9,
            "per_device_eval_batch_size": 3,
        }
        outputs = generate(tmp_path, **job | search | precision | keys, max_new_tokens=10)
        return [outputs.predictions[order.index(i)] | {"index": i} for i in range(len(rows))]

    order = list(range(len(rows)))
    first = sample(order)
    assert first[3]["token_ids"] != first[10]["token_ids"]
    shuffled = random.Random(5).sample(order, len(order))
    assert shuffled.index(3) < shuffled.index(10)
    assert sample(shuffled, num_ranks=3, deepspeed=zero3(max_live_parameters=2e5)) == first
    if not precision:
        tokens = [row["token_ids"] for row in first]
        assert [row["token_ids"] for row in sample(order, per_device_eval_batch_size=1)] == tokens
        assert all(row["token_ids"] != other for row, other in zip(sample(order, seed=7), tokens, strict=True))
