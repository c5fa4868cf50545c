"""Running `partita train`, and reading its checkpoints as docs/checkpoints.md describes them."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy
import torch
from models import random_rows
from support import PARTITA, Outputs, flags, read_rows, run, zero3

PARTS = ("weights", "first_moment", "second_moment")
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}
# Two epochs of five steps at a global batch of 6, whose last step leaves some ranks without a row.
LENGTHS = [(3 + 7 * row % 23, 1 + 5 * row % 11) for row in range(24)] + [(70, 37)]
RECIPE = {
    "max_steps": 10,
    "learning_rate": 1e-3,
    "lr_scheduler_type": "constant",
    "weight_decay": 0.1,
    "train_sampling_strategy": "sequential",
    "logging_steps": 1,
    "save_strategy": "no",
}


@dataclass
class Trained(Outputs):
    folder: Path
    log: list

    def logged(self, key):
        return [line[key] for line in self.log if key in line]

    @property
    def steps(self):
        return [line for line in self.log if "loss" in line]

    @property
    def checkpoints(self):
        return checkpoints_in(self.folder)


def checkpoints_in(folder):
    return sorted(int(path.name.split("-")[1]) for path in folder.glob("checkpoint-*[0-9]"))


def train_command(folder, *words, command="train", **keys):
    return [str(word) for word in (PARTITA, command, *words, *flags(keys | {"output_dir": folder}))]


def try_to_train(folder, *words, before=(), cwd=None, **keys):
    return run(*before, *train_command(folder, *words, **keys), env=ONE_THREAD, cwd=cwd)


def train(folder, *words, **keys):
    result = try_to_train(folder, *words, **keys)
    assert result.returncode == 0, result.stdout + result.stderr
    metrics, report = (json.loads((folder / f"{name}.json").read_text()) for name in ("metrics", "report"))
    predictions = read_rows(folder / "predictions.jsonl") if (folder / "predictions.jsonl").exists() else None
    assert report["trace_invalidations"] == 0
    return Trained(metrics, report, predictions, result.stdout, result.stderr, folder, read_rows(folder / "log.jsonl"))


def split(ranks, stage=3, accumulation=1, batch=6, **sizes):
    """The keys that spread one global batch; `sizes` are stage3_ keys."""
    return {
        "num_ranks": ranks,
        "per_device_train_batch_size": batch // (ranks * accumulation),
        "gradient_accumulation_steps": accumulation,
        "deepspeed": zero3(**sizes) if stage == 3 else {"zero_optimization": {"stage": stage}},
    }


def training_rows(config, lengths=LENGTHS):
    """Some labels are ignored, and all of one row's. Padding tokens occur, whose embeddings may not train."""
    rows = random_rows(lengths, config)
    for index, row in enumerate(rows):
        row["input_ids"][:2] = [index % 2, 1][: len(row["input_ids"])]
        row["labels"] = [-100 if index % 3 == 0 and place % 4 == 2 else id for place, id in enumerate(row["labels"])]
    if config["model_type"] != "mbart":  # transformers cannot start such a row
        rows[4]["labels"] = [-100] * len(rows[4]["labels"])
    return rows


def read_state(checkpoint, part):
    manifest = json.loads((checkpoint / "partita_checkpoint.json").read_text())
    tensors = manifest["tensors"]
    matrices = {name: torch.full((each["rows"], each["cols"]), torch.nan) for name, each in tensors.items()}
    for rank, shard in enumerate(manifest["shards"]):
        with (checkpoint / f"{part}-{rank:05}.state").open("rb") as file:
            for name, first, rows in shard["runs"]:
                values = numpy.fromfile(file, numpy.float32, rows * tensors[name]["cols"])
                matrices[name][first : first + rows] = torch.from_numpy(values).view(rows, -1)
    return {
        name: (
            matrix.unflatten(0, (-1, tensors[name]["shape"][-1])).mT if tensors[name]["transposed"] else matrix
        ).reshape(tensors[name]["shape"])
        for name, matrix in matrices.items()
    }


def distance(ours, theirs):
    return ((ours.double() - theirs.double()).norm() / theirs.double().norm()).item()


def assert_close_tensors(ours, theirs, tolerance):
    """Each in relative L2. A tensor that is zero but for rounding, as a key bias's gradient is, must stay so."""
    negligible = 1e-6 * torch.stack([tensor.norm() for tensor in theirs.values()]).norm()
    assert theirs.keys() <= ours.keys()
    for name, tensor in theirs.items():
        if tensor.norm() <= negligible:
            assert ours[name].norm() <= negligible, name
        else:
            assert distance(ours[name], tensor) < tolerance, name


def assert_same_state(one, other):
    for part in PARTS:
        ours, theirs = read_state(one, part), read_state(other, part)
        assert ours.keys() == theirs.keys()
        assert all(torch.equal(ours[name], theirs[name]) for name in ours), part
