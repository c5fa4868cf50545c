"""Decoding strategies and their settings, against transformers."""

import json
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from models import FAMILIES, random_rows, write_model
from oracle import Oracle, assert_same_search
from support import PARTITA, REPO, flags, generate, run, slow, the_error, write_rows, zero3
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

TRANSFORMERS4 = Path(os.environ.get("PARTITA_TRANSFORMERS4", REPO / ".venv" / "transformers4"))
# With so few tokens, runs repeat and rows end often.
SMALL = {"vocab_size": 23, "eos_token_id": 2}
LENGTHS = [(2, 1), (9, 1), (1, 1), (14, 1), (5, 1), (7, 1)]


@dataclass
class Case:
    oracle: Oracle
    rows: list
    job: dict

    def check(self, folder, device="cpu", **settings):
        outputs = generate(folder, **self.job | {"device": device} | settings)
        assert_same_search(outputs, [self.oracle.search(row, **settings) for row in self.rows])
        return outputs


def make_case(folder, config):
    write_model(folder, config)
    rows = [{"input_ids": row["input_ids"]} for row in random_rows(LENGTHS, config)]
    job = {"model_name_or_path": folder, "test_file": write_rows(folder / "rows.jsonl", rows), "device": "cpu"}
    return Case(Oracle(folder), rows, job | {"num_ranks": 1})


@pytest.fixture(scope="module", params=["llama", "bart"])
def case(request, tmp_path_factory):
    config = FAMILIES[request.param] | SMALL | {"forced_eos_token_id": None, "tie_word_embeddings": True}
    return make_case(tmp_path_factory.mktemp(request.param), config)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return make_case(tmp_path_factory.mktemp("llama"), FAMILIES["llama"] | SMALL)


@pytest.mark.parametrize("early_stopping", [False, True, "never"])
@pytest.mark.parametrize("length_penalty", [-1.0, 0.0, 1.0, 2.0])
def test_when_beams_stop(tmp_path, case, device, length_penalty, early_stopping):
    settings = {"length_penalty": length_penalty, "early_stopping": early_stopping, "eos_token_id": [2, 5, 11]}
    case.check(tmp_path, device, num_beams=4, num_return_sequences=4, max_new_tokens=18, **settings)


def test_a_better_long_ending_beats_an_early_end(tmp_path, llama):
    lengths = [
        [len(tokens) for tokens in llama.check(tmp_path, num_beams=4, max_new_tokens=25, **settings).tokens]
        for settings in ({"length_penalty": 0.0}, {"length_penalty": 2.0, "early_stopping": "never"})
    ]
    assert any(short < long for short, long in zip(*lengths, strict=True))


def test_beams_that_swap_places_equal_decoding_without_a_cache(tmp_path, case, device):
    settings = {"num_beams": 5, "num_return_sequences": 5, "min_new_tokens": 30, "max_new_tokens": 30}
    outputs = generate(tmp_path, **case.job | {"device": device}, **settings)
    assert_same_search(outputs, [case.oracle.search(row, use_cache=False, **settings) for row in case.rows])


@pytest.mark.parametrize("num_beams", [1, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.7},
        {"no_repeat_ngram_size": 2, "min_new_tokens": 12},
        {"encoder_no_repeat_ngram_size": 1},
        {"bad_words_ids": [[2], [7], [3, 3], [9, 9, 9]] + [[i, i] for i in range(10, 23)]},
        {"suppress_tokens": list(range(9, 23)), "begin_suppress_tokens": [3, 4, 5, 6]},
        {"forced_bos_token_id": 8, "forced_eos_token_id": [2, 4], "begin_suppress_tokens": [3, 4, 5, 6]},
        {"min_length": 12, "max_length": 19, "eos_token_id": [2, 3, 4, 5, 6], "max_new_tokens": None},
        {"renormalize_logits": True, "repetition_penalty": 2.0, "no_repeat_ngram_size": 3},
        {"max_time": 0.0},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_constraints(tmp_path, case, device, settings, num_beams):
    case.check(tmp_path, device, **{"max_new_tokens": 15, "num_beams": num_beams} | settings)


@pytest.mark.parametrize("num_beams", [1, 3])
def test_stop_strings_inside_and_across_tokens(tmp_path, device, num_beams):
    case = make_case(tmp_path / "model", FAMILIES["llama"] | SMALL | {"eos_token_id": None})
    pieces = [*"abcdef", *(left + right for left in "abcd" for right in "abcd"), "fea"]
    stages = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, []))
    stages.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=stages)
    tokenizer.save_pretrained(tmp_path / "model")

    settings = {"stop_strings": ["fe", "ddadd", "cacac"], "max_new_tokens": 12}
    settings |= {"num_beams": num_beams, "num_return_sequences": num_beams, "length_penalty": 0.5}
    outputs = generate(tmp_path, **case.job | {"device": device}, **settings)
    assert_same_search(outputs, [case.oracle.search(row, tokenizer=tokenizer, **settings) for row in case.rows])
    sequences = [each for row in outputs.predictions for each in row.get("sequences", [row])]
    assert {each["finish_reason"] for each in sequences} == {"stop", "length"}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind is absent")
def test_long_beams_with_bans_cost_under_twice_as_much_as_plain_rows(tmp_path):
    """Counts the instructions of attention and the search. Beams swap places, which scatters their keys."""
    model = write_model(tmp_path / "model", FAMILIES["llama"] | {"num_hidden_layers": 1})

    def instructions(rows, **settings):
        counts = tmp_path / "counts"
        tool = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={counts}"]
        tool += [f"--toggle-collect=partita::cpu::{name}(*)" for name in ("attend_cached", "step_search")]
        job = {"model_name_or_path": model, "test_file": write_rows(tmp_path / "rows.jsonl", rows), "device": "cpu"}
        generate(tmp_path / "out", before=tool, **job, min_new_tokens=300, max_new_tokens=300, **settings)
        return int(re.search(r"^totals: (\d+)", counts.read_text(), re.MULTILINE)[1])

    row = {"input_ids": [20, 30, 40]}
    bans = {"no_repeat_ngram_size": 3, "encoder_no_repeat_ngram_size": 2, "bad_words_ids": [[21, 22]]}
    assert 0 < instructions([row], num_beams=4, repetition_penalty=1.1, **bans) < 2 * instructions([row] * 4)


def test_more_beams_than_tokens_in_a_candidate_list(tmp_path, llama):
    llama.check(tmp_path, num_beams=17, num_return_sequences=3, max_new_tokens=6)


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_barts_own_settings(tmp_path, device, file):
    settings = {"num_beams": 4, "no_repeat_ngram_size": 3, "forced_bos_token_id": 0, "forced_eos_token_id": 2}
    settings |= {"length_penalty": 2.0, "early_stopping": True, "min_length": 8, "max_length": 20}
    settings |= {"decoder_start_token_id": 2, "eos_token_id": 2}
    plain = make_case(tmp_path / "plain", FAMILIES["bart"] | SMALL)
    explicit = plain.check(tmp_path, device, **settings)
    model = shutil.copytree(tmp_path / "plain", tmp_path / "own")
    (model / file).write_text(json.dumps((FAMILIES["bart"] | SMALL if file == "config.json" else {}) | settings))
    job = plain.job | {"model_name_or_path": model, "device": device}
    assert generate(tmp_path, **job).predictions == explicit.predictions

    unforced = generate(tmp_path, **job, forced_bos_token_id="None")
    assert unforced.tokens == plain.oracle.generate(plain.rows, **settings | {"forced_bos_token_id": None})


def test_default_lengths(tmp_path):
    gpt2 = make_case(tmp_path / "model", FAMILIES["gpt2"] | {"n_positions": 30, "eos_token_id": None})
    assert [len(tokens) for tokens in generate(tmp_path, **gpt2.job).tokens] == [20, 20, 20, 17, 20, 20]
    message = the_error(run(PARTITA, "generate", *flags(gpt2.job | {"max_new_tokens": 20})), 2)
    assert all(word in message for word in ["line 4", "max_new_tokens is 20", "14 tokens", "30 positions"]), message


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"max_length": 9}, ["line 2", "9 tokens", "max_length is 9"]),
        ({"num_beam_groups": 2, "num_beams": 4}, ["num_beam_groups"]),
        ({"sequence_bias": [[[3], 1.0]]}, ["sequence_bias"]),
        ({"prompt_lookup_num_tokens": 3}, ["prompt_lookup_num_tokens"]),
        ({"num_return_sequences": 2}, ["num_return_sequences", "num_beams"]),
        ({"do_sample": True, "temperature": 0}, ["temperature", "do_sample"]),
        ({"do_sample": True, "top_p": 1.5}, ["top_p", "1.5"]),
        ({"bad_words_ids": [3, 4]}, ["bad_words_ids", "lists"]),
        ({"suppress_tokens": [23]}, ["suppress_tokens", "22"]),
        ({"stop_strings": "."}, ["stop_strings", "tokenizer"]),
        ({"num_beams": 1000, "per_device_eval_batch_size": 6, "early_stopping": "maybe"}, ["early_stopping"]),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_refusals(llama, settings, words):
    message = the_error(run(PARTITA, "generate", *flags(llama.job | settings)), 2)
    assert all(word in message for word in words), message


def test_a_setting_that_does_not_apply_is_reported(tmp_path, llama):
    (note,) = generate(tmp_path, **llama.job, temperature=0.5, length_penalty=2).notes
    assert note.endswith("no effect here: temperature, length_penalty")


@pytest.mark.skipif(not TRANSFORMERS4.is_dir(), reason=f"{TRANSFORMERS4} is absent")
@pytest.mark.parametrize("name", ["t5", "llama", *slow("bart", "gpt2", "opt-350m")])
def test_contrastive_search(tmp_path, device, name):
    config = FAMILIES[name] | {"eos_token_id": 2, "pad_token_id": 1, "forced_eos_token_id": None, "vocab_size": 90}
    case = make_case(tmp_path / "model", config)
    settings = {"penalty_alpha": 0.3, "top_k": 4, "max_new_tokens": 14, "no_repeat_ngram_size": 3}
    request = json.dumps([str(tmp_path / "model"), case.rows, settings])
    script = Path(__file__).with_name("contrastive_oracle.py")
    result = run(sys.executable, script, input=request, env=os.environ | {"PYTHONPATH": str(TRANSFORMERS4)})
    assert result.returncode == 0, result.stderr
    expected = json.loads(result.stdout)
    assert expected != case.oracle.generate(case.rows, max_new_tokens=14, no_repeat_ngram_size=3)
    for keys in ({}, {"num_ranks": 3, "deepspeed": zero3(max_live_parameters=1), "per_device_eval_batch_size": 4}):
        assert generate(tmp_path, **case.job | {"device": device} | keys, **settings).tokens == expected
