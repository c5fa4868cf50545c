"""Times t0-eval with its weights offloaded to the host, against the time that its planned bytes take on the link."""

import json
import statistics

import torch
from timing import REPO, partita, seconds_of


def link_bytes_per_second() -> float:
    """From pinned memory to the GPU."""
    source = torch.zeros(2**30, dtype=torch.uint8).pin_memory()
    target = source.cuda()

    def copy() -> None:
        target.copy_(source)
        torch.cuda.synchronize()

    return 2**30 / statistics.median(seconds_of(copy) for _ in range(9))


def main() -> None:
    link = link_bytes_per_second()
    config = json.loads((REPO / "configs" / "offload_param.json").read_text())
    for bucket in (config["zero_optimization"]["stage3_prefetch_bucket_size"], 0):
        config["zero_optimization"]["stage3_prefetch_bucket_size"] = bucket
        keys = {"num_ranks": 1, "deepspeed": config}
        planned = partita("plan", "t0-eval", keys=keys)["simulated"]["evaluation_batch"]["gathered_bytes"]
        measured = partita("bench", "t0-eval", keys=keys | {"warmup": 1, "steps": 3})
        figures = {
            "prefetch": bucket > 0,
            "link_gb_per_second": round(link / 1e9, 1),
            "planned_gb": round(planned / 1e9, 1),
            "median_ms": measured["median_ms"],
            "over_link_time": round(measured["median_ms"] / (1e3 * planned / link), 3),
            "peak_gib": measured["peak_gib"],
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
