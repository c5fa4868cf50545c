"""Faults at random moments. However often a job is struck, it must end with the files of an unbroken run."""

import json
import random
import signal
import time
from collections import Counter

import pytest
from fault_support import TIMEOUTS, journal_bytes, size_of, start
from models import TINY, random_rows
from script_support import untimed
from support import read_rows, write_rows, zero3
from training_support import checkpoints_in, split

# The processes that each fault signals, and how. After the first three, max_restarts carries on by itself.
FAULTS = {
    "a rank killed": (lambda job, rank: job.rank(rank), signal.SIGKILL),
    "a rank stopped": (lambda job, rank: job.rank(rank), signal.SIGSTOP),
    "mpirun killed": (lambda job, rank: job.mpirun(), signal.SIGKILL),
    "all killed": (lambda job, rank: job.processes(), signal.SIGKILL),
    "the launcher killed": (lambda job, rank: [job.launcher.pid], signal.SIGKILL),
    "Ctrl-C": (lambda job, rank: [-job.launcher.pid], signal.SIGINT),
    "SIGTERM": (lambda job, rank: [job.launcher.pid], signal.SIGTERM),
}
WEIGHTS = (5, 2, 1, 6, 1, 1, 1)
SURVIVED = list(FAULTS)[:3]


def results_in(folder):
    metrics = {key: value for key, value in json.loads((folder / "metrics.json").read_text()).items() if "eval_" in key}
    log = folder / "log.jsonl"
    files = [folder / "predictions.jsonl", *folder.glob("model.safetensors"), *folder.glob("checkpoint-*/*.state")]
    return {
        "metrics": untimed(metrics),
        "log": [untimed(line) for line in read_rows(log)] if log.exists() else None,
        "folders": sorted(path.name for path in folder.iterdir() if path.is_dir()),
    } | {str(path.relative_to(folder)): path.read_bytes() for path in files}


class Campaign:
    def __init__(self, scratch, command, keys, seed):
        self.scratch, self.command, self.keys = scratch, command, keys | {"ddp_timeout": TIMEOUTS[keys["device"]]}
        self.folder = scratch / "struck"
        self.random = random.Random(seed)
        self.counts = Counter()

    def progress(self, folder):
        return size_of(folder / "log.jsonl") if self.command == "train" else journal_bytes(folder)

    def saved(self):
        """What no fault may take back."""
        if self.command != "train":
            return journal_bytes(self.folder)
        return max(checkpoints_in(self.folder), default=0)

    def launch(self):
        resumes = {"resume_from_checkpoint": True} if checkpoints_in(self.folder) else {}
        return start(self.scratch, self.command, self.folder, **self.keys, **resumes, max_restarts=99)

    def wait_for_moment(self, job, progress):
        """Returns its name, or None if the job ended first."""
        moment = self.random.choices(["starting", "working", "saving"], [1, 3, 3 * (self.command == "train")])[0]
        if not job.until(lambda: job.rank(0)):
            return None
        if moment != "starting":
            before = self.progress(self.folder)
            job.until(lambda: self.progress(self.folder) > max(progress, before))
        if moment == "saving":
            job.until(lambda: any(self.folder.glob("partial-*")))
        time.sleep(self.random.uniform(0, {"starting": 0.3, "working": 0.02, "saving": 0.002}[moment]))
        return moment if job.launcher.poll() is None else None

    def check_stop(self, result, moment):
        """SIGTERM is no fault, and costs a job that was training no step."""
        assert result.returncode in (0, 128 + signal.SIGTERM), result.stderr
        if result.returncode != 0 and self.command == "train" and moment != "starting":
            assert self.saved() >= read_rows(self.folder / "log.jsonl")[-1]["step"], result.stderr

    def strike(self, job, moment):
        """Returns the job that carries on."""
        (name,) = self.random.choices(list(FAULTS), WEIGHTS)
        choose, number = FAULTS[name]
        victims, mpirun, saved = choose(job, self.random.randrange(self.keys["num_ranks"])), job.mpirun(), self.saved()
        if not victims:
            return job
        job.signal(victims, number)
        self.counts.update([name, f"while {moment}", "faults"])
        if name in SURVIVED:
            job.until(lambda: set(job.mpirun()) - set(mpirun) and not set(victims) & set(job.processes()))
        else:
            result = job.finish()
            assert result.returncode != 2, result.stderr
            if name == "SIGTERM":
                self.check_stop(result, moment)
            job = self.launch()
        assert self.saved() >= saved or (self.folder / "metrics.json").exists()
        return job

    def run(self, faults):
        with start(self.scratch, self.command, self.scratch / "whole", **self.keys | {"ddp_timeout": None}) as job:
            total = 0
            while job.launcher.poll() is None:
                total = max(total, self.progress(self.scratch / "whole"))
                time.sleep(0.01)
            assert job.finish().returncode == 0
        job = self.launch()
        try:
            for share in sorted(self.random.uniform(0, 0.95) for _ in range(faults)):
                if moment := self.wait_for_moment(job, share * total):
                    job = self.strike(job, moment)
            result = job.finish()
        finally:
            job.signal(job.processes(), signal.SIGKILL)
        assert result.returncode == 0, result.stderr
        assert results_in(self.folder) == results_in(self.scratch / "whole")
        return self.counts


def campaign(tmp_path, tiny, training, seed, faults, device="cpu"):
    """The seed decides the job too: 2 or 3 ranks, and one time in three an evaluation."""
    ranks = 2 + seed % 2
    if seed % 3 == 2:
        rows = random_rows([(3 + row % 41, 1 + row % 7) for row in range(30 * faults)], TINY)
        keys = tiny.job | {"validation_file": write_rows(tmp_path / "rows.jsonl", rows), "num_ranks": ranks}
        keys |= {"do_sample": True, "max_new_tokens": 8, "deepspeed": zero3(max_live_parameters=60_000)}
        return Campaign(tmp_path, "evaluate", keys | {"device": device}, seed).run(faults)
    keys = tiny.job | training | split(ranks, stage=3 - seed // 6 % 3, accumulation=2 // (ranks - 1))
    keys |= {"max_steps": 10 * faults, "save_strategy": "steps", "save_steps": 3, "save_total_limit": 2}
    keys |= {"eval_strategy": "steps", "eval_steps": 15, "logging_steps": 2, "train_sampling_strategy": "random"}
    return Campaign(tmp_path, "train", keys | {"max_new_tokens": 4, "device": device}, seed).run(faults)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_short_campaign(tmp_path, tiny, tiny_training, device, seed):
    counts = campaign(tmp_path, tiny, tiny_training[1], seed, faults=5, device=device)
    print(dict(counts))
    assert counts["faults"] > 0


@pytest.mark.slow
def test_the_whole_campaign(tmp_path_factory, tiny, tiny_training):
    counts, seed = Counter(), 3
    while counts["faults"] < 200:
        counts += campaign(tmp_path_factory.mktemp("faults"), tiny, tiny_training[1], seed, faults=20)
        seed += 1
    print(f"{seed - 3} jobs: {dict(counts)}")
    assert set(FAULTS) | {"while starting", "while working", "while saving"} <= set(counts)
