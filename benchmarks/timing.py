"""What the benchmarks share: running Partita, and timing a peer as `partita bench` times itself."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

REPO = Path(__file__).resolve().parents[1]
PARTITA = Path(os.environ.get("PARTITA_BIN", REPO / "build" / "bin")) / "partita"


def last_json(words: list[Any], environment: dict[str, str] | None = None) -> Any:
    """Runs a program whose output ends in a JSON object that starts a line."""
    result = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, env=os.environ | (environment or {}))
    return json.loads(result.stdout[result.stdout.rfind("\n{") + 1 :])


def partita(*words: str, keys: dict[str, Any], environment: dict[str, str] | None = None) -> Any:
    flags = (f"--{key}={json.dumps(value) if isinstance(value, dict) else value}" for key, value in keys.items())
    return last_json([PARTITA, *words, *flags], environment)


def bench(workload: dict[str, Any], warmup: int, steps: int) -> Any:
    """Times a workload that workloads.json lacks, on one rank."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "workload.json"
        file.write_text(json.dumps(workload))
        return partita("bench", str(file), keys={"num_ranks": 1, "warmup": warmup, "steps": steps})


def seconds_of(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def time_steps(step: Callable[[], object], warmup: int, steps: int) -> dict[str, float]:
    seconds = [seconds_of(step) for _ in range(warmup + steps)]
    milliseconds = [1e3 * each for each in seconds[warmup:]]
    figures = {
        "median_ms": statistics.median(milliseconds),
        "min_ms": min(milliseconds),
        "max_ms": max(milliseconds),
        "first_step_s": seconds[0],
    }
    return {key: round(value, 2) for key, value in figures.items()}
