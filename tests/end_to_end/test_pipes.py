"""A pipe that a job names is read once, whatever starts its ranks."""

import json
import os
import shlex
import signal
import threading

import pytest
from fault_support import TIMEOUTS, Job, size_of, start
from script_support import needs_package, run_script
from support import MPIRUN, PARTITA, flags, read_rows, run, zero3
from training_support import ONE_THREAD, split, train


def named_pipe(path, *parts, pause=0):
    """It has one writer, once."""

    def write():
        with path.open("w") as pipe:
            for part in parts:
                threading.Event().wait(pause)
                print(part, end="", file=pipe, flush=True)

    os.mkfifo(path)
    threading.Thread(target=write, daemon=True).start()
    return path


def in_bash(folder, script):
    with Job(folder, "bash", "-ec", script) as job:
        result = job.finish()
    assert result.returncode == 0, result.stderr


def shell_words(*words):
    return shlex.join(map(str, words))


def tokens_in(folder):
    return [row["token_ids"] for row in read_rows(folder / "predictions.jsonl")]


@pytest.mark.parametrize("starter", ["alone", "launcher", "mpirun"])
def test_every_input_may_be_a_pipe(tmp_path, tiny, starter):
    keys = tiny.job | {"output_dir": "out", "ddp_timeout": 60, "validation_file": "/dev/stdin"}
    keys |= {"deepspeed": named_pipe(tmp_path / "config", json.dumps(zero3())), "max_new_tokens": None}
    (tmp_path / "job").write_text(json.dumps(keys, default=str))
    generation = json.loads((tiny.folder / "config.json").read_text())
    generation = {key: generation[key] for key in ("decoder_start_token_id", "eos_token_id")} | {"max_new_tokens": 20}
    pipes = f"<(cat job) --generation_config <(echo {shlex.quote(json.dumps(generation))})"
    if starter == "launcher":
        pipes += " --hostfile <(echo localhost slots=3)"
    program = shell_words(*([*MPIRUN, 3] if starter == "mpirun" else []), PARTITA, "evaluate")
    in_bash(tmp_path, f"cat {shell_words(tiny.job['validation_file'])} | {program} {pipes}")
    assert tokens_in(tmp_path / "out") == tiny.expected.tokens


def test_one_slow_pipe_serves_two_splits(tmp_path, tiny_training):
    job = tiny_training[1] | split(2) | {"max_steps": 2, "ddp_timeout": TIMEOUTS["cpu"]}
    expected = train(tmp_path / "file", **job, validation_file=job["train_file"])
    # The blanks make it longer than one message of the launcher's.
    lines = [" " * 10_000 + line for line in job["train_file"].read_text().splitlines(keepends=True)]
    rows = named_pipe(tmp_path / "rows", *lines, pause=1.5 * TIMEOUTS["cpu"] / len(lines))
    piped = train(tmp_path / "pipe", **job | {"train_file": rows, "validation_file": rows})
    assert (piped.steps, piped.metrics["eval_loss"]) == (expected.steps, expected.metrics["eval_loss"])


def test_a_restart_has_the_pipes_bytes(tmp_path, tiny_training):
    keys = tiny_training[1] | split(2) | {"max_steps": 10**6, "max_restarts": 1, "ddp_timeout": 60}
    keys["train_file"] = named_pipe(tmp_path / "rows", keys["train_file"].read_text())
    log = tmp_path / "out" / "log.jsonl"
    with start(tmp_path, "train", tmp_path / "out", **keys) as job:
        assert job.until(lambda: size_of(log) > 0), job.finish().stderr
        first = job.rank(0)
        job.signal(job.rank(1), signal.SIGKILL)
        assert job.until(lambda: job.rank(0) not in ([], first))
        log.write_text("")
        assert job.until(lambda: size_of(log) > 0), job.finish().stderr


@needs_package
@pytest.mark.parametrize(("ranks", "starter"), [(1, "python"), (2, "launch")])
def test_a_trainer_that_opens_its_job_again(tmp_path, tiny_training, ranks, starter):
    body = """
        trainer = partita.Trainer(**given)
        answer(trainer, trainer.train(max_steps=2).training_loss)
    """
    keys = tiny_training[1] | split(ranks) | {"ddp_timeout": 60}
    expected = train(tmp_path / "file", **keys | {"max_steps": 2}).metrics["train_loss"]
    keys["train_file"] = named_pipe(tmp_path / "rows", keys["train_file"].read_text())
    keys["deepspeed"] = named_pipe(tmp_path / "config", json.dumps(keys["deepspeed"]))
    assert (
        run_script(tmp_path, body, keys | {"num_ranks": None, "output_dir": "out"}, ranks, starter=starter) == expected
    )


def test_ranks_leave_other_standard_input_alone(tmp_path, tiny):
    evaluate = shell_words(PARTITA, "evaluate", *flags(tiny.job | {"num_ranks": 2, "max_eval_samples": 2}))
    launch = shell_words(PARTITA, "launch", "--num_ranks", 2, "true")
    loop = f'while read -r name; do {evaluate} --output_dir "$name"; {launch}; done'
    assert run("bash", "-ec", loop, input="one\ntwo\n", cwd=tmp_path, env=ONE_THREAD).returncode == 0
    assert tokens_in(tmp_path / "one") == tokens_in(tmp_path / "two") == tiny.expected.tokens[:2]
