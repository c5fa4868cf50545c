"""A job in which some rank makes progress is healthy, and one in which none does is ended."""

import os
import pty
import sys

import pytest
from fault_support import TIMEOUTS, Job, start
from script_support import SCRIPT_ENVIRONMENT, needs_package, script_command
from support import MPIRUN, run, slow, the_error
from training_support import split

TIMEOUT = 2
STALLING = """
    import time
    class Stall(partita.TrainerCallback):
        def on_evaluate(self, *_, **__):
            while True:
                time.sleep(0.05)
    partita.Trainer(**given, callbacks=[Stall()]).evaluate()
"""


def finish_script(tmp_path, body, given, environment=SCRIPT_ENVIRONMENT, **options):
    with Job(tmp_path, *script_command(tmp_path, body, given, **options), environment=environment) as job:
        return job.finish()


@needs_package
def test_a_rank_may_fall_behind_over_an_evaluation(tmp_path, tiny, device):
    body = """
        import time
        def dawdle(ids, scores):
            time.sleep(0.1 if trainer.rank == 1 and time.monotonic() < until else 0)
            return scores
        trainer = partita.Trainer(**given)
        trainer.evaluate()
        until = time.monotonic() + 1.5 * given["ddp_timeout"]
        trainer.evaluate(logits_processor=[dawdle])
        assert time.monotonic() > until
    """
    keys = {"device": device, "ddp_timeout": TIMEOUTS[device], "min_new_tokens": 80, "max_new_tokens": 80}
    result = finish_script(tmp_path, body, tiny.job | keys, ranks=2)
    assert result.returncode == 0, result.stderr


def test_the_final_export_may_outlast_the_time_out(tmp_path, tiny_training):
    """The disk takes a quarter of a second for each of the first writes of the model."""
    source = r"""
        #define _GNU_SOURCE
        #include <stdio.h>
        #include <string.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        ssize_t pwrite(int file, const void* bytes, size_t count, off_t offset) {
          static int writes;
          char link[64], name[4096] = "";
          sprintf(link, "/proc/self/fd/%d", file);
          if (readlink(link, name, sizeof(name) - 1) > 0 && strstr(name, ".safetensors") && writes++ < 24) {
            usleep(250000);
            if (writes == 24) fputs("the disk was slow\n", stderr);
          }
          return syscall(SYS_pwrite64, file, bytes, count, offset);
        }
    """
    assert run("cc", "-shared", "-fPIC", "-o", tmp_path / "slow.so", "-x", "c", "-", input=source).returncode == 0
    variables = [f"LD_PRELOAD={tmp_path / 'slow.so'}", "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0"]
    keys = tiny_training[1] | split(2) | {"max_steps": 1, "ddp_timeout": TIMEOUTS["cpu"]}
    with start(tmp_path, "train", tmp_path / "out", before=["env", *variables], **keys) as job:
        result = job.finish()
    assert result.returncode == 0 and "the disk was slow" in result.stderr, result.stderr


@needs_package
def test_a_users_own_work_is_not_a_stall(tmp_path, tiny):
    """Rank 0 computes metrics, then works between two calls, and then idles after the other has come to its end."""
    body = """
        import time
        seconds = 1.5 * given["ddp_timeout"]
        def compute(arrays=None):
            until = time.monotonic() + seconds
            while trainer.rank == 0 and time.monotonic() < until:
                pass
            return {}
        trainer = partita.Trainer(**given, compute_metrics=compute)
        trainer.evaluate()
        compute()
        trainer.report()
        time.sleep(seconds if trainer.rank == 0 else 0)
    """
    result = finish_script(tmp_path, body, tiny.job | {"ddp_timeout": TIMEOUTS["cpu"]}, ranks=2)
    assert result.returncode == 0, result.stderr


@needs_package
def test_a_rank_that_never_makes_the_call_that_another_waits_in(tmp_path, tiny):
    body = """
        import time
        trainer = partita.Trainer(**given)
        time.sleep(10**6 if trainer.rank == 1 else 0)
        trainer.evaluate()
    """
    result = finish_script(tmp_path, body, tiny.job | {"ddp_timeout": TIMEOUTS["cpu"]}, ranks=2)
    assert "rank 1 is stuck between its calls" in the_error(result, 1)


@needs_package
def test_a_lone_script_may_sit_idle_or_wait_for_a_child_that_works(tmp_path, tiny):
    body = """
        import subprocess, time
        download = "for part in 1 2 3 4 5 6 7 8 9 10 11 12; do echo part >> downloaded; sleep 0.3; done"
        def compute(arrays):
            return {"status": subprocess.run(["sh", "-c", download]).returncode}
        trainer = partita.Trainer(**given, compute_metrics=compute)
        time.sleep(1.5 * given["ddp_timeout"])
        trainer.evaluate()
    """
    result = finish_script(tmp_path, body, tiny.job | {"ddp_timeout": TIMEOUT}, starter="python")
    assert result.returncode == 0, result.stderr


@needs_package
@pytest.mark.parametrize(
    ("ranks", "starter", "words"),
    [(1, "python", "the job has made no progress"), (2, "launch", "no rank has made progress")],
)
def test_a_script_that_stalls_on_every_rank(tmp_path, tiny, device, ranks, starter, words):
    keys = {"device": device, "ddp_timeout": TIMEOUTS[device]}
    assert words in the_error(finish_script(tmp_path, STALLING, tiny.job | keys, ranks=ranks, starter=starter), 1)


@needs_package
@pytest.mark.slow
def test_a_user_may_sit_at_a_debugger(tmp_path, tiny):
    body = """
        import threading
        def compute(arrays):
            threading.Timer(2 * given["ddp_timeout"], lambda: os.write(int(os.environ["KEYS"]), b"continue\\n")).start()
            breakpoint()
            return {}
        partita.Trainer(**given, compute_metrics=compute).evaluate()
    """
    words = script_command(tmp_path, body, tiny.job | {"ddp_timeout": TIMEOUT}, starter="python")
    keyboard, terminal = pty.openpty()
    environment = SCRIPT_ENVIRONMENT | {"KEYS": str(keyboard)}
    result = run("setsid", "-cw", *words, cwd=tmp_path, env=environment, stdin=terminal, pass_fds=[keyboard])
    os.close(keyboard)
    os.close(terminal)
    assert result.returncode == 0 and "(Pdb)" in result.stdout, result.stderr


@pytest.mark.parametrize("keys", [{}, *slow({"num_ranks": 2}, {"max_restarts": 1}, {"before": [*MPIRUN, 1]})])
def test_a_pipe_that_gives_nothing(tmp_path, tiny, keys):
    os.mkfifo(tmp_path / "rows")
    keys = tiny.job | keys | {"validation_file": "rows", "ddp_timeout": TIMEOUTS["cpu"] if keys else TIMEOUT}
    with start(tmp_path, "evaluate", tmp_path / "out", **keys) as job:
        result = job.finish()
    assert result.returncode == 1
    assert result.stderr.count("while reading the pipe rows; ddp_timeout") == 1 + keys.get("max_restarts", 0)


def test_a_download_that_stalls_is_ended_with_the_job(tmp_path, tiny):
    python = tmp_path / "python"
    python.write_text(f"#!{sys.executable}\nimport time\ntime.sleep(10**6)\n")
    python.chmod(0o755)
    keys = tiny.job | {"model_name_or_path": "some/model", "ddp_timeout": TIMEOUT}
    with start(tmp_path, "evaluate", tmp_path / "out", before=["env", f"PARTITA_PYTHON={python}"], **keys) as job:
        assert f"while waiting for {python}" in the_error(job.finish(), 1)


@needs_package
def test_ranks_may_drop_their_trainers_in_any_order(tmp_path, tiny, device):
    """Freeing a communicator is made to wait for every rank, as the MPI standard allows."""
    source = """
        int PMPI_Barrier(void*), PMPI_Comm_free(void**);
        int MPI_Comm_free(void** ranks) { return PMPI_Barrier(*ranks) || PMPI_Comm_free(ranks); }
    """
    library = tmp_path / "strict.so"
    assert run("mpicc", "-shared", "-fPIC", "-o", library, "-x", "c", "-", input=source).returncode == 0
    body = """
        trainers = [partita.Trainer(**given) for _ in range(4)]
        losses = [trainer.evaluate()["eval_loss"] for trainer in trainers]
        trainers.pop(trainers[0].rank).close()
        trainers.pop(0).close()
        assert [trainer.evaluate()["eval_loss"] for trainer in trainers] == losses[:2]
    """
    keys = tiny.job | split(2) | {"num_ranks": None, "device": device, "ddp_timeout": TIMEOUTS[device]}
    environment = SCRIPT_ENVIRONMENT | {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}"}
    result = finish_script(tmp_path, body, keys | {"max_eval_samples": 3}, environment, ranks=2)
    assert result.returncode == 0, result.stderr
