"""Paths, and running the program."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

REPO = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("PARTITA_BIN", REPO / "build" / "bin"))
PARTITA = BIN / "partita"
SHARED = REPO.parent / "shared"
DATA = SHARED / "data"
REAL_CONFIGS = sorted((SHARED / "deepspeed-configs").glob("*.json"))
DEMO_ROWS = REPO / "examples" / "demo" / "rows.jsonl"
T5, FLAN = "google-t5/t5-small", "google/flan-t5-small"
BART, GPT2, SMOLLM = "facebook/bart-large-cnn", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n"]
HANG_SECONDS = 900

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"{DATA} is absent")


def slow(*values):
    """Cases that only scripts/test --full runs."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@cache
def model_folder(name):
    return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "spiece.model"]))


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").split("\n") if line]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def zero3(**sizes):
    """A DeepSpeed config that shards every matrix; `sizes` are its stage3_ keys."""
    keys = {"param_persistence_threshold": 0} | sizes
    return {"zero_optimization": {"stage": 3} | {f"stage3_{key}": value for key, value in keys.items()}}


def with_usable_disk(config, folder):
    """A copy in `folder` of a DeepSpeed config file, whose nvme_path is that folder."""
    text = re.sub(r'(?<="nvme_path": )"[^"]*"', lambda _: json.dumps(str(folder)), config.read_text())
    (folder / config.name).write_text(text)
    return folder / config.name


def flags(keys):
    def text(value):
        return json.dumps(value) if isinstance(value, dict | list) else str(value)

    return [word for key, value in keys.items() if value is not None for word in (f"--{key}", text(value))]


def run(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=HANG_SECONDS, **options)


@dataclass
class Outputs:
    metrics: dict
    report: dict
    predictions: list | None
    stdout: str
    stderr: str

    @property
    def tokens(self):
        return [row["token_ids"] for row in self.predictions]

    @property
    def answers(self):
        """All that must not depend on the ranks or the budget."""
        timed = ("eval_runtime", "eval_samples_per_second")
        return self.predictions, {key: value for key, value in self.metrics.items() if key not in timed}

    @property
    def notes(self):
        return [line for line in self.stderr.splitlines() if line.startswith("partita: note: ")]


def evaluate(folder, *words, before=(), command="evaluate", **keys):
    """Runs a job with one thread a rank."""
    (folder / "predictions.jsonl").unlink(missing_ok=True)
    words = [*before, PARTITA, command, *words, *flags(keys | {"output_dir": folder})]
    result = run(*words, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert result.returncode == 0, result.stdout + result.stderr
    metrics, report = (json.loads((folder / f"{name}.json").read_text()) for name in ("metrics", "report"))
    predictions = read_rows(folder / "predictions.jsonl") if (folder / "predictions.jsonl").exists() else None
    return Outputs(metrics, report, predictions, result.stdout, result.stderr)


def generate(folder, *words, **keys):
    return evaluate(folder, *words, command="generate", **keys)


def the_error(result, status):
    """The one message of a failed run."""
    assert result.returncode == status, result.stderr
    errors = [line for line in result.stderr.splitlines() if "partita: error: " in line]
    assert len(errors) == 1, result.stderr
    return errors[0]


def on_small_disk(scratch, size, content=None):
    """Words that run a command in `scratch`, with a disk of `size` bytes at disk/. Its folder out/ starts as a copy of
    `content`, and is copied to kept/ at the end."""
    (scratch / "disk").mkdir(exist_ok=True)
    namespace = ["unshare", "--map-root-user", "--mount"]
    if run(*namespace, "mount", "-t", "tmpfs", "none", scratch / "disk").returncode != 0:
        pytest.skip("a small disk cannot be mounted here")
    script = f"mount -t tmpfs -o size={size} none disk {f'&& cp -r {content} disk/out' if content else ''} || exit 99"
    return [*namespace, "sh", "-c", f'{script}; "$@"; status=$?; cp -r disk/out kept; exit $status', "sh"]
