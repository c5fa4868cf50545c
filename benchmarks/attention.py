"""Times causal attention on the GPU, inside a training step, beside cuDNN. It needs what kernel_times.py needs."""

import argparse
import json
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from kernel_times import KINDS, WARMUP_STEPS, build_tracer, milliseconds_by_kind, trace_step
from torch.nn.attention import SDPBackend, sdpa_kernel
from workloads import WORKLOADS

LAYERS = 4
TOKENS = 32_768  # in all rows
WIDTH = 2048  # of all query heads
PASSES = {"forward": "attention_hopper|attention_mma", "backward": KINDS["attention"], "other": ""}


@dataclass
class Shape:
    head_size: int
    group: int  # query heads for each head of keys
    length: int
    window: int | None = None

    def workload(self) -> dict[str, Any]:
        model = {
            "model_type": "mistral",
            "vocab_size": 1024,
            "hidden_size": WIDTH,
            "intermediate_size": 1024,
            "num_hidden_layers": LAYERS,
            "num_attention_heads": WIDTH // self.head_size,
            "num_key_value_heads": WIDTH // self.head_size // self.group,
            "max_position_embeddings": TOKENS,
            "sliding_window": self.window,
        }
        job = WORKLOADS["qwen-sft"]["job"] | {"per_device_train_batch_size": TOKENS // self.length}
        return {"model": model, "source_tokens": 0, "target_tokens": self.length, "job": job}

    def rates(self, milliseconds: dict[str, float]) -> dict[str, int]:
        """In TFLOP/s, from the times of all layers. A pair of tokens takes two products forward, and five backward."""
        reach = self.window or self.length
        product = 2 * LAYERS * TOKENS * WIDTH * (reach - reach**2 / (2 * self.length))
        return {side: round(n * product / milliseconds[side] / 1e9) for side, n in (("forward", 2), ("backward", 5))}


SHAPES = [
    Shape(size, group, length, window)
    for size, group in ((64, 4), (128, 1), (128, 8), (256, 2))
    for length, window in ((2048, None), (32_768, None), (32_768, 4096))
]


def cudnn_milliseconds(shape: Shape) -> dict[str, float]:
    """Of the last step's calls. No matmuls run between them, so the card may be further from its power limit."""
    heads = WIDTH // shape.head_size
    size = (TOKENS // shape.length, shape.length, -1, shape.head_size)
    inputs = [
        torch.randn(TOKENS, count * shape.head_size, dtype=torch.bfloat16, device="cuda", requires_grad=True)
        for count in (heads, heads // shape.group, heads // shape.group)
    ]
    queries, keys, values = (each.view(size).transpose(1, 2) for each in inputs)
    gradient = torch.randn_like(queries)
    start, middle, end = (torch.cuda.Event(enable_timing=True) for _ in range(3))
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        for _ in range(WARMUP_STEPS + 1):
            start.record()
            outputs = [
                torch.nn.functional.scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)
                for _ in range(LAYERS)
            ]
            middle.record()
            for output in outputs:
                torch.autograd.grad(output, (queries, keys, values), gradient)
            end.record()
    end.synchronize()
    return {"forward": start.elapsed_time(middle), "backward": middle.elapsed_time(end)}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tracer = build_tracer(Path(folder))
        file = Path(folder) / "workload.json"
        for shape in SHAPES:
            file.write_text(json.dumps(shape.workload()))
            line = asdict(shape) | {"partita": shape.rates(milliseconds_by_kind(trace_step(tracer, str(file)), PASSES))}
            if shape.window is None:  # torch gives cuDNN no window
                line["cudnn"] = shape.rates(cudnn_milliseconds(shape))
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
