"""Decoding on the shards where they lie."""

import pytest
from models import FAMILIES, each_family, random_rows, write_model
from oracle import Oracle, assert_matches, assert_same_search, check_16_bits, check_fp32
from support import PARTITA, evaluate, flags, run, the_error, write_rows, zero3
from training_support import split, train

ROWS = [(2, 4), (9, 7), (1, 1), (70, 12), (23, 2), (5, 5), (14, 9)]
# Between them: gates, biases, learned positions, parallel branches, and projections around the embedding.
QUICK_FAMILIES = ["bart", "opt-350m", "falcon-40b", "qwen2-moe", "gpt-oss"]


@pytest.fixture
def in_place(tmp_path, tiny, device):
    """On a budget of a quarter of the model."""

    def run_on(ranks, **keys):
        budget = zero3(max_live_parameters=tiny.oracle.model.num_parameters() // 4)
        job = tiny.job | {"device": device, "num_ranks": ranks, "deepspeed": budget, "decode_strategy": "in_place"}
        return evaluate(tmp_path, **job | keys)

    return run_on


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_uneven_batches_give_transformers_tokens(tiny, in_place, device, ranks):
    outputs = in_place(ranks)
    report = outputs.report
    assert_matches(outputs, tiny.expected)
    assert (report["decode_strategy"], report["decode_strategy_reason"]) == ("in_place", "decode_strategy is in_place")
    assert report["peak_live_parameter_bytes"] <= report["parameter_bytes"] / 4
    assert report["graphs"] > 0 or device == "cpu"


def test_more_tokens_gather_no_more(in_place):
    short, long = (in_place(3, min_new_tokens=count, max_new_tokens=count).report for count in (2, 24))
    assert long["gathered_bytes"] == short["gathered_bytes"]
    assert long["exchanged_bytes"] == 12 * short["exchanged_bytes"] > 0


def test_one_row_on_four_ranks(tiny, in_place):
    assert_matches(in_place(4, max_eval_samples=1), tiny.oracle.evaluate(tiny.rows[:1], max_new_tokens=20))


@pytest.mark.parametrize(
    "settings",
    [
        {"do_sample": True, "top_p": 0.9, "num_return_sequences": 2},
        {"do_sample": True, "num_beams": 3},
        {"penalty_alpha": 0.6, "top_k": 3},
    ],
    ids=["sampling", "beam sampling", "contrastive"],
)
def test_each_strategy_gives_the_one_rank_tokens(in_place, settings):
    assert in_place(3, **settings).tokens == in_place(1, **settings).tokens


@pytest.mark.parametrize("name", each_family(QUICK_FAMILIES))
def test_each_family(tmp_path, device, name):
    model = write_model(tmp_path / "model", FAMILIES[name])
    oracle, rows = Oracle(model), random_rows(ROWS, FAMILIES[name])
    keys = {"deepspeed": zero3(max_live_parameters=oracle.model.num_parameters() // 4), "decode_strategy": "in_place"}
    beams = {"num_beams": 3, "num_return_sequences": 2, "max_new_tokens": 10}
    job = {"model_name_or_path": model, "validation_file": write_rows(tmp_path / "rows.jsonl", rows), "device": device}
    outputs = evaluate(
        tmp_path, **job, **keys, **beams, predict_with_generate=True, per_device_eval_batch_size=2, num_ranks=3
    )
    assert_same_search(outputs, [oracle.search(row, **beams) for row in rows])
    assert outputs.report["exchanged_bytes"] > 0


def test_logits_are_as_near_as_transformers_own(tmp_path, device):
    model = write_model(tmp_path / "model", FAMILIES["llama3"])
    rows = random_rows([(37, 5), (9, 30)], FAMILIES["llama3"])
    exact = Oracle(model).logits(rows)
    keys = {"ranks": 2, "deepspeed": zero3(), "decode_strategy": "in_place"}
    check_fp32(tmp_path, model, rows, exact, device=device, **keys)
    for name in ("bf16", "fp16"):
        check_16_bits(tmp_path, model, rows, exact, name, device, **keys)


def test_small_matrices_stay_whole_beside_sharded_ones(tiny, in_place):
    assert_matches(in_place(2, deepspeed=zero3(param_persistence_threshold=2500)), tiny.expected)


def test_straight_after_training_steps(tmp_path, tiny, tiny_training, device):
    keys = {"max_steps": 4, "eval_strategy": "steps", "eval_steps": 2, "decode_strategy": "in_place", "device": device}
    trained = train(tmp_path, **tiny.job | tiny_training[1] | split(3, max_live_parameters=40_000) | keys)
    assert trained.report["decode_strategy"] == "in_place"
    assert trained.tokens != tiny.expected.tokens
    assert_matches(trained, Oracle(tmp_path).evaluate(tiny.rows, max_new_tokens=20))


def test_auto_follows_the_cost_of_each_way(tmp_path):
    config = FAMILIES["llama"] | {"hidden_size": 480, "intermediate_size": 1400, "num_hidden_layers": 3}
    model = write_model(tmp_path / "model", config)
    rows = write_rows(tmp_path / "rows.jsonl", random_rows([(3, 0)] * 600, config))
    job = {"model_name_or_path": model, "validation_file": rows, "predict_with_generate": True, "max_new_tokens": 2}

    def report(budget, batch):
        keys = {"per_device_eval_batch_size": batch, "max_eval_samples": batch, "num_ranks": 2, "device": "cpu"}
        return evaluate(tmp_path, **job, **keys, deepspeed=zero3(max_live_parameters=budget)).report

    assert report(1e9, 1)["decode_strategy"] == "resident"
    few, many = report(3e6, 1), report(3e6, 600)
    assert (few["decode_strategy"], many["decode_strategy"]) == ("in_place", "streamed")
    assert "ms streamed" in few["decode_strategy_reason"] and "ms in place" in few["decode_strategy_reason"]


def test_one_rank_has_nothing_to_exchange(in_place):
    report = in_place(1).report
    assert (report["decode_strategy"], report["exchanged_bytes"]) == ("resident", 0)


def test_offloaded_shards_cannot_be_used_in_place(tmp_path, tiny):
    config = zero3()
    config["zero_optimization"]["offload_param"] = {"device": "cpu"}
    keys = tiny.job | {"deepspeed": config, "decode_strategy": "in_place", "num_ranks": 2, "output_dir": tmp_path}
    assert "offload_param" in the_error(run(PARTITA, "evaluate", *flags(keys)), 2)
