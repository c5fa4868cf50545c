"""Turns the arguments of transformers' and TRL's trainers into a job's keys."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

from partita._native import InputError

Place = str | os.PathLike[str]

# Trainers differ in their defaults for these, so an argument object's value counts even if it is its own default.
_ALWAYS_STATED = ("learning_rate", "logging_steps", "bf16")
_OWN_TOKENIZER = "Partita reads the model's tokenizer; save another to a folder, and name that with tokenizer_name"
_OWN_OPTIMIZER = "the optimizer is AdamW; set it up with keys such as learning_rate and lr_scheduler_type"
_TORCH_ARGUMENTS = {
    "processing_class": _OWN_TOKENIZER,
    "tokenizer": _OWN_TOKENIZER,
    "data_collator": "rows are batched without padding; give input_ids and labels to choose what counts",
    "optimizers": _OWN_OPTIMIZER,
    "optimizer_cls_and_kwargs": _OWN_OPTIMIZER,
    "compute_loss_func": "the loss is computed without torch; choose it with loss_type and label_smoothing_factor",
    "reward_processing_classes": "call a reward model from a function in reward_funcs",
    "tools": "a completion is one turn, and no tool is run",
    "environment_factory": "a completion is one turn, and no tool is run",
    "rollout_func": "write the loop yourself, with generate and then step with token_weights",
    "quantization_config": "to save memory, use bf16 with more ranks or offload_param",
    "model_init": "Partita loads the model itself; pass its name or folder as model",
}


def job_and_keys(
    first: object, model: object, args: object, keys: Mapping[str, Any]
) -> tuple[Place | None, dict[str, Any]]:
    """`first` is the first positional argument: a job file, or a model. `keys` beat `args`."""
    job = first if isinstance(first, str | os.PathLike) and _is_job_file(first) else None
    named = [each for each in (None if job else first, model, keys.get("model_name_or_path")) if each is not None]
    if len(named) > 1:
        raise InputError(f"the model is given as both {named[0]!r:.80} and {named[1]!r:.80}; keep one")
    for key, value in {"model": next(iter(named), None), "ref_model": keys.get("ref_model")}.items():
        if not isinstance(value, str | os.PathLike | None):
            raise InputError(
                f"{key} is a {type(value).__name__}, but it must be a name or a folder; save it with save_pretrained"
            )
    for name, remedy in _TORCH_ARGUMENTS.items():
        if keys.get(name) not in (None, (None, None)):
            raise InputError(f"{name} is not supported: {remedy}")
    own = {name: value for name, value in keys.items() if name not in _TORCH_ARGUMENTS}
    return job, _keys_of(args) | own | ({"model_name_or_path": named[0]} if named else {})


def method_of(args: object) -> str | None:
    """That of TRL's argument object, if it is one."""
    methods = {"SFTConfig": "sft", "DPOConfig": "dpo", "GRPOConfig": "grpo"}
    return next((methods[kind.__name__] for kind in type(args).__mro__ if kind.__name__ in methods), None)


def peft_keys(config: object) -> dict[str, Any]:
    if not hasattr(config, "to_dict"):
        return {} if config is None else {"peft_config": config}
    # A set has another order in each process, and the ranks compare their keys.
    fields = {name: sorted(value) if isinstance(value, set) else value for name, value in config.to_dict().items()}
    return {"peft_config": json.loads(json.dumps(fields, default=str))}


def _is_job_file(place: Place) -> bool:
    path = os.fspath(place)
    return not os.path.isdir(path) and (os.path.exists(path) or path.lower().endswith((".json", ".yaml", ".yml")))


def _keys_of(args: object) -> dict[str, Any]:
    if args is None:
        return {}
    if not dataclasses.is_dataclass(args) or isinstance(args, type):
        raise InputError(f"args is {args!r:.80}, but it must be an object such as TrainingArguments or SFTConfig")
    keys = _changed_fields(args) | {name: getattr(args, name) for name in _ALWAYS_STATED if hasattr(args, name)}
    # TRL turns it on wherever it is unset.
    if keys.get("gradient_checkpointing") and getattr(type(args), "gradient_checkpointing", False) is None:
        del keys["gradient_checkpointing"]
    # GRPOConfig fills in both for its own count of processes, and this one holds for any.
    if "steps_per_generation" in keys:
        keys.pop("generation_batch_size", None)
    return keys


def _changed_fields(arguments: Any) -> dict[str, Any]:
    """Not through to_dict(), which hides eos_token as it would a secret."""
    changed = {}
    for field in dataclasses.fields(arguments):
        value = getattr(arguments, field.name, field.default)
        if dataclasses.is_dataclass(value):
            value = _changed_fields(value)
        if field.init and value != field.default and value not in ([], {}):
            changed[field.name] = value
    return changed
