"""The keys of transformers and DeepSpeed, and DeepSpeed configs as people wrote them."""

import json

import pytest
from settings_support import DEEPSPEED, DEFAULTS, ask, declared_fields, settings
from support import REPO, SHARED

CONFIGS = SHARED / "deepspeed-configs"
# Where a DeepSpeed config holds what transformers' arguments do.
PATHS = {
    "per_device_train_batch_size": ["train_micro_batch_size_per_gpu"],
    "gradient_accumulation_steps": ["gradient_accumulation_steps"],
    "max_grad_norm": ["gradient_clipping"],
    "learning_rate": ["optimizer", "params", "lr"],
    "adam_beta1": ["optimizer", "params", "betas", 0],
    "adam_beta2": ["optimizer", "params", "betas", 1],
    "adam_epsilon": ["optimizer", "params", "eps"],
    "weight_decay": ["optimizer", "params", "weight_decay"],
}


def test_defaults_are_those_of_transformers():
    reply = settings({})
    keys = [*PATHS, "num_train_epochs", "seed", "label_smoothing_factor"]
    assert {key: reply[key] for key in keys} == {key: DEFAULTS[key] for key in keys}


def test_a_job_may_spell_out_every_default():
    assert settings(DEFAULTS, steps=5)["rates"] == settings({}, steps=5)["rates"]


def test_every_argument_of_transformers_4_is_known():
    source = REPO / ".venv" / "transformers4" / "transformers" / "training_args.py"
    keys = [key for key in declared_fields(source, "TrainingArguments") if not key.startswith("_")]
    assert "per_gpu_train_batch_size" in keys
    settings(dict.fromkeys(keys))


@pytest.mark.parametrize(
    ("sections", "source", "class_name"),
    [
        (["zero_optimization"], "zero/config.py", "DeepSpeedZeroConfig"),
        (["zero_optimization", "offload_param"], "zero/offload_config.py", "DeepSpeedZeroOffloadParamConfig"),
        (["zero_optimization", "offload_optimizer"], "zero/offload_config.py", "DeepSpeedZeroOffloadOptimizerConfig"),
        (["fp16"], "precision_config.py", "DeepSpeedFP16Config"),
        (["bf16"], "precision_config.py", "DeepSpeedBF16Config"),
    ],
)
def test_every_key_of_deepspeed_is_known_and_no_other(sections, source, class_name):
    def job(keys):
        config = dict.fromkeys(keys)
        for section in reversed(sections):
            config = {section: config}
        return {"deepspeed": config}

    keys = declared_fields(DEEPSPEED / source, class_name)
    settings(job(keys))
    assert f'did you mean "{keys[0]}"' in ask(job([keys[0] + "x"]))["error"]


def stated(config, path):
    for part in path:
        config = config.get(part, "auto") if isinstance(config, dict) else config if config == "auto" else config[part]
    return None if config == "auto" else config


@pytest.mark.skipif(not CONFIGS.is_dir(), reason=f"{CONFIGS} is absent")
@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.json")), ids=lambda path: path.stem)
def test_public_configs(path):
    config = json.loads(path.read_text())
    in_config = {key: value for key, where in PATHS.items() if (value := stated(config, where)) is not None}
    if total := stated(config, ["train_batch_size"]):
        in_config |= {"per_device_train_batch_size": total, "gradient_accumulation_steps": 1}
    unusual = dict(zip(PATHS, [3, 5, 0.3, 7e-4, 0.7, 0.77, 1e-7, 0.07], strict=True))
    in_job = {key: value for key, value in unusual.items() if key not in in_config}

    for job, otherwise in (({}, DEFAULTS), (in_job, unusual)):
        reply = settings(job | {"deepspeed": str(path)})
        assert {key: reply[key] for key in PATHS} == {key: in_config.get(key, otherwise[key]) for key in PATHS}
        assert reply["stage"] == config["zero_optimization"]["stage"]
        assert reply["without_effect"] == []
        assert len(set(reply["unused"])) == len(reply["unused"])
        assert not [key for key in reply["unused"] if key.startswith(("scheduler", "train_", "gradient_"))]
    for key in in_config.keys() - {"gradient_accumulation_steps"}:
        error = ask({"deepspeed": str(path), key: unusual[key] if key != "per_device_train_batch_size" else 7})["error"]
        assert key in error and path.name in error
