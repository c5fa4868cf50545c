"""A job in the background, whose processes a test may signal."""

import os
import signal
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path

from support import HANG_SECONDS, PARTITA, flags
from training_support import ONE_THREAD

# For ddp_timeout. Ranks that share a GPU take seconds to start, and not all the same.
TIMEOUTS = {"cpu": 4, "cuda": 15}


def variables_of(process):
    with suppress(OSError):
        return dict(item.partition(b"=")[::2] for item in Path(f"/proc/{process}/environ").read_bytes().split(b"\0"))
    return {}


def wait_for(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "it hangs"
        time.sleep(0.001)
    return value


class Job:
    """Its processes are known by a mark in their environment, and its temporary files lie in a folder of its own."""

    def __init__(self, scratch, *words, environment=ONE_THREAD):
        self.mark = uuid.uuid4().hex
        self.temporary = scratch / self.mark[:6]
        self.temporary.mkdir()
        self.errors = scratch / f"{self.mark}.txt"
        places = dict.fromkeys(("TMPDIR", "OMPI_MCA_btl_vader_backing_directory"), str(self.temporary))
        with self.errors.open("w") as errors:
            self.launcher = subprocess.Popen(
                list(map(str, words)),
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                env=environment | places | {"PARTITA_TEST_MARK": self.mark},
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.signal(self.processes(), signal.SIGKILL)
        self.launcher.wait()

    def processes(self):
        """Each with its rank, or None."""
        found = ((int(name), variables_of(name)) for name in os.listdir("/proc") if name.isdigit())
        return {
            process: int(variables[b"PMIX_RANK"]) if b"PMIX_RANK" in variables else None
            for process, variables in found
            if variables.get(b"PARTITA_TEST_MARK") == self.mark.encode()
        }

    def rank(self, number):
        return [process for process, rank in self.processes().items() if rank == number]

    def mpirun(self):
        return [process for process, rank in self.processes().items() if rank is None and process != self.launcher.pid]

    @staticmethod
    def signal(processes, number):
        for process in processes:
            with suppress(ProcessLookupError):
                os.kill(process, number)

    def until(self, condition):
        """Whether that came about while the job ran."""
        wait_for(lambda: self.launcher.poll() is not None or condition())
        return self.launcher.poll() is None

    def finish(self):
        """Returns once no process is left."""
        self.launcher.wait(HANG_SECONDS)
        wait_for(lambda: not self.processes())
        return subprocess.CompletedProcess([], self.launcher.returncode, "", self.errors.read_text())

    def leftovers(self):
        return [path.name for path in self.temporary.rglob("*") if not path.is_dir()]


def start(scratch, command, folder, before=(), environment=ONE_THREAD, **keys):
    words = flags(keys | {"output_dir": folder, "disable_tqdm": True})
    return Job(scratch, *before, PARTITA, command, *words, environment=environment)


def size_of(*paths):
    total = 0
    for path in paths:
        with suppress(OSError):
            total += path.stat().st_size
    return total


def logged_steps(folder):
    """A job that starts may move the log aside at any moment."""
    with suppress(FileNotFoundError):
        return (folder / "log.jsonl").read_text().count("\n")
    return 0


def journal_bytes(folder):
    with suppress(OSError):
        return size_of(*(folder / "unfinished").iterdir())
    return 0
