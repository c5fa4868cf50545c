"""Model folders as the hub has them, old and new, and numbers at the edge of a type's range."""

import json
import math
import os
import shutil

import pytest
import torch
from models import FAMILIES, TINY, random_rows, write_model
from oracle import Oracle, check_fp32
from safetensors.torch import load_file, save_file
from support import GPT2, PARTITA, evaluate, flags, model_folder, run, the_error, write_rows, zero3
from transformers import AutoTokenizer

LENGTHS = [(21, 9), (4, 13)]


def edit_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    save_file(change(weights) or weights, folder / "model.safetensors", metadata={"format": "pt"})


@pytest.mark.parametrize("name", ["bart", "gpt2", "gptj", "opt-350m", "bloom", "falcon-7b", "llama3"])
def test_names_without_the_base_prefix(tmp_path, name):
    model = write_model(tmp_path / "model", FAMILIES[name])
    rows = random_rows(LENGTHS, FAMILIES[name])
    exact = Oracle(model).logits(rows)
    edit_weights(
        model,
        lambda weights: {
            key.removeprefix("transformer.").removeprefix("model."): value for key, value in weights.items()
        },
    )
    check_fp32(tmp_path, model, rows, exact, device="cpu")


@pytest.mark.parametrize(
    ("name", "files"),
    [("bart", 1), pytest.param("opt", 1, marks=pytest.mark.slow), pytest.param("llama", 2, marks=pytest.mark.slow)],
)
def test_pytorch_model_bin_is_converted_once(tmp_path, monkeypatch, name, files):
    monkeypatch.setenv("PARTITA_CACHE", str(tmp_path / "cache"))
    model = write_model(tmp_path / "model", FAMILIES[name])
    rows = random_rows(LENGTHS, FAMILIES[name])
    job = {"model_name_or_path": model, "validation_file": write_rows(tmp_path / "rows.jsonl", rows), "device": "cpu"}
    expected = evaluate(tmp_path, **job)
    state = Oracle(model).model.state_dict()
    names = [f"pytorch_model-0000{n}-of-00002.bin" for n in (1, 2)] if files > 1 else ["pytorch_model.bin"]
    places = {key: names[index % files] for index, key in enumerate(state)}
    for file in names:
        torch.save({key: value for key, value in state.items() if places[key] == file}, model / file)
    if files > 1:
        (model / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    (model / "model.safetensors").unlink()
    before = sorted(model.iterdir())

    first = evaluate(tmp_path, **job, num_ranks=2)
    assert first.answers == expected.answers
    assert first.report["parameter_bytes"] == expected.report["parameter_bytes"]
    assert first.stderr.count("converting") == 1
    assert sorted(model.iterdir()) == before
    monkeypatch.setenv("PARTITA_PYTHON", "/no/python/is/needed")
    assert evaluate(tmp_path, **job).answers == expected.answers


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_with_code_is_refused_and_not_run(tmp_path, monkeypatch, tiny):
    monkeypatch.setenv("PARTITA_CACHE", str(tmp_path / "cache"))
    shutil.copy(tiny.folder / "config.json", tmp_path)
    torch.save({"shared.weight": MakesAFolder(tmp_path / "ran")}, tmp_path / "pytorch_model.bin")
    result = run(PARTITA, "evaluate", *flags(tiny.job | {"model_name_or_path": tmp_path}))
    assert "more than tensors" in the_error(result, 2)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["gpt2", "gptj"])
def test_an_added_pad_token_grows_the_vocabulary(tmp_path, name):
    model = write_model(tmp_path / "model", FAMILIES[name] | {"vocab_size": 50257})
    oracle = Oracle(model)
    tokenizer = AutoTokenizer.from_pretrained(model_folder(GPT2))
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    tokenizer.save_pretrained(model)
    oracle.model.resize_token_embeddings(50258, mean_resizing=False)
    for weight in (oracle.model.get_input_embeddings().weight, *oracle.model.lm_head.parameters()):
        weight.data[-1] = weight.data[:-1].mean(0)

    ids = tokenizer("One [PAD] and two[PAD][PAD] more").input_ids
    assert 50257 in ids
    rows = [{"input_ids": ids, "labels": ids}]
    for ranks in (1, 2, 3):
        check_fp32(tmp_path, model, rows, oracle.logits(rows), ranks, device="cpu", deepspeed=zero3())
    outputs = evaluate(tmp_path, model_name_or_path=model, validation_file=tmp_path / "probe.jsonl", device="cpu")
    assert "from the checkpoint's 50257 entries to the tokenizer's 50258" in outputs.notes[0]


@pytest.mark.parametrize(
    ("name", "changes", "word"),
    [
        ("llama", {"rope_scaling": {"rope_type": "axial"}}, "axial"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"num_key_value_heads": 4}, "4 key heads"),
        ("qwen2", {"layer_types": ["full_attention", "linear_attention"]}, "layer_types"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gptj", {"rotary_dim": 64}, "rotary_dim"),
        ("bart", {"normalize_before": True}, "normalize_before"),
    ],
)
def test_config_values_that_are_not_implemented(tmp_path, tiny, name, changes, word):
    (tmp_path / "config.json").write_text(json.dumps(FAMILIES[name] | changes))
    assert word in the_error(run(PARTITA, "evaluate", *flags(tiny.job | {"model_name_or_path": tmp_path})), 2)


def scaled_t5(folder, factors):
    def scale(weights):
        for name, factor in factors.items():
            weights[f"encoder.block.1.layer.1.DenseReluDense.{name}.weight"] *= factor

    edit_weights(write_model(folder, TINY), scale)
    return folder


def test_fp16_holds_a_feed_forward_output_past_its_range(tmp_path, tiny, device):
    model = scaled_t5(tmp_path / "model", {"wi_1": 100, "wo": 1e4})
    oracle = Oracle(model)
    largest = []
    mlp = oracle.model.encoder.block[1].layer[1].DenseReluDense
    mlp.register_forward_hook(lambda module, inputs, output: largest.append(output.abs().max()))
    loss = oracle.loss(tiny.rows)
    assert max(largest) > 65504
    outputs = evaluate(tmp_path, **tiny.job | {"model_name_or_path": model, "device": device}, fp16=True)
    assert math.isclose(outputs.metrics["eval_loss"], loss, rel_tol=1e-3)


@pytest.mark.parametrize("keys", [{}, {"num_beams": 2}, {"predict_with_generate": False}])
def test_fp16_that_overflows_stops_and_advises_bf16(tmp_path, tiny, device, keys):
    job = (
        tiny.job
        | keys
        | {"model_name_or_path": scaled_t5(tmp_path / "model", {"wi_0": 1e3, "wi_1": 1e3}), "device": device}
    )
    assert "use bf16" in the_error(run(PARTITA, "evaluate", *flags(job), "--fp16", "--output_dir", tmp_path), 1)
    assert not (tmp_path / "metrics.json").exists()
    assert math.isfinite(evaluate(tmp_path, **job, bf16=True).metrics["eval_loss"])
