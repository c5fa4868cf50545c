"""What training writes, and `partita export`, opened by transformers."""

import json

import pytest
import torch
from models import FAMILIES, each_family, model_class, random_rows, write_model
from safetensors.torch import load_file, save_file
from support import GPT2, PARTITA, flags, model_folder, run, the_error, write_rows, zero3
from transformers import AutoConfig, AutoTokenizer


def train_in_place(folder, output, config, **keys):
    """One step that changes no weight, on two ranks."""
    rows = write_rows(output.parent / "rows.jsonl", random_rows([(5, 4)] * 2, config))
    job = {
        "model_name_or_path": folder,
        "train_file": rows,
        "output_dir": output,
        "device": "cpu",
        "num_ranks": 2,
        "deepspeed": zero3(),
        "per_device_train_batch_size": 1,
        "max_steps": 1,
        "save_steps": 1,
        "learning_rate": 0,
    }
    result = run(PARTITA, "train", *flags(job | keys))
    assert result.returncode == 0, result.stderr
    return output


def export(*words):
    result = run(PARTITA, "export", *words)
    assert result.returncode == 0, result.stderr


def load(folder):
    model, info = model_class(AutoConfig.from_pretrained(folder)).from_pretrained(folder, output_loading_info=True)
    return model, {kind: keys for kind, keys in info.items() if keys}


def is_tied(model):
    return model.get_input_embeddings().weight is model.get_output_embeddings().weight


def assert_same_model(original, exported, unused=()):
    (expected, _), (found, complaints) = load(original), load(exported)
    assert not complaints
    assert is_tied(found) == is_tied(expected)
    states = ({name: value for name, value in m.state_dict().items() if name not in unused} for m in (found, expected))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def save_as_published(original, folder):
    """transformers saves a loaded model in the layout that it read, and a new one in the published layout."""
    loaded, _ = load(original)
    model = type(loaded)(loaded.config)
    model.load_state_dict(loaded.state_dict())
    model.save_pretrained(folder)


def rewrite_weights(folder, change):
    path = folder / "model.safetensors"
    save_file(change(load_file(path)), path, metadata={"format": "pt"})


@pytest.mark.parametrize("family", each_family())
def test_every_family_comes_back_unchanged(tmp_path, family):
    folder = write_model(tmp_path / "model", FAMILIES[family])
    output = train_in_place(folder, tmp_path / "out", FAMILIES[family])
    assert_same_model(folder, output, unused=["model.shared.weight"] if family in ("distilbart", "nllb") else [])
    assert load_file(output / "model.safetensors").keys() == load_file(folder / "model.safetensors").keys()


@pytest.mark.parametrize("family", ["gpt2", "opt", "bloom", "bart"])
def test_weights_saved_without_their_head(tmp_path, family):
    folder = write_model(tmp_path / "model", FAMILIES[family])
    rewrite_weights(folder, lambda old: {name.partition(".")[2]: old[name] for name in old if "." in name})
    assert_same_model(folder, train_in_place(folder, tmp_path / "out", FAMILIES[family]))


@pytest.mark.parametrize("family", ["llama3", "bart"])
def test_a_head_of_its_own_stays_untied(tmp_path, family):
    folder = write_model(tmp_path / "model", FAMILIES[family])
    head = torch.randn_like(load(folder)[0].lm_head.weight)
    rewrite_weights(folder, lambda old: old | {"lm_head.weight": head})
    output = train_in_place(folder, tmp_path / "out", FAMILIES[family])
    assert_same_model(folder, output)
    assert json.loads((output / "config.json").read_text())["tie_word_embeddings"] is False


@pytest.mark.slow
def test_a_pickled_model_is_exported_into_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PARTITA_CACHE", str(tmp_path / "cache"))
    original = write_model(tmp_path / "original", FAMILIES["bart"])
    folder = write_model(tmp_path / "model", FAMILIES["bart"])
    torch.save(load(original)[0].state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    train_in_place(folder, folder, FAMILIES["bart"], overwrite_output_dir=True)
    (folder / "pytorch_model.bin").unlink()
    assert_same_model(original, folder)


@pytest.mark.parametrize("family", ["gptj", "bart"])
def test_a_grown_vocabulary_comes_with_its_tokenizer(tmp_path, family):
    folder = write_model(tmp_path / "model", FAMILIES[family])
    output = train_in_place(folder, tmp_path / "out", FAMILIES[family], tokenizer_name=model_folder(GPT2))
    (expected, _), (found, complaints) = load(folder), load(output)
    assert not complaints
    assert found.config.vocab_size == len(AutoTokenizer.from_pretrained(model_folder(GPT2)))
    assert (output / "tokenizer.json").read_bytes() == (model_folder(GPT2) / "tokenizer.json").read_bytes()
    old, new = expected.lm_head.weight, found.lm_head.weight
    assert torch.equal(new[: len(old)], old)
    torch.testing.assert_close(new[-1], old.mean(0))


def kept_beside_bf16(master):
    """A master that lies halfway between two bf16 values, and is rounded down, loses its last bit."""
    bits = master.view(torch.int32)
    return (bits - (bits & 0x1FFFF == 0x8000).int()).view(torch.float32)


def test_the_export_command(tmp_path):
    folder = write_model(tmp_path / "model", FAMILIES["gpt2"])
    output = train_in_place(folder, tmp_path / "out", FAMILIES["gpt2"], bf16=True)
    masters = {name: kept_beside_bf16(value) for name, value in load(folder)[0].state_dict().items()}
    for words, dtype in [([], torch.bfloat16), (["--fp16"], torch.float16), (["--no_bf16"], torch.float32)]:
        export(output, tmp_path / "exported", *words)
        expected = {name: value.to(dtype) for name, value in masters.items()}
        torch.testing.assert_close(load(tmp_path / "exported")[0].state_dict(), expected, rtol=0, atol=0)

    checkpoint = output / "checkpoint-1"
    assert "is a sharded checkpoint" in the_error(run(PARTITA, "export", checkpoint, checkpoint), 2)
    assert "partita_checkpoint.json" in the_error(run(PARTITA, "export", folder, tmp_path / "none"), 2)
    (checkpoint / "weights-00001.state").write_bytes(b"")
    assert "weights-00001.state is damaged" in the_error(run(PARTITA, "export", checkpoint, tmp_path / "none"), 2)
    assert not (tmp_path / "none").exists()


def test_gemma_3s_vision_weights_survive(tmp_path):
    config, base = FAMILIES["gemma3-vision"], tmp_path / "base"
    save_as_published(write_model(tmp_path / "model", config), base)
    names = load_file(base / "model.safetensors").keys()
    assert any(name.startswith("vision_tower.") for name in names)

    train_in_place(base, tmp_path / "lora", config, use_peft=True)
    export(tmp_path / "lora", tmp_path / "merged", "--merge")
    checkpoint = train_in_place(base, tmp_path / "out", config) / "checkpoint-1"
    train_in_place(base, tmp_path / "resumed", config, resume_from_checkpoint=checkpoint, max_steps=2)
    moved = base.rename(tmp_path / "moved")
    export(tmp_path / "resumed" / "checkpoint-2", tmp_path / "exported")
    for name in ("merged", "out", "resumed", "exported"):
        assert load_file(tmp_path / name / "model.safetensors").keys() == names
        assert_same_model(moved, tmp_path / name)
