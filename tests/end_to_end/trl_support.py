"""Steps under TRL's trainers, to hold Partita's against."""

from dataclasses import dataclass

import datasets
import pytest
import torch
from lora_support import PeftOracle, as_saved
from oracle import Oracle
from training_support import assert_close_tensors, read_state
from transformers import AutoTokenizer, TrainerCallback

# With adam_beta1 at 0, a checkpoint's first moment is its step's gradient. The large epsilon keeps rounding from
# deciding the step of a value whose gradient is nearly 0.
STEPS = {"max_steps": 4, "learning_rate": 3e-3, "adam_beta1": 0.0, "adam_epsilon": 1e-3, "max_grad_norm": 0.0}
STEPS |= {"lr_scheduler_type": "constant", "bf16": False, "logging_steps": 1, "disable_tqdm": True}
EVERY_STEP = {"save_strategy": "steps", "save_steps": 1}


@dataclass
class TrlRun:
    trainer: object
    gradients: list

    @property
    def steps(self):
        return [line for line in self.trainer.state.log_history if "loss" in line]


def trainer_in_trl(kind, config_kind, model, output_dir, rows, keys, **arguments):
    """`model` is a folder, which may hold an adapter."""
    loaded = (PeftOracle(model, trains=True) if (model / "adapter_config.json").exists() else Oracle(model)).model
    keys = {"use_cpu": True, "report_to": "none", "save_strategy": "no", "gradient_checkpointing": False} | keys
    return kind(
        loaded,
        args=config_kind(output_dir, **keys),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(loaded.name_or_path),
        **arguments,
    )


def train_in_trl(trainer):
    result = TrlRun(trainer, [])

    class Recorder(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            named = model.named_parameters()
            result.gradients.append(
                as_saved({name: each.grad.clone() for name, each in named if each.grad is not None})
            )

    trainer.add_callback(Recorder())
    with torch.enable_grad():
        trainer.train()
    return result


def as_micro_batches(keys):
    """TRL's keys for one process that takes every rank's micro-batches in turn."""
    return {
        "per_device_train_batch_size": keys["per_device_train_batch_size"],
        "gradient_accumulation_steps": keys["gradient_accumulation_steps"] * keys["num_ranks"],
    }


def assert_same_values(ours, theirs, names):
    for name in names:
        assert ours[name] == pytest.approx(theirs[name], rel=1e-4, abs=1e-5), (name, ours.get("step"))


def assert_same_steps(ours, theirs, names):
    assert len(ours.steps) == len(theirs.steps) > 0
    for our_line, their_line, gradients in zip(ours.steps, theirs.steps, theirs.gradients, strict=True):
        assert_same_values(our_line, their_line, names(their_line) if callable(names) else names)
        found = read_state(ours.folder / f"checkpoint-{our_line['step']}", "first_moment")
        assert_close_tensors(found, gradients, 1e-4)
