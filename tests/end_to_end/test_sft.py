"""`partita sft` and SFTTrainer, against TRL's."""

import dataclasses
import json
import random
import re

import datasets
import pytest
import torch
import trl
import yaml
from chat_support import assert_same_tokens, trls_rows, trls_trainer, turn, write_chat_model
from row_support import trainer_of, write_t5
from safetensors.torch import load_file
from script_support import untimed
from support import PARTITA, flags, run, slow, the_error, write_rows, zero3
from training_support import assert_same_state, split, train, try_to_train

import partita

SENTENCE = "the ferry will leave at nine and come back in June with high tide or rain"
MEASURES = ("loss", "grad_norm", "learning_rate", "entropy", "mean_token_accuracy", "num_tokens")
IN_ORDER = {"bf16": False, "train_sampling_strategy": "sequential", "logging_steps": 1, "save_strategy": "no"}
# The default rate would leave a wrong gradient unseen.
TEN_STEPS = IN_ORDER | {"max_steps": 10, "learning_rate": 1e-2, "adam_epsilon": 1e-6}


def rows_of(kind, count=27, longest=30):
    generator = random.Random(count)

    def text():
        return " ".join(generator.choices(SENTENCE.split(), k=generator.randint(1, longest)))

    makers = {
        "text": lambda: {"text": text(), "summary": "is not learned"},
        "completion": lambda: {"prompt": text(), "completion": " " + text()},
        "messages": lambda: {"messages": [turn("user", text()), turn("assistant", text())]},
    }
    return [makers[kind]() for _ in range(count)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("model"), "qwen2_5", pieces=True)


def sft(folder, model, rows, *words, **keys):
    folder.mkdir(exist_ok=True)
    files = {"model_name_or_path": model, "train_file": write_rows(folder / "rows.jsonl", rows)}
    return train(folder / "out", *words, command="sft", **{"device": "cpu"} | files | keys)


def sft_trainer(model, **keys):
    return partita.SFTTrainer(model, **{"device": "cpu", "disable_tqdm": True, "bf16": False} | keys)


def trls_log(model, folder, rows, **keys):
    """Without padding_free, TRL's num_tokens would count the padding of packs."""
    keys["padding_free"] = keys.get("packing", False)
    trainer = trls_trainer(model, folder / "trl", rows, disable_tqdm=True, gradient_checkpointing=False, **keys)
    trainer.train()
    return [line for line in trainer.state.log_history if "loss" in line]


def assert_same_log(ours, theirs):
    assert [line["step"] for line in ours] == [line["step"] for line in theirs]
    for name in MEASURES:
        assert [line[name] for line in ours] == pytest.approx([line[name] for line in theirs], rel=1e-4, abs=1e-6), name


RUNS = {
    "text": ("text", {"max_length": 40}),
    "completion": ("completion", {"max_length": 50}),
    "packs": ("messages", {"max_length": 300, "packing": True, "assistant_only_loss": True}),
}


@pytest.fixture(scope="module", params=RUNS)
def trls_run(request, model, tmp_path_factory):
    kind, keys = RUNS[request.param]
    rows, keys = rows_of(kind, 45), TEN_STEPS | keys
    return rows, keys, trls_log(model, tmp_path_factory.mktemp("trl"), rows, **keys, per_device_train_batch_size=6)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ten_steps(tmp_path, model, trls_run, ranks, device):
    rows, keys, expected = trls_run
    ours = sft(tmp_path, model, rows, **keys, **split(ranks), device=device)
    assert max(line["mean_token_accuracy"] for line in expected) > 0.05
    assert_same_log(ours.steps, expected)
    assert not any("no effect" in note for note in ours.notes)


def test_default_keys(tmp_path, model):
    rows, keys = rows_of("messages", 51), {"bf16": False, "train_sampling_strategy": "sequential"}
    rows[3]["messages"][1]["content"] = "rain " * 1100
    expected = trls_log(model, tmp_path, rows, **keys, max_length=1024)
    ours = sft(tmp_path, model, rows, **keys)
    assert [line["step"] for line in expected] == [10, 20]
    assert_same_log(ours.steps, expected)
    assert (ours.metrics["step"], ours.report["truncated_sources"]) == (21, 1)


@pytest.mark.parametrize(
    "keys",
    [
        {"gradient_accumulation_steps": 2, "logging_steps": 3},
        {"loss_type": "dft"},
        {"truncation_mode": "keep_end", "completion_only_loss": False},
        {"packing": True, "packing_strategy": "bfd_split"},
        {"packing": True, "packing_strategy": "wrapped"},
        {"packing": True, "gradient_accumulation_steps": 2},
    ],
    ids=str,
)
def test_other_keys(tmp_path, model, keys):
    rows, keys = rows_of("completion"), TEN_STEPS | {"max_length": 60, "max_steps": 6} | keys
    expected = trls_log(model, tmp_path, rows, **keys, per_device_train_batch_size=4)
    ours = sft(tmp_path, model, rows, **keys, per_device_train_batch_size=2, num_ranks=2)
    assert_same_log(ours.steps, expected)


@pytest.mark.parametrize("keys", [{}, *slow({"dataset_num_proc": 3}, {"packing_strategy": "bfd_split"})], ids=str)
def test_each_pack_is_trls(tmp_path, model, keys):
    """TRL packs a thousand rows at a time. A random model gives the same loss only for the same rows."""
    generator = random.Random(0)
    rows = [
        {"input_ids": generator.choices(range(1000), k=generator.randint(2, 24) + i % 97 // 96 * 60)}
        for i in range(1100)
    ]
    keys = IN_ORDER | {"packing": True, "max_length": 64, "per_device_train_batch_size": 1} | keys
    packs = trls_trainer(model, tmp_path / "trl", rows, **keys).train_dataset
    ours = sft_trainer(model, train_dataset=rows, output_dir=tmp_path / "out", **keys)
    scorer = trainer_of(model)
    for pack in packs:
        pieces = torch.tensor(pack["input_ids"]).split(pack["seq_lengths"])
        line = ours.step(learning_rate=0)
        assert line["loss"] == pytest.approx(scorer.evaluate(pieces)["eval_loss"], rel=1e-6)
    assert (line["epoch"], line["num_tokens"]) == (1, sum(map(len, packs["input_ids"])))


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        ([{"text": "The ferry.</s>", "id": 1}, {"text": "At nine ", "id": 2}], {}),
        ([{"body": "The ferry.", "text": "No", "answer": "No"}], {"dataset_text_field": "body"}),
        ([{"text": "rain " * 1100}], {"max_length": None}),
        ([{"input_ids": [5, 6, 7, 8], "completion_mask": [0, 0, 1, 1]}], {}),
        ([{"input_ids": [5, 6, 7, 8], "completion_mask": [0, 0, 1, 1]}], {"completion_only_loss": True}),
        ([{"input_ids": [5, 6, 7, 8]}], {"max_length": 2, "dataset_kwargs": {"skip_prepare_dataset": True}}),
    ],
    ids=["end token", "text field", "no limit", "mask unheeded", "mask heeded", "unprepared"],
)
def test_rows(tmp_path, model, rows, keys):
    unprepared = [row | {"labels": row.get("input_ids")} for row in rows]
    expected = unprepared if "dataset_kwargs" in keys else trls_rows(model, tmp_path, rows, **keys)
    assert_same_tokens(sft_trainer(model, **keys), rows, expected)


@pytest.mark.parametrize("keys", [{}, {"loss_type": "dft"}, {"packing": True, "packing_strategy": "wrapped"}], ids=str)
def test_evaluation(tmp_path, model, keys):
    """TRL takes a mean of its batches' means, so it gets one batch."""
    rows, others = rows_of("completion"), rows_of("completion", 11)
    keys = TEN_STEPS | {"max_length": 60, "max_steps": 4} | keys
    theirs = trls_trainer(
        model, tmp_path / "trl", rows, **keys, per_device_train_batch_size=6, per_device_eval_batch_size=99
    )
    theirs.train()
    theirs.evaluate(datasets.Dataset.from_list(others))
    ours = sft(tmp_path, model, rows, **keys, **split(3), validation_file=write_rows(tmp_path / "others.jsonl", others))
    for name in ("eval_loss", "eval_entropy", "eval_mean_token_accuracy", "eval_num_tokens"):
        assert ours.metrics[name] == ours.log[-1][name] == pytest.approx(theirs.state.log_history[-1][name], rel=1e-4)


def test_packs_resume_and_are_planned(tmp_path, model):
    rows = rows_of("text", 60)
    keys = TEN_STEPS | split(2, batch=4) | {"packing": True, "max_length": 150, "shuffle_dataset": True}
    keys |= {"train_sampling_strategy": "random", "logging_steps": 4, "save_strategy": "steps", "save_steps": 5}
    whole = sft(tmp_path / "whole", model, rows, **keys)
    resumed = sft(tmp_path / "resumed", model, rows, **keys, resume_from_checkpoint=whole.folder / "checkpoint-5")
    assert resumed.steps == whole.steps[1:] and not any("differ" in note for note in resumed.notes)
    assert_same_state(whole.folder / "checkpoint-10", resumed.folder / "checkpoint-10")
    packs = trls_trainer(model, tmp_path / "trl", rows, packing=True, max_length=150).train_dataset
    assert whole.metrics["train_samples"] == len(packs)

    job = keys | {"model_name_or_path": model, "train_file": tmp_path / "whole" / "rows.jsonl", "device": "cpu"}
    planned = json.loads(run(PARTITA, "plan", *flags(job)).stdout)["memory"]["device"]
    assert {kind: planned[kind] for kind in whole.report["memory_bytes"]} == {
        kind: size["device"] for kind, size in whole.report["memory_bytes"].items()
    }


def test_a_call_that_cuts_rows_says_so(model, capfd):
    assert len(sft_trainer(model, max_length=5).logprobs([[7] * 9])[0]) == 4
    assert "1 are cut to max_length, which is 5" in capfd.readouterr().err


def test_shuffling_once(tmp_path, model):
    def losses(**keys):
        keys = IN_ORDER | {"per_device_train_batch_size": 1, "output_dir": tmp_path / str(len(keys))} | keys
        trainer = sft_trainer(model, train_dataset=rows_of("text", 9), **keys)
        return [trainer.step(learning_rate=0)["loss"] for _ in range(18)]

    plain, shuffled = losses(), losses(shuffle_dataset=True)
    assert shuffled != plain and sorted(shuffled) == sorted(plain) and shuffled[:9] == shuffled[9:]


@pytest.mark.parametrize(
    ("keys", "computed", "saved"),
    [
        ({}, "bf16", torch.float32),
        ({"fp16": True}, "fp16", torch.float32),
        ({"model_init_kwargs": {"dtype": "bfloat16", "attn_implementation": "sdpa"}}, "bf16", torch.bfloat16),
        ({"deepspeed": {"bf16": {"enabled": False}}}, "fp32", torch.float32),
    ],
    ids=str,
)
def test_precision(tmp_path, model, keys, computed, saved):
    ours = sft(tmp_path, model, rows_of("text", 3), max_steps=1, **keys)
    assert ours.report["dtype"] == computed
    assert {tensor.dtype for tensor in load_file(ours.folder / "model.safetensors").values()} == {saved}


def test_gradient_checkpointing_is_on_only_if_needed(tmp_path):
    sizes = {"model_type": "llama", "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    (tmp_path / "config.json").write_text(json.dumps(sizes | {"num_attention_heads": 32}))

    def plan(rows, **keys):
        result = run(
            PARTITA, "plan", "sft", *flags(keys | {"model_name_or_path": tmp_path, "per_device_train_batch_size": rows})
        )
        return json.loads(result.stdout)["fits"], "gradient_checkpointing is on" in result.stderr

    assert [plan(8), plan(128), plan(128, gradient_checkpointing=False)] == [
        (True, False),
        (True, True),
        (False, False),
    ]


def test_a_yaml_file_of_trls(tmp_path, model):
    parts = [
        {
            "path": "json",
            "data_files": str(write_rows(tmp_path / f"{count}.jsonl", rows_of("text", count))),
            "fraction": share,
        }
        for count, share in ((20, 3), (21, 1))
    ]
    keys = TEN_STEPS | {"max_length": None, "max_steps": 3, "use_cpu": True, "padding_free": True}
    job = keys | {
        "model_name_or_path": str(model),
        "attn_implementation": "sdpa",
        "dtype": "float32",
        "datasets": parts,
    }
    (tmp_path / "job.yaml").write_text(yaml.dump(job | {"env": {"HF_DATASETS_CACHE": str(tmp_path / "cache")}}))
    ours = train(tmp_path / "out", "--config", tmp_path / "job.yaml", command="sft")

    mixture = trl.DatasetMixtureConfig([trl.scripts.utils.DatasetConfig(**part) for part in parts])
    rows = trl.get_dataset(mixture)["train"].to_list()
    assert_same_log(ours.steps, trls_log(model, tmp_path, rows, **keys))
    assert ours.metrics["train_samples"] == len(rows) and any((tmp_path / "cache").iterdir())
    assert "no effect here: attn_implementation, padding_free" in ours.stderr


def test_a_named_data_set_is_evaluated_on_its_test_split(tmp_path, model):
    (tmp_path / "set").mkdir()
    for name, count in (("train", 9), ("validation", 4), ("test", 5)):
        write_rows(tmp_path / "set" / f"{name}.jsonl", rows_of("text", count))
    keys = {"dataset_name": tmp_path / "set", "dataset_train_split": "validation", "cache_dir": tmp_path / "cache"}
    ours = train(tmp_path / "out", command="sft", model_name_or_path=model, device="cpu", eval_strategy="epoch", **keys)
    assert (ours.metrics["train_samples"], ours.metrics["eval_samples"]) == (4, 5)


@pytest.mark.slow
def test_a_mixture_holds_rows_out(tmp_path, model):
    part = {"path": "json", "data_files": str(write_rows(tmp_path / "rows.jsonl", rows_of("text", 20)))}
    keys = {"datasets": [part | {"columns": ["text"]}], "test_split_size": 0.25, "eval_strategy": "epoch"}
    ours = sft(tmp_path, model, rows_of("text", 20), **keys, train_file=None, num_ranks=2, cache_dir=tmp_path / "cache")
    assert (ours.metrics["train_samples"], ours.metrics["eval_samples"]) == (15, 5)


def test_an_sft_config_and_a_formatting_func(tmp_path, model):
    rows = rows_of("completion")
    keys = TEN_STEPS | {"max_steps": 3, "max_length": 45, "eos_token": "<|im_end|>", "use_cpu": True}
    texts = [{"text": row["completion"] + row["prompt"]} for row in rows]
    ours = partita.SFTTrainer(
        str(model),
        trl.SFTConfig(tmp_path / "out", **keys),
        train_dataset=datasets.Dataset.from_list(rows),
        formatting_func=lambda row: row["completion"] + row["prompt"],
    )
    ours.train()
    assert_same_log(ours.state.log_history, trls_log(model, tmp_path, texts, **keys))
    assert (ours.args.max_length, ours.args.gradient_checkpointing) == (45, False)
    assert untimed(ours.evaluate(rows)) != untimed(ours.evaluate(rows, max_length=None))
    prompt = [5] * 50
    assert len(ours.generate([prompt], min_new_tokens=3, max_length=53)[0]["token_ids"]) == 3


def test_every_key_of_trls_is_known():
    known = set(re.findall(r"`(\w+)`", run(PARTITA, "keys").stdout))
    for kind in (trl.SFTConfig, trl.ModelConfig, trl.ScriptArguments, trl.DatasetMixtureConfig):
        assert {field.name for field in dataclasses.fields(kind)} <= known


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"packing": True, "max_length": "None"}, "packing needs the length"),
        ({"packing": True, "block_size": 8}, "block_size is .* keep one"),
        ({"packing": True, "packing_strategy": "wrapped", "max_length": 40000}, "at most 32768 tokens"),
        ({"packing": True, "command": "train"}, "only `partita sft`"),
        ({"max_length": 2}, "no row .* has a label within max_length"),
        ({"loss_type": "dft", "label_smoothing_factor": 0.1}, "loss_type is dft"),
        ({"model_init_kwargs": {"attention_dropout": 0.1}}, "model_init_kwargs: attention_dropout"),
        ({"router_aux_loss_coef": 0.1}, "has no experts"),
        ({"accelerate_config": "zero3"}, "DeepSpeed config"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "7"}}, "env: CUDA_VISIBLE_DEVICES must be set before"),
        ({"train_file": None, "datasets": [{"pth": "a"}]}, r'datasets\[0\]: unknown key "pth"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, model, keys, words):
    job = {"model_name_or_path": model, "train_file": write_rows(tmp_path / "rows.jsonl", rows_of("completion"))} | keys
    command = job.pop("command", "sft")
    (tmp_path / "job.json").write_text(json.dumps(job, default=str))
    assert re.search(words, the_error(try_to_train(tmp_path / "out", tmp_path / "job.json", command=command), 2))


def test_an_encoder_decoder_keeps_its_own_lengths(tmp_path):
    t5, rows = write_t5(tmp_path / "t5"), rows_of("completion", 3)
    assert sft(tmp_path, t5, rows, max_steps=1, logging_steps=1, deepspeed=zero3()).steps[0]["entropy"] > 0
    with pytest.raises(partita.InputError, match="max_source_length"):
        sft_trainer(t5, train_dataset=rows, max_length=9)
