"""What a step computes, however it is split, and in each precision."""

import copy
import math
import shutil

import pytest
import torch
from models import FAMILIES, TINY, model_class, random_rows, write_model
from oracle import Oracle
from safetensors.torch import load_file, save_file
from support import slow, the_error, write_rows
from training_oracle import summed_loss, train_in_torch
from training_support import RECIPE, assert_close_tensors, distance, read_state, split, train, try_to_train
from transformers import AutoConfig


def changes(folder, weights):
    before = load_file(folder / "model.safetensors")
    return {name: weights[name] - before[name] for name in before}


def assert_follows(trained, reference, model):
    assert trained.logged("loss") == pytest.approx(reference.losses, abs=1e-4)
    assert trained.logged("grad_norm") == pytest.approx(reference.norms, rel=1e-4)
    ours = load_file(trained.folder / "model.safetensors")
    assert_close_tensors(changes(model, ours), changes(model, reference.weights), 1e-2)


@pytest.mark.parametrize(("ranks", "accumulation"), [(1, 1), (1, 2), (2, 1)])
def test_the_loss_is_divided_by_all_labels_of_the_step(tmp_path, tiny, tiny_training, ranks, accumulation):
    rows = random_rows([(8, 1), (8, 99)], TINY)
    job = tiny_training[1] | {"train_file": write_rows(tmp_path / "rows.jsonl", rows), "max_steps": 2}
    trained = train(tmp_path, **job, **split(ranks, accumulation=accumulation, batch=2))
    assert_follows(trained, train_in_torch(tiny.folder, rows, job, batch=2), tiny.folder)


@pytest.mark.parametrize("offload", ["none", *slow("cpu")])
@pytest.mark.parametrize("stage", range(4))
def test_accumulation_of_four(tmp_path, tiny, tiny_training, device, stage, offload):
    rows, job = tiny_training
    job = job | {"max_steps": 4, "device": device}
    keys = split(2, stage, accumulation=4, batch=8)
    keys["deepspeed"]["zero_optimization"]["offload_optimizer"] = {"device": offload}
    trained = train(tmp_path, **job, **keys)
    assert_follows(trained, train_in_torch(tiny.folder, rows, job, batch=8), tiny.folder)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_clipping_counts_whole_and_sharded_tensors_once(tmp_path, tiny, tiny_training, ranks):
    rows, job = tiny_training
    job = job | {"max_steps": 1, "max_grad_norm": 0.1, "save_strategy": "steps"}
    trained = train(tmp_path, **job, **split(ranks, param_persistence_threshold=2500))
    assert 1 / ranks <= trained.report["shard_bytes"] / trained.report["parameter_bytes"] < 1 or ranks == 1
    assert_follows(trained, train_in_torch(tiny.folder, rows, job), tiny.folder)
    moments = torch.cat([each.flatten() for each in read_state(tmp_path / "checkpoint-1", "first_moment").values()])
    assert moments.norm().item() == pytest.approx(0.1 * 0.1, rel=1e-4)


@pytest.mark.parametrize(
    ("optimizer", "kind"),
    [
        ({"type": "AdamW"}, torch.optim.AdamW),
        ({"type": "Adam"}, torch.optim.AdamW),
        ({"type": "Adam", "params": {"adam_w_mode": False}}, torch.optim.Adam),
    ],
)
def test_a_configs_optimizer_decays_everything(tmp_path, tiny, tiny_training, optimizer, kind):
    rows, job = tiny_training
    job = job | {"max_steps": 3, "weight_decay": 0.9}
    params = optimizer.get("params", {}) | {"lr": "auto", "weight_decay": "auto"}
    config = {"optimizer": optimizer | {"params": params}, "gradient_clipping": "auto"}
    trained = train(tmp_path, **job, per_device_train_batch_size=6, deepspeed=config)
    assert_follows(trained, train_in_torch(tiny.folder, rows, job, kind=kind, decays_all=True), tiny.folder)


def test_label_smoothing_in_training_and_evaluation(tmp_path, tiny, tiny_training, device):
    rows, job = tiny_training
    job = job | {"max_steps": 3, "label_smoothing_factor": 0.2, "device": device}
    trained = train(tmp_path, **job, **split(2), validation_file=job["train_file"])
    reference = train_in_torch(tiny.folder, rows, job)
    assert_follows(trained, reference, tiny.folder)
    labels = sum(label != -100 for row in rows for label in row["labels"])
    expected = sum(summed_loss(reference.model.eval(), row, 0.2).item() for row in rows) / labels
    assert trained.metrics["eval_loss"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_a_loss_that_takes_several_tiles(tmp_path, device):
    config = FAMILIES["gptj"] | {"vocab_size": 70_001, "n_layer": 1, "n_inner": 40_000}
    model = write_model(tmp_path / "model", config)
    rows = random_rows([(299, 0)] * 4, config)
    job = RECIPE | {"max_steps": 1, "max_grad_norm": 0, "save_strategy": "steps"}
    train(tmp_path, **job, model_name_or_path=model, train_file=write_rows(model / "rows.jsonl", rows), device=device)
    ours = {name: 10 * each for name, each in read_state(tmp_path / "checkpoint-1", "first_moment").items()}
    assert_close_tensors(ours, train_in_torch(model, rows, job).first_gradients, 1e-4)


def test_warm_up_from_zero(tmp_path, tiny, tiny_training):
    job = tiny_training[1] | {"lr_scheduler_type": "constant_with_warmup", "warmup_steps": 2}
    assert train(tmp_path / "one", **job | {"max_steps": 1}).logged("learning_rate") == [0]
    assert not any(each.any() for each in changes(tiny.folder, load_file(tmp_path / "one/model.safetensors")).values())
    assert train(tmp_path / "four", **job | {"max_steps": 4}).logged("learning_rate") == [0, 5e-4, 1e-3, 1e-3]


def test_shuffled_rows_and_dropout_do_not_depend_on_the_split(tmp_path, tiny_training):
    job = tiny_training[1] | {"train_sampling_strategy": "random", "overwrite_output_dir": True}
    losses = train(tmp_path, **job, **split(1)).logged("loss")
    for keys in (split(1, accumulation=6), split(2, stage=1, accumulation=3), split(3)):
        assert train(tmp_path, **job, **keys).logged("loss") == pytest.approx(losses, abs=1e-4)
    for keys in ({"seed": 7, "data_seed": 42}, {"data_seed": 7}):
        assert train(tmp_path, **job, **split(1), **keys).logged("loss")[0] != pytest.approx(losses[0], abs=1e-3)


def test_each_epoch_takes_every_row_once_in_a_new_order(tmp_path, tiny_training):
    model = write_model(tmp_path / "model", TINY | {"dropout_rate": 0})
    rows, job = tiny_training
    keys = {"model_name_or_path": model, "learning_rate": 0, "train_sampling_strategy": None, "max_steps": None}
    trained = train(tmp_path, **job | keys, num_train_epochs=2, per_device_train_batch_size=1)
    first, second = trained.logged("loss")[: len(rows)], trained.logged("loss")[len(rows) :]
    oracle = Oracle(model)
    alone = [oracle.loss([row]) if max(row["labels"]) >= 0 else 0 for row in rows]
    assert first != second
    assert sorted(first) == sorted(second) == pytest.approx(sorted(alone), abs=1e-4)
    dropping = train(
        tmp_path / "dropping",
        **job | keys,
        num_train_epochs=1.5,
        per_device_train_batch_size=6,
        dataloader_drop_last=True,
    )
    assert dropping.logged("epoch") == [0.25, 0.5, 0.75, 1, 1.25, 1.5]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["t5", "llama3"])
def test_200_bf16_steps_end_near_torchs_mixed_precision(tmp_path, device, family):
    sizes = {"d_model": 128, "d_kv": 64, "num_heads": 2, "d_ff": 256} if family == "t5" else {}
    config = FAMILIES[family] | sizes | {"tie_word_embeddings": True}
    # transformers' own initial values. From write_model's, any two roundings part ways within 200 steps.
    torch.manual_seed(0)
    model, described = tmp_path / "model", AutoConfig.for_model(**copy.deepcopy(config))
    model_class(described).from_config(described).save_pretrained(model)
    rows = random_rows([(20 + row % 50, 10 + row % 30) for row in range(20)], config)
    job = RECIPE | {"max_steps": 200, "learning_rate": 2e-4}
    files = {"model_name_or_path": model, "train_file": write_rows(model / "rows.jsonl", rows)}
    ours = train(tmp_path, **job, **files, **split(2, batch=2), bf16=True, device=device).logged("loss")
    theirs = train_in_torch(model, rows, job, batch=2, device=device, mixed=torch.bfloat16).losses
    print(f"the loss falls from {ours[0]:.4f} to {ours[-1]:.4f}, and in torch to {theirs[-1]:.4f}")
    assert ours[-1] < 0.9 * ours[0]
    assert ours[-10:] == pytest.approx(theirs[-10:], rel=0.02)


@pytest.mark.parametrize("name", ["bf16", "fp16"])
def test_masters_add_up_steps_too_small_for_16_bits(tmp_path, tiny, tiny_training, device, name):
    rows, job = tiny_training
    job = job | {"learning_rate": 1e-6, "weight_decay": 0, "save_strategy": "steps", "device": device}
    train(tmp_path, **job, **split(2) | {name: True, "deepspeed": {"fp16": {"enabled": "auto", "loss_scale": 64}}})
    ours = changes(tiny.folder, read_state(tmp_path / "checkpoint-10", "weights"))
    theirs = changes(tiny.folder, train_in_torch(tiny.folder, rows, job).weights)
    assert distance(ours["lm_head.weight"], theirs["lm_head.weight"]) < 0.1


def test_fp16_skips_steps_until_the_scale_fits(tmp_path, tiny_training, device):
    config = {"fp16": {"enabled": True, "initial_scale_power": 24, "hysteresis": 1}, "zero_optimization": {"stage": 2}}
    keys = {"max_steps": 16, "lr_scheduler_type": "linear", "device": device, "deepspeed": config}
    trained = train(tmp_path, **tiny_training[1] | split(3) | keys)
    skipped = [line["grad_norm"] is None for line in trained.steps]
    assert skipped[0] and not all(skipped) and sum(skipped) == trained.report["skipped_steps"]
    for step, line in enumerate(trained.steps):
        assert math.isfinite(line["loss"])
        assert line["loss_scale"] == 2 ** (24 - sum(skipped[:step]))
        assert line["learning_rate"] == pytest.approx(1e-3 * (1 - skipped[:step].count(False) / 16))


@pytest.mark.parametrize(("matrix", "is_finite"), [("wo", True), ("wi_1", False)])
def test_t5_past_the_range_of_fp16(tmp_path, tiny, tiny_training, device, matrix, is_finite):
    model = shutil.copytree(tiny.folder, tmp_path / "model")
    weights = load_file(model / "model.safetensors")
    weights[f"encoder.block.1.layer.1.DenseReluDense.{matrix}.weight"] *= 6e4
    save_file(weights, model / "model.safetensors")
    keys = tiny_training[1] | split(2) | {"model_name_or_path": model, "fp16": True, "max_steps": 40, "device": device}
    if is_finite:
        trained = train(tmp_path, **keys)
        assert all(map(math.isfinite, trained.logged("loss"))) and trained.report["skipped_steps"] < 20
    else:
        assert "use bf16" in the_error(try_to_train(tmp_path, **keys), 1)
        assert not (tmp_path / "model.safetensors").exists()


def test_a_static_scale_that_always_overflows_stops(tmp_path, tiny_training):
    keys = {"deepspeed": {"fp16": {"enabled": True, "loss_scale": 2**40}}, "max_steps": 1000}
    assert "gradient is not finite" in the_error(try_to_train(tmp_path, **tiny_training[1] | keys), 1)


@pytest.mark.parametrize("offset", [0, 1])
def test_a_head_stored_beside_its_embedding_is_tied_if_equal(tmp_path, offset):
    model = write_model(tmp_path / "model", FAMILIES["llama3"])
    weights = load_file(model / "model.safetensors")
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"].clone()
    weights["lm_head.weight"][-1, -1] += offset
    save_file(weights, model / "model.safetensors", metadata={"format": "pt"})
    rows = random_rows([(9, 0)] * 6, FAMILIES["llama3"])
    job = RECIPE | {"model_name_or_path": model, "train_file": write_rows(model / "rows.jsonl", rows), "max_steps": 3}
    reference = train_in_torch(model, rows, job)
    assert train(tmp_path, **job).logged("loss") == pytest.approx(reference.losses, abs=1e-4)
    assert ("lm_head.weight" in load_file(tmp_path / "model.safetensors")) == bool(offset)
    assert Oracle(tmp_path).loss(rows[:1]) == pytest.approx(
        summed_loss(reference.model, rows[0], 0).item() / 8, abs=1e-4
    )
