"""Whatever in a model folder changes transformers' result is applied or refused."""

import json
import shutil

import pytest
import torch
from models import FAMILIES, random_rows, write_model
from oracle import Oracle
from safetensors.torch import load_file, save_file
from support import PARTITA, evaluate, flags, run, the_error, write_rows
from training_support import train
from transformers import AutoModelForSequenceClassification

LENGTHS = [(21, 9), (4, 13)]


@pytest.fixture
def folder_of(tmp_path):
    def make(name, changes=(), tensors=()):
        model = write_model(tmp_path / "model", FAMILIES[name])
        (model / "config.json").write_text(json.dumps(FAMILIES[name] | dict(changes)))
        weights = load_file(model / "model.safetensors")
        added = {key: make(weights) for key, make in dict(tensors).items()}
        save_file(weights | added, model / "model.safetensors", metadata={"format": "pt"})
        write_rows(tmp_path / "rows.jsonl", random_rows(LENGTHS, FAMILIES[name]))
        return model

    return make


def job_of(model):
    return {"model_name_or_path": model, "validation_file": model.parent / "rows.jsonl", "device": "cpu"}


def refusal(model, **keys):
    return the_error(run(PARTITA, "evaluate", *flags(job_of(model) | keys), "--output_dir", model.parent / "out"), 2)


def assert_transformers_loss(model, **keys):
    rows = [json.loads(line) for line in (model.parent / "rows.jsonl").read_text().splitlines()]
    loss = evaluate(model.parent / "out", **job_of(model) | keys).metrics["eval_loss"]
    assert loss == pytest.approx(Oracle(model).loss(rows), rel=1e-5)


def ones(*shape):
    return lambda weights: torch.ones(shape)


def name_of(value):
    return "-".join(value) if isinstance(value, dict) else value


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("llama", {"is_causal": False}),
        ("gpt2", {"is_causal": None}),
        ("bart", {"is_causal": True}),
        ("qwen3", {"architectures": ["Qwen3ForTokenClassification"]}),
        ("llama", {"architectures": ["BitLlamaForCausalLM"]}),
        ("t5", {"architectures": ["T5EncoderModel"]}),
        ("bart", {"architectures": ["BartForCausalLM"]}),
        ("t5", {"is_encoder_decoder": False}),
        ("llama", {"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}),
        ("llama", {"configuration_files": ["config.4.0.0.json"]}),
        ("qwen2", {"rope_parameters": {"full_attention": {"rope_theta": 5e5}}}),
        ("falcon-alibi", {"attn_implementation": "eager"}),
        ("llama", {"transformers_weights": "../model.safetensors"}),
    ],
    ids=name_of,
)
def test_a_value_that_is_refused(folder_of, name, changes):
    assert next(iter(changes)) in refusal(folder_of(name, changes))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("mistral", {"layer_types": ["full_attention", "sliding_attention"]}),
        ("llama", {"rope_scaling": {}, "rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
        ("t5", {"num_layers": 1, "num_hidden_layers": 3}),
        ("bart", {"num_attention_heads": 10}),
        ("llama", {"is_causal": True, "architectures": ["LLaMAForCausalLM"], "sliding_window": 4}),
        ("bart", {"architectures": ["BartModel"]}),
        ("falcon-7b", {"auto_map": {"AutoModelForCausalLM": "modeling_falcon.FalconForCausalLM"}}),
    ],
    ids=name_of,
)
def test_a_value_that_is_applied_or_changes_nothing(folder_of, name, changes):
    assert_transformers_loss(folder_of(name, changes))


def test_a_window_that_only_generation_would_heed(folder_of):
    assert "sliding_window is 4" in refusal(folder_of("llama", {"sliding_window": 4}), predict_with_generate=True)


def test_code_that_transformers_is_told_to_run(folder_of):
    assert_transformers_loss(folder_of("llama"), trust_remote_code=True)
    model = folder_of("llama", {"auto_map": {"AutoModelForCausalLM": "own.Model"}})
    assert "auto_map" in refusal(model, trust_remote_code=True)


def test_a_classifier(folder_of):
    model = folder_of("llama3")
    AutoModelForSequenceClassification.from_pretrained(model).save_pretrained(model)
    assert "LlamaForSequenceClassification" in refusal(model)
    (model / "config.json").write_text(json.dumps(FAMILIES["llama3"]))
    assert "score.weight" in refusal(model)


@pytest.mark.parametrize(
    ("name", "changes", "tensors", "word"),
    [
        ("llama", {}, {"model.layers.0.self_attn.q_proj.bias": ones(60)}, "q_proj.bias"),
        ("gpt2", {"n_layer": 1}, {}, "h.1."),
        ("t5", {}, {"encoder.embed_tokens.weight": lambda weights: weights["shared.weight"].flip(0)}, "differs"),
    ],
    ids=["bias", "layer", "embedding"],
)
def test_a_tensor_that_would_be_lost(folder_of, name, changes, tensors, word):
    assert word in refusal(folder_of(name, changes, tensors))


@pytest.mark.parametrize(
    ("name", "tensors"),
    [
        ("gpt2", {"transformer.h.0.attn.bias": ones(1, 1, 9, 9), "transformer.h.0.attn.masked_bias": ones()}),
        ("llama", {"model.layers.0.self_attn.rotary_emb.inv_freq": ones(5)}),
        ("bart", {"model.encoder.version": ones(1)}),
        ("t5", {"decoder.embed_tokens.weight": lambda weights: weights["shared.weight"].clone()}),
    ],
    ids=name_of,
)
def test_what_old_releases_saved_does_no_harm(folder_of, name, tensors):
    assert_transformers_loss(folder_of(name, tensors=tensors))


def test_weights_that_the_config_names(tmp_path, folder_of):
    model = folder_of("llama", {"transformers_weights": "tuned.safetensors"})
    weights = load_file(model / "model.safetensors")
    save_file({name: tensor / 2 for name, tensor in weights.items()}, model / "tuned.safetensors")
    assert_transformers_loss(model)
    rows = tmp_path / "rows.jsonl"
    train(tmp_path / "trained", model_name_or_path=model, train_file=rows, max_steps=1, device="cpu")
    shutil.rmtree(model)
    assert_transformers_loss(tmp_path / "trained")
