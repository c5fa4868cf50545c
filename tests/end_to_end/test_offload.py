"""Offload moves weights and state, and changes no bit of the results."""

import json
import shutil

import pytest
from models import FAMILIES, each_family, write_model
from oracle import assert_matches
from support import PARTITA, REAL_CONFIGS, evaluate, flags, run, the_error, with_usable_disk, write_rows, zero3
from training_support import RECIPE, assert_same_state, split, train, training_rows, try_to_train

SCALING = {"enabled": "auto", "initial_scale_power": 20, "hysteresis": 1}
slow = pytest.mark.slow


def offloaded(config, disk, param=None, optimizer=None, **keys):
    """Buffers far smaller than an embedding shard, so that everything goes in pieces."""
    zero = config["zero_optimization"] | {"sub_group_size": 4096}
    if param:
        zero["offload_param"] = {"device": param, "nvme_path": str(disk), "buffer_size": 3000} | keys
    if optimizer:
        zero["offload_optimizer"] = {"device": optimizer, "nvme_path": str(disk)} | keys
    return config | {"zero_optimization": zero, "aio": {"block_size": 4096, "queue_depth": 2}}


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    yield tmp_path / "disk"
    assert list((tmp_path / "disk").iterdir()) == []


@pytest.mark.parametrize(
    ("ranks", "target", "budget", "keys"),
    [
        (1, "cpu", 60_000, {}),
        (1, "cpu", 1e9, {}),
        (3, "cpu", 60_000, {}),
        (1, "nvme", 60_000, {"buffer_count": 1}),
        (2, "nvme", 1, {}),
        (3, "nvme", 120_000, {"buffer_count": 2}),
    ],
)
def test_evaluation(tmp_path, tiny, disk, device, ranks, target, budget, keys):
    job = tiny.job | {"device": device}
    config = offloaded(zero3(max_live_parameters=budget), disk, target, **keys)
    outputs = evaluate(tmp_path, **job, num_ranks=ranks, deepspeed=config)
    report = outputs.report
    assert_matches(outputs, tiny.expected)
    assert outputs.answers == evaluate(tmp_path, **job, num_ranks=1).answers
    assert report["offloaded_disk_bytes" if target == "nvme" else "offloaded_host_bytes"] > 0.9 * report["shard_bytes"]
    assert (report["gathered_bytes"] > report["parameter_bytes"]) == (budget < 1e9)
    assert report["graphs"] > 0 or device == "cpu"


@pytest.mark.parametrize(
    ("ranks", "stage", "dtype", "param", "optimizer", "keys"),
    [
        (1, 3, None, "cpu", "cpu", {}),
        (1, 3, "bf16", "nvme", None, {"buffer_count": 1}),
        (2, 1, "bf16", None, "nvme", {"buffer_count": 1}),
        (3, 2, "fp16", None, "cpu", {}),
        (3, 3, "bf16", "nvme", "nvme", {}),
        pytest.param(1, 2, "fp16", None, "nvme", {}, marks=slow),
        pytest.param(2, 2, None, None, "nvme", {"buffer_count": 2}, marks=slow),
        pytest.param(3, 1, None, None, "cpu", {}, marks=slow),
        pytest.param(2, 3, "fp16", "cpu", "nvme", {}, marks=slow),
        pytest.param(2, 3, None, "nvme", "cpu", {}, marks=slow),
        pytest.param(3, 3, None, "cpu", None, {}, marks=slow),
    ],
)
def test_training(tmp_path, tiny, tiny_training, disk, device, ranks, stage, dtype, param, optimizer, keys):
    job = tiny.job | tiny_training[1] | {"max_steps": 8, "save_strategy": "steps", "save_steps": 5, "device": device}
    job |= split(ranks, stage, accumulation=2, max_live_parameters=80_000, param_persistence_threshold=2500)
    job |= {"decode_strategy": "gather", "max_eval_samples": 4} | ({dtype: True} if dtype else {})
    job["deepspeed"]["fp16"] = SCALING
    plain = train(tmp_path / "plain", **job)
    job["deepspeed"] = offloaded(job["deepspeed"], disk, param, optimizer, **keys)
    moved = train(tmp_path / "moved", **job)
    resumed = train(tmp_path / "resumed", **job, resume_from_checkpoint=moved.folder / "checkpoint-5")
    assert plain.report["skipped_steps"] < 8
    assert moved.report["offloaded_host_bytes"] > plain.report["offloaded_host_bytes"] == 0
    assert (moved.steps, moved.predictions) == (plain.steps, plain.predictions)
    for other in (moved, resumed):
        assert_same_state(plain.folder / "checkpoint-8", other.folder / "checkpoint-8")


@pytest.mark.parametrize("stage", [2, 3])
def test_a_rank_without_a_prompt_ends_its_update(tmp_path, tiny, tiny_training, disk, device, stage):
    job = tiny.job | tiny_training[1] | split(3, stage) | {"max_steps": 2, "max_eval_samples": 1, "device": device}
    job |= {"eval_strategy": "steps", "eval_steps": 1, "ddp_timeout": 30}
    plain = train(tmp_path / "plain", **job)
    moved = train(tmp_path / "moved", **job | {"deepspeed": offloaded(job["deepspeed"], disk, None, "cpu")})
    assert (moved.steps, moved.predictions) == (plain.steps, plain.predictions)
    assert len(moved.predictions) == 1


@pytest.mark.parametrize(("family", "ranks", "stage"), [("bart", 2, 3), ("llama3", 1, 3), ("gpt2", 3, 1)])
def test_tied_weights_and_a_share_of_the_optimizer(tmp_path, disk, device, family, ranks, stage):
    model = write_model(tmp_path / "model", FAMILIES[family])
    rows = write_rows(model / "rows.jsonl", training_rows(FAMILIES[family]))
    job = RECIPE | {"model_name_or_path": model, "train_file": rows, "max_steps": 3, "save_strategy": "steps"}
    job |= split(ranks, stage, accumulation=2) | {"device": device, "gradient_checkpointing": True}
    plain = train(tmp_path / "plain", **job)
    sizes = []
    for ratio in (0.5, 1):
        config = offloaded(job["deepspeed"], disk, "cpu", "nvme")
        config["zero_optimization"]["offload_optimizer"]["ratio"] = ratio
        moved = train(tmp_path / str(ratio), **job | {"deepspeed": config})
        assert_same_state(plain.folder / "checkpoint-3", moved.folder / "checkpoint-3")
        sizes.append(moved.report["offloaded_disk_bytes"])
    assert 0.3 < sizes[0] / sizes[1] < 0.7


@pytest.mark.parametrize("family", each_family({"gpt-oss"}))
def test_each_family_trains_and_generates_with_everything_offloaded(tmp_path, disk, device, family):
    model = write_model(tmp_path / "model", FAMILIES[family])
    rows = write_rows(model / "rows.jsonl", training_rows(FAMILIES[family]))
    job = RECIPE | {"model_name_or_path": model, "train_file": rows, "max_steps": 2, "save_strategy": "steps"}
    job |= {"validation_file": rows, "max_eval_samples": 3, "predict_with_generate": True, "max_new_tokens": 6}
    job |= split(2, max_live_parameters=1) | {"device": device, "decode_strategy": "gather"}
    plain = train(tmp_path / "plain", **job)
    moved = train(tmp_path / "moved", **job | {"deepspeed": offloaded(job["deepspeed"], disk, "cpu", "cpu")})
    assert moved.report["offloaded_host_bytes"] > 0
    assert (moved.steps, moved.predictions) == (plain.steps, plain.predictions)
    assert len(moved.predictions) == 3
    assert_same_state(plain.folder / "checkpoint-2", moved.folder / "checkpoint-2")


def test_the_best_checkpoint_is_loaded_into_offloaded_shards(tmp_path, tiny, tiny_training, disk):
    best = {"load_best_model_at_end": True, "greater_is_better": True, "eval_strategy": "steps", "eval_steps": 2}
    job = tiny_training[1] | split(2) | best | {"max_steps": 4, "save_strategy": "steps", "save_steps": 2}
    job["validation_file"] = job["train_file"]
    plain = train(tmp_path / "plain", **job)
    moved = train(tmp_path / "moved", **job | {"deepspeed": offloaded(job["deepspeed"], disk, "nvme", "nvme")})
    assert moved.metrics["best_model_checkpoint"].endswith("checkpoint-2")
    assert moved.metrics["eval_loss"] == plain.metrics["eval_loss"]
    assert (moved.folder / "model.safetensors").read_bytes() == (plain.folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize("path", REAL_CONFIGS, ids=lambda path: path.stem)
def test_real_configs_train(tmp_path, tiny_training, path):
    config = with_usable_disk(path, tmp_path)
    files = {key: tiny_training[1][key] for key in ("model_name_or_path", "train_file", "device")}
    trained = train(tmp_path / "out", **files, deepspeed=config, max_steps=2, logging_steps=1, save_strategy="no")
    assert len(trained.logged("loss")) == 2 and all(0 < loss < 20 for loss in trained.logged("loss"))
    zero = json.loads(path.read_text())["zero_optimization"]
    targets = {zero.get(key, {}).get("device") for key in ("offload_param", "offload_optimizer")}
    assert (trained.report["offloaded_host_bytes"] > 0) == bool(targets & {"cpu", "nvme"} or zero.get("cpu_offload"))


@pytest.mark.parametrize("name", ["absent", "file"])
def test_a_missing_disk(tmp_path, tiny, name):
    (tmp_path / "file").touch()
    keys = tiny.job | {"deepspeed": offloaded(zero3(), tmp_path / name, "nvme"), "output_dir": tmp_path, "num_ranks": 2}
    assert f"nvme_path {tmp_path / name}" in the_error(run(PARTITA, "evaluate", *flags(keys)), 2)


def test_a_full_disk(tmp_path, tiny_training, disk):
    private = [
        "unshare",
        "--mount",
        "--map-root-user",
        "sh",
        "-c",
        'mount -t tmpfs -o size=256k none "$0" && "$@"',
        disk,
    ]
    if not shutil.which("unshare") or run(*private, "true").returncode != 0:
        pytest.skip("a small file system cannot be mounted here")
    job = tiny_training[1] | split(2)
    job["deepspeed"] = offloaded(job["deepspeed"], disk, optimizer="nvme")
    message = the_error(try_to_train(tmp_path / "out", **job, before=private), 2)
    assert f"nvme_path {disk}" in message and "MiB is free" in message
    assert not (tmp_path / "out").exists()
