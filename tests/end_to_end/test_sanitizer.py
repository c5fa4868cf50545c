"""The CUDA back end under compute-sanitizer."""

import pytest
from models import FAMILIES, random_rows, write_model
from support import BIN, evaluate, run, write_rows
from training_support import train

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


def sanitizer(tool):
    """racecheck faults cuBLASLt's own kernels for split sums, so tests/kernels checks their bits instead."""
    spared = ["--kernel-name-exclude", "kns=_splitK_"] if tool == "racecheck" else []
    return ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", *spared]


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_kernels(tool):
    result = run(*sanitizer(tool), BIN / "kernels_tests", "--gtest_filter=*/cuda_*", "--gtest_brief=1")
    assert result.returncode == 0, result.stdout[-4000:]
    assert "SKIPPED" not in result.stdout


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("t5", {}),
        ("distilbart", {"bf16": True, "num_beams": 3, "no_repeat_ngram_size": 2, "repetition_penalty": 1.2}),
        ("opt-350m", {"fp16": True, "penalty_alpha": 0.5, "top_k": 3}),
        ("qwen3", {"bf16": True, "do_sample": True, "top_p": 0.9, "typical_p": 0.9, "num_beams": 2}),
        ("falcon-alibi", {"do_sample": True, "eta_cutoff": 0.01, "num_return_sequences": 2}),
    ],
)
def test_an_evaluation(tmp_path, tool, name, settings):
    model = write_model(tmp_path / "model", FAMILIES[name])
    rows = write_rows(tmp_path / "rows.jsonl", random_rows([(150, 70), (1, 1), (37, 5)], FAMILIES[name]))
    keys = {"model_name_or_path": model, "validation_file": rows, "device": "cuda", "num_ranks": 1} | settings
    outputs = evaluate(tmp_path, before=sanitizer(tool), predict_with_generate=True, max_new_tokens=4, **keys)
    assert "0 errors" in outputs.stdout


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize(
    ("name", "dtype"), [("t5", None), ("distilbart", "bf16"), ("opt-350m", "fp16"), ("qwen3", "bf16")]
)
def test_training(tmp_path, tool, name, dtype):
    model = write_model(tmp_path / "model", FAMILIES[name])
    rows = write_rows(tmp_path / "rows.jsonl", random_rows([(150, 70), (2, 1), (37, 5)], FAMILIES[name]))
    keys = {"model_name_or_path": model, "train_file": rows, "device": "cuda", "num_ranks": 1, "max_steps": 2}
    assert "0 errors" in train(tmp_path, before=sanitizer(tool), **keys | ({dtype: True} if dtype else {})).stdout
