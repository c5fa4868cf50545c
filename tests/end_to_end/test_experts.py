"""What only mixtures of experts have: the router's loss, idle experts, and their layouts in files."""

import json

import pytest
import torch
from lora_support import PeftOracle, write_adapter
from models import FAMILIES, random_rows, write_model
from oracle import Oracle, assert_matches, check_fp32
from safetensors.torch import load_file, save_file
from support import evaluate, slow, the_error, write_rows, zero3
from test_export import assert_same_model, export, rewrite_weights, save_as_published, train_in_place
from test_training_families import first_gradients
from training_oracle import train_in_torch
from training_support import RECIPE, assert_close_tensors, read_state, split, train, training_rows, try_to_train
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

ROWS = [(9, 0), (31, 0), (2, 0), (17, 0), (5, 0), (12, 0)]
ONE_STEP = RECIPE | {"max_steps": 1, "save_strategy": "steps", "save_steps": 1}


def job_of(folder, model, rows, **keys):
    return ONE_STEP | {"model_name_or_path": model, "train_file": write_rows(folder / "rows.jsonl", rows)} | keys


@pytest.mark.parametrize("family", ["qwen2-moe", *slow("qwen3-moe", "gpt-oss")])
def test_the_routers_loss_is_that_of_the_whole_step(tmp_path, device, family):
    config = FAMILIES[family] | {"output_router_logits": True, "router_aux_loss_coef": 0.7}
    folder, rows = write_model(tmp_path / "model", config), random_rows(ROWS, config)
    model = Oracle(folder).model
    # No label follows a row's last token, so it is never computed.
    outputs = [model(torch.tensor([row["input_ids"][:-1]])) for row in rows]
    layers = tuple(torch.cat(each) for each in zip(*(output.router_logits for output in outputs), strict=True))
    balance = load_balancing_loss_func(layers, layers[0].shape[1], config["num_experts_per_tok"])
    labels = torch.tensor([label for row in rows for label in row["labels"][1:]])
    loss = torch.nn.functional.cross_entropy(torch.cat([each.logits[0] for each in outputs]), labels) + 0.7 * balance
    loss.backward()
    for ranks, accumulation in [(1, 1), (3, 2)]:
        keys = split(ranks, accumulation=accumulation, max_live_parameters=0) | {"gradient_checkpointing": ranks > 1}
        trained = train(tmp_path / str(ranks), **job_of(tmp_path, folder, rows, device=device, **keys))
        assert trained.logged("aux_loss") == pytest.approx([balance.item()], rel=1e-5)
        assert trained.logged("loss") == pytest.approx([loss.item()], rel=1e-5)
        assert_close_tensors(
            first_gradients(trained), {name: each.grad for name, each in model.named_parameters()}, 1e-4
        )


def test_a_shared_prompt_counts_for_each_of_its_rows(tmp_path):
    config = FAMILIES["mixtral"]
    folder = write_model(tmp_path / "model", config)
    prompt, chosen, rejected = (row["input_ids"] for row in random_rows([(20, 0), (4, 0), (7, 0)], config))
    model = Oracle(folder).model
    outputs = [model(torch.tensor([prompt + each[:-1]]), output_router_logits=True) for each in (chosen, rejected)]
    layers = tuple(torch.cat(each) for each in zip(*(output.router_logits for output in outputs), strict=True))
    pair = {"prompt_ids": prompt, "chosen_ids": chosen, "rejected_ids": rejected}
    trained = train(tmp_path / "out", **job_of(tmp_path, folder, [pair], command="dpo", bf16=False, device="cpu"))
    assert trained.logged("aux_loss") == pytest.approx([load_balancing_loss_func(layers, 5, 2).item()], rel=1e-5)


def test_experts_and_shards_that_no_token_chooses(tmp_path, device):
    config = FAMILIES["gpt-oss"]
    folder = write_model(tmp_path / "model", config)
    # Only the first of three shards has these two.
    shun = torch.tensor([0, 0, -50, -50, -50.0])
    rewrite_weights(
        folder, lambda old: {name: each + shun if "router.bias" in name else each for name, each in old.items()}
    )
    rows = training_rows(config)
    job = job_of(tmp_path, folder, rows, device=device, max_steps=2)
    gradients = first_gradients(train(tmp_path / "out", **job, **split(3, max_live_parameters=0)))
    assert_close_tensors(gradients, train_in_torch(folder, rows, job).first_gradients, 1e-4)
    stack = gradients["model.layers.0.mlp.experts.down_proj"]
    assert stack[:2].all() and not stack[2:].any()

    rows = random_rows(ROWS[:2], config)
    job = {"model_name_or_path": folder, "validation_file": write_rows(tmp_path / "rows.jsonl", rows), "device": device}
    job |= {"num_ranks": 3, "deepspeed": zero3(max_live_parameters=0), "decode_strategy": "in_place"}
    outputs = evaluate(tmp_path, **job, predict_with_generate=True, max_new_tokens=9)
    assert_matches(outputs, Oracle(folder).evaluate(rows, max_new_tokens=9))


@pytest.mark.parametrize("family", ["mixtral", *slow("qwen2-moe", "olmoe")])
def test_a_tensor_for_each_expert_trains_and_comes_back_as_such(tmp_path, family):
    stacked, separate = write_model(tmp_path / "stacked", FAMILIES[family]), tmp_path / "separate"
    save_as_published(stacked, separate)
    names = load_file(separate / "model.safetensors").keys()
    assert any(".experts.1." in name for name in names)
    rows = training_rows(FAMILIES[family])
    for folder in (stacked, separate):
        train(folder / "out", **job_of(tmp_path, folder, rows, device="cpu", max_grad_norm=0, **split(3)))
    assert load_file(separate / "out" / "model.safetensors").keys() == names
    assert_same_model(stacked / "out", separate / "out")


def test_sinks_decay_and_the_experts_biases_do_not(tmp_path):
    config = FAMILIES["gpt-oss"]
    folder, rows = write_model(tmp_path / "model", config), training_rows(config)
    job = job_of(tmp_path, folder, rows, device="cpu", weight_decay=100, **split(2))
    ours = read_state(train(tmp_path / "out", **job).folder / "checkpoint-1", "weights")
    torch.testing.assert_close(ours, train_in_torch(folder, rows, job).weights, rtol=0, atol=2 * job["learning_rate"])


def test_mxfp4_is_widened(tmp_path):
    config = FAMILIES["gpt-oss"]
    plain = write_model(tmp_path / "plain", config)
    packed = write_model(tmp_path / "packed", config | {"quantization_config": {"quant_method": "mxfp4"}})
    weights = load_file(plain / "model.safetensors")
    parts = dict(weights)
    torch.manual_seed(0)
    for name in [name for name, each in weights.items() if each.dim() == 3]:
        experts, inputs, outputs = parts.pop(name).shape
        blocks = parts[f"{name}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = parts[f"{name}_scales"] = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
        weights[name] = convert_moe_packed_tensors(blocks, scales).float().cpu()
    save_file(weights, plain / "model.safetensors", metadata={"format": "pt"})
    save_file(parts, packed / "model.safetensors", metadata={"format": "pt"})

    rows = random_rows(ROWS[:2], config)
    check_fp32(tmp_path, packed, rows, Oracle(plain).logits(rows), 3, device="cpu", deepspeed=zero3())
    output = train_in_place(packed, tmp_path / "out", config)
    assert_same_model(plain, output)
    assert json.loads((output / "checkpoint-1" / "partita_checkpoint.json").read_text())["version"] == 3


@pytest.mark.parametrize("family", ["mixtral", *slow("qwen2-moe", "qwen3-moe", "olmoe", "gpt-oss")])
def test_lora_on_experts_goes_both_ways_and_merges(tmp_path, family):
    base = tmp_path / "base"
    save_as_published(write_model(tmp_path / "stacked", FAMILIES[family]), base)
    fields = {"target_parameters": ["gate_up_proj", "down_proj"]} if family == "gpt-oss" else {}
    adapter = write_adapter(tmp_path / "adapter", base, **fields)
    rows = random_rows(ROWS, FAMILIES[family])
    expected = PeftOracle(adapter).logits(rows)
    check_fp32(tmp_path, adapter, rows, expected, 2, device="cpu", deepspeed=zero3(), decode_strategy="in_place")
    export(adapter, tmp_path / "merged", "--merge")
    torch.testing.assert_close(Oracle(tmp_path / "merged").logits(rows), expected, rtol=1e-4, atol=1e-4)

    keys = {
        "use_peft": True,
        "lora_r": 6,
        "lora_dropout": 0,
        "lora_target_modules": "all-linear",
        "learning_rate": 0.02,
    }
    keys |= {f"lora_{key}": value for key, value in fields.items()}
    ours = train(tmp_path / "out", **job_of(tmp_path, base, rows, device="cpu", **keys)).folder
    shapes = [
        {name: each.shape for name, each in load_file(path / "adapter_model.safetensors").items()}
        for path in (ours, adapter)
    ]
    assert shapes[0] == shapes[1]
    check_fp32(tmp_path, ours, rows, PeftOracle(ours).logits(rows), device="cpu")


@pytest.mark.parametrize(
    ("changes", "keys", "words"),
    [
        ({}, {"use_peft": True, "lora_target_modules": "all-linear"}, "set it to 0"),
        ({}, {"use_peft": True, "lora_dropout": 0, "lora_target_modules": "w1"}, "w1 and w3 are one matrix"),
        ({"router_jitter_noise": 0.1}, {}, "router_jitter_noise"),
        ({"num_experts_per_tok": 6}, {}, "chooses 6 of 5 experts"),
    ],
)
def test_refusals(tmp_path, changes, keys, words):
    folder = write_model(tmp_path / "model", FAMILIES["mixtral"] | changes)
    job = job_of(tmp_path, folder, random_rows(ROWS, FAMILIES["mixtral"]), **keys)
    assert words in the_error(try_to_train(tmp_path / "out", **job), 2)
