"""Examples leave the decode step as they end, and the others' outputs stay as they are."""

import pytest
from models import FAMILIES, random_rows, write_model
from oracle import Oracle, assert_same_search
from support import generate, write_rows, zero3

LENGTHS = [(1 + 7 * row % 9, 1) for row in range(23)]
STOPS = {"eos_token_id": [2, 5, 19], "max_new_tokens": 24}
SMALL_BUDGET = zero3(max_live_parameters=1)
# 23 rows are padded from 19 down to 9. On several ranks, the last batch is short or missing.
LAYOUTS = {
    "one rank": {"num_ranks": 1, "per_device_eval_batch_size": 23},
    "streamed": {"num_ranks": 2, "per_device_eval_batch_size": 10, "decode_strategy": "gather"},
    "in place": {"num_ranks": 3, "per_device_eval_batch_size": 11, "decode_strategy": "in_place"},
}


class Case:
    def __init__(self, folder, family):
        config = FAMILIES[family] | {"vocab_size": 23, "eos_token_id": 2, "forced_eos_token_id": None}
        write_model(folder, config)
        self.oracle = Oracle(folder)
        self.rows = [{"input_ids": row["input_ids"]} for row in random_rows(LENGTHS, config)]
        self.job = {"model_name_or_path": folder, "test_file": write_rows(folder / "rows.jsonl", self.rows)}

    def generate(self, folder, device, layout, **settings):
        return generate(folder, **self.job | STOPS | layout | settings, device=device, deepspeed=SMALL_BUDGET)


@pytest.fixture(scope="module", params=["llama", "t5"])
def case(request, tmp_path_factory):
    return Case(tmp_path_factory.mktemp(request.param), request.param)


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 3.0},
        {"repetition_penalty": 3.0, "min_new_tokens": 3},
        {"num_beams": 3, "num_return_sequences": 2, "early_stopping": True, "repetition_penalty": 3.0},
    ],
    ids=["greedy", "greedy with a minimum", "beams"],
)
def test_rows_that_end_apart_give_transformers_tokens(tmp_path, case, device, settings):
    expected = [case.oracle.search(row, **STOPS | settings) for row in case.rows]
    assert len({len(sequences[0][0]) for sequences in expected}) > 3
    for layout in LAYOUTS.values():
        assert_same_search(case.generate(tmp_path, device, layout, **settings), expected)


@pytest.mark.parametrize(
    "settings",
    [{"do_sample": True, "num_return_sequences": 3}, {"penalty_alpha": 0.6, "top_k": 3, "repetition_penalty": 3.0}],
    ids=["samples of one example end apart", "contrastive"],
)
def test_a_row_gives_what_it_gives_alone(tmp_path, case, device, settings):
    def sequences(layout):
        predictions = case.generate(tmp_path, device, layout, **settings).predictions
        return [[each["token_ids"] for each in row.get("sequences", [row])] for row in predictions]

    alone = sequences({"num_ranks": 1, "per_device_eval_batch_size": 1})
    assert len({len(tokens) for row in alone for tokens in row}) > 3
    for layout in LAYOUTS.values():
        assert sequences(layout) == alone


def test_steps_hold_little_but_running_rows(tmp_path, case, device):
    outputs = case.generate(tmp_path, device, LAYOUTS["one rank"], do_sample=True)
    lengths = [len(tokens) for tokens in outputs.tokens]
    assert sum(lengths) <= outputs.report["decoded_rows"] < 1.25 * sum(lengths) < len(lengths) * max(lengths)
    assert outputs.report["graphs"] <= 14  # 23, 20, 16, 14, 12, 10, and 8 to 1
