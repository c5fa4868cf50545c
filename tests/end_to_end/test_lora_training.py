"""Training LoRA adapters, against PEFT and TRL."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from lora_support import PeftOracle, adapter_config, as_saved, drop_as_partita, write_adapter
from models import FAMILIES, each_family, without_jumps, write_model
from oracle import Oracle
from safetensors.torch import load_file, save_file
from script_support import needs_package, run_script
from support import PARTITA, evaluate, flags, run, slow, the_error, write_rows, zero3
from test_export import rewrite_weights
from test_training_families import first_gradients
from training_oracle import train_model
from training_support import (
    RECIPE,
    assert_close_tensors,
    assert_same_state,
    read_state,
    split,
    train,
    training_rows,
    try_to_train,
)

ADAPTERS = {
    "t5": {"lora_dropout": 0.2},
    "bart": {"lora_dropout": 0.2, "r": 8, "modules_to_save": ["layernorm_embedding", "fc2"]},
    "gpt2": {"use_rslora": True, "modules_to_save": ["lm_head"]},
    "opt-350m": {"lora_dropout": 0.2, "r": 20},
    "falcon-40b": {"r": 16, "target_modules": ["query_key_value"], "layers_to_transform": [1]},
    "llama3": {"r": 16, "lora_dropout": 0.1, "modules_to_save": ["embed_tokens", "norm"]},
    "qwen3": {"target_modules": r".*\.(q|v|up)_proj", "rank_pattern": {"v_proj": 3}, "alpha_pattern": {"up_proj": 9}},
    "qwen3-moe": {"r": 8},
    "gpt-oss": {"target_parameters": ["experts.gate_up_proj", "1.mlp.experts.down_proj"]},
}
EVERY_STEP = {"save_strategy": "steps", "save_steps": 1}


@dataclass
class Case:
    base: Path
    rows: list
    job: dict

    def in_peft(self, trained, device="cpu", mixed=None, batch=6, **keys):
        adapter = self.job["model_name_or_path"]
        model = PeftOracle(adapter, device, trains=True).model
        rate = adapter_config(adapter)["lora_dropout"]
        before_row = drop_as_partita(model, trained.folder / "checkpoint-1", rate) if rate else None
        return train_model(model, self.rows, self.job | keys, batch, mixed=mixed, before_row=before_row)


def case_of(folder, family, change=dict, **fields):
    # Where rounding takes a ReLU's input across 0, the gradient's error is a matter of luck, in torch too.
    config = change(FAMILIES[family]) | ({"activation_function": "gelu"} if family in ("opt", "m2m-100") else {})
    base, rows = write_model(folder / "base", config), training_rows(config)
    adapter = write_adapter(folder / "adapter", base, **fields)
    files = {"model_name_or_path": adapter, "train_file": write_rows(folder / "rows.jsonl", rows)}
    return Case(base, rows, RECIPE | files | {"device": "cpu"})


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return case_of(tmp_path_factory.mktemp("llama"), "llama3", **ADAPTERS["llama3"])


def check(folder, case, **keys):
    trained = train(folder, **case.job | EVERY_STEP | keys)
    expected = case.in_peft(trained)
    gradients = first_gradients(trained)
    assert gradients.keys() == as_saved(expected.first_gradients).keys()
    assert_close_tensors(gradients, as_saved(expected.first_gradients), 1e-4)
    assert trained.logged("loss") == pytest.approx(expected.losses, abs=1e-4)
    assert trained.logged("grad_norm") == pytest.approx(expected.norms, rel=1e-3)
    return trained


@pytest.mark.parametrize("family", each_family(ADAPTERS))
def test_on_three_ranks_that_stream_and_recompute(tmp_path, device, family):
    case = case_of(tmp_path, family, **ADAPTERS.get(family, {}))
    keys = split(3, accumulation=2, max_live_parameters=0)
    check(tmp_path / "out", case, device=device, gradient_checkpointing=True, **keys)


@pytest.mark.parametrize("name", ["bf16", *slow("fp16")])
@pytest.mark.parametrize("family", each_family(ADAPTERS))
def test_16_bit_gradients_are_as_near_as_pefts(tmp_path, device, family, name):
    case = case_of(tmp_path, family, without_jumps, **ADAPTERS.get(family, {}))
    if family == "gpt-oss":  # below its clamps, at which the gradient jumps as at a ReLU
        rewrite_weights(
            case.base,
            lambda old: {key: each * 0.4 if key.endswith("gate_up_proj") else each for key, each in old.items()},
        )
    batch = len(case.rows)  # as in full training, a large step evens out luck
    keys = split(1, batch=batch) | {name: True, "deepspeed": {"fp16": {"enabled": name == "fp16", "loss_scale": 256}}}
    trained = train(tmp_path / "out", **case.job | EVERY_STEP | keys | {"max_steps": 1, "device": device})
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}[name]
    exact, theirs = (
        as_saved(case.in_peft(trained, *precision, batch=batch, max_steps=1).first_gradients)
        for precision in ((), (device, dtype))
    )
    our_error, their_error = (
        torch.cat([(each[key] - exact[key]).flatten() for key in exact]).norm()
        for each in (first_gradients(trained), theirs)
    )
    assert 0 < our_error <= 1.5 * their_error


@pytest.mark.parametrize(
    ("ranks", "stage", "offload"),
    [
        (1, 3, {}),
        (2, 1, {"offload_optimizer": {"device": "cpu"}}),
        (2, 3, {"offload_param": {"device": "cpu"}, "offload_optimizer": {"device": "cpu"}}),
        *(pytest.param(ranks, stage, {}, marks=pytest.mark.slow) for ranks in (2, 3) for stage in range(4)),
        pytest.param(1, 3, {"offload_param": {"device": "cpu"}}, marks=pytest.mark.slow),
        pytest.param(3, 2, {"offload_optimizer": {"device": "cpu"}}, marks=pytest.mark.slow),
    ],
)
def test_stages_and_offload(tmp_path, llama, device, ranks, stage, offload):
    keys = split(ranks, stage)
    keys["deepspeed"]["zero_optimization"] |= offload
    check(tmp_path, llama, device=device, **keys)


def test_frozen_weights_are_gathered_once_and_have_no_state(tmp_path, llama):
    job = llama.job | split(2) | {"model_name_or_path": llama.base, "use_peft": True}
    one, four = (train(tmp_path / str(steps), **job | {"max_steps": steps}).report for steps in (1, 4))
    assert 0 < one["gathered_bytes"] == four["gathered_bytes"]
    adapter = load_file(tmp_path / "4" / "adapter_model.safetensors")
    own_bytes = sum(each.nbytes for each in adapter.values()) / 2
    memory = json.loads(run(PARTITA, "plan", *flags(job)).stdout)["memory"]["device"]
    assert 2 * own_bytes <= memory["optimizer"] < 2.1 * own_bytes
    assert own_bytes <= memory["gradients"] < 5 * own_bytes


@pytest.mark.parametrize("family", ["llama3", "gpt2", *slow("t5", "bart", "bloom", "gptj", "opt-350m", "falcon-7b")])
def test_a_new_adapter_is_as_pefts(tmp_path, family):
    from peft import LoraConfig, get_peft_model, get_peft_model_state_dict

    base, rows = write_model(tmp_path / "base", FAMILIES[family]), training_rows(FAMILIES[family])[:4]
    files = {"model_name_or_path": base, "train_file": write_rows(tmp_path / "rows.jsonl", rows), "device": "cpu"}
    train(tmp_path / "out", **files, use_peft=True, max_steps=1, learning_rate=0, num_ranks=2)
    config = adapter_config(tmp_path / "out")
    assert (config["r"], config["lora_alpha"], config["lora_dropout"]) == (16, 32, 0.05)
    ours = load_file(tmp_path / "out" / "adapter_model.safetensors")
    theirs = get_peft_model_state_dict(get_peft_model(Oracle(base).model, LoraConfig(r=16)))
    assert {name: each.shape for name, each in ours.items()} == {name: each.shape for name, each in theirs.items()}
    for name, values in theirs.items():
        assert ours[name].std().item() == pytest.approx(values.std().item(), rel=0.1)
        assert ours[name].abs().max().item() == pytest.approx(values.abs().max().item(), rel=0.03)
    assert len({each.flatten()[0].item() for each in ours.values()}) == len(ours) // 2 + 1


def test_resuming_gives_the_unbroken_run(tmp_path, llama):
    adapter = {"use_peft": True, "lora_target_modules": "all-linear", "lora_modules_to_save": "lm_head"}
    job = llama.job | split(2) | adapter | {"model_name_or_path": llama.base, "bf16": True}
    job |= {"save_strategy": "steps", "save_steps": 2, "max_steps": 4}
    train(tmp_path / "whole", **job)
    middle = tmp_path / "whole" / "checkpoint-2"
    assert all(name.startswith("base_model.model.") for name in read_state(middle, "weights"))
    train(tmp_path / "named", **job, resume_from_checkpoint=middle)
    train(tmp_path / "bare", **job | dict.fromkeys([*adapter, "model_name_or_path"]), resume_from_checkpoint=middle)
    for name in ("named", "bare"):
        assert_same_state(tmp_path / name / "checkpoint-4", tmp_path / "whole" / "checkpoint-4")

    def refusal(**keys):
        return the_error(try_to_train(tmp_path / "no", **job | {"resume_from_checkpoint": middle} | keys), 2)

    other = shutil.copytree(llama.base, tmp_path / "other")
    weights = load_file(other / "model.safetensors")
    weights["model.embed_tokens.weight"][400, 77] *= 1.1
    save_file(weights, other / "model.safetensors")
    assert "is not the base model of" in refusal(model_name_or_path=other)
    assert "LoRA keys describe another" in refusal(lora_alpha=3)
    train(tmp_path / "full", **job | dict.fromkeys(adapter) | {"max_steps": 2})
    assert "holds a whole model" in refusal(resume_from_checkpoint=tmp_path / "full")


def test_the_best_adapter_is_loaded_at_the_end(tmp_path, llama):
    rows = write_rows(tmp_path / "rows.jsonl", [row | {"input_ids": row["input_ids"][::-1]} for row in llama.rows])
    keys = {"validation_file": rows, "eval_strategy": "steps", "eval_steps": 1, "load_best_model_at_end": True}
    keys |= {"max_steps": 3, "learning_rate": 0.1, "deepspeed": zero3(max_live_parameters=0)}
    trained = train(tmp_path / "out", **llama.job | split(2) | EVERY_STEP | keys)
    losses = trained.logged("eval_loss")[:3]
    assert min(losses) < losses[-1]
    after = evaluate(tmp_path, model_name_or_path=trained.folder, validation_file=rows, device="cpu")
    assert after.metrics["eval_loss"] == trained.metrics["eval_loss"] == min(losses)


@pytest.mark.parametrize("ranks", [2, *slow(1, 3)])
def test_sft_gives_trls_steps(tmp_path, ranks, device):
    from chat_support import trls_trainer, write_chat_model
    from test_sft import TEN_STEPS, assert_same_log, rows_of, sft

    base = write_chat_model(tmp_path / "base", "qwen2_5", pieces=True)
    adapter = write_adapter(tmp_path / "adapter", base, r=16, lora_alpha=32, init_lora_weights=True)
    rows, keys = rows_of("messages", 45), TEN_STEPS | {"assistant_only_loss": True}
    theirs = keys | {"per_device_train_batch_size": 6, "disable_tqdm": True, "gradient_checkpointing": False}
    trainer = trls_trainer(base, tmp_path / "trl", rows, loaded=PeftOracle(adapter, trains=True).model, **theirs)
    trainer.train()
    ours = sft(tmp_path, adapter, rows, **keys, **split(ranks), device=device)
    assert_same_log(ours.steps, [line for line in trainer.state.log_history if "loss" in line])


WITH_PEFTS_CONFIG = """
    from peft import LoraConfig
    config = LoraConfig(r=4, target_modules=["q_proj", "up_proj"], task_type="CAUSAL_LM", modules_to_save=["norm"])
    trainer = partita.Trainer(model=given["base"], peft_config=config, device="cpu", output_dir="out")
    trainer.save_model("untrained")
    before = trainer.evaluate(given["rows"])["eval_loss"]
    trainer.step(given["rows"], learning_rate=1e-2)
    trainer.save_model("saved")
    answer(trainer, [before, trainer.evaluate(given["rows"])["eval_loss"]])
"""


@needs_package
def test_a_script_with_pefts_config(tmp_path, llama):
    rows = llama.rows[:4]
    before, after = run_script(tmp_path, WITH_PEFTS_CONFIG, {"base": llama.base, "rows": rows}, ranks=2)
    assert after < before == pytest.approx(Oracle(llama.base).loss(rows), rel=1e-5)
    assert PeftOracle(tmp_path / "untrained").loss(rows) == pytest.approx(before, rel=1e-5)
    assert PeftOracle(tmp_path / "saved").loss(rows) == pytest.approx(after, rel=1e-5)
    assert adapter_config(tmp_path / "saved")["r"] == 4


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"load_in_4bit": True}, "load_in_4bit"),
        ({"lora_task_type": "SEQ_CLS"}, "lora_task_type"),
        ({"lora_target_modules": "query"}, "whose names end in down_proj, gate_proj"),
        ({"lora_target_modules": ["q_proj", "lm_head"]}, "lm_head cannot have LoRA"),
        ({"lora_target_modules": "(q"}, "not a valid pattern"),
        ({"lora_modules_to_save": "head"}, "no such module"),
        ({"lora_modules_to_save": "k_proj"}, "name both or neither"),
        ({"peft_config": {"peft_type": "IA3"}}, "only LORA"),
        ({"peft_config": {"init_lora_weights": "pissa"}}, "init_lora_weights"),
        ({"peft_config": {"bias": "all"}}, "bias"),
        ({"peft_config": {"trainable_token_indices": [3]}}, "trainable_token_indices"),
    ],
)
def test_refusals(tmp_path, llama, keys, words):
    job = llama.job | {"model_name_or_path": llama.base, "use_peft": True}
    assert words in the_error(try_to_train(tmp_path, **job | keys), 2)


def test_an_adapter_never_replaces_its_base(tmp_path, llama):
    base = shutil.copytree(llama.base, tmp_path / "base")
    keys = {"model_name_or_path": base, "use_peft": True, "overwrite_output_dir": True}
    assert "holds the adapter's base model" in the_error(try_to_train(base, **llama.job | keys), 2)
    assert sorted(path.name for path in base.iterdir()) == ["config.json", "model.safetensors"]
