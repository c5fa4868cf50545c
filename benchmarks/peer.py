"""Times transformers on a workload of workloads.json, on the GPU, and prints the keys that `partita bench` prints."""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

WORKLOADS = json.loads((Path(__file__).parent / "workloads.json").read_text())
NOT_FOR_GENERATE = {"bf16", "per_device_eval_batch_size", "predict_with_generate"}


def time_steps(workload: dict[str, Any], cache: str, count: int) -> list[float]:
    job = workload["job"]
    with torch.device("cuda"):
        config = AutoConfig.for_model(**workload["model"])
        kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        model = kind.from_config(config, dtype=torch.bfloat16 if job["bf16"] else torch.float32).eval()
        sources, labels = (
            torch.randint(config.vocab_size, (job["per_device_eval_batch_size"], workload[length]))
            for length in ("source_tokens", "target_tokens")
        )
    inputs = {"input_ids": sources, "attention_mask": torch.ones_like(sources)}
    settings = {key: value for key, value in job.items() if key not in NOT_FOR_GENERATE}
    seconds = []
    with torch.no_grad():
        for _ in range(count):
            start = time.perf_counter()
            model.generate(**inputs, **settings, cache_implementation=cache).tolist()
            if labels.numel() > 0:
                model(**inputs, labels=labels).loss.item()
            seconds.append(time.perf_counter() - start)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--cache", choices=["static", "dynamic"], default="static", help="static compiles the step")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--warmup", type=int, default=2)
    options = parser.parse_args()
    seconds = time_steps(WORKLOADS[options.workload], options.cache, options.warmup + options.steps)
    milliseconds = [1e3 * each for each in seconds[options.warmup :]]
    figures = {
        "median_ms": statistics.median(milliseconds),
        "min_ms": min(milliseconds),
        "max_ms": max(milliseconds),
        "first_step_s": seconds[0],
        "peak_gib": torch.cuda.max_memory_allocated() / 2**30,
    }
    names = {"workload": options.workload, "peer": f"transformers, {options.cache} cache"}
    print(json.dumps(names | {key: round(value, 2) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
