"""Weights that are sharded within groups of ranks, as by zero_hpz_partition_size."""

import json

import pytest
from cluster import two_hosts
from models import FAMILIES, write_model
from oracle import assert_matches
from support import evaluate, run, write_rows, zero3
from test_plan import LLAMA_7B, plan
from training_support import RECIPE, assert_same_state, split, train, training_rows

LLAMA_70B = LLAMA_7B | {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
LLAMA_70B |= {"num_attention_heads": 64, "num_key_value_heads": 8}


def in_groups(config, size, **keys):
    return {"zero_optimization": config["zero_optimization"] | {"zero_hpz_partition_size": size} | keys}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with two_hosts(tmp_path_factory.mktemp("cluster")) as hosts:
        yield hosts


@pytest.fixture
def on_two_hosts(tmp_path, cluster):
    (tmp_path / "hostfile").write_text("worker-0 slots=2\nworker-1 slots=2\n")
    return {"before": cluster.enter, "hostfile": tmp_path / "hostfile"}


@pytest.mark.parametrize(
    ("ranks", "size", "strategy"),
    [
        (4, 2, "in_place"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [(4, 2, "gather"), (6, 3, "in_place"), (6, 2, "gather")]
        ),
    ],
)
def test_groups_decode_the_same_tokens(tmp_path, tiny, device, ranks, size, strategy):
    job = tiny.job | {"device": device, "logprobs": True}
    config = in_groups(zero3(max_live_parameters=60_000), size)
    grouped = evaluate(tmp_path, **job, num_ranks=ranks, deepspeed=config, decode_strategy=strategy)
    assert_matches(grouped, tiny.expected)
    assert grouped.predictions == evaluate(tmp_path, **job, num_ranks=1).predictions
    assert grouped.report["shard_group_size"] == size
    assert grouped.report["shard_bytes"] == pytest.approx(grouped.report["parameter_bytes"] / size, rel=0.05)


@pytest.mark.parametrize(
    ("family", "ranks", "size", "keys"),
    [
        ("bart", 4, 2, {}),
        pytest.param("qwen2-moe", 6, 2, {"offload_optimizer": {"device": "cpu"}}, marks=pytest.mark.slow),
        pytest.param("llama3", 6, 3, {"stage3_param_persistence_threshold": 2500}, marks=pytest.mark.slow),
    ],
)
def test_groups_change_no_bit_of_training(tmp_path, device, family, ranks, size, keys):
    model = write_model(tmp_path / "model", FAMILIES[family])
    rows = write_rows(model / "rows.jsonl", training_rows(FAMILIES[family]))
    job = RECIPE | {"model_name_or_path": model, "train_file": rows, "device": device, "bf16": True}
    job |= {"max_steps": 3, "save_strategy": "steps", "save_steps": 2}
    job |= split(ranks, batch=ranks, max_live_parameters=60_000)
    plain = train(tmp_path / "plain", **job)
    job["deepspeed"] = in_groups(job["deepspeed"], size, **keys)
    grouped = train(tmp_path / "grouped", **job)
    resumed = train(tmp_path / "resumed", **job, resume_from_checkpoint=plain.folder / "checkpoint-2")
    assert (plain.report["shard_group_size"], grouped.report["shard_group_size"]) == (ranks, size)
    assert grouped.steps == plain.steps
    for other in (grouped, resumed):
        assert_same_state(plain.folder / "checkpoint-3", other.folder / "checkpoint-3")


def test_a_decode_step_sends_nothing_between_hosts(tmp_path, tiny, cluster, on_two_hosts):
    def crossing(tokens, config):
        def count():
            (link,) = json.loads(run(*cluster.enter, "ip", "-j", "-s", "link", "show", "eth0").stdout)
            return link["stats64"]["rx"]["bytes"] + link["stats64"]["tx"]["bytes"]

        before = count()
        keys = {"min_new_tokens": tokens, "max_new_tokens": tokens, "decode_strategy": "in_place", "deepspeed": config}
        # Beams make the activations many times the signs of life, which a busy machine sends for longer.
        outputs = evaluate(tmp_path / "out", **tiny.job | keys, **on_two_hosts, num_beams=4)
        return count() - before, outputs

    (short, _), (long, grouped) = (crossing(tokens, zero3()) for tokens in (2, 22))
    spread_bytes, spread = crossing(22, in_groups(zero3(), 1))
    assert (grouped.report["shard_group_size"], spread.report["shard_group_size"]) == (2, 4)
    assert grouped.answers == spread.answers
    # What is left is the results, and the signs of life.
    assert long - short < grouped.report["exchanged_bytes"] / 50 < spread_bytes / 50


def test_two_hosts_train_as_one_does(tmp_path, tiny, tiny_training, on_two_hosts):
    job = tiny.job | tiny_training[1] | split(4, batch=8, max_live_parameters=60_000)
    job |= {"max_steps": 3, "save_strategy": "steps", "max_eval_samples": 3}
    one = train(tmp_path / "one", **job)
    del job["num_ranks"]
    two = train(tmp_path / "two", **job, **on_two_hosts)
    assert two.report["shard_group_size"] == 2
    assert (two.steps, two.predictions) == (one.steps, one.predictions)
    assert_same_state(one.folder / "checkpoint-3", two.folder / "checkpoint-3")


@pytest.fixture
def large(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_70B))
    job = {"do_predict": True, "per_device_eval_batch_size": 1, "max_source_length": 512, "max_new_tokens": 8}
    return job | {"model_name_or_path": tmp_path, "bf16": True}


def test_a_simulated_token_takes_no_longer_on_more_hosts(large):
    few, many = (plan(**large, num_ranks=ranks) for ranks in (8, 512))
    assert many["shard_group_size"] == 8 and many["decode_strategy"] == "in_place"
    assert many["simulated"]["decode_step"]["ms"] <= 1.1 * few["simulated"]["decode_step"]["ms"]


def test_groups_are_formed_only_where_they_can_be(large):
    assert plan(**large, num_ranks=64, cluster={"memory_gib": 24})["shard_group_size"] == 64
    assert plan(**large, num_ranks=20)["shard_group_size"] == 20
    for size, keys, words in [(5, {}, "does not divide"), (8, {"offload_param": {"device": "cpu"}}, "offload_param")]:
        planned = plan(**large, num_ranks=16, deepspeed=in_groups(zero3(), size, **keys))
        assert planned["shard_group_size"] == 16 and words in planned["notes"]
