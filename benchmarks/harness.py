"""Times lm-evaluation-harness on GPT-2 through Partita and through transformers, and compares their answers.

FOLDER holds piqa/validation.jsonl, with query, choices and gold, and gsm8k/{train,test}.jsonl.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import lm_eval
from cpu import KEEPS_MEMORY, unlock_mkl
from lm_eval.api.registry import get_model
from lm_eval.tasks import TaskManager

import partita.lm_eval  # noqa: F401

MODEL = "openai-community/gpt2"


def tasks_in(data: Path) -> dict[str, dict[str, Any]]:
    def rows(**splits: str) -> dict[str, Any]:
        files = {split: str(data / name) for split, name in splits.items()}
        return {"dataset_path": "json", "dataset_kwargs": {"data_files": files}, "test_split": "test"}

    piqa = {"output_type": "multiple_choice", "doc_to_text": "{{query}}Answer:", "doc_to_choice": "choices"}
    gsm8k = {
        "output_type": "generate_until",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_target": "answer",
        "training_split": "train",
        "num_fewshot": 2,
        "generation_kwargs": {"until": ["Question:"], "do_sample": False, "max_gen_toks": 128},
    }
    return {
        "piqa": rows(test="piqa/validation.jsonl") | piqa | {"doc_to_target": "gold"},
        "gsm8k": rows(train="gsm8k/train.jsonl", test="gsm8k/test.jsonl") | gsm8k,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="FOLDER", type=Path)
    parser.add_argument("--piqa", type=int, default=1838, help="rows")
    parser.add_argument("--gsm8k", type=int, default=64, help="rows")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 16], help="for transformers")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not KEEPS_MEMORY.items() <= os.environ.items():  # both take effect only in a new process
            environment = os.environ | KEEPS_MEMORY | unlock_mkl(Path(folder))
            sys.exit(subprocess.run([sys.executable, *sys.argv], env=environment).returncode)
        for name, task in tasks_in(options.data.resolve()).items():
            Path(folder, f"{name}.yaml").write_text(json.dumps(task | {"task": name}))
        manager = TaskManager(include_path=folder, include_defaults=False)
        ours: dict[str, list[Any]] = {}
        for kind, batch in [("partita", None), *(("hf", size) for size in options.batch_sizes)]:
            model = get_model(kind)(pretrained=MODEL, device=options.device, batch_size=batch)
            for task_name in filter(vars(options).get, ("piqa", "gsm8k")):
                keys = {"tasks": [task_name], "task_manager": manager, "bootstrap_iters": 0}
                lm_eval.simple_evaluate(model, limit=1, **keys)  # loads the weights and the rows
                start = time.perf_counter()
                found = lm_eval.simple_evaluate(model, limit=vars(options)[task_name], **keys)
                seconds = time.perf_counter() - start
                answers = [each for sample in found["samples"][task_name] for each in sample["filtered_resps"]]
                pairs = list(zip(ours.setdefault(task_name, answers), answers, strict=True))
                gap = (
                    {"largest_gap": max(abs(one[0] - other[0]) for one, other in pairs)}
                    if task_name == "piqa"
                    else {"other_texts": sum(one != other for one, other in pairs)}
                )
                metrics = {key: value for key, value in found["results"][task_name].items() if key.endswith(",none")}
                line = {"model": kind, "batch": batch, "task": task_name, "seconds": round(seconds, 1)}
                print(json.dumps(line | gap | metrics), flush=True)


if __name__ == "__main__":
    main()
