"""Prints the simulated scaling of two large models as Markdown, from `partita plan` with its default cluster."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from timing import PARTITA

T5 = {"model_type": "t5", "vocab_size": 32128, "d_model": 4096, "d_ff": 10240, "d_kv": 64, "num_heads": 64} | {
    "num_layers": 24,
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
    "decoder_start_token_id": 0,
}
LLAMA = {"model_type": "llama", "vocab_size": 128256, "hidden_size": 8192, "intermediate_size": 28672} | {
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}
# Each with the keys of its training step.
MODELS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "T5 11B": (T5, {"per_device_train_batch_size": 8, "max_source_length": 512, "max_target_length": 128}),
    "Llama 70B": (LLAMA, {"per_device_train_batch_size": 2, "block_size": 4096, "gradient_checkpointing": True}),
}
GENERATION = {"do_predict": True, "per_device_eval_batch_size": 1, "max_source_length": 512, "max_new_tokens": 128}
GRPO = {"use_peft": True, "lora_target_modules": "all-linear", "per_device_train_batch_size": 8, "num_generations": 8}
GRPO |= {"max_source_length": 256, "max_completion_length": 256}
OFFLOADED = json.dumps({"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}}})


def plan(config: dict[str, Any], ranks: int, keys: dict[str, Any], *command: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        job = keys | {"model_name_or_path": folder, "bf16": True, "num_ranks": ranks}
        words = [str(PARTITA), "plan", *command, *(f"--{key}={value}" for key, value in job.items())]
        return json.loads(subprocess.run(words, check=True, capture_output=True).stdout)


def training_cells(config: dict[str, Any], ranks: int, keys: dict[str, Any]) -> list[str]:
    planned = plan(config, ranks, keys | {"do_train": True})
    offloads = not planned["fits"]
    if offloads:
        planned = plan(config, ranks, keys | {"do_train": True, "deepspeed": OFFLOADED})
    step = planned["simulated"]["training_step"]
    return [
        f"{planned['peak_memory_bytes'] / 2**30:.0f}" + (", optimizer offloaded" if offloads else ""),
        f"{step['ms']:,.0f}",
        f"{step['tokens_per_second']:,.0f}",
        f"{step['compute_ms'] / step['ms']:.0%}",
    ]


def decoding_cells(config: dict[str, Any], ranks: int) -> list[str]:
    plans = [plan(config, ranks, GENERATION | {"decode_strategy": way}) for way in ("gather", "in_place", "auto")]
    return [f"{each['simulated']['decode_step']['ms']:,.1f}" for each in plans[:2]] + [plans[2]["decode_strategy"]]


def grpo_cells(ranks: int) -> list[str]:
    """With each host's ranks as a group, and then with all ranks as one."""
    spread = json.dumps(
        {"zero_optimization": {"stage": 3, "stage3_max_live_parameters": "auto", "zero_hpz_partition_size": 1}}
    )
    steps = [
        plan(LLAMA, ranks, GRPO | keys, "grpo")["simulated"]["training_step"] for keys in ({}, {"deepspeed": spread})
    ]
    return [f"{figure:,.0f}" for step in steps for figure in (step["ms"], step["tokens_per_second"])]


def main() -> None:
    for name, (config, keys) in MODELS.items():
        for ranks in (8, 64, 512):
            cells = [name, str(ranks), *training_cells(config, ranks, keys), *decoding_cells(config, ranks)]
            print(f"| {' | '.join(cells)} |", flush=True)
    print()
    for ranks in (8, 64, 512):
        print(f"| {' | '.join([str(ranks), *grpo_cells(ranks)])} |", flush=True)


if __name__ == "__main__":
    main()
