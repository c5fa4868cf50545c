"""Times one peer on a job of cpu.py: `cpu_peer.py PEER JOB`, with the job as JSON."""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from timing import time_steps
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, GenerationConfig

Job = dict[str, Any]
Step = Callable[[], object]


def load_model(job: Job) -> Any:
    name = job["model_name_or_path"]
    kind = AutoModelForSeq2SeqLM if AutoConfig.from_pretrained(name).is_encoder_decoder else AutoModelForCausalLM
    return kind.from_pretrained(name, dtype=torch.float32)


def load_batch(path: str, share: slice = slice(None)) -> dict[str, Any]:
    rows = [json.loads(line) for line in Path(path).read_text().splitlines()][share]
    return {column: torch.tensor([row[column] for row in rows]) for column in rows[0]}


def generate(model: Any, sources: Any, job: Job, **settings: Any) -> None:
    lengths = {key: job[key] for key in ("min_new_tokens", "max_new_tokens")}
    model.generate(sources, attention_mask=torch.ones_like(sources), **lengths, **settings)


def transformers_step(job: Job) -> Step:
    model, batch = load_model(job), load_batch(job["test_file"])
    return lambda: generate(model, batch["input_ids"], job)


def ctranslate2_step(job: Job) -> Step:
    import ctranslate2

    name, length = job["model_name_or_path"], job["max_new_tokens"]
    tokenizer, settings = AutoTokenizer.from_pretrained(name), GenerationConfig.from_pretrained(name)
    translates = AutoConfig.from_pretrained(name).is_encoder_decoder
    rows = [tokenizer.convert_ids_to_tokens(row) for row in load_batch(job["test_file"])["input_ids"].tolist()]
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(name).convert(folder, quantization="float32", force=True)
        kind = ctranslate2.Translator if translates else ctranslate2.Generator
        model = kind(folder, compute_type="float32", intra_threads=int(os.environ["OMP_NUM_THREADS"]))
    search = {"beam_size": settings.num_beams or 1, "no_repeat_ngram_size": settings.no_repeat_ngram_size or 0}
    if translates:
        return lambda: model.translate_batch(rows, min_decoding_length=length, max_decoding_length=length, **search)
    # Leaving the prompt out of the result is what makes it one pass.
    lengths = {"min_length": length, "max_length": length, "include_prompt_in_result": False}
    return lambda: model.generate_batch(rows, **lengths, **search)


def torch_step(job: Job) -> Step:
    """What transformers' Trainer runs by default."""
    model, batch = load_model(job).train(), load_batch(job["train_file"])
    batch.setdefault("labels", batch["input_ids"])
    adam = torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=0, fused=True)

    def step() -> None:
        model(**batch, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        adam.step()
        adam.zero_grad()

    return step


def deepspeed_step(job: Job) -> Step:
    """What Seq2SeqTrainer runs for a batch, with the config's "auto" values as transformers fills them."""
    import deepspeed

    deepspeed.init_distributed("gloo")
    rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    model, batch = load_model(job), load_batch(job["validation_file"], slice(rank, None, ranks))
    hidden = model.config.hidden_size
    zero = json.loads(Path(job["deepspeed"]).read_text())["zero_optimization"] | {
        "stage3_prefetch_bucket_size": int(0.9 * hidden**2),
        "stage3_param_persistence_threshold": 10 * hidden,
    }
    deepspeed.initialize(model=model, config={"zero_optimization": zero, "train_batch_size": ranks})[0].eval()

    def step() -> None:
        with torch.no_grad():
            generate(model, batch["input_ids"], job, synced_gpus=True)
            model(**batch).loss.item()
        torch.distributed.barrier()

    return step


PEERS = {
    "transformers": transformers_step,
    "ctranslate2": ctranslate2_step,
    "torch": torch_step,
    "deepspeed": deepspeed_step,
}


def main() -> None:
    job = json.loads(sys.argv[2])
    figures = time_steps(PEERS[sys.argv[1]](job), job["warmup"], job["steps"])
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
