"""A small random model of each family and layout, against transformers."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest
import torch
from models import FAMILIES, each_family, random_rows, write_model
from oracle import Oracle, assert_matches, assert_same_search, check_16_bits, check_fp32
from support import evaluate, write_rows, zero3

# The longest passes position 257, which bf16 cannot tell from 256.
LONG_ROWS = [(300, 70), (2, 1), (37, 5), (9, 30), (65, 3)]
MIXED_ROWS = [(2, 4), (9, 7), (1, 1), (70, 12), (23, 2), (5, 5), (14, 9)]
BEAMS = {"num_beams": 3, "num_return_sequences": 2, "max_new_tokens": 16}


@dataclass
class Family:
    config: dict
    folder: Path
    oracle: Oracle

    @cached_property
    def generated(self):
        rows = random_rows(MIXED_ROWS, self.config)
        return rows, self.oracle.evaluate(rows, max_new_tokens=16), [self.oracle.search(row, **BEAMS) for row in rows]


@pytest.fixture(scope="module", params=each_family())
def family(request, tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp(request.param), FAMILIES[request.param])
    return Family(FAMILIES[request.param], folder, Oracle(folder))


def probed_rows(lengths, config):
    """mBART's pass starts from the last label and its decoding from the start token, so here they are the same."""
    rows = random_rows(lengths, config)
    for row in rows if config["model_type"] == "mbart" else []:
        row["labels"] = [max(label, 2) for label in row["labels"]] + [config["decoder_start_token_id"]]  # 1 is padding
    return rows


def test_logits(tmp_path, family, device):
    rows = probed_rows(LONG_ROWS, family.config)
    exact = family.oracle.logits(rows)
    check_fp32(tmp_path, family.folder, rows, exact, device=device)
    for name in ("bf16", "fp16"):
        check_16_bits(tmp_path, family.folder, rows, exact, name, device)


@pytest.mark.parametrize("ranks", [1, 3])
def test_greedy_and_beam_tokens(tmp_path, family, device, ranks):
    rows, greedy, beams = family.generated
    assert len(set(map(tuple, greedy.tokens))) > 1
    job = {
        "model_name_or_path": family.folder,
        "validation_file": write_rows(tmp_path / "rows.jsonl", rows),
        "predict_with_generate": True,
        "per_device_eval_batch_size": 4,
        "device": device,
        "num_ranks": ranks,
    }
    assert_matches(evaluate(tmp_path, **job, max_new_tokens=16), greedy)
    budget = zero3(max_live_parameters=family.oracle.model.num_parameters() // 2)
    outputs = evaluate(tmp_path, **job, **BEAMS, deepspeed=budget)
    assert_same_search(outputs, beams)
    assert outputs.report["trace_invalidations"] == 0
    assert outputs.report["graphs"] > 0 or device == "cpu"


def test_sharded_logits_from_a_folder_that_transformers_5_saved(tmp_path, family):
    family.oracle.model.save_pretrained(tmp_path / "saved", max_shard_size="200KB")
    rows = probed_rows(LONG_ROWS[2:], family.config)
    check_fp32(tmp_path, tmp_path / "saved", rows, family.oracle.logits(rows), 3, device="cpu", deepspeed=zero3())


REAL_WIDTHS = {
    "gptj": {"n_embd": 4096, "n_head": 16, "rotary_dim": 64, "vocab_size": 50400},
    "falcon-7b": {"hidden_size": 4544, "num_attention_heads": 71, "vocab_size": 65024},
    "llama3": {"hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8, "intermediate_size": 14336}
    | {"vocab_size": 128256, "tie_word_embeddings": False},
    "bart": {"d_model": 1024, "vocab_size": 50264}
    | {
        f"{stack}_{key}": value
        for stack in ("encoder", "decoder")
        for key, value in [("attention_heads", 16), ("ffn_dim", 4096), ("layers", 12)]
    },
}


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", REAL_WIDTHS)
def test_at_real_widths(tmp_path, name):
    config = FAMILIES[name] | REAL_WIDTHS[name]
    model = write_model(tmp_path / "model", config, torch.bfloat16, device="cuda")
    oracle = Oracle(model, device="cuda")
    rows = random_rows(LONG_ROWS, config)
    exact = oracle.logits(rows)
    check_fp32(tmp_path, model, rows, exact, device="cuda")
    for precision, batch_size in (("bf16", 1), ("fp16", 5)):
        check_16_bits(tmp_path, model, rows, exact, precision, "cuda", per_device_eval_batch_size=batch_size)
    rows = random_rows(MIXED_ROWS, config)
    settings = BEAMS | {"no_repeat_ngram_size": 2}
    keys = {"model_name_or_path": model, "validation_file": write_rows(tmp_path / "rows.jsonl", rows), "num_ranks": 1}
    outputs = evaluate(tmp_path, **keys, **settings, predict_with_generate=True, device="cuda")
    assert_same_search(outputs, [oracle.search(row, **settings) for row in rows])
    shutil.rmtree(model)
