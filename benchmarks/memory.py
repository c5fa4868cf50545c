"""Measures a CPU rank's peak resident memory in stage-3 training, loading, resuming and saving included."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from timing import PARTITA
from transformers import AutoConfig, AutoModelForCausalLM

HIDDEN = 1024
BLOCK = 4 * HIDDEN**2 + 3 * HIDDEN * 2 * HIDDEN  # parameters


def peak_mebibytes(model: Path, ranks: int) -> float:
    """The larger of a first step with its checkpoint and export, and a second one that resumes from it."""
    budget = {"stage": 3, "stage3_max_live_parameters": 2 * BLOCK, "stage3_param_persistence_threshold": 0}
    peaks = []
    with tempfile.TemporaryDirectory() as output:
        for steps in (1, 2):
            keys = {
                "model_name_or_path": model,
                "train_file": model / "rows.jsonl",
                "output_dir": output,
                "device": "cpu",
                "num_ranks": ranks,
                "deepspeed": json.dumps({"zero_optimization": budget}),
                "per_device_train_batch_size": 1,
                "max_steps": steps,
                "resume_from_checkpoint": steps > 1,
            }
            flags = [f"--{key}={value}" for key, value in keys.items()]
            subprocess.run([PARTITA, "train", *flags], check=True, stdout=subprocess.DEVNULL)
            peaks.append(int(json.loads(Path(output, "report.json").read_text())["peak_memory_bytes"]))
    return max(peaks) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 3, 4])
    parser.add_argument("--blocks", type=int, default=20)
    options = parser.parse_args()
    sizes = {"vocab_size": 8000, "hidden_size": HIDDEN, "intermediate_size": 2 * HIDDEN, "num_attention_heads": 16}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", num_hidden_layers=options.blocks, **sizes))
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        Path(folder, "rows.jsonl").write_text((json.dumps({"input_ids": list(range(16))}) + "\n") * 16)
        for ranks in options.ranks:
            peak = peak_mebibytes(Path(folder), ranks)
            print(
                json.dumps({"parameters": model.num_parameters(), "ranks": ranks, "peak_mib": round(peak)}), flush=True
            )


if __name__ == "__main__":
    main()
