"""Times jobs on two CPU ranks over a slowed link, beside what `plan` predicts from `doctor`'s file.

The ranks are on two hosts made of network namespaces, and `tc` slows the cable between them. It needs iproute2.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

REPO = Path(__file__).resolve().parents[1]
PARTITA = REPO / "build" / "bin" / "partita"
sys.path.append(str(REPO / "tests" / "end_to_end"))
from cluster import two_hosts  # type: ignore[import-not-found]  # noqa: E402

Keys = dict[str, Any]

LLAMA = {"model_type": "llama", "vocab_size": 8000, "hidden_size": 512, "intermediate_size": 1408}
LLAMA |= {"num_hidden_layers": 4, "num_attention_heads": 8, "num_key_value_heads": 4}
T5 = {"model_type": "t5", "vocab_size": 8000, "d_model": 384, "d_ff": 1536, "d_kv": 64, "num_heads": 6}
T5 |= {"num_layers": 3, "decoder_start_token_id": 0}
QWEN = {"model_type": "qwen3", "vocab_size": 16000, "hidden_size": 768, "intermediate_size": 2304, "head_dim": 128}
QWEN |= {"num_hidden_layers": 3, "num_attention_heads": 8, "num_key_value_heads": 2, "tie_word_embeddings": True}
GPT2 = {"model_type": "gpt2", "vocab_size": 12000, "n_embd": 640, "n_head": 10, "n_layer": 5}
BART = {"model_type": "bart", "vocab_size": 10000, "d_model": 512, "encoder_layers": 3, "decoder_layers": 2}
BART |= {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in [("attention_heads", 8), ("ffn_dim", 2048)]
}


def zero(stage: int, **keys: int) -> Keys:
    return {"deepspeed": {"zero_optimization": {"stage": stage} | keys}}


STREAMED = zero(3, stage3_max_live_parameters=0)


def training(model: Keys, rows: int, source: int, target: int, **keys: Any) -> Keys:
    job = {"do_train": True, "per_device_train_batch_size": rows} | keys
    return {"model": model, "source_tokens": source, "target_tokens": target, "job": job}


def scoring(model: Keys, rows: int, source: int, target: int, **keys: Any) -> Keys:
    job = {"per_device_eval_batch_size": rows} | keys
    return {"model": model, "source_tokens": source, "target_tokens": target, "job": job}


def generation(model: Keys, rows: int, source: int, tokens: int, **keys: Any) -> Keys:
    return scoring(
        model, rows, source, 0, predict_with_generate=True, min_new_tokens=tokens, max_new_tokens=tokens, **keys
    )


# The simulation's constants for CPUs were chosen with the first group alone.
JOBS = {
    "fitted": {
        "llama-train": training(LLAMA, 4, 0, 256),
        "llama-train-streamed": training(LLAMA, 4, 0, 256, **STREAMED),
        "llama-score-streamed": scoring(LLAMA, 4, 0, 256, **STREAMED),
        "llama-decode": generation(LLAMA, 8, 64, 32),
        "llama-in-place": generation(LLAMA, 2, 16, 32, decode_strategy="in_place", **STREAMED),
        "t5-train": training(T5, 4, 192, 48),
    },
    "held-out": {
        "qwen-train-stage-2": training(QWEN, 1, 0, 768, **zero(2)),
        "qwen-lora-streamed": training(QWEN, 3, 0, 200, use_peft=True, **STREAMED),
        "qwen-in-place-bf16": generation(QWEN, 4, 40, 24, bf16=True, decode_strategy="in_place", **STREAMED),
        "gpt2-train-accumulated": training(GPT2, 2, 0, 160, gradient_accumulation_steps=3),
        "gpt2-decode-streamed": generation(GPT2, 6, 30, 4, decode_strategy="gather", **STREAMED),
        "bart-train-stage-1": training(BART, 3, 300, 60, **zero(1)),
        "bart-beams": generation(BART, 4, 200, 20, num_beams=3),
    },
}


def output_of(*words: object) -> str:
    return subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rates", nargs="+", default=["500mbit", "2gbit"], help="of the link, as tc spells them")
    parser.add_argument("--groups", nargs="+", default=["held-out"], choices=list(JOBS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, two_hosts(folder := Path(name)) as cluster:
        (folder / "hostfile").write_text("worker-0 slots=1\nworker-1 slots=1\n")
        # The hosts share this machine's cores, so each rank is given one thread.
        partita = [*cluster.enter, "OMP_NUM_THREADS=1", PARTITA, "--hostfile", folder / "hostfile"]
        for rate in options.rates:
            cluster.slow_down(rate)
            output_of(*partita, "doctor", "--output_dir", folder / rate)
            print(rate, json.loads((folder / rate / "cluster.json").read_text()))
            for job, workload in ((job, each) for group in options.groups for job, each in JOBS[group].items()):
                (file := folder / "workload.json").write_text(json.dumps(workload))
                plan = json.loads(output_of(PARTITA, "plan", file, "--cluster", folder / rate / "cluster.json"))
                real = json.loads(output_of(*partita, "bench", file, "--warmup", 1, "--steps", 3))["median_ms"]
                predicted, computing = plan["step_ms"], next(iter(plan["simulated"].values()))["compute_ms"]
                print(
                    f"{job:24} real {real:6.0f} ms, predicted {predicted:6.0f} ({computing:5.0f} computing):",
                    f"{predicted / real - 1:+.0%}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
