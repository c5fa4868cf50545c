"""Main memory: the limits of cgroups, a save's copy of the state, and logits that are kept."""

import json
import re
import resource
import subprocess
from pathlib import Path

import pytest
from fault_support import logged_steps, start
from models import FAMILIES, TINY, random_rows, write_model
from script_support import SCRIPT_ENVIRONMENT, needs_package, script_command
from support import HANG_SECONDS, run, the_error, write_rows
from training_support import ONE_THREAD, RECIPE, assert_same_state, train, train_command

MIB = 2**20


def in_cgroup(scratch, version, limit, used=0, cached=0):
    """Words that run a command which sees itself in a step of a Slurm job. The limit is the job's, and not enforced."""
    hierarchy = scratch / "cgroup" / ("memory" if version == 1 else "")
    job = hierarchy / "slurm" / "job_7"
    (job / "step_0").mkdir(parents=True, exist_ok=True)
    names = ("limit_in_bytes", "usage_in_bytes") if version == 1 else ("max", "current")
    (job / "step_0" / f"memory.{names[0]}").write_text("9223372036854771712\n" if version == 1 else "max\n")
    for name, value in zip(names, (limit, used + cached), strict=True):
        (job / f"memory.{name}").write_text(f"{value}\n")
    (job / "memory.stat").write_text(f"anon {used}\n{'total_' if version == 1 else ''}inactive_file {cached}\n")
    (scratch / "own").write_text(("5:cpu,cpuacct:/\n4:memory:" if version == 1 else "0::") + "/slurm/job_7/step_0\n")
    script = f'mount --bind {scratch}/cgroup /sys/fs/cgroup && mount --bind {scratch}/own /proc/$$/cgroup && exec "$@"'
    words = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if run(*words, "true").returncode != 0:
        pytest.skip("cgroups cannot be posed here")
    return words


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A job whose state takes 16 bytes for each of 12 million parameters, and a copy of it 12."""
    config = FAMILIES["llama"] | {"vocab_size": 100_000}
    folder = write_model(tmp_path_factory.mktemp("large"), config)
    rows = write_rows(folder / "rows.jsonl", random_rows([(5, 5)] * 2, config))
    return RECIPE | {"model_name_or_path": folder, "train_file": rows, "device": "cpu", "max_steps": 2}


@pytest.mark.parametrize("version", [1, 2])
def test_the_plan_knows_a_nested_limit(tmp_path, large, version):
    def attempt(**memory):
        words = train_command(tmp_path / "out", **large, overwrite_output_dir=True)
        return run(*in_cgroup(tmp_path, version, **memory), *words, env=ONE_THREAD)

    assert "0.12 GiB is free" in the_error(attempt(limit=128 * MIB), 2)
    assert "0.12 GiB is free" in the_error(attempt(limit=1024 * MIB, used=896 * MIB), 2)
    assert attempt(limit=1024 * MIB, cached=896 * MIB).returncode == 0


@needs_package
def test_sft_recomputes_once_memory_demands_it(tmp_path):
    config = FAMILIES["llama"] | {"num_hidden_layers": 24, "intermediate_size": 1000}
    keys = {"model_name_or_path": write_model(tmp_path / "model", config), "device": "cpu", "bf16": False}
    short, long = (random_rows([(length, length)] * 8, config) for length in (5, 200))
    body = """
        trainer = partita.SFTTrainer(**given["keys"], output_dir="out", overwrite_output_dir=True)
        for rows in given["steps"]:
            print(trainer.step(rows, learning_rate=0)["grad_norm"], file=sys.stderr, flush=True)
    """

    def attempt(**more):
        words = script_command(tmp_path, body, {"keys": keys | more, "steps": [short, long]}, starter="python")
        result = run(*in_cgroup(tmp_path, 2, 320 * MIB), *words, cwd=tmp_path, env=SCRIPT_ENVIRONMENT)
        return result.stderr.splitlines()

    first, notice, second = attempt()
    assert "gradient_checkpointing is on" in notice
    assert attempt(gradient_checkpointing=True) == [first, second]
    assert "GiB is free" in attempt(gradient_checkpointing=False)[-1]
    assert "gradient_checkpointing is on" in attempt(train_file=write_rows(tmp_path / "rows.jsonl", long))[0]


def test_a_save_whose_copy_does_not_fit_streams(tmp_path, large):
    """The limit on the address space is what training takes without a save, and a quarter of the copy."""
    # glibc reserves 64 MiB for each malloc arena, and how many the loading threads make depends on their timing.
    one_arena = ["env", "MALLOC_ARENA_MAX=1"]
    with start(tmp_path, "train", tmp_path / "endless", one_arena, **large | {"max_steps": 10**6}) as job:
        assert job.until(lambda: logged_steps(tmp_path / "endless") >= 2)
        status = Path(f"/proc/{job.launcher.pid}/status").read_text()
    limit = 1024 * int(re.search(r"VmPeak:\s*(\d+)", status)[1]) + 36 * MIB
    if limit > 2**40:
        pytest.skip("a sanitizer has taken the address space")
    saving = large | {"save_strategy": "steps", "save_steps": 1}
    result = subprocess.run(
        one_arena + train_command(tmp_path / "limited", **saving),
        env=ONE_THREAD,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)),
    )
    assert result.returncode == 0, result.stderr
    free = train(tmp_path / "free", **saving).folder
    assert_same_state(tmp_path / "limited" / "checkpoint-1", free / "checkpoint-1")
    assert (tmp_path / "limited" / "model.safetensors").read_bytes() == (free / "model.safetensors").read_bytes()


@needs_package
def test_logits_that_would_not_fit_are_refused_before_training(tmp_path, tiny):
    """The logits take 400 rows of 200 tokens of 1,003 floats, or 0.3 GiB."""
    body = """
        rows = given.pop("rows")
        def attempt(**options):
            try:
                trainer = partita.Trainer(**given, train_dataset=rows, eval_dataset=rows, do_eval=True, **options)
                trainer.evaluate(rows[:2])
                trainer.predict(rows[:2])
            except partita.InputError as error:
                return str(error)
        def metrics(arrays, compute_result=True):
            return {}
        def argmax(logits, labels):
            return logits.argmax(-1)
        print(json.dumps([
            attempt(compute_metrics=metrics),
            attempt(compute_metrics=metrics, batch_eval_metrics=True),
            attempt(compute_metrics=metrics, preprocess_logits_for_metrics=argmax),
            attempt(),
        ]))
        partita.Trainer(**given).logits(rows)
    """
    given = {"model_name_or_path": tiny.folder, "device": "cpu", "rows": random_rows([(3, 200)] * 400, TINY)}
    words = script_command(tmp_path, body, given, starter="python")
    result = run(*in_cgroup(tmp_path, 2, 256 * MIB), *words, cwd=tmp_path, env=SCRIPT_ENVIRONMENT)
    refusal, *accepted = json.loads(result.stdout)
    assert "the logits of 400 rows take 0.30 GiB" in refusal and "batch_eval_metrics" in refusal
    assert accepted == [None] * 3
    assert "InputError: the logits of 400 rows" in result.stderr
