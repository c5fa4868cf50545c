"""A signal to stop is obeyed whenever it comes."""

import os
import shutil
import signal
import time

import pytest
from fault_support import Job, size_of, start
from support import PARTITA, run, slow
from training_support import checkpoints_in, split


@pytest.fixture
def endless(tiny_training):
    return tiny_training[1] | split(2) | {"max_steps": 10**6}


def status_after(job, number):
    job.signal([job.launcher.pid], number)
    job.launcher.wait(120)
    result = job.finish()
    assert "partita: error" not in result.stderr and job.leftovers() == [], result.stderr
    return result.returncode


@pytest.mark.parametrize("number", [signal.SIGTERM, *slow(signal.SIGUSR1, signal.SIGINT)])
def test_a_signal_just_after_mpirun_starts(tmp_path, endless, number):
    for milliseconds in (0, 5, 10, 20, 30, 50, 80, 130, 200, 300):
        with start(tmp_path, "train", tmp_path / str(milliseconds), **endless) as job:
            assert job.until(job.mpirun)
            time.sleep(milliseconds / 1000)
            assert status_after(job, number) == 128 + number


@pytest.mark.slow
def test_a_signal_just_after_a_program_is_launched(tmp_path):
    for milliseconds in (0, 5, 10, 20, 30, 50, 80, 130):
        with Job(tmp_path, PARTITA, "launch", "--num_ranks", 2, "sleep", 10**6) as job:
            assert job.until(job.mpirun)
            time.sleep(milliseconds / 1000)
            assert status_after(job, signal.SIGTERM) == 128 + signal.SIGTERM


def test_an_mpirun_that_loses_the_signal(tmp_path, endless):
    ready = tmp_path / "ready"
    script = f'#!/bin/sh\ntrap "" USR1\ntouch {ready}\nsleep 1\nexec {shutil.which("mpirun")} "$@"\n'
    (tmp_path / "mpirun").write_text(script)
    (tmp_path / "mpirun").chmod(0o755)
    before = ["env", f"PATH={tmp_path}:{os.environ['PATH']}"]
    with start(tmp_path, "train", tmp_path / "out", before=before, **endless) as job:
        assert job.until(ready.exists)
        assert status_after(job, signal.SIGTERM) == 128 + signal.SIGTERM


def test_a_signal_while_the_data_is_read(tmp_path, endless):
    os.mkfifo(tmp_path / "rows")
    with (
        start(tmp_path, "train", tmp_path / "out", **endless | {"train_file": "rows"}) as job,
        open(tmp_path / "rows", "w"),
    ):
        assert status_after(job, signal.SIGTERM) == 128 + signal.SIGTERM


@pytest.mark.slow
def test_a_signal_between_restarts(tmp_path, endless):
    with start(tmp_path, "train", tmp_path / "out", **endless, max_restarts=3) as job:
        assert job.until(lambda: size_of(tmp_path / "out" / "log.jsonl") > 0)
        job.signal(job.rank(1), signal.SIGKILL)
        assert job.until(lambda: "restart 1 of 3" in job.errors.read_text())
        job.launcher.terminate()
        job.launcher.wait(120)
        result = job.finish()
    assert result.returncode == 128 + signal.SIGTERM and "restart 2" not in result.stderr


def test_the_first_process_of_a_container(tmp_path, endless):
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if run(*container, "true").returncode != 0:
        pytest.skip("namespaces cannot be made here")
    os.mkfifo(tmp_path / "rows")
    keys = endless | split(1) | {"train_file": "rows"}
    with start(tmp_path, "train", tmp_path / "out", before=container, **keys) as job, open(tmp_path / "rows", "w"):
        job.signal(job.processes().keys() - {job.launcher.pid}, signal.SIGTERM)
        assert job.launcher.wait(120) == 128 + signal.SIGTERM


def test_a_signal_during_the_final_export(tmp_path, tiny, endless):
    """The model is still written whole, and the last evaluation is left out."""
    source = r"""
        #define _GNU_SOURCE
        #include <signal.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        ssize_t pwrite(int file, const void* bytes, size_t count, off_t offset) {
          char link[64], name[4096] = "";
          sprintf(link, "/proc/self/fd/%d", file);
          if (readlink(link, name, sizeof(name) - 1) > 0 && strstr(name, ".safetensors")) raise(SIGTERM);
          return syscall(SYS_pwrite64, file, bytes, count, offset);
        }
    """
    assert run("cc", "-shared", "-fPIC", "-o", tmp_path / "stop.so", "-x", "c", "-", input=source).returncode == 0
    variables = [f"LD_PRELOAD={tmp_path / 'stop.so'}", "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0"]
    keys = endless | {"max_steps": 2, "validation_file": tiny.job["validation_file"]}
    with start(tmp_path, "train", tmp_path / "out", before=["env", *variables], **keys) as job:
        assert job.finish().returncode == 128 + signal.SIGTERM
    assert checkpoints_in(tmp_path / "out") == [2] and (tmp_path / "out" / "model.safetensors").exists()
