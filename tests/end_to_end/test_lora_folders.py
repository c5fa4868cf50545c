"""Reading, writing and merging adapters in PEFT's format, and running a model with one."""

import json
import shutil

import pytest
import torch
from lora_support import PeftOracle, adapter_config, write_adapter
from models import FAMILIES, random_rows, write_model
from oracle import Oracle, assert_matches, check_fp32
from safetensors.torch import load_file, save_file
from script_support import needs_package
from support import GPT2, PARTITA, REPO, evaluate, flags, read_rows, run, slow, the_error, write_rows, zero3
from test_logprobs import LENGTHS, MODELS, NO_DROPOUT, check_files_alike, check_three_ways
from tokenizer_families import tokenizer_folder
from training_support import train
from transformers import AutoModelForCausalLM, AutoTokenizer

SAVED = {
    "t5": ["lm_head"],
    "gpt2": ["wte", "lm_head", "wpe"],
    "gptj": ["lm_head"],
    "bloom": ["word_embeddings"],
    "bart": ["lm_head"],
}


def export(*words):
    return run(PARTITA, "export", *words)


def drop_prefix(model, prefix):
    weights = load_file(model / "model.safetensors")
    save_file({name.removeprefix(prefix): each for name, each in weights.items()}, model / "model.safetensors")


@pytest.mark.parametrize("family", ["t5", "gpt2", "bloom", *slow("gptj", "bart", "opt-350m", "falcon-40b", "qwen2")])
def test_both_ways_and_merged(tmp_path, family, device):
    base, rows = write_model(tmp_path / "base", FAMILIES[family]), random_rows(LENGTHS[:2] * 2, FAMILIES[family])
    if family in ("gpt2", "bloom"):  # as they are published
        drop_prefix(base, "transformer.")
    theirs = write_adapter(tmp_path / "theirs", base, modules_to_save=SAVED.get(family), use_rslora=True)
    check_fp32(tmp_path, theirs, rows, PeftOracle(theirs).logits(rows), device=device)

    keys = {"train_file": write_rows(tmp_path / "rows.jsonl", rows), "device": device, "num_ranks": 2}
    ours = train(tmp_path / "ours", model_name_or_path=theirs, max_steps=2, learning_rate=1e-2, **keys).folder
    assert (
        load_file(ours / "adapter_model.safetensors").keys() == load_file(theirs / "adapter_model.safetensors").keys()
    )
    exact = PeftOracle(ours).logits(rows)
    check_fp32(tmp_path, ours / "checkpoint-2", rows, exact, ranks=3, device=device)

    result = export(ours, tmp_path / "merged", "--merge")
    assert result.returncode == 0, result.stderr
    torch.testing.assert_close(Oracle(tmp_path / "merged").logits(rows), exact, atol=1e-4, rtol=1e-4)
    check_fp32(tmp_path, tmp_path / "merged", rows, exact, device=device)


@pytest.fixture
def llama(tmp_path):
    base, rows = write_model(tmp_path / "base", FAMILIES["llama"]), random_rows(LENGTHS[:2], FAMILIES["llama"])
    job = {"validation_file": write_rows(tmp_path / "rows.jsonl", rows), "device": "cpu"}
    return base, rows, job | {"model_name_or_path": write_adapter(tmp_path / "adapter", base)}


def test_beams_with_an_adapter(tmp_path, llama, device):
    _, rows, job = llama
    search = {"num_beams": 3, "max_new_tokens": 9}
    keys = {"num_ranks": 2, "deepspeed": zero3(), "decode_strategy": "in_place", "device": device}
    outputs = evaluate(tmp_path, **job | search | keys, predict_with_generate=True)
    assert_matches(outputs, PeftOracle(job["model_name_or_path"]).evaluate(rows, **search))


def test_exports_replace_each_other_whole(tmp_path, llama):
    base, rows, job = llama
    out, place = tmp_path / "out", tmp_path / "place"
    train(out, **job, train_file=job["validation_file"], max_steps=1)
    exact = PeftOracle(out).logits(rows)
    for words, names in [
        ([], {"adapter_config.json", "adapter_model.safetensors"}),
        (["--merge"], {"config.json", "model.safetensors"}),
        (["--overwrite_output_dir"], {"adapter_config.json", "adapter_model.safetensors"}),
    ]:
        assert export(out / "checkpoint-1", place, *words).returncode == 0
        assert {path.name for path in place.iterdir() if not path.name.startswith(".")} == names
        logits = AutoModelForCausalLM.from_pretrained(place)(torch.tensor([rows[1]["input_ids"]])).logits[0, :-1]
        torch.testing.assert_close(logits, exact[1], atol=1e-4, rtol=1e-4)
    assert "holds a whole model" in the_error(export(out, base), 2)
    assert "holds the adapter's base model" in the_error(export(out, base, "--overwrite_output_dir"), 2)
    assert "the adapter or its base" in the_error(export(out, base, "--merge"), 2)
    assert "the adapter or its base" in the_error(export(out, out, "--merge"), 2)
    assert sorted(path.name for path in base.iterdir()) == ["config.json", "model.safetensors"]


def test_an_adapter_beside_the_weights_belongs_to_them(tmp_path, llama):
    base, rows, job = llama
    expected = PeftOracle(job["model_name_or_path"]).loss(rows)
    both = shutil.copytree(job["model_name_or_path"], base.rename(tmp_path / "both"), dirs_exist_ok=True)
    assert evaluate(tmp_path, **job | {"model_name_or_path": both}).metrics["eval_loss"] == pytest.approx(expected)


def test_the_tokenizer_is_read_as_beside_the_base(tmp_path):
    """transformers takes a Qwen2's class from config.json, which an adapter's folder lacks."""
    base = write_model(tmp_path / "base", FAMILIES["qwen2"] | {"vocab_size": 50257})
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(tokenizer_folder(GPT2) / name, base)
    text = "The 1845 ferry left at 10:40"
    rows = write_rows(tmp_path / "rows.jsonl", [{"text": text}])
    job = {"train_file": rows, "validation_file": rows, "device": "cpu", "max_steps": 1, "use_peft": True}
    trained = train(tmp_path / "out", model_name_or_path=base, **job)
    assert AutoTokenizer.from_pretrained(trained.folder).encode(text) == AutoTokenizer.from_pretrained(base).encode(
        text
    )
    (trained.folder / "tokenizer_config.json").unlink()
    after = evaluate(tmp_path, model_name_or_path=trained.folder, validation_file=rows, device="cpu")
    assert after.metrics["eval_loss"] == trained.metrics["eval_loss"]


def test_a_checkpoint_of_version_two(tmp_path):
    """Those files are never written again: every release must open them, and resume from them."""
    base, checkpoint = (REPO / "tests" / "checkpoints" / name for name in ("released-run", "version-2"))
    job = {"model_name_or_path": base, "train_file": base / "rows.jsonl", "device": "cpu", "max_steps": 3}
    trained = train(
        tmp_path / "out", **job, resume_from_checkpoint=checkpoint, validation_file=job["train_file"], learning_rate=0
    )
    assert export(checkpoint, tmp_path / "adapter").returncode == 0
    config = adapter_config(tmp_path / "adapter") | {"base_model_name_or_path": str(base)}
    (tmp_path / "adapter" / "adapter_config.json").write_text(json.dumps(config))
    expected = PeftOracle(tmp_path / "adapter").loss(
        [row | {"labels": row["input_ids"]} for row in read_rows(job["train_file"])]
    )
    assert (trained.metrics["step"], trained.metrics["eval_loss"]) == (3, pytest.approx(expected, rel=1e-5))


def test_an_earlier_pefts_modules_to_save(tmp_path, llama):
    """Before PEFT 0.22, "norm" took every module whose name ends so."""
    base, rows, job = llama
    old = write_adapter(tmp_path / "old", base, modules_to_save=["norm", "input_layernorm", "post_attention_layernorm"])
    expected = PeftOracle(old).loss(rows)
    (old / "adapter_config.json").write_text(json.dumps(adapter_config(old) | {"modules_to_save": ["norm"]}))
    keys = {"model_name_or_path": old, "train_file": job["validation_file"], "max_steps": 1, "learning_rate": 0}
    trained = train(tmp_path / "out", **job | keys)
    assert [trained.metrics["eval_loss"], PeftOracle(trained.folder).loss(rows)] == pytest.approx([expected] * 2)


@pytest.mark.slow
def test_verify(llama):
    result = run(PARTITA, "verify", *flags(llama[2]))
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"use_dora": True}, "use_dora is true"),
        ({"peft_type": "PREFIX_TUNING"}, "PREFIX_TUNING"),
        ({"init_lora_weights": "olora"}, "changes the base's weights"),
        ({"a_later_variant": {"on": 1}}, "a_later_variant"),
        ({"r": 7}, "adapter_config.json calls for"),
        ({"target_modules": ["q_proj"]}, "neither target_modules nor modules_to_save"),
        ({"base_model_name_or_path": "/gone"}, "if the base model has moved"),
    ],
)
def test_refusals(llama, fields, words):
    adapter = llama[2]["model_name_or_path"]
    (adapter / "adapter_config.json").write_text(json.dumps(adapter_config(adapter) | fields))
    assert words in the_error(run(PARTITA, "evaluate", *flags(llama[2]), cwd=adapter.parent), 2)


@needs_package
@pytest.mark.parametrize(
    ("family", "precision", "rank"),
    [
        ("qwen3", "bf16", 16),
        ("t5", "bf16", 6),
        ("qwen3", "fp32", 8),
        pytest.param("t5", "fp16", 40, marks=pytest.mark.slow),
    ],
)
def test_decoding_scoring_and_training_give_the_same_bits(tmp_path, device, family, precision, rank):
    write_adapter(tmp_path / "model", write_model(tmp_path / "base", MODELS[family] | NO_DROPOUT), r=rank)
    check_three_ways(tmp_path, MODELS[family], device, precision)


@pytest.mark.parametrize("family", ["qwen3", *slow("t5")])
def test_the_files_do_not_depend_on_batches_ranks_or_strategy(tmp_path, device, family):
    adapter = write_adapter(tmp_path / "adapter", write_model(tmp_path / "base", MODELS[family]), r=16)
    check_files_alike(tmp_path, adapter, family, {"device": device, "do_sample": True, "num_return_sequences": 2})
