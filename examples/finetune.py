"""Fine-tunes FLAN-T5, and evaluates it with generation and a metric of its own every four steps.

partita launch --num_ranks 2 examples/finetune.py
"""

import json
from pathlib import Path

import partita

rows = [json.loads(line) for line in Path("examples/demo/rows.jsonl").read_text(encoding="utf-8").splitlines()]


def shared_words(arrays: partita.EvalPrediction) -> dict[str, float]:
    predictions, references = ([set(trainer.decode(ids).split()) for ids in array] for array in arrays)
    counts = [len(ours & theirs) for ours, theirs in zip(predictions, references, strict=True)]
    return {"shared_words": sum(counts) / len(counts)}


trainer = partita.Trainer("configs/finetune.yaml", train_dataset=rows, eval_dataset=rows, compute_metrics=shared_words)
for step in range(1, 9):
    loss = trainer.step()["loss"]
    if step % 4 == 0:
        metrics = trainer.evaluate()
        if trainer.is_world_process_zero():
            print(step, loss, metrics["eval_rouge1"], metrics["eval_shared_words"])
trainer.save_model()
