"""Times Partita and its peers on the CPU, with real models in fp32 and the same threads."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from timing import REPO, last_json, partita
from transformers import AutoConfig, AutoTokenizer

MODELS = {"t5": "google/flan-t5-base", "bart": "facebook/bart-large-cnn", "gpt2": "openai-community/gpt2"}
SOURCE_TOKENS = 256
NEW_TOKENS = 64


@dataclass
class Case:
    model: str
    file_key: str
    rows: int  # on each rank
    peers: list[str]
    keys: dict[str, Any] = field(default_factory=dict)
    ranks: int = 1


def all_cases() -> dict[str, Case]:
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    cases = {}
    for name, model in MODELS.items():
        for rows in (1, 8):
            keys = lengths | {"per_device_eval_batch_size": rows}
            cases[f"{name}-generate-{rows}"] = Case(model, "test_file", rows, ["ctranslate2", "transformers"], keys)
        keys = {"per_device_train_batch_size": 4, "max_steps": 100}
        cases[f"{name}-train"] = Case(model, "train_file", 4, ["torch"], keys)
    sharded = {"per_device_eval_batch_size": 1, "predict_with_generate": True, "deepspeed": "configs/zero3.json"}
    cases["t5-sharded"] = Case(MODELS["t5"], "validation_file", 1, ["deepspeed"], lengths | sharded, ranks=2)
    return cases


def rows_of(case: Case) -> list[dict[str, list[int]]]:
    """Runs of the demo's text. They are equally long, so that no peer pays for padding."""
    tokenizer = AutoTokenizer.from_pretrained(case.model)
    items = [json.loads(line) for line in (REPO / "examples" / "demo" / "rows.jsonl").read_text().splitlines()]

    def tokens(column: str, first: int, count: int) -> list[int]:
        text = " ".join(item[column] for item in items[first:])
        return list(tokenizer(text, truncation=True, max_length=count).input_ids)

    has_targets = case.file_key != "test_file" and AutoConfig.from_pretrained(case.model).is_encoder_decoder
    return [
        {"input_ids": tokens("text", row, SOURCE_TOKENS)}
        | ({"labels": tokens("summary", row, NEW_TOKENS)} if has_targets else {})
        for row in range(case.rows * case.ranks)
    ]


# The peers allocate as they go. glibc would return that memory after each use, and fault it in again.
KEEPS_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def unlock_mkl(folder: Path) -> dict[str, str]:
    """On another maker's CPU, torch's MKL runs its products at under half speed unless this function answers for it."""
    library = folder / "libmkl_any_maker.so"
    source = "int mkl_serv_intel_cpu_true(void) { return 1; }"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", f"-o{library}"], input=source, text=True, check=True)
    return {"LD_PRELOAD": str(library)}


def time_case(case: Case, runners: list[str], threads: int, repeats: dict[str, int], folder: Path) -> dict[str, float]:
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows_of(case)))
    job = {"model_name_or_path": case.model, case.file_key: str(folder / "rows.jsonl"), **case.keys, **repeats}
    environment = {"OMP_NUM_THREADS": str(max(1, threads // case.ranks)), "CUDA_VISIBLE_DEVICES": ""}
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc_per_node={case.ranks}"] * (case.ranks > 1)
    peer = [sys.executable, *launcher, Path(__file__).with_name("cpu_peer.py")]
    return {
        runner: (
            partita("bench", keys=job | {"device": "cpu", "num_ranks": case.ranks}, environment=environment)
            if runner == "partita"
            else last_json([*peer, runner, json.dumps(job)], environment | KEEPS_MEMORY | unlock_mkl(folder))
        )["median_ms"]
        for runner in runners
    }


def main() -> None:
    cases = all_cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--only", nargs="+", help="of partita and the peers")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="over all ranks")
    parser.add_argument("--warmup", type=int, default=1)
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()
    os.chdir(REPO)
    repeats = {"warmup": options.warmup, "steps": options.steps}
    for name in options.cases:
        runners = [each for each in ["partita", *cases[name].peers] if not options.only or each in options.only]
        with tempfile.TemporaryDirectory() as folder:
            medians = time_case(cases[name], runners, options.threads, repeats, Path(folder))
        print(json.dumps({"case": name, "threads": options.threads, "median_ms": medians}), flush=True)


if __name__ == "__main__":
    main()
