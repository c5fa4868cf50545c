"""Times loading a model that is not in the page cache, against reading its files, and its first example."""

import argparse
import json
import os
import statistics
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from timing import REPO, partita, seconds_of


def evict(files: list[Path]) -> None:
    """Also touches free memory, which a virtual machine would otherwise fetch from its host while it is timed."""
    for path in files:
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    np.ones(3 * sum(path.stat().st_size for path in files), np.uint8)


def read(files: list[Path]) -> None:
    room = bytearray(8 << 20)
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(room):
                pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a hub name")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    folder = Path(options.model)
    if not folder.is_dir():
        folder = Path(snapshot_download(options.model, allow_patterns=["*.json", "*.safetensors"]))
    files = list(folder.glob("*.safetensors"))
    job = {"model_name_or_path": folder, "test_file": REPO / "examples" / "demo" / "rows.jsonl", "num_ranks": 1}
    job |= {"max_predict_samples": 1, "min_new_tokens": 8, "max_new_tokens": 8, "warmup": 1, "steps": 1}
    runs = []
    for _ in range(options.repeats):
        evict(files)
        reading = seconds_of(lambda: read(files))
        evict(files)
        result = partita("bench", keys=job)
        runs.append((reading, result["report"]["load_seconds"], result["first_step_s"] - result["median_ms"] / 1e3))
    medians = (round(statistics.median(column), 2) for column in zip(*runs, strict=True))
    print(json.dumps(dict(zip(("read_s", "load_s", "first_example_extra_s"), medians, strict=True))))


if __name__ == "__main__":
    main()
