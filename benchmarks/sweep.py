"""Times generation on the GPU at several batch sizes, against what its memory and arithmetic allow."""

import argparse
import json
from dataclasses import dataclass
from typing import Any

import torch
from timing import partita
from workloads import WORKLOADS, build_model

BYTES_PER_VALUE = 2


@dataclass
class Sizes:
    """In values."""

    source_weights: int = 0  # that multiply each source token
    step_weights: int = 0  # that multiply each generated token
    cached_per_token: int = 0  # keys and values, over all blocks


def sizes_of(workload: dict[str, Any]) -> Sizes:
    with torch.device("meta"):
        model = build_model(workload, torch.bfloat16)
    sizes = Sizes()
    for name, module in model.named_modules():
        if not isinstance(module, torch.nn.Linear):
            continue
        is_cached = name.endswith(("EncDecAttention.k", "EncDecAttention.v", "k_proj", "v_proj"))
        is_for_sources_alone = model.config.is_encoder_decoder and (is_cached or name.startswith("encoder."))
        if is_for_sources_alone or not (model.config.is_encoder_decoder or name == "lm_head"):
            sizes.source_weights += module.weight.numel()
        if not is_for_sources_alone:
            sizes.step_weights += module.weight.numel()
        if is_cached:
            sizes.cached_per_token += module.out_features
    return sizes


def limit_seconds(workload: dict[str, Any], rows: int, bytes_per_second: float, flops: float) -> float:
    """The sources' products, and then for each step its weights or its products, whichever is slower, and its cache."""
    sizes, sources, steps = sizes_of(workload), workload["source_tokens"], workload["job"]["max_new_tokens"]
    products = max(BYTES_PER_VALUE / bytes_per_second, 2 * rows / flops) * sizes.step_weights
    cache = BYTES_PER_VALUE * rows * (sources + steps / 2) * sizes.cached_per_token / bytes_per_second
    return float(2 * rows * sources * sizes.source_weights / flops + steps * (products + cache))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["t0-generate", "llama7b-generate"]
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 4, 16, 64, 256])
    parser.add_argument("--bytes-per-second", type=float, default=3.0e12, help="the default is an H100's")
    parser.add_argument("--flops", type=float, default=798e12, help="the default is an H100's")
    options = parser.parse_args()
    for name in options.workloads:
        for rows in options.batches:
            keys = {"per_device_eval_batch_size": rows, "num_ranks": 1, "warmup": 1, "steps": 3}
            seconds = partita("bench", name, keys=keys)["median_ms"] / 1e3
            limit = limit_seconds(WORKLOADS[name], rows, options.bytes_per_second, options.flops)
            tokens = rows * WORKLOADS[name]["job"]["max_new_tokens"]
            figures = {"tokens_per_second": round(tokens / seconds), "limit": round(tokens / limit)}
            print(json.dumps({"workload": name, "batch": rows, **figures, "share": round(limit / seconds, 2)}))


if __name__ == "__main__":
    main()
