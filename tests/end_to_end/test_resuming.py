"""Carrying on from checkpoints, after a run was stopped or killed."""

import os
import signal
import subprocess
import time

import pytest
from models import FAMILIES, TINY, write_model
from script_support import untimed
from support import HANG_SECONDS, read_rows, slow, the_error, write_rows
from training_support import (
    ONE_THREAD,
    assert_same_state,
    checkpoints_in,
    split,
    train,
    train_command,
    try_to_train,
)

# Step 7 is inside the second epoch, and between two lines of the log.
SAVING = {"save_strategy": "steps", "save_steps": 7, "max_steps": 12, "logging_steps": 2}
VARYING = {"train_sampling_strategy": "random", "lr_scheduler_type": "cosine", "warmup_steps": 3}
SCALING = {"enabled": "auto", "initial_scale_power": 20, "loss_scale_window": 2}


@pytest.fixture
def job(tiny_training):
    return tiny_training[1] | SAVING | VARYING


@pytest.mark.parametrize(
    ("ranks", "stage", "dtype"),
    [(1, 3, "bf16"), (3, 3, None), (3, 3, "fp16"), (3, 2, "bf16"), (3, 1, None), (3, 0, None)],
)
def test_the_same_ranks_give_the_same_bits(tmp_path, job, device, ranks, stage, dtype):
    job |= split(ranks, stage, accumulation=2) | ({dtype: True} if dtype else {}) | {"device": device}
    job["deepspeed"]["fp16"] = SCALING
    whole = train(tmp_path / "whole", **job)
    resumed = train(tmp_path / "resumed", **job, resume_from_checkpoint=whole.folder / "checkpoint-7")
    assert resumed.log == whole.log[3:]
    assert resumed.checkpoints == [12]
    assert_same_state(whole.folder / "checkpoint-12", resumed.folder / "checkpoint-12")
    assert (whole.folder / "model.safetensors").read_bytes() == (resumed.folder / "model.safetensors").read_bytes()


def test_other_ranks_and_stages_agree_within_rounding(tmp_path, job):
    whole = train(tmp_path / "whole", **job, **split(2))
    for name, keys in {"one": split(1), "three": split(3), "stage 1": split(3, 1, accumulation=2)}.items():
        resumed = train(tmp_path / name, **job, **keys, resume_from_checkpoint=whole.folder / "checkpoint-7")
        assert resumed.log == [pytest.approx(line, rel=1e-5) for line in whole.log[3:]]


def test_resuming_in_place_keeps_each_line_of_the_log_once(tmp_path, job):
    log = train(tmp_path, **job).log
    with (tmp_path / "log.jsonl").open("a") as file:
        file.write('{"step": 1')
    assert train(tmp_path, **job, resume_from_checkpoint=tmp_path / "checkpoint-7").log == log
    assert train(tmp_path, **job | {"model_name_or_path": None}, resume_from_checkpoint=True).log == log


def test_another_batch_size_goes_on_from_the_same_row(tmp_path, job):
    train(tmp_path / "first", **job, **split(1))
    keys = {"logging_steps": 1, "resume_from_checkpoint": tmp_path / "first" / "checkpoint-7"}
    resumed = train(tmp_path / "second", **job | keys, **split(1, batch=4))
    assert resumed.steps[0]["epoch"] == pytest.approx(1 + (12 + 4) / 25)
    assert any("a step takes 4 rows, not the checkpoint's 6" in note for note in resumed.notes)


def test_what_cannot_be_resumed(tmp_path, job):
    def refusal(folder, status=2, **keys):
        return the_error(
            try_to_train(tmp_path / "out", **job | keys, resume_from_checkpoint=folder, num_ranks=2), status
        )

    assert "save_only_model" in refusal(train(tmp_path / "light", **job, save_only_model=True).folder)
    first = train(tmp_path / "first", **job, num_ranks=2).folder
    assert "has shape" in refusal(first, model_name_or_path=write_model(tmp_path / "wider", TINY | {"d_ff": 72}))
    other = write_model(tmp_path / "other", FAMILIES["bart"] | {"vocab_size": TINY["vocab_size"]})
    assert "lacks" in refusal(first, model_name_or_path=other)

    damaged = first / "checkpoint-12" / "second_moment-00001.state"
    content = bytearray(damaged.read_bytes())
    content[1000] ^= 1
    damaged.write_bytes(content)
    assert damaged.name in refusal(first, status=1)


def start(folder, **keys):
    command = train_command(folder, **keys)
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ONE_THREAD, start_new_session=True)


def wait_until(condition, process):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.0005)


def signal_session(process, number):
    """As a scheduler does: the launcher, mpirun and every rank."""
    subprocess.run(["pkill", f"-{number}", "--session", str(process.pid)], check=True)


@pytest.mark.parametrize(("ranks", "to_all"), [(1, False), (2, False), (2, True)])
def test_sigterm_saves_the_step_that_was_reached(tmp_path, job, device, ranks, to_all):
    job |= split(ranks) | {"max_steps": 10**6, "save_strategy": "no", "lr_scheduler_type": "constant_with_warmup"}
    job["device"] = device
    log = tmp_path / "stopped" / "log.jsonl"
    with start(log.parent, **job) as process:
        wait_until(lambda: log.exists() and log.stat().st_size > 0, process)
        signal_session(process, signal.SIGTERM) if to_all else os.kill(process.pid, signal.SIGTERM)
        _, errors = process.communicate(timeout=HANG_SECONDS)
    assert process.returncode == 128 + signal.SIGTERM
    (step,) = checkpoints_in(log.parent)
    assert f"checkpoint-{step}" in errors and "error" not in errors
    assert read_rows(log)[-1]["step"] == step - step % 2

    job["max_steps"] = step + 4
    assert train(log.parent, **job, resume_from_checkpoint=True).log == train(tmp_path / "whole", **job).log


@pytest.mark.parametrize(("step", "saving"), [(2, "best"), (4, "steps")])
@pytest.mark.parametrize("ranks", [2, *slow(1, 3)])
def test_an_evaluation_that_sigterm_cuts_short_is_done_on_resuming(tmp_path, tiny_training, ranks, step, saving):
    rows, job = tiny_training
    # The loss falls, so the step that is cut short, the first or the last, is the best.
    best = {"metric_for_best_model": "loss", "greater_is_better": step == 2, "load_best_model_at_end": True}
    job = job | split(ranks) | best | {"max_steps": 4, "save_strategy": saving, "save_steps": 2}
    job |= {"eval_strategy": "steps", "eval_steps": 2, "per_device_eval_batch_size": 1}
    job["validation_file"] = write_rows(tmp_path / "rows.jsonl", rows * 80)
    folder = tmp_path / "stopped"
    log = folder / "log.jsonl"
    with start(folder, **job) as process:
        wait_until(lambda: log.exists() and f'"step":{step},' in log.read_text(), process)
        process.terminate()
        process.communicate(timeout=HANG_SECONDS)
    assert checkpoints_in(folder)[-1] == step and "eval_loss" not in read_rows(log)[-1]

    whole = train(tmp_path / "whole", **job)
    # The second time, the checkpoint must know that it is the best.
    for _ in range(2):
        resumed = train(folder, **job, resume_from_checkpoint=folder / f"checkpoint-{step}")
        assert list(map(untimed, resumed.log)) == list(map(untimed, whole.log))
        assert resumed.metrics["best_model_checkpoint"] == str(folder / f"checkpoint-{step}")
        assert resumed.checkpoints == whole.checkpoints
        assert (folder / "model.safetensors").read_bytes() == (whole.folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize("ranks", [1, 2])
def test_kills_during_saves_lose_no_checkpoint(tmp_path, job, ranks):
    job |= split(ranks) | {"save_steps": 1, "save_total_limit": 1, "lr_scheduler_type": "constant", "max_steps": 10**6}
    folder = tmp_path / "killed"
    train(folder, **job | {"max_steps": 1})
    for delay in (0, 0.001, 0.002, 0.004, 0.008, 0.016, 0.032):
        latest = checkpoints_in(folder)[-1]
        with start(folder, **job, resume_from_checkpoint=True) as process:
            wait_until(lambda latest=latest: any(step > latest for step in checkpoints_in(folder)), process)
            time.sleep(delay)
            signal_session(process, signal.SIGKILL)
            process.communicate(timeout=HANG_SECONDS)
        assert checkpoints_in(folder)[-1] > latest

    job["max_steps"] = last = checkpoints_in(folder)[-1] + 2
    resumed = train(folder, **job, resume_from_checkpoint=True)
    whole = train(tmp_path / "whole", **job | {"save_steps": last})
    assert resumed.log == whole.log
    assert [path.name for path in folder.iterdir() if path.is_dir()] == [f"checkpoint-{last}"]
    assert_same_state(folder / f"checkpoint-{last}", whole.folder / f"checkpoint-{last}")
