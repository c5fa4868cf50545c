import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from models import TINY, random_rows, write_model
from oracle import Expected, Oracle
from script_support import PACKAGES
from support import write_rows
from training_support import RECIPE, training_rows

sys.path.insert(0, str(PACKAGES))
# A shell's background jobs ignore SIGINT, and the jobs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"))


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@dataclass
class Tiny:
    folder: Path
    rows: list
    oracle: Oracle
    expected: Expected
    job: dict


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A small random T5, eleven rows of ids, and the job that evaluates them on the CPU."""
    folder = write_model(tmp_path_factory.mktemp("tiny"), TINY)
    lengths = [(9, 4), (1, 1), (70, 33), (5, 12), (33, 2), (17, 7), (5, 9), (2, 3), (40, 18), (12, 6), (25, 5)]
    rows = random_rows(lengths, TINY)
    oracle = Oracle(folder)
    job = {
        "model_name_or_path": folder,
        "validation_file": write_rows(folder / "rows.jsonl", rows),
        "device": "cpu",
        "predict_with_generate": True,
        "max_new_tokens": 20,
        "per_device_eval_batch_size": 3,
    }
    expected = oracle.evaluate(rows, max_new_tokens=20)
    assert len({len(tokens) for tokens in expected.tokens}) > 3
    return Tiny(folder, rows, oracle, expected, job)


@pytest.fixture(scope="session")
def tiny_training(tiny):
    """Rows for the small T5, which has dropout, and the job that takes ten steps on them on the CPU."""
    rows = training_rows(TINY)
    files = {"model_name_or_path": tiny.folder, "train_file": write_rows(tiny.folder / "train.jsonl", rows)}
    # At Adam's usual epsilon, rounding decides the step of a value whose gradient is nearly 0, and this model
    # magnifies that from step to step.
    return rows, RECIPE | files | {"device": "cpu", "adam_epsilon": 1e-6}
