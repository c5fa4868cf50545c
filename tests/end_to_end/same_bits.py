"""Checks that another build gives the same bits as this one: predictions, losses, logits and trained weights.

It is for a change that should alter no result. Every layout of models.py goes through one Trainer's calls, on rows of
changing sizes, so that a result which depends on earlier calls shows too.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# The first has more rows than a batch, and later ones fit in what it needed.
LENGTHS = [
    [(9, 4), (2, 1), (70, 33), (5, 12), (33, 2), (17, 7), (5, 9), (2, 3), (40, 18), (12, 6), (25, 5)],
    [(7, 3), (3, 8)],
]
LONG = [[(700, 300), (130, 64), (260, 9), (64, 200)] * 4, [(128, 128), (20, 7)]]
SEARCHES = [
    {},
    {"num_beams": 3, "no_repeat_ngram_size": 2},
    {"do_sample": True, "top_p": 0.9, "num_return_sequences": 2},
    {"penalty_alpha": 0.6, "top_k": 3},
]


def sharded(**sizes):
    keys = {"param_persistence_threshold": 0} | sizes
    return {"zero_optimization": {"stage": 3} | {f"stage3_{key}": value for key, value in keys.items()}}


VARIANTS = {
    "fp32": {"deepspeed": sharded()},
    "bf16": {"bf16": True, "label_smoothing_factor": 0.1, "gradient_checkpointing": True},
    "streamed": {"deepspeed": sharded(max_live_parameters=0), "decode_strategy": "gather", "fp16": True},
    "auto": {"deepspeed": sharded(max_live_parameters=0), "average_tokens_across_devices": False},
}


def write_cases(folder, layouts, variants):
    from models import FAMILIES, random_rows, write_model

    # Wide enough that the LM head is tiled, and that a GPU divides decode attention.
    wide = {
        "llama-wide": FAMILIES["llama"] | {"vocab_size": 70001, "max_position_embeddings": 1024},
        "t5-wide": FAMILIES["t5"] | {"vocab_size": 70001, "d_kv": 64},
    }
    cases = {}
    for name, config in (FAMILIES | wide).items():
        if layouts and name not in layouts:
            continue
        rows = [random_rows(each, config, seed) for seed, each in enumerate(LONG if name in wide else LENGTHS)]
        model = str(write_model(folder / name, config))
        cases |= {f"{name} {each}": [VARIANTS[each] | {"model_name_or_path": model}, rows] for each in variants}
    (folder / "cases.json").write_text(json.dumps(cases))


def results_of(keys, row_sets, output):
    import partita

    def untimed(metrics):
        return {key: value for key, value in metrics.items() if not key.endswith(("_runtime", "_per_second"))}

    def checksum(data):
        return hashlib.sha256(data).hexdigest()

    recipe = {"per_device_train_batch_size": 2, "learning_rate": 1e-3, "max_steps": 10, "do_train": True}
    trainer = partita.Trainer(**keys, **recipe, output_dir=output, max_new_tokens=9, disable_tqdm=True)
    results = {}
    for number, search in enumerate(SEARCHES):
        results[f"predictions {number}"] = [trainer.generate(rows, **search) for rows in row_sets]
    for rows in [*row_sets, *row_sets]:
        results.setdefault("steps", []).append(trainer.step(rows))
        results.setdefault("losses", []).append(untimed(trainer.evaluate(rows)))
    results["losses"].append(untimed(trainer.evaluate(row_sets[0], predict_with_generate=True, num_beams=4)))
    results["logits"] = [checksum(row.tobytes()) for row in trainer.logits(row_sets[1])]
    checkpoint = Path(trainer.save_checkpoint())
    results["weights"] = [checksum(path.read_bytes()) for path in sorted(checkpoint.glob("*.state"))]
    return trainer.rank, json.dumps(results, default=vars)


def work(folder, name, device):
    results = {}
    for case, (keys, row_sets) in json.loads((folder / "cases.json").read_text()).items():
        rank, results[case] = results_of(keys | {"device": device}, row_sets, str(folder / name / case))
    if rank == 0:
        (folder / f"{name}.json").write_text(json.dumps(results))


def run_build(build, folder, name, device, ranks):
    script = [__file__, "--device", device, "--work", folder, name]
    variables = {"PYTHONPATH": str(build / "python"), "PARTITA_PYTHON": sys.executable, "OMP_NUM_THREADS": "1"}
    words = [build / "bin" / "partita", "launch", "--num_ranks", ranks, *script]
    result = subprocess.run(list(map(str, words)), env=os.environ | variables, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{build} failed:\n{result.stderr[-3000:]}")
    return {case: json.loads(text) for case, text in json.loads((folder / f"{name}.json").read_text()).items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", nargs="?", type=Path, help="a build folder, which holds bin/ and python/")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--ranks", nargs="+", type=int, default=[1, 3])
    parser.add_argument("--layouts", nargs="+")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(Path(options.work[0]), options.work[1], options.device)

    from support import BIN

    differences = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_cases(folder, options.layouts, options.variants)
        for ranks in options.ranks:
            ours = run_build(BIN.parent, folder, f"ours-{ranks}", options.device, ranks)
            theirs = run_build(options.other.resolve(), folder, f"theirs-{ranks}", options.device, ranks)
            own = [f"{case}: {key}" for case in ours for key in ours[case] if ours[case][key] != theirs[case][key]]
            print(f"{ranks} ranks on {options.device}: {len(ours)} cases, {len(own)} differences", *own, sep="\n  ")
            differences += own
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
