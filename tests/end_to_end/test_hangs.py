"""Faults that would hang a job end it, with one message and with nothing left behind."""

import os
import re
import resource
import shutil
import signal
import time

import pytest
from cluster import NO_GRACE, two_hosts
from fault_support import TIMEOUTS, Job, size_of, start
from script_support import SCRIPT_ENVIRONMENT, needs_package, script_command
from support import MPIRUN, run, the_error, zero3
from training_support import checkpoints_in, split

UNIT = r"(all-gather|reduce-scatter) of \w"


def on(device):
    return {"device": device, "ddp_timeout": TIMEOUTS[device]}


@pytest.fixture
def endless(tiny_training):
    return tiny_training[1] | split(3, max_live_parameters=60_000) | {"max_steps": 10**6} | on("cpu")


def under_way(tmp_path, **keys):
    job = start(tmp_path, "train", tmp_path / "out", **keys)
    assert job.until(lambda: size_of(tmp_path / "out" / "log.jsonl") > 0), job.finish().stderr
    time.sleep(1)  # for the ranks to tell each other that they are training
    return job


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize(
    ("number", "words"), [(signal.SIGSTOP, "has not answered"), (signal.SIGKILL, "was ended by signal 9")]
)
def test_a_rank_that_is_stopped_or_killed_is_named(tmp_path, endless, device, rank, number, words):
    with under_way(tmp_path, **endless | on(device)) as job:
        job.signal(job.rank(rank), number)
        message = the_error(job.finish(), 1)
    assert f"rank {rank} {words}" in message and re.search(UNIT, message), message
    assert job.leftovers() == []


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer ends a process that can get no memory")
@pytest.mark.slow  # the rank may live for minutes on the memory that it already has
def test_a_rank_that_runs_out_of_memory_is_named(tmp_path, endless, device):
    keys = endless | on(device) | {"save_strategy": "steps", "save_steps": 5, "save_total_limit": 1}
    with under_way(tmp_path, **keys) as job:
        resource.prlimit(job.rank(1)[0], resource.RLIMIT_DATA, (1, 1))
        assert "rank 1: out of memory" in the_error(job.finish(), 1)
    assert job.leftovers() == []


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer ends a process that can get no memory")
@pytest.mark.parametrize(
    ("size", "words"), [("1UL << 62", "rank 1: out of memory"), ("1", "rank 1 was ended by signal 6")]
)
def test_a_library_that_aborts(tmp_path, endless, size, words):
    """cuBLASLt does, if it can get no memory."""
    library = tmp_path / "library.so"
    source = f"""
        #include <errno.h>
        #include <signal.h>
        #include <stdlib.h>
        static void fail(int number) {{ errno = 0; void* volatile memory = malloc({size}); abort(); }}
        __attribute__((constructor)) static void load(void) {{ signal(SIGPWR, fail); }}
    """
    assert run("cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-", input=source).returncode == 0
    with under_way(tmp_path, before=["env", f"LD_PRELOAD={library}"], **endless) as job:
        job.signal(job.rank(1), signal.SIGPWR)
        assert words in the_error(job.finish(), 1)
    assert job.leftovers() == []


@pytest.mark.parametrize(("is_killed", "words"), [(False, "has not answered"), (True, "was ended by signal 9")])
def test_a_fault_before_sigterms_checkpoint_is_not_called_a_stop(tmp_path, endless, device, is_killed, words):
    with under_way(tmp_path, **endless | on(device), max_restarts=1) as job:
        rank = job.rank(2)
        job.signal(rank, signal.SIGSTOP)
        job.launcher.terminate()
        job.signal(rank if is_killed else [], signal.SIGKILL)
        result = job.finish()
    assert f"rank 2 {words}" in the_error(result, 1)
    assert "restart" not in result.stderr


@pytest.mark.parametrize("variables", [[], ["HWLOC_COMPONENTS=-gl"]])
def test_sigterm_saves_beside_an_opencl_driver_that_takes_signals(tmp_path, endless, variables):
    """PoCL does, in every process that lists the machine's devices with hwloc."""
    driver = tmp_path / "driver.so"
    source = "#include <signal.h>\n__attribute__((constructor)) static void load(void) { signal(SIGUSR1, SIG_IGN); }"
    assert run("cc", "-shared", "-fPIC", "-o", driver, "-x", "c", "-", input=source).returncode == 0
    with under_way(tmp_path, before=["env", f"OCL_ICD_VENDORS={driver}", *variables], **endless) as job:
        job.launcher.terminate()
        result = job.finish()
    assert result.returncode == 128 + signal.SIGTERM, result.stderr
    assert len(checkpoints_in(tmp_path / "out")) == 1


@pytest.mark.parametrize("victims", ["every rank", "mpirun"])
@pytest.mark.slow
def test_the_launcher_ends_a_job_that_nothing_else_can(tmp_path, endless, device, victims):
    with under_way(tmp_path, **endless | on(device)) as job:
        ranks = [process for rank in range(3) for process in job.rank(rank)]
        job.signal(job.mpirun() if victims == "mpirun" else ranks, signal.SIGSTOP)
        if victims == "mpirun":
            job.signal(ranks, signal.SIGKILL)
        assert "neither another rank nor mpirun has ended the job" in the_error(job.finish(), 1)
    assert job.leftovers() == []


def test_a_stopped_rank_under_plain_mpirun(tmp_path, endless):
    with under_way(tmp_path, before=[*MPIRUN, 3], **endless) as job:
        job.signal(job.rank(1), signal.SIGSTOP)
        assert "rank 1 has not answered" in the_error(job.finish(), 1)


def test_a_rank_that_is_stopped_as_it_starts(tmp_path, endless):
    with start(tmp_path, "train", tmp_path / "out", **endless) as job:
        assert job.until(lambda: job.rank(2))
        job.signal(job.rank(2), signal.SIGSTOP)
        assert "ddp_timeout" in the_error(job.finish(), 1)


@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [("group", signal.SIGINT, 130), ("launcher", signal.SIGKILL, -9), ("mpirun", signal.SIGKILL, 1)],
)
def test_nothing_is_left_behind(tmp_path, endless, device, victim, number, status):
    (tmp_path / "nvme").mkdir()
    endless["deepspeed"]["zero_optimization"]["offload_optimizer"] = {"device": "nvme", "nvme_path": "nvme"}
    with under_way(tmp_path, **endless | on(device)) as job:
        victims = {"group": [-job.launcher.pid], "launcher": [job.launcher.pid], "mpirun": job.mpirun()}
        job.signal(victims[victim], number)
        result = job.finish()
    assert result.returncode == status
    assert ("mpirun was ended by signal 9" in result.stderr) == (victim == "mpirun")
    assert job.leftovers() == [] == list((tmp_path / "nvme").iterdir())


def test_a_job_that_is_suspended_whole_goes_on(tmp_path, endless, device):
    log = tmp_path / "out" / "log.jsonl"
    with under_way(tmp_path, **endless | on(device)) as job:
        job.signal(job.processes(), signal.SIGSTOP)
        time.sleep(TIMEOUTS[device] + 1)
        job.signal(job.processes(), signal.SIGCONT)
        time.sleep(1)
        before = size_of(log)
        assert job.until(lambda: size_of(log) > before)


@needs_package
@pytest.mark.parametrize(("strategy", "unit"), [("gather", UNIT), ("in_place", r"exchange of activations of \w")])
def test_a_rank_that_is_stuck_in_a_users_code(tmp_path, tiny, device, strategy, unit):
    body = """
        import time
        def stall(ids, scores):
            time.sleep(10**6 if trainer.rank == 1 else 0)
            return scores
        trainer = partita.Trainer(**given)
        trainer.evaluate(logits_processor=[stall])
    """
    keys = {"deepspeed": zero3(max_live_parameters=60_000), "decode_strategy": strategy} | on(device)
    with Job(tmp_path, *script_command(tmp_path, body, tiny.job | keys, 3), environment=SCRIPT_ENVIRONMENT) as job:
        message = the_error(job.finish(), 1)
    assert "rank 1 is stuck after" in message and re.search(unit, message), message


@needs_package
def test_one_rank_may_go_on_alone_after_its_last_call(tmp_path, tiny, device):
    body = """
        import time
        trainer = partita.Trainer(**given)
        trainer.evaluate()
        time.sleep(given["ddp_timeout"] + 1 if trainer.rank == 0 else 0)
    """
    words = script_command(tmp_path, body, tiny.job | on(device), 2)
    with Job(tmp_path, *words, environment=SCRIPT_ENVIRONMENT) as job:
        assert job.finish().returncode == 0


@pytest.mark.parametrize("fault", ["cut", "kill"])
def test_a_fault_on_another_host(tmp_path, endless, fault):
    (tmp_path / "hostfile").write_text("worker-0 slots=1\nworker-1 slots=2\n")
    keys = endless | {"num_ranks": None, "hostfile": "hostfile"}
    with two_hosts(tmp_path) as cluster:
        enter = [word for word in cluster.enter if word != NO_GRACE]
        with under_way(tmp_path, before=enter, **keys) as job:
            if fault == "cut":
                assert run(*enter, "ip", "link", "set", "eth0", "down").returncode == 0
            else:
                job.signal(job.rank(2), signal.SIGKILL)
            message = the_error(job.finish(), 1)
    expected = "rank [12] on worker-1 has not answered" if fault == "cut" else "rank 2 on worker-1 was"
    assert re.search(expected, message) and re.search(UNIT, message), message


@pytest.mark.slow
def test_a_launcher_without_ranks_is_cut_off(tmp_path, endless):
    (tmp_path / "hostfile").write_text("worker-1 slots=3\n")
    keys = endless | {"num_ranks": None, "hostfile": "hostfile"}
    with two_hosts(tmp_path) as cluster, under_way(tmp_path, before=cluster.enter, **keys) as job:
        assert run(*cluster.enter, "ip", "link", "set", "eth0", "down").returncode == 0
        assert "check that every host is up" in the_error(job.finish(), 1)


def test_an_mpirun_that_hides_a_fault(tmp_path, endless):
    """Open MPI 5 may exit with 0 when a host is lost."""
    (tmp_path / "mpirun").write_text(f'#!/bin/sh\n{shutil.which("mpirun")} "$@"\nexit 0\n')
    (tmp_path / "mpirun").chmod(0o755)
    with under_way(tmp_path, before=["env", f"PATH={tmp_path}:{os.environ['PATH']}"], **endless) as job:
        job.signal(job.rank(1), signal.SIGKILL)
        assert "rank 1 was lost" in the_error(job.finish(), 1)
