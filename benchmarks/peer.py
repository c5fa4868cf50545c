"""Times transformers on a workload of workloads.json, on the GPU, and prints the keys that `partita bench` prints."""

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from timing import time_steps
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.attention import SDPBackend, sdpa_kernel
from workloads import WORKLOADS, build_model, lengths_of

NOT_FOR_GENERATE = {"bf16", "per_device_eval_batch_size", "predict_with_generate"}
IGNORED_LABEL = -100
# The fastest that can serve comes first.
ATTENTION_KERNELS = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]


def padded_tokens(lengths: Any, vocabulary: int) -> tuple[Any, Any]:
    """Random ids, and the mask of each row's length."""
    mask = torch.arange(lengths.max()) < lengths[:, None]
    return torch.randint(vocabulary, mask.shape), mask


def build(workload: dict[str, Any], dtype: Any, rows: int) -> tuple[Any, dict[str, Any], Any]:
    """The model, its inputs and its labels."""
    with torch.device("cuda"):
        model = build_model(workload, dtype)
        (sources, source_mask), (labels, label_mask) = (
            padded_tokens(torch.tensor(lengths_of(workload, key, rows)), model.config.vocab_size)
            for key in ("source_tokens", "target_tokens")
        )
    inputs = {"input_ids": sources, "attention_mask": source_mask.long()}
    return model, inputs, labels.masked_fill(~label_mask, IGNORED_LABEL)


def ending_at(lengths: Any, end_token: int) -> Callable[[Any, Any], Any]:
    """A logits processor for an encoder-decoder that ends each row with its `lengths`th token, and no sooner."""

    def process(input_ids: Any, scores: Any) -> Any:
        ends = (lengths <= input_ids.shape[1])[:, None]
        is_end_token = torch.arange(scores.shape[1], device=scores.device) == end_token
        return scores.masked_fill(ends != is_end_token, -torch.inf)

    return process


def shard_with_deepspeed(model: Any, config: Path) -> None:
    import deepspeed

    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    start_one_rank()
    keys = json.loads(config.read_text()) | {"bf16": {"enabled": True}, "train_batch_size": 1}
    deepspeed.initialize(model=model, config=keys)
    torch.cuda.reset_peak_memory_stats()


def start_one_rank() -> None:
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)


def evaluation_step(workload: dict[str, Any], cache: str, deepspeed_config: Path | None) -> Callable[[], None]:
    job = workload["job"]
    model, inputs, labels = build(workload, torch.bfloat16, job["per_device_eval_batch_size"])
    settings = {key: value for key, value in job.items() if key not in NOT_FOR_GENERATE}
    if workload.get("outputs_as_long_as_targets"):
        lengths = (labels != IGNORED_LABEL).sum(dim=1).repeat_interleave(job["num_beams"])
        settings["logits_processor"] = [ending_at(lengths, model.config.eos_token_id)]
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
    """With each block and a decoder-only model's loss compiled: under FSDP2 on one rank, or with PEFT's adapter."""
    job = workload["job"]
    has_adapter = job.get("use_peft", False)
    dtype = torch.bfloat16 if has_adapter else torch.float32
    model, inputs, labels = build(workload, dtype, job["per_device_train_batch_size"])
    if job.get("gradient_checkpointing"):
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if has_adapter:
        import peft

        peft.inject_adapter_in_model(peft.LoraConfig(r=job["lora_r"], target_modules=job["lora_target_modules"]), model)
    blocks = [module for module in model.train().modules() if type(module).__name__ in model._no_split_modules]
    for block in blocks:
        block.compile()
    if not has_adapter:
        start_one_rank()
        for module in [*blocks, model]:
            fully_shard(module, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    if inputs["attention_mask"].all():
        del inputs["attention_mask"]
    if not model.config.is_encoder_decoder:
        inputs["input_ids"] = labels
        model.loss_function = torch.compile(model.loss_function)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    adam = torch.optim.AdamW(trained, job["learning_rate"], weight_decay=job.get("weight_decay", 0), fused=True)

    def step() -> None:
        with sdpa_kernel(ATTENTION_KERNELS, set_priority=True):
            model(**inputs, labels=labels, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        adam.step()
        adam.zero_grad()
        torch.cuda.synchronize()

    return step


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
    figures = time_steps(step, options.warmup, options.steps)
    figures["peak_gib"] = round(torch.cuda.max_memory_allocated() / 2**30, 2)
    names = {
        "workload": options.workload,
        "peer": "torch, compiled" if trains else "DeepSpeed" if options.deepspeed else f"transformers, {cache} cache",
    }
    print(json.dumps(names | figures))


if __name__ == "__main__":
    main()
