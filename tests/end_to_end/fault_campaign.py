"""Faults at random moments. However often a job is struck, it must end with the files of an unbroken run."""

import argparse
import json
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from fault_support import TIMEOUTS, journal_bytes, size_of, start
from models import FAMILIES, TINY, random_rows, write_model
from script_support import untimed
from support import read_rows, write_rows, zero3
from training_support import ONE_THREAD, RECIPE, checkpoints_in, split, training_rows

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


def results_in(folder, without_steps=()):
    metrics = {key: value for key, value in json.loads((folder / "metrics.json").read_text()).items() if "eval_" in key}
    log = folder / "log.jsonl"
    files = [*folder.glob("predictions.jsonl"), *folder.glob("*.safetensors"), *folder.glob("checkpoint-*/*.state")]
    left_out = {folder / f"checkpoint-{step}" for step in without_steps}
    return {
        "metrics": untimed(metrics),
        "log": [untimed(line) for line in read_rows(log)] if log.exists() else None,
        "folders": sorted(path.name for path in folder.iterdir() if path.is_dir() and path not in left_out),
    } | {str(path.relative_to(folder)): path.read_bytes() for path in files if path.parent not in left_out}


class Campaign:
    def __init__(self, scratch, command, keys, seed):
        self.scratch, self.command, self.keys = scratch, command, keys | {"ddp_timeout": TIMEOUTS[keys["device"]]}
        self.folder = scratch / "struck"
        self.random = random.Random(seed)
        self.counts = Counter()
        self.trains = command != "evaluate"
        self.stops = set()  # the steps that were saved when SIGTERM ended a job
        self.cache = scratch / "cache" / "ids"

    def start(self, folder, **keys):
        environment = ONE_THREAD | {"PARTITA_CACHE": str(self.cache.parent)}
        return start(self.scratch, self.command, folder, environment=environment, **self.keys | keys)

    def progress(self, folder):
        return size_of(folder / "log.jsonl") if self.trains else journal_bytes(folder)

    def saved(self):
        """What no fault may take back."""
        if not self.trains:
            return journal_bytes(self.folder)
        return max(checkpoints_in(self.folder), default=0)

    def launch(self):
        resumes = {"resume_from_checkpoint": True} if checkpoints_in(self.folder) else {}
        return self.start(self.folder, **resumes, max_restarts=99)

    def wait_for_moment(self, job, progress):
        """Returns its name, or None if the job ended first."""
        moment = self.random.choices(["starting", "working", "saving"], [1, 3, 3 * self.trains])[0]
        if not job.until(lambda: job.rank(0)):
            return None
        if self.cache.exists() and not any(self.cache.glob("*.ids")) and self.random.random() < 0.7:
            moment, left = "caching", set(self.cache.iterdir())
            job.until(lambda: set(self.cache.iterdir()) - left or any(self.cache.glob("*.ids")))
        if moment in ("working", "saving"):
            before = self.progress(self.folder)
            job.until(lambda: self.progress(self.folder) > max(progress, before))
        if moment == "saving":
            job.until(lambda: any(self.folder.glob("partial-*")))
        time.sleep(self.random.uniform(0, {"starting": 0.3, "working": 0.02, "saving": 0.002, "caching": 0.03}[moment]))
        return moment if job.launcher.poll() is None else None

    def check_stop(self, result, moment):
        """SIGTERM is no fault, and costs a job that was training no step."""
        assert result.returncode in (0, 128 + signal.SIGTERM), result.stderr
        self.stops.update(checkpoints_in(self.folder)[-1:])
        if result.returncode != 0 and self.trains and moment in ("working", "saving"):
            assert self.saved() >= read_rows(self.folder / "log.jsonl")[-1]["step"], result.stderr

    def spoil_cache(self):
        """Ranks may still map the file, so a damaged copy takes its place."""
        for file in self.cache.glob("*.ids") if self.random.random() < 0.6 else []:
            content = bytearray(file.read_bytes())
            file.unlink()
            if self.random.random() < 0.3:
                content[self.random.randrange(len(content))] ^= 1
                file.write_bytes(content)
                self.counts["damaged caches"] += 1

    def strike(self, job, moment):
        """Returns the job that carries on."""
        (name,) = self.random.choices(list(FAULTS), WEIGHTS)
        choose, number = FAULTS[name]
        victims, mpirun, saved = choose(job, self.random.randrange(self.keys["num_ranks"])), job.mpirun(), self.saved()
        if not victims:
            return job
        job.signal(victims, number)
        self.spoil_cache()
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
        with self.start(self.scratch / "whole", ddp_timeout=None) as job:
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
        self.check_results()
        return self.counts

    def check_results(self):
        """A step that SIGTERM saved counts towards save_total_limit, so it can take an earlier checkpoint's place."""
        whole = self.scratch / "whole"
        usual = set(checkpoints_in(whole))
        kept = set(sorted(usual | self.stops, reverse=True)[: len(usual)])
        assert set(checkpoints_in(self.folder)) == kept
        assert results_in(self.folder, kept - usual) == results_in(whole, usual - kept)


def model_in(scratch, family):
    config = TINY if family == "t5" else FAMILIES[family]
    return config, {"model_name_or_path": write_model(scratch / "model", config)}


def training_keys(seed, ranks, faults):
    keys = RECIPE | split(ranks, stage=3 - seed // 12 % 3, accumulation=2 // (ranks - 1))
    keys |= {"max_steps": 10 * faults, "save_strategy": "steps", "save_steps": 3, "save_total_limit": 2}
    return keys | {"logging_steps": 2, "train_sampling_strategy": "random"}


def training(scratch, seed, ranks, faults, family="t5"):
    config, keys = model_in(scratch, family)
    rows = write_rows(scratch / "rows.jsonl", training_rows(config))
    keys |= {"train_file": rows, "validation_file": rows, "eval_strategy": "steps", "eval_steps": 15}
    keys |= {"predict_with_generate": True, "max_new_tokens": 4, "per_device_eval_batch_size": 3}
    return "train", keys | training_keys(seed, ranks, faults)


def lora(scratch, seed, ranks, faults):
    command, keys = training(scratch, seed, ranks, faults, "llama")
    return command, keys | {"use_peft": True, "lora_r": 4, "lora_target_modules": "all-linear"}


def cached(scratch, seed, ranks, faults):
    """Its rows are enough to be shared out and cached."""
    command, keys = training(scratch, seed, ranks, faults)
    rows = random_rows([(20 + row % 41, 1 + row % 7) for row in range(6000)], TINY)
    return command, keys | {"train_file": write_rows(scratch / "many.jsonl", rows)}


def grpo(scratch, seed, ranks, faults):
    config, keys = model_in(scratch, "llama")
    shutil.copy(Path(__file__).with_name("recorded_rewards.py"), scratch)
    rows = [
        {"input_ids": row["input_ids"]} for row in random_rows([(2 + 17 * row % 31, 1) for row in range(19)], config)
    ]
    keys |= {"train_file": write_rows(scratch / "rows.jsonl", rows), "reward_funcs": "recorded_rewards.even_ids"}
    keys |= training_keys(seed, ranks, faults) | {"train_sampling_strategy": None, "num_generations": 3, "beta": 0.05}
    return "grpo", keys | {"max_completion_length": 6, "steps_per_generation": 3}


def evaluation(scratch, _seed, ranks, faults, family="t5"):
    config, keys = model_in(scratch, family)
    rows = random_rows([(3 + row % 41, 1 + row % 7) for row in range(30 * faults)], config)
    keys |= {"validation_file": write_rows(scratch / "rows.jsonl", rows), "num_ranks": ranks}
    keys |= {"predict_with_generate": True, "per_device_eval_batch_size": 3, "do_sample": True, "max_new_tokens": 8}
    return "evaluate", keys | {"deepspeed": zero3(max_live_parameters=60_000)}


def batching(scratch, seed, ranks, faults):
    """Rows end at any time, and others take their places."""
    command, keys = evaluation(scratch, seed, ranks, faults, "llama")
    keys |= {"eos_token_id": list(range(2, 60)), "max_new_tokens": 24, "num_return_sequences": 2}
    return command, keys | {"per_device_eval_batch_size": 7, "decode_strategy": ("gather", "in_place")[seed // 12 % 2]}


KINDS = [training, lora, grpo, evaluation, batching, cached]


def strike_job(scratch, seed, faults, device="cpu"):
    """The seed decides the job too: its kind, and whether it has 2 or 3 ranks."""
    command, keys = KINDS[seed % len(KINDS)](scratch, seed, 2 + seed // len(KINDS) % 2, faults)
    return Campaign(scratch, command, keys | {"device": device}, seed).run(faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=len(KINDS), help="of the first job")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which the jobs inherit
    counts, seed = Counter(), options.seed
    while counts["faults"] < options.faults:
        scratch = Path(tempfile.mkdtemp())  # it stays if the job fails
        kind = KINDS[seed % len(KINDS)].__name__
        print(f"seed {seed}: {kind} in {scratch}, after {counts['faults']} faults", flush=True)
        found = strike_job(scratch, seed, faults=20, device=options.device)
        counts += found + Counter({f"in {kind}": found["faults"]})
        shutil.rmtree(scratch)
        seed += 1
    print(json.dumps(counts, sort_keys=True))


if __name__ == "__main__":
    main()
