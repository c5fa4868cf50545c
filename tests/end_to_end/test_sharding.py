"""Ranks and budgets change what is gathered, and never the answers."""

import random
import re

import pytest
from models import TINY
from oracle import assert_matches
from support import evaluate, write_rows, zero3

WIDTH = TINY["num_heads"] * TINY["d_kv"]
# A decoder block: self-attention, cross-attention and a gated MLP.
BLOCK = TINY["d_model"] * (8 * WIDTH + 3 * TINY["d_ff"])


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory, tiny, device):
    return evaluate(tmp_path_factory.mktemp("one"), **tiny.job | {"device": device, "num_ranks": 1})


@pytest.fixture
def sharded(tmp_path, tiny, device):
    def run(ranks, config, **keys):
        return evaluate(tmp_path, **tiny.job | {"device": device, "num_ranks": ranks, "deepspeed": config} | keys)

    return run


def test_one_rank_copies_nothing(tiny, one_rank, sharded):
    assert_matches(one_rank, tiny.expected)
    for outputs in (one_rank, sharded(1, zero3(max_live_parameters=1))):
        assert outputs.report["gathered_bytes"] == outputs.report["peak_live_parameter_bytes"] == 0
        assert outputs.report["shard_bytes"] == outputs.report["parameter_bytes"]
        assert outputs.report["parameter_bytes"] == 4 * tiny.oracle.model.num_parameters()
        assert outputs.notes == []


@pytest.mark.parametrize("ranks", [2, 3])
def test_a_model_that_fits_is_gathered_once(one_rank, sharded, ranks):
    outputs = sharded(ranks, None)
    report = outputs.report
    assert outputs.answers == one_rank.answers
    assert report["ranks"] == ranks
    assert report["shard_bytes"] == pytest.approx(report["parameter_bytes"] / ranks, rel=0.05)
    assert report["gathered_bytes"] == pytest.approx(report["parameter_bytes"] * (ranks - 1) / ranks, rel=0.05)
    assert report["trace_invalidations"] == report["prefetch_misses"] == 0
    trace = {"recorded": 1, "replayed": 2, "invalidations": 0}
    assert report["traces"] == {"forward": trace, "generate": trace}


@pytest.mark.parametrize("ranks", [2, 3])
def test_room_for_three_blocks_needs_no_gather_on_demand(one_rank, sharded, ranks):
    outputs = sharded(ranks, zero3(max_live_parameters=3 * BLOCK, prefetch_bucket_size="auto"))
    report = outputs.report
    assert outputs.answers == one_rank.answers
    assert 0 < report["peak_live_parameter_bytes"] <= 4 * 3 * BLOCK
    assert report["gathered_bytes"] > 5 * report["parameter_bytes"]
    assert report["trace_invalidations"] == report["prefetch_misses"] == 0


@pytest.mark.parametrize("ranks", [2, 3])
def test_bf16_does_not_depend_on_the_ranks(sharded, ranks):
    assert (
        sharded(ranks, zero3(max_live_parameters=2 * BLOCK), bf16=True).answers == sharded(1, None, bf16=True).answers
    )


def test_a_budget_under_one_unit_is_raised(one_rank, sharded):
    outputs = sharded(2, zero3(max_live_parameters=10))
    (raised,) = re.findall(r"stage3_max_live_parameters is raised from 10 to (\d+)", outputs.stderr)
    assert outputs.answers == one_rank.answers
    assert outputs.report["peak_live_parameter_bytes"] == 4 * int(raised) <= 4 * BLOCK


@pytest.mark.parametrize("key", ["max_live_parameters", "max_reuse_distance"])
@pytest.mark.slow
def test_the_advised_value_is_the_least_that_stops_regathering(one_rank, sharded, key):
    small = sharded(2, zero3(**{key: BLOCK}))
    (advised,) = map(int, re.findall(rf"set stage3_{key} to (\d+)", small.stderr))
    assert small.answers == one_rank.answers
    enough = sharded(2, zero3(**{key: advised}))
    assert "gathered again" not in enough.stderr
    assert enough.report["gathered_bytes"] <= enough.report["parameter_bytes"]
    assert sharded(2, zero3(**{key: advised - 1})).report["gathered_bytes"] > enough.report["gathered_bytes"]


def test_a_bucket_of_zero_turns_prefetching_off(one_rank, sharded):
    outputs = sharded(2, zero3(max_live_parameters=3 * BLOCK, prefetch_bucket_size=0))
    assert outputs.answers == one_rank.answers
    assert outputs.report["prefetch_misses"] > 0


def test_small_tensors_stay_whole(tiny, one_rank, sharded):
    threshold = TINY["d_model"] * WIDTH
    outputs = sharded(2, zero3(param_persistence_threshold=threshold))
    large = sum(weight.numel() for weight in tiny.oracle.model.parameters() if weight.numel() > threshold)
    assert outputs.answers == one_rank.answers
    assert outputs.report["peak_live_parameter_bytes"] == 4 * large


def test_lower_stages_keep_every_weight(one_rank, sharded):
    outputs = sharded(2, {"zero_optimization": {"stage": 2}})
    assert outputs.answers == one_rank.answers
    assert outputs.report["gathered_bytes"] == 0


def test_a_rank_whose_row_ends_early_goes_on_serving(tmp_path, tiny, sharded):
    free = tiny.oracle.generate(tiny.rows, min_new_tokens=9, max_new_tokens=9, eos_token_id=1)
    late = next(i for i, tokens in enumerate(free) if not {free[0][1], tokens[4]} & {free[0][0], *tokens[:4]})
    rows = [tiny.rows[0], tiny.rows[late]]
    settings = {"max_new_tokens": 9, "eos_token_id": [free[0][1], free[late][4]]}
    expected = tiny.oracle.evaluate(rows, **settings)
    assert list(map(len, expected.tokens)) == [2, 5]
    keys = {"validation_file": write_rows(tmp_path / "rows.jsonl", rows), "per_device_eval_batch_size": 1}
    outputs = sharded(2, zero3(max_live_parameters=2 * BLOCK), **keys, **settings)
    assert_matches(outputs, expected)
    five_steps = sharded(2, zero3(max_live_parameters=2 * BLOCK), **keys, max_new_tokens=5, min_new_tokens=5)
    assert outputs.report["gathered_bytes"] == five_steps.report["gathered_bytes"]


@pytest.mark.parametrize("budget", [2 * BLOCK, 1e9], ids=["streamed", "resident"])
@pytest.mark.parametrize(("rows", "ranks"), [(5, 2), (1, 4)])
def test_rows_that_do_not_divide_among_ranks(tiny, sharded, rows, ranks, budget):
    outputs = sharded(ranks, zero3(max_live_parameters=budget), max_eval_samples=rows, per_device_eval_batch_size=2)
    assert [row["index"] for row in outputs.predictions] == list(range(rows))
    assert outputs.metrics["eval_samples"] == rows
    assert_matches(outputs, tiny.oracle.evaluate(tiny.rows[:rows], max_new_tokens=20))


def test_the_order_of_the_file_changes_nothing(tmp_path, tiny, one_rank, sharded):
    order = random.Random(1).sample(range(len(tiny.rows)), len(tiny.rows))
    outputs = sharded(2, None, validation_file=write_rows(tmp_path / "rows.jsonl", [tiny.rows[i] for i in order]))
    assert outputs.tokens == [one_rank.tokens[i] for i in order]
    assert outputs.metrics["eval_loss"] == pytest.approx(one_rank.metrics["eval_loss"], rel=1e-12)
