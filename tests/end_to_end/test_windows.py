"""Generation far past a sliding window, whose layers use their pages again and again."""

import pytest
from models import FAMILIES, random_rows, write_model
from oracle import Oracle, assert_same_search
from support import generate, slow, write_rows

SEARCHES = {"greedy": {}, "beams": {"num_beams": 3, "num_return_sequences": 2}}


@pytest.mark.parametrize(("search", "length", "new"), [("greedy", 2500, 40), ("beams", 100, 300)])
@pytest.mark.parametrize("family", ["gemma3", *slow("mistral", "gpt-oss")])
def test_long_rows_with_common_beginnings(tmp_path, device, family, search, length, new):
    config = FAMILIES[family] | {"max_position_embeddings": 8192}
    model = write_model(tmp_path / "model", config)
    long, other = (row["input_ids"] for row in random_rows([(length, 0), (length * 3 // 4, 0)], config))
    # A beginning is found again while its window is stored, and after it has been overwritten.
    rows = [{"input_ids": ids} for ids in (long, long[:-10] + other[:5], other, other[:3], long[: length // 3], long)]
    settings = SEARCHES[search] | {"min_new_tokens": new, "max_new_tokens": new}
    expected = [Oracle(model).search(row, **settings) for row in rows]
    job = {"model_name_or_path": model, "test_file": write_rows(tmp_path / "rows.jsonl", rows), "device": device}
    for batch in (1, 4):
        outputs = generate(tmp_path, **job, **settings, num_ranks=1, per_device_eval_batch_size=batch)
        assert_same_search(outputs, expected)
