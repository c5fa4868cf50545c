"""Seeded sequences of jobs in one folder, some of them killed. None may lose a model or mix two runs' files.

Each training job has a learning rate of its own, so a list of rates, one for each step, tells what any weights are.
Each other job has a number of rows of its own.
"""

import json
import os
import random
import signal
from contextlib import suppress
from hashlib import sha256

import pytest
from fault_support import start
from models import TINY, random_rows
from safetensors.torch import load_file
from support import PARTITA, read_rows, run, slow, write_rows
from training_support import checkpoints_in, read_state

ACTIONS = {"train": 2, "resume": 4, "rewind": 3, "overwrite": 3, "evaluate": 2, "generate": 2}
RECORD = ("log.jsonl", "metrics.json", "report.json", "partita_job.json")


def digest(tensors):
    return sha256(tensors["lm_head.weight"].numpy().tobytes()).hexdigest()


class Folder:
    def __init__(self, scratch, training, evaluation, seed):
        self.scratch, self.path = scratch, scratch / "out"
        self.training, self.evaluation = training, evaluation
        self.random = random.Random(seed)
        self.rates = {}  # of the weights with each digest
        self.line = []  # the rates of the folder's own run, as far as it has saved or resumed
        self.doomed = set()  # weights that a job was told to overwrite, and has work to replace
        self.story = []

    def weights(self):
        """The digest of each checkpoint by its step, and of the model. A kill may leave either under another name."""
        folders = [*self.path.glob("replaced-checkpoint-*"), *self.path.glob("checkpoint-*")]
        found = {int(each.name.split("-")[-1]): digest(read_state(each, "weights")) for each in folders}
        for model in (self.path / "model.safetensors", self.path / "whole-export" / "model.safetensors"):
            if model.exists():
                found["model"] = digest(load_file(model))
        return found

    def record(self, place=""):
        with suppress(OSError):
            return json.loads((self.path / place / "partita_job.json").read_text())
        return {"keys": {}}

    def listing(self):
        with suppress(OSError):
            return [sorted(names + files) for _, names, files in os.walk(self.path)]
        return None

    def run(self, command, keys):
        """One job in two is killed, after some changes to the folder's names."""
        changes = self.random.choice([None, self.random.randrange(1, 12)])
        keys |= {"num_ranks": self.random.choice([1, 1, 1, 1, 2, 3])}
        self.story.append((command, {key: keys[key] for key in keys.keys() - self.training.keys()}, changes))
        with start(self.scratch, command, self.path, **keys) as job:
            for _ in range(changes or 0):
                job.until(lambda before=self.listing(): self.listing() != before)  # noqa: B008
            while changes and job.processes():
                job.signal(job.processes(), signal.SIGKILL)
            result = job.finish()
        assert result.returncode in (0, 2) or changes, result.stderr
        return result

    def latest(self, weights, line):
        own = [step for step, each in weights.items() if step != "model" and self.rates[each] == line[:step]]
        return max(own, default=None)

    def train(self, action, number):
        before = self.weights()
        steps = [step for step in before if step != "model"]
        latest = self.latest(before, self.line)
        origin = {"resume": latest, "rewind": self.random.choice(steps or [None])}.get(action)
        if action == "rewind" and origin is None:
            return
        start_line = self.rates[before[origin]] if origin else []
        rate, last = number / 1e4, len(start_line) + self.random.randrange(1, 6)
        keys = {"learning_rate": rate, "max_steps": last, "save_strategy": self.random.choice(["steps", "steps", "no"])}
        keys["overwrite_output_dir"] = action == "overwrite" or None
        keys["resume_from_checkpoint"] = {"resume": True, "rewind": self.path / f"checkpoint-{origin}"}.get(action)
        if action == "rewind" and origin not in checkpoints_in(self.path):
            return
        result = self.run("train", self.training | keys)

        is_refused = (action == "train" and before) or (action == "resume" and origin is None)
        is_refused = is_refused or before.get(origin) in self.doomed  # a kill left it beside the run that replaces it
        has_begun = self.record()["keys"].get("learning_rate") == rate
        assert not has_begun if is_refused else result.returncode != 2, result.stderr
        assert has_begun or result.returncode != 0
        after = self.weights()
        line = start_line + [rate] * (last - len(start_line))
        new = {name: each for name, each in after.items() if each not in self.rates}
        self.rates |= {each: line if name == "model" else line[:name] for name, each in new.items()}
        assert has_begun or not new

        # What is gone was replaced by this job's own, or was to be overwritten and this job's work is whole.
        if new and origin is None:
            self.doomed |= {each for name, each in before.items() if name != "model"}
        assert all(after.get(name) == each or name in new or each in self.doomed for name, each in before.items())
        if not has_begun:
            return
        self.line = line
        log = self.path / "log.jsonl"
        for text in log.read_text().split("\n")[:-1] if log.exists() else []:
            assert json.loads(text)["learning_rate"] == line[json.loads(text)["step"] - 1]
        assert (self.path / "metrics.json").exists() or result.returncode != 0
        if (self.path / "metrics.json").exists():
            assert json.loads((self.path / "metrics.json").read_text())["step"] == last
            assert self.rates[after["model"]] == line
            assert [each["step"] for each in read_rows(log)][len(start_line) - last :] == [
                *range(len(start_line) + 1, last + 1)
            ]
            assert not self.doomed & set(after.values())
            assert not (self.path / "predictions.jsonl").exists()
        if (step := self.latest(after, line)) is not None:
            assert run(PARTITA, "export", self.path, self.scratch / "exported").returncode == 0
            assert digest(load_file(self.scratch / "exported" / "model.safetensors")) == after[step]

    def evaluate(self, command, number):
        before = self.weights()
        is_trained = "learning_rate" in self.record()["keys"]
        kept = {name: (self.path / name).read_bytes() for name in RECORD if is_trained and (self.path / name).exists()}
        generates = command == "generate" or number % 2 == 0
        keys = {"max_eval_samples": number, "max_predict_samples": number, "predict_with_generate": generates}
        result = self.run(command, self.evaluation | keys)
        assert result.returncode != 2, result.stderr
        assert self.weights() == before
        assert all((self.path / name).read_bytes() == content for name, content in kept.items())

        place = command if is_trained else ""
        owner = self.record(place)["keys"]
        assert result.returncode != 0 or owner["max_eval_samples"] == number
        metrics, predictions = (self.path / place / name for name in ("metrics.json", "predictions.jsonl"))
        assert metrics.exists() or result.returncode != 0
        if metrics.exists():
            (rows,) = (value for key, value in json.loads(metrics.read_text()).items() if key.endswith("_samples"))
            assert rows == owner["max_eval_samples"]
            assert len(read_rows(predictions)) == rows if owner["predict_with_generate"] else not predictions.exists()


@pytest.mark.parametrize("seed", [0, 1, *slow(*range(2, 20))])
def test_no_sequence_of_jobs_loses_a_model_or_mixes_two_runs(tmp_path, tiny, tiny_training, seed):
    rows = write_rows(tmp_path / "rows.jsonl", random_rows([(4, 3)] * 30, TINY))
    training = tiny_training[1] | {"save_steps": 2, "per_device_train_batch_size": 2}
    folder = Folder(
        tmp_path, training, tiny.job | {"validation_file": rows, "test_file": rows, "max_new_tokens": 2}, seed
    )
    try:
        for number, action in enumerate(folder.random.choices(list(ACTIONS), list(ACTIONS.values()), k=20), 1):
            (folder.evaluate if action in ("evaluate", "generate") else folder.train)(action, number)
    finally:
        print(*folder.story, sep="\n")
