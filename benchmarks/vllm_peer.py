"""Times vLLM on generation workloads of one model in workloads.json, and prints a line of JSON for each."""

import argparse
import json
import math
import os
import random
import tempfile
from typing import Any

from timing import time_steps
from transformers import AutoConfig
from workloads import WORKLOADS, model_of

# vLLM sends no usage reports, listens on the loopback address, and compiles no sampler.
ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_USE_FLASHINFER_SAMPLER": "0"}
LONGEST_ROW = 4096


def draw_requests(workload: dict[str, Any], seed: int) -> list[tuple[list[int], int]]:
    """A prompt and an output length for each sample. They follow the distributions that `partita bench` draws from."""
    draw, job, lengths = random.Random(seed), workload["job"], workload["source_tokens"]

    def tokens(count: float) -> list[int]:
        return draw.choices(range(model_of(workload)["vocab_size"]), k=int(count))

    def prompt_length() -> float:
        if isinstance(lengths, int):
            return lengths
        return float(
            min(lengths["most"], lengths["least"] + draw.lognormvariate(math.log(lengths["median"]), lengths["sigma"]))
        )

    def output_length() -> int:
        mean = workload.get("mean_output_tokens")
        return int(min(job["max_new_tokens"], 1 + draw.expovariate(1 / mean) if mean else math.inf))

    prefix = tokens(workload.get("prefix_tokens", 0))
    prompts = [prefix + tokens(prompt_length()) for _ in range(workload.get("rows", 1))]
    return [(prompt, output_length()) for prompt in prompts for _ in range(job.get("num_return_sequences", 1))]


def time_workload(vllm: Any, engine: Any, name: str, warmup: int, steps: int) -> dict[str, Any]:
    requests = draw_requests(WORKLOADS[name], seed=0)
    temperature = 1.0 if WORKLOADS[name]["job"].get("do_sample") else 0.0
    prompts = [{"prompt_token_ids": prompt} for prompt, _ in requests]
    settings = [
        vllm.SamplingParams(temperature=temperature, max_tokens=length, ignore_eos=True, detokenize=False)
        for _, length in requests
    ]

    def step() -> None:
        engine.reset_prefix_cache()
        engine.generate(prompts, settings, use_tqdm=False)

    figures = time_steps(step, warmup, steps)
    rate = round(1e3 * sum(length for _, length in requests) / figures["median_ms"])
    return {"workload": name, "peer": f"vLLM {vllm.__version__}", **figures, "tokens_per_second": rate}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    trains = {"do_train", "num_generations"}
    names = [name for name, each in WORKLOADS.items() if name.startswith("qwen") and not trains & each["job"].keys()]
    parser.add_argument("workloads", nargs="+", choices=names)
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--warmup", type=int, default=1)
    options = parser.parse_args()
    model = model_of(WORKLOADS[options.workloads[0]])
    if any(model_of(WORKLOADS[name]) != model for name in options.workloads):
        parser.error("the workloads must have the same model")

    os.environ.update(ENVIRONMENT)
    import vllm

    with tempfile.TemporaryDirectory() as folder:
        AutoConfig.for_model(**model, architectures=["Qwen3ForCausalLM"]).save_pretrained(folder)
        engine = vllm.LLM(
            folder, load_format="dummy", dtype="bfloat16", skip_tokenizer_init=True, max_model_len=LONGEST_ROW
        )
        for name in options.workloads:
            print(json.dumps(time_workload(vllm, engine, name, options.warmup, options.steps)), flush=True)


if __name__ == "__main__":
    main()
