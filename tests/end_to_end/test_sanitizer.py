"""The CUDA back end under compute-sanitizer."""

import pytest
import torch
from oracle import TINY, random_rows, write_t5
from support import BIN, evaluate, run, write_rows

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
]


def sanitizer(tool):
    return ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9"]


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_kernels(tool):
    result = run(*sanitizer(tool), BIN / "kernels_tests", "--gtest_filter=*/cuda_*", "--gtest_brief=1")
    assert result.returncode == 0, result.stdout[-4000:]
    assert "SKIPPED" not in result.stdout


@pytest.mark.parametrize("bf16", [False, True])
def test_an_evaluation(tmp_path, bf16):
    model = write_t5(tmp_path / "model", TINY | {"d_model": 128, "d_kv": 64, "d_ff": 264})
    rows = write_rows(tmp_path / "rows.jsonl", random_rows([(150, 70), (1, 1), (37, 5)], TINY["vocab_size"]))
    keys = {"model_name_or_path": model, "validation_file": rows, "device": "cuda", "num_ranks": 1, "bf16": bf16}
    outputs = evaluate(tmp_path, before=sanitizer("memcheck"), predict_with_generate=True, max_new_tokens=8, **keys)
    assert "ERROR SUMMARY: 0 errors" in outputs.stdout
