"""Log-probabilities: they match transformers', and have the same bits however they are computed."""

import random

import numpy
import pytest
import torch
from models import FAMILIES, has_encoder, random_rows, write_model
from oracle import Oracle
from script_support import needs_package, run_script
from support import evaluate, read_rows, write_rows, zero3

LENGTHS = [(2, 4), (9, 7), (1, 1), (70, 12), (23, 2), (5, 5), (14, 9)]
# With heads that tensor cores take, and a prompt of more than one segment of keys.
MODELS = {
    "qwen3": FAMILIES["qwen3"] | {"hidden_size": 128, "intermediate_size": 192, "head_dim": 64},
    "t5": FAMILIES["t5"] | {"d_model": 64, "d_kv": 16, "d_ff": 128, "dropout_rate": 0},
}
QUICK_FAMILIES = ["bart", "bloom", "gemma2", "gpt-oss"]
NO_DROPOUT = dict.fromkeys(
    ["dropout", "attention_dropout", "dropout_rate", "attn_pdrop", "embd_pdrop", "resid_pdrop"], 0
)


def scoring_row(has_encoder, prompt, tokens):
    if has_encoder:
        return {"input_ids": prompt, "labels": tokens}
    return {"input_ids": prompt + tokens, "labels": [-100] * len(prompt) + tokens}


def expected_logprobs(oracle, row, temperature):
    labels = torch.tensor(row["labels"][0 if oracle.has_encoder else 1 :], dtype=torch.long)
    logprobs = (oracle.logits([row])[0].double() / temperature).log_softmax(-1)
    return logprobs[labels != -100].gather(1, labels[labels != -100, None])[:, 0].tolist()


@pytest.mark.parametrize(
    ("family", "ranks", "keys"),
    [
        ("llama3", 1, {}),
        ("llama3", 3, {"do_sample": True, "temperature": 0.7, "top_k": 5, "num_return_sequences": 2}),
        ("t5", 2, {"num_beams": 3, "num_return_sequences": 2, "repetition_penalty": 1.5}),
        ("gpt2", 1, {"penalty_alpha": 0.6, "top_k": 3}),
    ],
)
def test_the_files_match_transformers(tmp_path, device, family, ranks, keys):
    model = write_model(tmp_path / "model", FAMILIES[family])
    oracle, rows = Oracle(model), random_rows(LENGTHS, FAMILIES[family])
    rows[3]["labels"] = [-100] * 3 + rows[3]["labels"][3:]
    job = {"model_name_or_path": model, "validation_file": write_rows(tmp_path / "rows.jsonl", rows), "device": device}
    outputs = evaluate(
        tmp_path, **job, **keys, num_ranks=ranks, predict_with_generate=True, max_new_tokens=9, logprobs=True
    )
    scores = read_rows(tmp_path / "scores.jsonl")
    assert [line["index"] for line in scores] == list(range(len(rows)))
    temperature = keys.get("temperature", 1)
    for row, line, prediction in zip(rows, scores, outputs.predictions, strict=True):
        assert line["logprobs"] == pytest.approx(expected_logprobs(oracle, row, temperature), rel=1e-4, abs=1e-4)
        for sequence in prediction.get("sequences", [prediction]):
            prompt = row["input_ids"][: None if oracle.has_encoder else row["labels"].count(-100) or None]
            scored = scoring_row(oracle.has_encoder, prompt, sequence["token_ids"])
            assert sequence["logprobs"] == pytest.approx(
                expected_logprobs(oracle, scored, temperature), rel=1e-4, abs=1e-4
            )


def prompts_for(config, seed=0):
    """Most begin alike, and one is long."""
    generator = random.Random(seed)

    def tokens(count):
        return [generator.randrange(20, config["vocab_size"]) for _ in range(count)]

    common = tokens(530 if config in MODELS.values() else 70)
    return [
        common[:kept] + tokens(own) for kept, own in [(999, 3), (999, 9), (0, 1), (40, 5), (0, 22), (17, 2), (33, 1)]
    ]


THREE_WAYS = """
    trainer = partita.Trainer(**given["job"])
    prompts = [{"input_ids": prompt} for prompt in given["prompts"]]
    together = trainer.generate(prompts)
    alone = [trainer.generate([prompt], per_device_eval_batch_size=1)[0] for prompt in prompts[::3]]
    rows = [
        {"input_ids": prompt, "labels": row["token_ids"]} if given["has_encoder"]
        else {"input_ids": prompt + row["token_ids"], "labels": [-100] * len(prompt) + row["token_ids"]}
        for prompt, row in zip(given["prompts"], together)
    ]
    scored = trainer.logprobs(rows)
    # A step's loss with a weight on one label is minus that label's log-probability in the training pass.
    def first_label(row):
        place = 0 if given["has_encoder"] else row["labels"].count(-100)
        return row | {"token_weights": [int(i == place) for i in range(len(row["labels"]))]}
    trained = [trainer.step([first_label(row)], learning_rate=0)["loss"] for row in rows[::3]]
    answer(trainer, {"together": together, "alone": alone, "scored": scored, "trained": trained})
"""


def bits(values):
    return numpy.asarray(values, numpy.float32).tobytes()


@needs_package
@pytest.mark.parametrize(
    ("family", "precision"),
    [(name, precision) for name in MODELS for precision in ("fp32", "bf16", "fp16")]
    + [
        pytest.param(name, "bf16", marks=[] if name in QUICK_FAMILIES else pytest.mark.slow)
        for name in FAMILIES
        if name not in MODELS
    ],
)
def test_decoding_scoring_and_training_give_the_same_bits(tmp_path, device, family, precision):
    config = MODELS.get(family, FAMILIES[family])
    write_model(tmp_path / "model", config | NO_DROPOUT)
    check_three_ways(tmp_path, config, device, precision)


def check_three_ways(tmp_path, config, device, precision):
    job = {"model_name_or_path": "model", "output_dir": "out", "do_train": True, "device": device, "logprobs": True}
    job |= {"bf16": precision == "bf16", "fp16": precision == "fp16", "min_new_tokens": 12, "max_new_tokens": 30}
    given = {
        "job": job | {"max_source_length": 600},
        "prompts": prompts_for(config),
        "has_encoder": has_encoder(config),
    }
    found = run_script(tmp_path, THREE_WAYS, given)
    decoded = [row["logprobs"] for row in found["together"]]
    assert [(row["token_ids"], row["logprobs"]) for row in found["alone"]] == [
        (row["token_ids"], row["logprobs"]) for row in found["together"][::3]
    ]
    assert list(map(bits, found["scored"])) == list(map(bits, decoded))
    assert bits(found["trained"]) == bits([-row[0] for row in decoded[::3]])


@pytest.mark.parametrize("family", MODELS)
@pytest.mark.parametrize(
    "search", [{"do_sample": True, "num_return_sequences": 2}, {"num_beams": 2}], ids=["samples", "beams"]
)
def test_the_files_do_not_depend_on_batches_ranks_or_strategy(tmp_path, device, family, search):
    check_files_alike(tmp_path, write_model(tmp_path / "model", MODELS[family]), family, search | {"device": device})


def check_files_alike(tmp_path, model, family, search):
    config = MODELS[family]
    rows = [
        {"input_ids": prompt, "labels": prompt[-9:] if family == "t5" else prompt} for prompt in prompts_for(config)
    ]
    job = {
        "model_name_or_path": model,
        "validation_file": write_rows(tmp_path / "rows.jsonl", rows),
        "bf16": True,
        "predict_with_generate": True,
        "max_new_tokens": 20,
        "logprobs": True,
        "max_source_length": 600,
    } | search
    small = zero3(max_live_parameters=0)

    def files(**keys):
        evaluate(tmp_path, **job, **keys)
        return [(tmp_path / name).read_bytes() for name in ("predictions.jsonl", "scores.jsonl")]

    expected = files(num_ranks=1, per_device_eval_batch_size=1)
    assert files(num_ranks=1, before=["env", "OMP_NUM_THREADS=3"]) == expected
    assert files(num_ranks=2, per_device_eval_batch_size=2, deepspeed=small, decode_strategy="gather") == expected
    assert files(num_ranks=3, per_device_eval_batch_size=2, deepspeed=small, decode_strategy="in_place") == expected


@pytest.mark.parametrize("seed", range(6))
def test_ranks_with_uneven_work_stay_in_step(tmp_path, seed):
    """Ranks then admit, finish and run out of rows at different steps."""
    generator = random.Random(seed)
    config = FAMILIES[generator.choice(["t5", "llama3"])]
    lengths = [(generator.choice([2, 5, 17, 60]), generator.randint(1, 9)) for _ in range(generator.randint(1, 40))]
    job = {
        "model_name_or_path": write_model(tmp_path / "model", config),
        "validation_file": write_rows(tmp_path / "rows.jsonl", random_rows(lengths, config, seed)),
    }
    job |= {
        "device": "cpu",
        "predict_with_generate": True,
        "max_new_tokens": 40,
        "do_sample": True,
        "temperature": 3,
        "top_k": 0,
        "logprobs": True,
    }
    sharding = (
        {"deepspeed": zero3(max_live_parameters=0), "decode_strategy": ["gather", "in_place"][seed % 2]}
        if seed > 1
        else {}
    )
    outputs = evaluate(
        tmp_path,
        **job,
        **sharding,
        num_ranks=generator.randint(2, 3),
        per_device_eval_batch_size=generator.randint(1, 5),
    )
    assert all(counts["invalidations"] == 0 for counts in outputs.report["traces"].values())
    assert outputs.answers == evaluate(tmp_path, **job, num_ranks=1).answers
