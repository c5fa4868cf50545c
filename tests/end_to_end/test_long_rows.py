"""Passes of many tokens, and what saves memory in them: recomputing, offloading and chunks."""

import json

import pytest
import torch
from lora_support import as_saved
from models import FAMILIES, each_family, random_rows, write_model
from oracle import Oracle, assert_matches
from support import PARTITA, evaluate, flags, run, slow, the_error, write_rows
from test_lora_training import case_of
from test_training_families import DROPOUT, LLAMA_KEYS, first_gradients
from training_oracle import train_in_torch
from training_support import RECIPE, assert_close_tensors, assert_same_state, split, train, training_rows

SAVED = {"max_steps": 1, "save_strategy": "steps"}
LAYER_KEYS = ("num_hidden_layers", "n_layer", "num_layers", "num_decoder_layers", "encoder_layers", "decoder_layers")
NARROW = {"hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 24}
QWEN3_8B = {"model_type": "qwen3", "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36}
QWEN3_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 40960}
YARN = {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}}


def deepened(config):
    """Enough blocks for some to be offloaded."""
    config = config | {key: 6 for key in LAYER_KEYS if key in config}
    config |= {key: config[key] * 3 for key in ("layer_types", "no_rope_layers") if key in config}
    return config | ({"text_config": deepened(config["text_config"])} if "text_config" in config else {})


def job_of(folder, config, rows, **keys):
    files = {
        "model_name_or_path": write_model(folder / "model", config),
        "train_file": write_rows(folder / "rows.jsonl", rows),
    }
    return RECIPE | SAVED | files | keys


@pytest.mark.parametrize("family", each_family({"t5", "bart", "gemma2", "qwen2-moe"}))
def test_recomputing_and_offloading_change_no_bit(tmp_path, device, family):
    config = deepened(FAMILIES[family]) | DROPOUT.get(FAMILIES[family]["model_type"], LLAMA_KEYS)
    job = job_of(
        tmp_path, config, training_rows(config), device=device, bf16=True, max_steps=2, **split(1, accumulation=2)
    )
    kept = train(tmp_path / "kept", **job)
    assert kept.report["recomputed_blocks"] == 0
    for key in ("gradient_checkpointing", "activation_offloading"):
        lean = train(tmp_path / key, **job, **{key: True})
        assert lean.steps == kept.steps
        assert_same_state(kept.folder / "checkpoint-2", lean.folder / "checkpoint-2")
        assert (lean.report["offloaded_host_bytes"] > 0) == (key == "activation_offloading")


@pytest.mark.parametrize("family", ["bart", *slow("llama", "falcon-40b", "olmo2", "qwen2-moe")])
def test_an_mlp_in_chunks(tmp_path, device, family):
    config = FAMILIES[family] | DROPOUT.get(FAMILIES[family]["model_type"], LLAMA_KEYS)
    config |= {"activation_function": "gelu"} if family == "bart" else {}  # no ReLU for rounding to take across 0
    rows = random_rows([(301, 3)] * 57, config)
    job = job_of(tmp_path, config, rows, device=device, **split(1, batch=len(rows)))
    kept = train(tmp_path / "kept", **job)
    assert kept.report["pass_tokens"] > 16384
    expected = train_in_torch(job["model_name_or_path"], rows, job, len(rows))
    assert_close_tensors(first_gradients(kept), expected.first_gradients, 1e-4)
    lean = train(tmp_path / "lean", **job, gradient_checkpointing=True)
    assert_same_state(kept.folder / "checkpoint-1", lean.folder / "checkpoint-1")


def test_an_adapter_in_chunks(tmp_path, device):
    case = case_of(tmp_path, "llama", lambda config: config | NARROW, lora_dropout=0.2)
    case.rows = random_rows([(301, 0)] * 57, FAMILIES["llama"])
    job = case.job | SAVED | {"train_file": write_rows(tmp_path / "many.jsonl", case.rows), "device": device}
    trained = train(tmp_path / "out", **job, **split(1, batch=57), gradient_checkpointing=True)
    expected = case.in_peft(trained, batch=57, max_steps=1)
    assert_close_tensors(first_gradients(trained), as_saved(expected.first_gradients), 1e-4)


@pytest.mark.slow
def test_a_row_beyond_32768_tokens_trains_and_generates(tmp_path, device):
    config = FAMILIES["llama"] | NARROW | {"num_hidden_layers": 1, "max_position_embeddings": 40000}
    rows = random_rows([(33000, 0)], config)
    job = job_of(tmp_path, config, rows, device=device, **split(1, batch=1))
    # The oracle for training would hold all of attention's weights.
    model, ids = Oracle(job["model_name_or_path"]).model, torch.tensor([rows[0]["input_ids"]])
    model(input_ids=ids, labels=torch.tensor([rows[0]["labels"]])).loss.backward()
    expected = {name: each.grad for name, each in model.named_parameters()}
    assert_close_tensors(first_gradients(train(tmp_path / "out", **job)), expected, 1e-4)
    keys = {key: job[key] for key in ("model_name_or_path", "device")}
    outputs = evaluate(
        tmp_path, **keys, validation_file=job["train_file"], predict_with_generate=True, max_new_tokens=4
    )
    assert_matches(outputs, Oracle(job["model_name_or_path"]).evaluate(rows, max_new_tokens=4))


def test_one_long_row_does_not_size_every_pass(tmp_path):
    config = FAMILIES["llama"] | NARROW
    rows = random_rows([(300, 0), (9, 0)] * 3 + [(9, 0)] * 594, config)
    job = job_of(tmp_path, config, rows, device="cpu", **split(2, batch=12))
    trained = train(tmp_path / "out", **job)
    assert trained.report["pass_tokens"] < 2 * 300
    expected = train_in_torch(job["model_name_or_path"], rows, job, 12)
    assert_close_tensors(first_gradients(trained), expected.first_gradients, 1e-4)


def test_the_limit_on_a_row_is_the_models_own(tmp_path):
    def plan(config, tokens):
        (tmp_path / "config.json").write_text(json.dumps(config))
        keys = {"max_length": tokens, "per_device_train_batch_size": 1, "use_peft": True, "packing": True}
        return run(PARTITA, "plan", "sft", "--model_name_or_path", tmp_path, *flags(keys))

    assert json.loads(plan(QWEN3_8B, 131072).stdout)["pass_tokens"] < 41000
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [5] * 41000, "labels": [5] * 41000}])
    refused = run(
        PARTITA, "train", "--model_name_or_path", tmp_path, "--train_file", rows, "--output_dir", tmp_path / "out"
    )
    assert "the limit is 40960" in the_error(refused, 2)
    planned = json.loads(plan(QWEN3_8B | YARN, 131072).stdout)
    assert planned["fits"] and planned["pass_tokens"] >= 131071 and planned["offloaded_blocks"] > 0
