"""The trained folder is the model that the run trained: its type, its way of generating, and its chat templates."""

import json
import shutil

import pytest
import torch
from fault_support import size_of
from models import FAMILIES, TINY, write_model
from oracle import Oracle
from safetensors.torch import load_file
from support import GPT2, PARTITA, SMOLLM, model_folder, on_small_disk, run, the_error, write_rows, zero3
from training_support import RECIPE, read_state, train, training_rows
from transformers import AutoTokenizer, GenerationConfig


def types_in(folder):
    config = json.loads((folder / "config.json").read_text())
    return {tensor.dtype for tensor in load_file(folder / "model.safetensors").values()} | {
        getattr(torch, config["dtype"])
    }


def test_mixed_precision_saves_an_fp32_model_in_fp32(tmp_path, tiny_training):
    job = tiny_training[1] | {
        "bf16": True,
        "learning_rate": 2e-6,
        "max_steps": 2,
        "save_strategy": "steps",
        "save_steps": 1,
    }
    first = train(tmp_path / "first", **job, num_ranks=2).folder
    masters = read_state(first / "checkpoint-2", "weights")
    assert run(PARTITA, "export", first, tmp_path / "exported").returncode == 0
    keys = {"model_name_or_path": None, "resume_from_checkpoint": first / "checkpoint-1", "save_strategy": "no"}
    for folder in (first, tmp_path / "exported", train(tmp_path / "resumed", **job | keys, num_ranks=2).folder):
        assert types_in(folder) == {torch.float32}
        torch.testing.assert_close(load_file(folder / "model.safetensors"), masters, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("stored", "keys", "saved"),
    [
        (torch.float32, {"deepspeed": zero3()}, torch.bfloat16),
        (torch.float32, {"dtype": "bfloat16"}, torch.bfloat16),
        (torch.bfloat16, {}, torch.bfloat16),
        (torch.bfloat16, {"dtype": "float32"}, torch.float32),
    ],
)
def test_weights_that_trainer_would_hold_in_bf16_are_saved_so(tmp_path, tiny_training, stored, keys, saved):
    model = write_model(tmp_path / "model", TINY, stored)
    job = tiny_training[1] | {"model_name_or_path": model, "bf16": True, "max_steps": 1} | keys
    assert types_in(train(tmp_path / "out", **job).folder) == {saved}


def test_the_folder_stops_samples_and_chats_as_the_run_did(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(model_folder(SMOLLM))
    tokenizer.chat_template = {"default": tokenizer.chat_template, "tool_use": "TOOLS {{ messages[0].content }}"}
    # As in Qwen's base models, the config ends at another token than the tokenizer.
    model = write_model(tmp_path / "model", FAMILIES["llama"] | {"vocab_size": len(tokenizer), "eos_token_id": 0})
    tokenizer.save_pretrained(model)
    GenerationConfig(do_sample=True, top_k=1, temperature=0.5, eos_token_id=0, max_new_tokens=9).save_pretrained(
        tmp_path
    )
    rows = write_rows(tmp_path / "rows.jsonl", [{"prompt": "Question:", "completion": " yes"}])
    job = RECIPE | {"model_name_or_path": model, "train_file": rows, "validation_file": rows, "learning_rate": 3e-2}
    job |= {"generation_config": tmp_path / "generation_config.json", "predict_with_generate": True}
    trained = train(tmp_path / "out", **job | {"save_strategy": "steps"})
    assert run(PARTITA, "export", trained.folder, tmp_path / "exported").returncode == 0

    taught = [*tokenizer.encode(" yes"), tokenizer.eos_token_id]
    assert trained.tokens == [taught]
    chat = [{"role": "user", "content": "Hi"}]
    for folder in (trained.folder, tmp_path / "exported"):
        oracle = Oracle(folder)
        settings = oracle.model.generation_config
        assert (settings.do_sample, settings.top_k, settings.temperature) == (True, 1, 0.5)
        assert oracle.generate([{"input_ids": tokenizer.encode("Question:")}]) == [taught]
        for name in ("default", "tool_use"):
            ours, theirs = (
                each.apply_chat_template(chat, chat_template=name, tokenize=False)
                for each in (AutoTokenizer.from_pretrained(folder), tokenizer)
            )
            assert ours == theirs


def test_an_export_onto_another_model_is_all_or_nothing(tmp_path):
    config = FAMILIES["gpt2"] | {"vocab_size": 50257, "n_embd": 10}
    model = write_model(tmp_path / "model", config)
    rows = write_rows(tmp_path / "rows.jsonl", training_rows(config))
    job = RECIPE | {"model_name_or_path": model, "train_file": rows, "tokenizer_name": model_folder(GPT2)}
    trained = train(tmp_path / "out", **job | {"max_steps": 1, "save_strategy": "steps"}).folder
    old = write_model(tmp_path / "old", FAMILIES["llama"])
    (old / "additional_chat_templates").mkdir()
    for name in ("tokenizer_config.json", "generation_config.json", "additional_chat_templates/tool_use.jinja"):
        (old / name).write_text("{}")
    new = [path for path in trained.iterdir() if (trained / "checkpoint-1" / path.name).exists()]
    needed = size_of(trained / "model.safetensors", *new)

    def files_in(folder):
        return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    # The disk fills during the weights, and during each of the tokenizer's large files.
    for share in (0.2, 0.6, 0.8, 0.97):
        disk = on_small_disk(tmp_path, size_of(*old.iterdir()) + int(share * needed), old)
        assert "No space left" in the_error(run(*disk, PARTITA, "export", trained, "disk/out", cwd=tmp_path), 1)
        assert files_in(tmp_path / "kept") == files_in(old)
        shutil.rmtree(tmp_path / "kept")
    assert run(PARTITA, "export", trained, old).returncode == 0
    assert files_in(old) == {path.name: path.read_bytes() for path in (trained / "model.safetensors", *new)}
