"""Learning rates, loss scales, and the steps that log, evaluate and save, against transformers and DeepSpeed."""

import random
from types import SimpleNamespace

import pytest
import torch
from settings_support import DEFAULTS, deepspeed_module, settings
from transformers import DefaultFlowCallback, TrainerControl, TrainerState, TrainingArguments, get_scheduler

STEPS, RATE = 23, 3e-4


def applied_rates(make_scheduler):
    """Both the Trainer and DeepSpeed step the optimizer first, and then the scheduler."""
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=RATE)
    scheduler = make_scheduler(optimizer)
    rates = [optimizer.param_groups[0]["lr"]]
    while len(rates) < STEPS:
        optimizer.step()
        scheduler.step()
        rates.append(optimizer.param_groups[0]["lr"])
    return pytest.approx(rates, rel=1e-12, abs=1e-18)


@pytest.mark.filterwarnings("ignore:Both num_training_steps and num_stable_steps")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("linear", {}),
        ("constant", {}),
        ("constant_with_warmup", {}),
        ("cosine", {}),
        ("cosine", {"num_cycles": 1.25}),
        ("cosine_with_restarts", {}),
        ("cosine_with_restarts", {"num_cycles": 3}),
        ("cosine_with_min_lr", {"min_lr": 1e-5}),
        ("cosine_with_min_lr", {"min_lr_rate": 0.2, "num_cycles": 1}),
        ("cosine_warmup_with_min_lr", {"min_lr": 1e-5}),
        ("cosine_warmup_with_min_lr", {"min_lr_rate": 0.1, "warmup_lr_rate": 0.3}),
        ("polynomial", {}),
        ("polynomial", {"lr_end": 1e-5, "power": 2.5}),
        ("inverse_sqrt", {}),
        ("inverse_sqrt", {"timescale": 7}),
        ("warmup_stable_decay", {"num_decay_steps": 6}),
        ("warmup_stable_decay", {"num_decay_steps": 30, "warmup_type": "cosine", "decay_type": "linear"}),
        ("warmup_stable_decay", {"num_decay_steps": 5, "num_stable_steps": 4, "min_lr_ratio": 0.1}),
        ("warmup_stable_decay", {"num_decay_steps": 8, "warmup_type": "1-sqrt", "decay_type": "1-sqrt"}),
    ],
)
def test_transformers_schedules(name, options):
    for warmup in (0, 1, 5, 0.3, STEPS, 40):
        steps = TrainingArguments.get_warmup_steps(SimpleNamespace(warmup_steps=warmup), STEPS)
        expected = applied_rates(lambda optimizer, n=steps: get_scheduler(name, optimizer, n, STEPS, options))
        job = {"learning_rate": RATE, "lr_scheduler_type": name, "lr_scheduler_kwargs": options}
        for key in ("warmup_steps", "warmup_ratio") if warmup < 1 else ("warmup_steps",):
            assert settings(job | {key: warmup}, steps=STEPS)["rates"] == expected, (key, warmup)


@pytest.mark.parametrize("curve", [{}, {"warmup_type": "linear"}])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("WarmupLR", {}),
        ("WarmupLR", {"warmup_min_lr": 1e-5, "warmup_max_lr": 2e-4}),
        ("WarmupDecayLR", {"total_num_steps": STEPS}),
        ("WarmupDecayLR", {"total_num_steps": STEPS, "warmup_min_lr": 1e-5, "warmup_max_lr": 2e-4}),
        ("WarmupCosineLR", {"total_num_steps": STEPS}),
        ("WarmupCosineLR", {"total_num_steps": STEPS, "warmup_min_ratio": 0.2, "cos_min_ratio": 0.1}),
    ],
)
def test_deepspeed_schedules(name, parameters, curve):
    scheduler = getattr(deepspeed_module("lr_schedules.py"), name)
    for warmup in ({}, *({"warmup_num_steps": steps} for steps in (1, 2, 7, STEPS))):
        keys = parameters | curve | warmup
        config = {"optimizer": {"type": "Adam", "params": {"lr": RATE}}, "scheduler": {"type": name, "params": keys}}
        expected = applied_rates(lambda optimizer, keys=keys: scheduler(optimizer, **keys))
        assert settings({"deepspeed": config}, steps=STEPS)["rates"] == expected, keys


def test_auto_fills_a_deepspeed_schedule_from_the_job():
    keys = {"warmup_min_lr": 0, "warmup_max_lr": RATE, "warmup_num_steps": 7, "total_num_steps": STEPS}
    expected = applied_rates(lambda optimizer: deepspeed_module("lr_schedules.py").WarmupDecayLR(optimizer, **keys))
    config = {"scheduler": {"type": "WarmupDecayLR", "params": dict.fromkeys(keys, "auto")}}
    for warmup in ({"warmup_steps": 7}, {"warmup_ratio": 0.3}):
        assert settings({"deepspeed": config, "learning_rate": RATE} | warmup, steps=STEPS)["rates"] == expected


@pytest.mark.parametrize("consecutive", [False, True])
@pytest.mark.parametrize(("window", "hysteresis", "least"), [(1, 1, 1), (3, 2, 1), (4, 3, 5)])
@pytest.mark.parametrize("chance", [0.1, 0.7])
def test_dynamic_loss_scale(window, hysteresis, least, consecutive, chance):
    draws = random.Random(window)
    overflows = [draws.random() < chance for _ in range(150)] + [True] * 200
    scaler = deepspeed_module("fp16/loss_scaler.py").DynamicLossScaler(2**8, window, least, hysteresis, consecutive)
    expected = []
    with pytest.raises(Exception, match="already at minimum"):
        for overflow in overflows:
            scaler.update_scale(overflow)
            expected.append(scaler.loss_scale)
    fp16 = {
        "enabled": True,
        "initial_scale_power": 8,
        "loss_scale_window": window,
        "hysteresis": hysteresis,
        "consecutive_hysteresis": consecutive,
        "min_loss_scale": least,
    }
    assert settings({"deepspeed": {"fp16": fp16}}, overflows=overflows)["scales"] == expected


@pytest.mark.parametrize(
    "job",
    [
        {},
        {"logging_steps": 4, "eval_strategy": "steps", "save_steps": 10},
        {"logging_steps": 0.1, "eval_strategy": "steps", "eval_steps": 0.25, "save_steps": 1},
        {"logging_strategy": "epoch", "eval_strategy": "epoch", "save_strategy": "epoch"},
        {"logging_strategy": "no", "save_strategy": "no"},
        {"save_steps": 0},
    ],
)
def test_steps_that_log_evaluate_and_save(job):
    arguments = SimpleNamespace(**DEFAULTS | job)
    arguments.eval_steps = arguments.eval_steps or arguments.logging_steps
    state = TrainerState(max_steps=STEPS, epoch=0)
    state.compute_steps(arguments, STEPS)
    expected = {"log": [], "evaluate": [], "save": []}
    for step in range(1, STEPS + 1):
        state.global_step = step
        control = DefaultFlowCallback().on_step_end(arguments, state, TrainerControl())
        if step % 9 == 0 or control.should_training_stop:
            DefaultFlowCallback().on_epoch_end(arguments, state, control)
        for action, steps in expected.items():
            if getattr(control, f"should_{action}"):
                steps.append(step)
    reply = settings(job, steps=STEPS, epoch_steps=9)
    assert {action: reply[action] for action in expected} == expected
