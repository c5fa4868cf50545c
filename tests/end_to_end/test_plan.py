"""`partita plan`, against runs of the jobs that it plans."""

import json

import pytest
from models import FAMILIES, write_model
from support import PARTITA, evaluate, flags, run, the_error, write_rows, zero3
from training_support import split, train, training_rows

LLAMA_7B = {"model_type": "llama", "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008} | {
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 4096,
}
PARAMETERS = 6_738_415_616  # as transformers counts Llama-2-7B


def plan(*words, **keys):
    result = run(PARTITA, "plan", *words, *flags(keys))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout) | {"notes": result.stderr}


@pytest.fixture
def large(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_7B))
    return {"model_name_or_path": tmp_path, "bf16": True}


@pytest.fixture
def training(large):
    return large | {"do_train": True, "block_size": 2048, "per_device_train_batch_size": 4}


@pytest.mark.parametrize(("strategy", "traffic"), [("gather", "gathered_bytes"), ("in_place", "exchanged_bytes")])
def test_a_decode_steps_traffic_is_the_runs(tmp_path, tiny, strategy, traffic):
    job = tiny.job | {"num_ranks": 3, "deepspeed": zero3(max_live_parameters=80_000), "decode_strategy": strategy}
    job |= {"max_eval_samples": 3}
    short, long = (evaluate(tmp_path, **job | {"min_new_tokens": n, "max_new_tokens": n}).report for n in (5, 6))
    planned = plan(**job)
    # The plan is rank 0's, and the report that of the last rank, whose shards are a few rows shorter.
    assert 0 < planned["simulated"]["decode_step"][traffic] == pytest.approx(long[traffic] - short[traffic], rel=0.02)
    for key in ("parameter_bytes", "shard_bytes", "decode_strategy", "decode_strategy_reason", "batch_size"):
        assert planned[key] == long[key]


def test_an_offloaded_training_steps_traffic_is_the_runs(tmp_path, tiny_training):
    job = tiny_training[1] | split(2, max_live_parameters=80_000)
    job["deepspeed"]["zero_optimization"] |= {
        "offload_param": {"device": "cpu"},
        "offload_optimizer": {"device": "nvme", "nvme_path": str(tmp_path)},
    }
    one, two = (train(tmp_path / str(steps), **job | {"max_steps": steps}).report for steps in (1, 2))
    planned = plan(**job)
    assert planned["simulated"]["training_step"]["gathered_bytes"] == two["gathered_bytes"] - one["gathered_bytes"]
    assert planned["memory"]["disk"]["total"] == two["offloaded_disk_bytes"]
    assert planned["memory"]["host"]["total"] == two["offloaded_host_bytes"]


@pytest.mark.gpu
@pytest.mark.slow
def test_memory_on_a_gpu_is_the_runs():
    for workload in ("bart-beam", "llama-train"):
        result = run(PARTITA, "bench", workload, "--steps", 1, "--warmup", 0, "--num_ranks", 1)
        measured = json.loads(result.stdout)["report"]["peak_memory_bytes"]
        assert plan(workload)["peak_memory_bytes"] == pytest.approx(measured, rel=0.05)


def test_a_config_alone_is_enough(training):
    planned = plan(**training, num_ranks=8)
    memory = planned["memory"]["device"]
    assert planned["fits"] and planned["parameter_bytes"] == 2 * PARAMETERS
    assert "rows of 0 source and 2047 target tokens" in planned["notes"]
    for kind, size in {"weights": 2, "gradients": 4, "optimizer": 10}.items():
        # Gradients also pass through two slots of a block each.
        assert memory[kind] == pytest.approx(size * PARAMETERS / 8 + (kind == "gradients") * 8 * 202e6, rel=0.01)
    assert planned["peak_memory_bytes"] == memory.pop("total") == sum(memory.values())
    step = planned["simulated"]["training_step"]
    assert step["reduced_bytes"] == pytest.approx(4 * PARAMETERS * 7 / 8, rel=0.01)
    assert 1 < step["ms"] / (1e3 * 6 * PARAMETERS * 4 * 2047 / 798e12) < 2


@pytest.mark.slow
def test_a_windowed_layer_keeps_only_its_window(tmp_path, large):
    job = large | {"prompt": "no tokenizer reads this", "max_new_tokens": 30_000, "num_ranks": 1}
    totals = []
    for window in (None, 1024):
        config = LLAMA_7B | {"model_type": "mistral", "max_position_embeddings": 32768, "num_key_value_heads": 32}
        (tmp_path / "config.json").write_text(json.dumps(config | {"sliding_window": window}))
        totals.append(plan(**job)["memory"]["device"]["total"])
    token_bytes = 32 * 2 * 4096 * 2
    assert totals[0] - totals[1] > 24_000 * token_bytes


@pytest.mark.parametrize("name", ["gpt-oss", "qwen2-moe", "gemma3-vision", "umt5"])
def test_a_plan_counts_what_the_run_holds(tmp_path, name):
    model, rows = write_model(tmp_path / "model", FAMILIES[name]), training_rows(FAMILIES[name])
    job = {"model_name_or_path": model, "train_file": write_rows(tmp_path / "rows.jsonl", rows)} | split(3)
    planned, report = plan(**job), train(tmp_path / "out", **job, max_steps=1, device="cpu").report
    assert planned["parameter_bytes"] == report["parameter_bytes"]
    assert planned["simulated"]["training_step"]["ms"] > 0


def test_nccls_buffers_are_left_free(tmp_path, large):
    """On eight GPUs with NVSwitch, the buffers in NCCL 2.28's source come to about 2.9 GiB."""
    sizes = {"vocab_size": 128256, "hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8}
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_7B | sizes | heads))
    job = large | {"prompt": "no tokenizer reads this", "max_new_tokens": 2, "decode_strategy": "in_place"}
    job |= {
        "num_ranks": 8,
        "max_source_length": 64,
        "deepspeed": zero3(max_live_parameters=10**12, max_reuse_distance=10**12),
    }

    def gibibytes_left(**cluster):
        return 79 - 0.5 - 1 - plan(**job, cluster=cluster)["peak_memory_bytes"] / 2**30

    assert 2.9 < gibibytes_left() < 5
    assert gibibytes_left(nccl_memory_gib=10) > 10


def test_a_slow_link_bounds_the_step(tmp_path, training):
    (tmp_path / "cluster.yaml").write_text("ranks: 16\nranks_per_host: 4\nnetwork_gb_per_second: 1\n")
    planned = plan(**training, cluster=tmp_path / "cluster.yaml")
    step = planned["simulated"]["training_step"]
    assert planned["cluster"]["ranks"] == 16
    assert step["ms"] == pytest.approx((step["gathered_bytes"] + step["reduced_bytes"]) / 1e6, rel=0.05)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_the_forward_pass_hides_an_offloaded_adam(training, ranks):
    """On the virtual clock. Adam moves 28 bytes for each parameter, at 90% of the speed of main memory."""
    zero = {"stage": 3, "stage3_max_live_parameters": "auto", "offload_optimizer": {"device": "cpu"}}

    def step_ms(adam_ms):
        cluster = {"host_link_gb_per_second": 10**4, "host_memory_gb_per_second": 28 * PARAMETERS / 0.9e6 / adam_ms}
        planned = plan(**training, num_ranks=ranks, deepspeed={"zero_optimization": zero}, cluster=cluster)
        return planned["simulated"]["training_step"]["ms"]

    alone = step_ms(1)
    forward = alone / 3
    assert step_ms(forward / 2) - alone < forward / 10
    assert step_ms(3 * forward) - alone == pytest.approx(2 * forward, rel=0.1)


def test_ranks_come_from_the_launchers_flags(tmp_path, large):
    (tmp_path / "hosts").write_text("one slots=4\ntwo slots=4\n")
    for keys, shape in [
        ({"hostfile": tmp_path / "hosts", "exclude": "two:0"}, (7, 4)),
        ({"num_nodes": 3, "num_gpus": 2}, (6, 2)),
        ({"num_ranks": 64, "cluster": {"ranks": 2}}, (64, 8)),
    ]:
        cluster = plan(**large, **keys)["cluster"]
        assert (cluster["ranks"], cluster["ranks_per_host"]) == shape


def with_changes(job, changes):
    job = job | {"deepspeed": {"zero_optimization": {"stage": 3}}}
    for key, value in (change.split(": ") for change in changes):
        if key.startswith("zero_optimization."):
            job["deepspeed"]["zero_optimization"][key.split(".")[1]] = {"device": value, "nvme_path": "disk"}
        else:
            job["num_ranks" if key == "ranks" else key] = value
    return job


@pytest.mark.parametrize(
    ("ranks", "memory_gib", "smallest"),
    [
        (2, 72, ["per_device_train_batch_size: 2", "gradient_accumulation_steps: 2"]),
        (1, 79, ["zero_optimization.offload_optimizer.device: cpu"]),
        (1, 8, None),
    ],
)
def test_the_advised_changes_fit_and_none_is_spare(training, ranks, memory_gib, smallest):
    job = training | {"num_ranks": ranks, "cluster": {"memory_gib": memory_gib}, "gradient_checkpointing": False}
    planned = plan(**job)
    assert not planned["fits"] and "simulated" not in planned
    advised = planned["changes_that_fit"][0]
    assert advised == smallest if smallest else len(advised) > 2
    needed = [key for key in advised if not key.startswith("gradient_accumulation_steps")]
    assert not any(plan(**with_changes(job, set(advised) - {key}))["fits"] for key in needed)
    assert all(plan(**with_changes(job, changes))["fits"] for changes in planned["changes_that_fit"])


def test_the_advised_ranks_are_the_fewest(large):
    job = large | {"prompt": "no tokenizer reads this", "max_new_tokens": 8, "cluster": {"memory_gib": 6}}
    job |= {"max_source_length": 64, "per_device_eval_batch_size": 1}
    (advised,) = plan(**job)["changes_that_fit"][-1]
    ranks = int(advised.removeprefix("ranks: "))
    assert plan(**job, num_ranks=ranks)["decode_strategy"] == "in_place"
    assert not plan(**job, num_ranks=ranks - 1)["fits"]


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        ({"memory_gb": 80}, "memory_gib"),
        ({"link_gb_per_second": 0}, "link_gb_per_second is 0"),
        ({"ranks": 10**6}, "ranks is"),
        ({"device": "cpu", "memory_gib": 8}, "describes a GPU"),
        ("absent.yaml", "absent.yaml"),
    ],
)
def test_a_bad_cluster_is_refused(large, cluster, words):
    assert words in the_error(run(PARTITA, "plan", *flags(large | {"cluster": cluster})), 2)
