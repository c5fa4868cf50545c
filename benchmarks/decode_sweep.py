"""Times decoding on the GPU over model shapes, contexts and batches, against what its memory and arithmetic allow."""

import argparse
import json
from dataclasses import dataclass
from typing import Any

from timing import bench

NEW_TOKENS = 64
VOCABULARY = 32_000
BYTES_PER_VALUE = 2


@dataclass
class Shape:
    hidden: int
    head_size: int
    group: int  # query heads for each head of keys

    @property
    def key_width(self) -> int:
        return self.hidden // self.group

    def config(self, layers: int) -> dict[str, Any]:
        return {
            "model_type": "llama",
            "vocab_size": VOCABULARY,
            "hidden_size": self.hidden,
            "intermediate_size": 3 * self.hidden,
            "num_attention_heads": self.hidden // self.head_size,
            "num_key_value_heads": self.key_width // self.head_size,
            "num_hidden_layers": layers,
            "max_position_embeddings": 32_768,
            "tie_word_embeddings": True,
        }


SHAPES = [Shape(1024, 64, 1), Shape(2048, 64, 4), Shape(2048, 256, 2), Shape(3584, 128, 7), Shape(4096, 128, 16)]
CELLS = [(128, 1), (128, 256), (2048, 32), (32_704, 1), (32_704, 4)]  # context and batch


def limit_seconds(shape: Shape, layers: int, context: int, rows: int, bytes_per_second: float, flops: float) -> float:
    """For each step, its weights or its products, whichever is slower, and its cache."""
    weights = shape.hidden * (layers * (11 * shape.hidden + 2 * shape.key_width) + VOCABULARY)
    products = max(BYTES_PER_VALUE / bytes_per_second, 2 * rows / flops) * weights
    cache = BYTES_PER_VALUE * rows * (context + NEW_TOKENS / 2) * 2 * shape.key_width * layers / bytes_per_second
    return NEW_TOKENS * (products + cache)


def measure_seconds(shape: Shape, layers: int, context: int, rows: int) -> float:
    """The warm-up step prefills the prompts, and the timed steps find them in the cache."""
    job = {"bf16": True, "predict_with_generate": True, "min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    workload = {
        "model": shape.config(layers),
        "rows": rows,
        "source_tokens": context,
        "keeps_prompts": True,
        "job": job,
    }
    return float(bench(workload, warmup=1, steps=3)["median_ms"]) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--bytes-per-second", type=float, default=3.0e12, help="the default is an H100's")
    parser.add_argument("--flops", type=float, default=798e12, help="the default is an H100's")
    options = parser.parse_args()
    for shape in SHAPES:
        shares = {}
        for context, rows in CELLS:
            limit = limit_seconds(shape, options.layers, context, rows, options.bytes_per_second, options.flops)
            shares[f"{rows} x {context}"] = round(limit / measure_seconds(shape, options.layers, context, rows), 2)
        print(json.dumps(vars(shape) | shares), flush=True)


if __name__ == "__main__":
    main()
