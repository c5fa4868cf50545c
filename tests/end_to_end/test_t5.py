"""Random T5 models against transformers: logits, tokens and the loss, on each device."""

import shutil

import pytest
import torch
from models import TINY, random_rows, write_model
from oracle import Oracle, assert_matches, check_16_bits, check_fp32
from support import evaluate, write_rows, zero3

# Sizes that the tensor-core kernels take.
ALIGNED = TINY | {"d_model": 128, "d_kv": 64, "num_heads": 3, "d_ff": 264, "vocab_size": 3000}
T0_3B = TINY | {
    "vocab_size": 32128,
    "d_model": 2048,
    "d_kv": 64,
    "num_heads": 32,
    "d_ff": 5120,
    "num_layers": 24,
    "num_decoder_layers": 24,
    "relative_attention_num_buckets": 32,
    "relative_attention_max_distance": 128,
}
VARIANTS = {
    "original": (TINY | {"feed_forward_proj": "relu", "tie_word_embeddings": True}, torch.float32, 1),
    "v1.1-in-3-files": (TINY, torch.float32, 3),
    "fp16-on-disk": (TINY | {"feed_forward_proj": "gelu", "num_decoder_layers": 1}, torch.float16, 2),
    "bf16-on-disk": (TINY | {"feed_forward_proj": "gated-silu", "num_decoder_layers": 4}, torch.bfloat16, 1),
    "aligned": (ALIGNED | {"layer_norm_epsilon": 1e-3, "decoder_start_token_id": 77}, torch.float32, 1),
}
LENGTHS = [(150, 70), (1, 1), (37, 5), (8, 30), (64, 3)]


@pytest.mark.parametrize("variant", VARIANTS)
def test_fp32_logits_tokens_and_loss(tmp_path, device, variant):
    config, dtype, files = VARIANTS[variant]
    model = write_model(tmp_path / "model", config, dtype, files)
    rows = random_rows(LENGTHS, config)
    oracle = Oracle(model)
    assert torch.equal(oracle.model.lm_head.weight, oracle.model.shared.weight) == config["tie_word_embeddings"]

    check_fp32(tmp_path, model, rows, oracle.logits(rows), device=device)
    job = {"model_name_or_path": model, "validation_file": write_rows(tmp_path / "rows.jsonl", rows), "device": device}
    outputs = evaluate(tmp_path / "out", **job, predict_with_generate=True, max_new_tokens=40, num_ranks=1)
    assert_matches(outputs, oracle.evaluate(rows, max_new_tokens=40))
    assert outputs.report["device"] == device
    shapes = len({len(tokens) for tokens in outputs.tokens})  # the batch shrinks when a row ends
    assert outputs.report["graphs"] == (shapes if device == "cuda" else 0)


@pytest.mark.parametrize("ranks", [2, 3])
def test_sharded_logits(tmp_path, tiny, device, ranks):
    keys = {"device": device, "deepspeed": zero3(max_live_parameters=40_000)}
    rows = tiny.rows[:4]
    check_fp32(tmp_path, tiny.folder, rows, tiny.oracle.logits(rows), ranks, **keys)


@pytest.mark.parametrize("batch_size", [1, 5, 20])
@pytest.mark.parametrize("config", [TINY, ALIGNED], ids=["unaligned", "aligned"])
def test_bf16_is_as_accurate_as_transformers(tmp_path, device, config, batch_size):
    model = write_model(tmp_path / "model", config)
    rows = random_rows(LENGTHS * 4, config)
    check_16_bits(
        tmp_path, model, rows, Oracle(model).logits(rows), "bf16", device, per_device_eval_batch_size=batch_size
    )


@pytest.mark.parametrize("config", [VARIANTS["original"][0], TINY], ids=["tied", "untied"])
def test_a_folder_that_transformers_saved(tmp_path, config):
    oracle = Oracle(write_model(tmp_path / "first", config))
    oracle.model.save_pretrained(tmp_path / "saved", max_shard_size="300KB")
    rows = random_rows(LENGTHS, config)
    check_fp32(tmp_path, tmp_path / "saved", rows, oracle.logits(rows), device="cpu")


@pytest.mark.parametrize(
    "settings",
    [
        {"max_length": 6},
        {"max_new_tokens": 1},
        {"max_new_tokens": 14, "min_new_tokens": 9},
        {"max_length": 14, "min_length": 9},
        {"max_new_tokens": 12, "eos_token_id": list(range(500, 700))},
        {"max_new_tokens": 5, "decoder_start_token_id": 321},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_generation_settings(tmp_path, tiny, settings):
    outputs = evaluate(tmp_path, **tiny.job | {"max_new_tokens": None} | settings)
    assert outputs.tokens == tiny.oracle.generate(tiny.rows, **settings)
    ends = settings.get("eos_token_id", TINY["eos_token_id"])
    assert [row["finish_reason"] for row in outputs.predictions] == [
        "eos" if tokens[-1] in ends else "length" for tokens in outputs.tokens
    ]
    assert outputs.metrics["eval_gen_len"] == pytest.approx(sum(map(len, outputs.tokens)) / len(tiny.rows))


def test_the_checkpoints_generation_settings_apply(tmp_path, tiny):
    model = shutil.copytree(tiny.folder, tmp_path / "model")
    (model / "generation_config.json").write_text(
        '{"max_length": 9, "min_length": 4, "decoder_start_token_id": 0, "eos_token_id": [3, 4, 5, 6, 7, 8, 9]}'
    )
    outputs = evaluate(tmp_path / "out", **tiny.job | {"model_name_or_path": model, "max_new_tokens": None})
    assert outputs.tokens == Oracle(model).generate(tiny.rows)


def test_padding_and_ignored_labels(tmp_path, tiny):
    rows = [row | {"labels": [-100 if i % 3 == 1 else id for i, id in enumerate(row["labels"])]} for row in tiny.rows]
    rows[1]["labels"] = [-100]
    padded = [
        {
            "input_ids": [0, 0, *row["input_ids"], 0],
            "attention_mask": [0, 0, *[1] * len(row["input_ids"]), 0],
            "labels": row["labels"] + [-100] * 3,
        }
        for row in rows
    ]
    outputs = evaluate(tmp_path, **tiny.job | {"validation_file": write_rows(tmp_path / "rows.jsonl", padded)})
    assert_matches(outputs, tiny.oracle.evaluate(rows, max_new_tokens=20))


def test_the_loss_alone(tmp_path, tiny):
    outputs = evaluate(tmp_path, **tiny.job | {"predict_with_generate": False})
    assert abs(outputs.metrics["eval_loss"] - tiny.expected.loss) < 1e-4
    assert outputs.predictions is None
    assert "eval_gen_len" not in outputs.metrics
    assert list(outputs.report["traces"]) == ["forward"]


@pytest.mark.gpu
@pytest.mark.slow
def test_at_the_size_of_t0_3b(tmp_path):
    model = write_model(tmp_path / "model", T0_3B, torch.bfloat16, files=2, device="cuda")
    rows = random_rows([(512, 128), (301, 45)], T0_3B)
    oracle = Oracle(model, device="cuda")
    exact = oracle.logits(rows)
    check_fp32(tmp_path, model, rows, exact, device="cuda")
    job = {"model_name_or_path": model, "validation_file": write_rows(tmp_path / "rows.jsonl", rows), "num_ranks": 1}
    outputs = evaluate(tmp_path / "out", **job, device="cuda", predict_with_generate=True, max_new_tokens=64)
    assert_matches(outputs, oracle.evaluate(rows, max_new_tokens=64))
    check_16_bits(tmp_path, model, rows, exact, "bf16", "cuda", per_device_eval_batch_size=1)
    shutil.rmtree(model)
