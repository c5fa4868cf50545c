"""Times generation on CPU ranks that talk over TCP, with a budget of a quarter of the model: streamed, and in place."""

import argparse
import json

from timing import REPO, partita

OVER_TCP = {"OMPI_MCA_btl": "tcp,self", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl_tcp_if_include": "lo"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/flan-t5-base")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=64)
    options = parser.parse_args()
    job = {
        "model_name_or_path": options.model,
        "test_file": REPO / "examples" / "demo" / "rows.jsonl",
        "source_prefix": "summarize: ",
        "max_predict_samples": options.ranks,
        "per_device_eval_batch_size": 1,
        "min_new_tokens": options.tokens,
        "max_new_tokens": options.tokens,
        "device": "cpu",
        "num_ranks": options.ranks,
    }
    parameters = partita("plan", keys=job)["parameter_bytes"] // 4
    job["deepspeed"] = {"zero_optimization": {"stage": 3, "stage3_max_live_parameters": parameters // 4}}
    for strategy in ("gather", "in_place"):
        keys = job | {"decode_strategy": strategy, "warmup": 1, "steps": 3}
        result = partita("bench", keys=keys, environment=OVER_TCP)
        counts = {key: result["report"][key] // 4 for key in ("gathered_bytes", "exchanged_bytes")}  # of one run
        print(json.dumps({"decode_strategy": strategy, "median_ms": result["median_ms"]} | counts), flush=True)


if __name__ == "__main__":
    main()
