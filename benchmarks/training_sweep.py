"""Times training steps on the GPU over model sizes and row lengths, in full and with LoRA, beside compiled torch."""

import argparse
import contextlib
import gc
import json
import multiprocessing
from itertools import product
from typing import Any

import torch
from peer import training_step
from timing import bench, time_steps
from workloads import WORKLOADS

STEP_TOKENS = 8192  # unless one row has more
ROW_TOKENS = [256, 2048, 32_768]
MODELS = {
    "Qwen2.5-0.5B": {
        "model_type": "qwen2",
        "vocab_size": 151_936,
        "hidden_size": 896,
        "intermediate_size": 4864,
        "num_hidden_layers": 24,
        "num_attention_heads": 14,
        "num_key_value_heads": 2,
        "max_position_embeddings": 32_768,
        "tie_word_embeddings": True,
    },
    "Llama-3.2-3B": {
        "model_type": "llama",
        "vocab_size": 128_256,
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "num_hidden_layers": 28,
        "num_attention_heads": 24,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131_072,
        "tie_word_embeddings": True,
    },
    "Qwen3-8B": WORKLOADS["qwen8b-offline"]["model"],
}
JOBS = {"full": WORKLOADS["qwen-sft"]["job"], "lora": WORKLOADS["qwen8b-lora"]["job"]}
TOO_LARGE = ("Qwen3-8B", "full")  # its state alone takes 122 GiB


def workload_of(model: str, job: str, tokens: int) -> dict[str, Any]:
    rows = {"per_device_train_batch_size": max(STEP_TOKENS // tokens, 1)}
    return {"model": MODELS[model], "source_tokens": 0, "target_tokens": tokens, "job": JOBS[job] | rows}


def compile_block(workload: dict[str, Any]) -> None:
    """Fills torch's cache, in so little memory that many can at once."""
    training_step(workload | {"model": workload["model"] | {"num_hidden_layers": 1, "vocab_size": 1024}})()


def time_peer(workload: dict[str, Any], steps: int) -> dict[str, Any]:
    """With gradient checkpointing only if it runs out of memory without."""
    figures: dict[str, Any] = {"median_ms": None}
    for checkpointing in (False, True):
        keys = {"gradient_checkpointing": checkpointing}
        with contextlib.suppress(torch.OutOfMemoryError):
            figures = time_steps(training_step(workload | {"job": workload["job"] | keys}), 1, steps) | keys
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
        if figures["median_ms"]:
            break
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--tokens", nargs="+", type=int, default=ROW_TOKENS)
    parser.add_argument("--sides", nargs="+", choices=["partita", "peer"], default=["partita", "peer"])
    options = parser.parse_args()
    cells = [cell for cell in product(options.models, options.jobs, options.tokens) if cell[:2] != TOO_LARGE]
    if "peer" in options.sides:
        fork = multiprocessing.get_context("fork")
        compilers = [fork.Process(target=compile_block, args=[workload_of(*cell)]) for cell in cells]
        for compiler in compilers:
            compiler.start()
        for compiler in compilers:
            compiler.join()
    for model, job, tokens in cells:
        workload = workload_of(model, job, tokens)
        steps = 1 if tokens > STEP_TOKENS else 3
        line: dict[str, Any] = {"model": model, "job": job, "tokens": tokens}
        if "partita" in options.sides:
            line["partita_ms"] = bench(workload, 1, steps)["median_ms"]
        if "peer" in options.sides:
            peer = time_peer(workload, steps)
            line |= {"peer_ms": peer["median_ms"], "peer_recomputes": peer.get("gradient_checkpointing")}
        print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
