"""Runs jobs on two CPU ranks at a usual size and at ten times that, and gives their time and peak resident memory.

The model is tiny, so that what grows with the data is not lost beside it.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
from collections.abc import Callable
from multiprocessing import Process
from pathlib import Path
from time import perf_counter
from typing import Any

from timing import PARTITA, REPO

Keys = dict[str, Any]
WORDS = (REPO / "examples" / "demo" / "rows.jsonl").read_text(encoding="utf-8").split()
GENERATION = {"predict_with_generate": True, "min_new_tokens": 4, "max_new_tokens": 4}


def save_model(folder: Path) -> None:
    """For a process of its own, since a child's peak memory starts from its parent's."""
    from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer

    sizes = {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_heads": 2, "num_layers": 2, "decoder_start_token_id": 0}
    AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model("t5", **sizes)).save_pretrained(folder)
    AutoTokenizer.from_pretrained("google-t5/t5-small").save_pretrained(folder)


def write_rows(path: Path, rows: int, words: int = 60) -> Path:
    choices = random.Random(0).choices
    with path.open("w") as file:
        for _ in range(rows):
            text, summary = (" ".join(choices(WORDS, k=count)) for count in (words, words // 6))
            print(json.dumps({"text": text, "summary": summary}), file=file)
    return path


def lengths(tokens: int) -> Keys:
    return {"max_source_length": tokens, "max_target_length": tokens // 8}


def training_rows(path: Path, rows: int) -> Keys:
    return {"do_train": True, "train_file": write_rows(path, rows), "max_steps": 10}


def evaluation_rows(path: Path, rows: int) -> Keys:
    return {"do_eval": True, "validation_file": write_rows(path, rows)} | GENERATION


def training_tokens(path: Path, tokens: int) -> Keys:
    batches = {"per_device_train_batch_size": 1, "max_steps": 10}
    return {"do_train": True, "train_file": write_rows(path, 20, tokens)} | batches | lengths(tokens)


def evaluation_tokens(path: Path, tokens: int) -> Keys:
    return {"do_eval": True, "validation_file": write_rows(path, 32, tokens)} | GENERATION | lengths(tokens)


def alternating_steps(path: Path, steps: int) -> Keys:
    """Every step is followed by an evaluation with generation, and every hundredth is saved."""
    training = training_rows(path, 100) | {"max_steps": steps, "per_device_train_batch_size": 1, "logging_steps": 1}
    evaluation = {"validation_file": path, "max_eval_samples": 3, "eval_strategy": "steps"} | GENERATION
    return training | evaluation | {"save_steps": 100, "save_total_limit": 1}


CASES: dict[str, tuple[Callable[[Path, int], Keys], int]] = {
    "training-rows": (training_rows, 100_000),
    "evaluation-rows": (evaluation_rows, 5_000),
    "training-tokens": (training_tokens, 1_024),
    "evaluation-tokens": (evaluation_tokens, 1_024),
    "alternating-steps": (alternating_steps, 200),
}


def measure(keys: Keys) -> dict[str, float]:
    """From start to exit, and the peak of the job's largest process."""
    keys = keys | {"device": "cpu", "num_ranks": 2, "deepspeed": REPO / "configs" / "zero3.json"}
    environment = os.environ | {"PARTITA_CACHE": str(keys["output_dir"].with_name("cache"))}
    start = perf_counter()
    words = [str(PARTITA), "run", *(f"--{key}={keys[key]}" for key in keys)]
    job = subprocess.Popen(words, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(job.pid, 0)
    if status != 0:
        raise SystemExit("the job failed")
    return {"seconds": round(perf_counter() - start, 1), "peak_mib": round(usage.ru_maxrss / 1024)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        saver = Process(target=save_model, args=[model])
        saver.start()
        saver.join()
        for name in options.cases:
            make_job, usual = CASES[name]
            for size in (usual, 10 * usual):
                places = {"model_name_or_path": model, "output_dir": Path(scratch, f"{name}-{size}")}
                figures = measure(make_job(Path(scratch, "rows.jsonl"), size) | places)
                print(json.dumps({"case": name, "size": size} | figures), flush=True)


if __name__ == "__main__":
    main()
