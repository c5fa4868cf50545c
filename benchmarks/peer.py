"""Times transformers on a workload of workloads.json, on the GPU, and prints the keys that `partita bench` prints."""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

WORKLOADS = json.loads((Path(__file__).parent / "workloads.json").read_text())
NOT_FOR_GENERATE = {"bf16", "per_device_eval_batch_size", "predict_with_generate"}


def build(workload: dict[str, Any], dtype: Any, rows: int) -> tuple[Any, Any, Any]:
    """The model, its sources and its labels."""
    with torch.device("cuda"):
        config = AutoConfig.for_model(**workload["model"])
        kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        sources, labels = (
            torch.randint(config.vocab_size, (rows, workload[length])) for length in ("source_tokens", "target_tokens")
        )
        return kind.from_config(config, dtype=dtype), sources, labels


def shard_with_deepspeed(model: Any, config: Path) -> None:
    import deepspeed

    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    start_one_rank()
    keys = json.loads(config.read_text()) | {"bf16": {"enabled": True}, "train_batch_size": 1}
    deepspeed.initialize(model=model, config=keys)
    torch.cuda.reset_peak_memory_stats()


def start_one_rank() -> None:
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)


def evaluation_step(workload: dict[str, Any], cache: str, deepspeed_config: Path | None) -> Callable[[], None]:
    job = workload["job"]
    model, sources, labels = build(workload, torch.bfloat16, job["per_device_eval_batch_size"])
    inputs = {"input_ids": sources, "attention_mask": torch.ones_like(sources)}
    settings = {key: value for key, value in job.items() if key not in NOT_FOR_GENERATE}
    if deepspeed_config:
        shard_with_deepspeed(model, deepspeed_config)
    model.eval()

    def step() -> None:
        with torch.no_grad():
            model.generate(**inputs, **settings, cache_implementation=cache).tolist()
            if labels.numel() > 0:
                model(**inputs, labels=labels).loss.item()

    return step


def training_step(workload: dict[str, Any]) -> Callable[[], None]:
    """FSDP2 on one rank, with each block and a decoder-only model's loss compiled."""
    job = workload["job"]
    model, sources, labels = build(workload, torch.float32, job["per_device_train_batch_size"])
    start_one_rank()
    precision = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    for module in list(model.modules()):
        if type(module).__name__ in model._no_split_modules:
            module.compile()
            fully_shard(module, mp_policy=precision)
    fully_shard(model.train(), mp_policy=precision)
    if sources.numel() == 0:
        sources = labels
        model.loss_function = torch.compile(model.loss_function)
    adam = torch.optim.AdamW(model.parameters(), job["learning_rate"], weight_decay=job["weight_decay"], fused=True)

    def step() -> None:
        model(input_ids=sources, labels=labels, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), job["max_grad_norm"])
        adam.step()
        adam.zero_grad()
        torch.cuda.synchronize()

    return step


def seconds_of(step: Callable[[], None]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--cache", choices=["static", "dynamic"], default="static", help="static compiles the step")
    parser.add_argument("--deepspeed", type=Path, help="a config to evaluate under, with the dynamic cache")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--warmup", type=int, default=2)
    options = parser.parse_args()
    workload = WORKLOADS[options.workload]
    trains = workload["job"].get("do_train", False)
    if trains and options.deepspeed:
        parser.error("--deepspeed is for the workloads that evaluate")
    cache = "dynamic" if options.deepspeed else options.cache
    step = training_step(workload) if trains else evaluation_step(workload, cache, options.deepspeed)
    seconds = [seconds_of(step) for _ in range(options.warmup + options.steps)]
    milliseconds = [1e3 * each for each in seconds[options.warmup :]]
    figures = {
        "median_ms": statistics.median(milliseconds),
        "min_ms": min(milliseconds),
        "max_ms": max(milliseconds),
        "first_step_s": seconds[0],
        "peak_gib": torch.cuda.max_memory_allocated() / 2**30,
    }
    names = {
        "workload": options.workload,
        "peer": "FSDP2, compiled" if trains else "DeepSpeed" if options.deepspeed else f"transformers, {cache} cache",
    }
    print(json.dumps(names | {key: round(value, 2) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
