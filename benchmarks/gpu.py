"""Times each GPU workload with Partita and then with its fastest peer, and prints a line of JSON for each."""

import argparse
import json
import sys
from pathlib import Path

from timing import last_json, partita

# What each workload's fastest peer is given. Under beam search, the static cache is slower than the dynamic one.
PEER_FLAGS = {
    "t0-eval": ["--cache=static"],
    "gptj-beam": ["--cache=dynamic"],
    "bart-beam": ["--cache=dynamic"],
    "t0-train": [],
    "llama-train": [],
    "qwen-sft": [],
    "qwen-long": [],
    "qwen8b-lora": [],
    "bart-varied": ["--cache=dynamic"],
    "t0-train-varied": [],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=PEER_FLAGS, default=list(PEER_FLAGS))
    options = parser.parse_args()
    for name in options.workloads:
        ours = partita("bench", name, keys={"num_ranks": 1})
        peer = last_json([sys.executable, Path(__file__).with_name("peer.py"), name, *PEER_FLAGS[name]])
        shared = {key: value for key, value in ours.items() if key in peer}
        print(json.dumps({"workload": name, "partita": shared, "peer": peer}), flush=True)


if __name__ == "__main__":
    main()
