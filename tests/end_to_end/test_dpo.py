"""`partita dpo` and DPOTrainer, against TRL's."""

import dataclasses
import json

import datasets
import pytest
import torch
import trl
from chat_support import turn, write_chat_model
from lora_support import write_adapter
from models import FAMILIES, random_rows, write_model
from oracle import Oracle
from safetensors.torch import load_file, save_file
from script_support import needs_package, run_script, untimed
from support import PARTITA, flags, run, slow, the_error, write_rows
from test_sft import rows_of
from training_support import assert_close_tensors, assert_same_state, read_state, split, train, try_to_train
from transformers import AutoModelForCausalLM
from trl_support import (
    EVERY_STEP,
    STEPS,
    as_micro_batches,
    assert_same_steps,
    assert_same_values,
    train_in_trl,
    trainer_in_trl,
)

OF_PAIRS = ["loss", "grad_norm", "num_tokens", "logps/chosen", "logps/rejected"]
OF_PAIRS += [f"rewards/{name}" for name in ("chosen", "rejected", "margins")]
# TRL pools these over the ranks, which its one process cannot show.
OF_TOKENS = ["entropy", "mean_token_accuracy", "logits/chosen", "logits/rejected"]
RECIPE = STEPS | {"train_sampling_strategy": "sequential"}
MIXED = {"loss_type": ["sigmoid", "ipo", "sft"], "loss_weights": [0.7, 0.01, 0.2]}


def pairs_of(kind, count=15):
    """They are short, since TRL sums an answer's log-probabilities in fp32, and a reward is a difference of those."""
    texts = [row["text"] for row in rows_of("text", 3 * count, longest=12)]
    makers = {
        "text": lambda prompt, *answers: (prompt, *(" " + each for each in answers)),
        "turns": lambda prompt, *answers: ([turn("user", prompt)], *([turn("assistant", each)] for each in answers)),
    }
    made = [makers[kind.removeprefix("implicit ")](*texts[3 * row : 3 * row + 3]) for row in range(count)]
    if kind.startswith("implicit"):
        return [{"chosen": prompt + chosen, "rejected": prompt + rejected} for prompt, chosen, rejected in made]
    return [dict(zip(("prompt", "chosen", "rejected"), each, strict=True)) for each in made]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("model"), "qwen2_5", pieces=True)


@pytest.fixture(scope="module")
def other_model(tmp_path_factory):
    folder = write_chat_model(tmp_path_factory.mktemp("other"), "qwen2_5", pieces=True)
    torch.manual_seed(1)
    weights = {
        name: each + torch.randn_like(each) / 50 for name, each in load_file(folder / "model.safetensors").items()
    }
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def job_of(folder, model, rows, **keys):
    folder.mkdir(exist_ok=True)
    files = {"model_name_or_path": model, "train_file": write_rows(folder / "rows.jsonl", rows)}
    return RECIPE | files | {"command": "dpo", "device": "cpu"} | keys


def check(folder, model, rows, spread, device="cpu", ref_model=None, **keys):
    ours = train(
        folder / "out",
        **job_of(folder, model, rows, device=device, ref_model=ref_model, **keys, **spread, **EVERY_STEP),
    )
    reference = {"ref_model": AutoModelForCausalLM.from_pretrained(ref_model)} if ref_model else {}
    their_keys = RECIPE | as_micro_batches(spread) | keys
    theirs = train_in_trl(
        trainer_in_trl(trl.DPOTrainer, trl.DPOConfig, model, folder / "trl", rows, their_keys, **reference)
    )
    assert_same_steps(ours, theirs, OF_PAIRS + (OF_TOKENS if spread["num_ranks"] == 1 else []))
    return ours, theirs


LOSSES = {
    "sigmoid": {},
    "hinge": {"loss_type": ["hinge"], "beta": 0.6},
    "ipo": {"loss_type": ["ipo"], "beta": 0.5},
    "robust": {"loss_type": ["robust"], "label_smoothing": 0.2},
    "sft": {"loss_type": ["sft"]},
    "mixed": MIXED,
}
QUICK = {("sigmoid", 1), ("hinge", 2), ("robust", 3), ("mixed", 1), ("mixed", 3)}


@pytest.mark.parametrize(
    ("loss", "ranks"),
    [
        pytest.param(loss, ranks, marks=[] if (loss, ranks) in QUICK else pytest.mark.slow)
        for loss in LOSSES
        for ranks in (1, 2, 3)
    ],
)
def test_each_loss(tmp_path, model, other_model, device, loss, ranks):
    spread = split(ranks, accumulation=1 if ranks == 2 else 2)
    ours, theirs = check(tmp_path, model, pairs_of("turns"), spread, device, other_model, **LOSSES[loss])
    assert ours.logged("rewards/accuracies") == pytest.approx([line["rewards/accuracies"] for line in theirs.steps])


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("text", {"max_length": 40}),
        ("implicit text", {"precompute_ref_log_probs": True}),
        ("implicit turns", {"gradient_checkpointing": True}),
    ],
)
def test_each_kind_of_row_against_the_first_weights(tmp_path, model, kind, keys):
    ours, _ = check(tmp_path, model, pairs_of(kind), split(1), **keys)
    assert ours.steps[0]["rewards/chosen"] == ours.steps[0]["rewards/rejected"] == 0


@pytest.mark.parametrize("has_learned", [False, True])
def test_with_an_adapter(tmp_path, model, device, has_learned):
    adapter = write_adapter(tmp_path / "adapter", model, init_lora_weights=not has_learned)
    check(tmp_path, adapter, pairs_of("turns"), split(2), device)


@pytest.mark.parametrize(
    ("stage", "sections"),
    [
        (3, {"offload_param": {"device": "cpu"}, "offload_optimizer": {"device": "cpu"}}),
        (2, {"offload_optimizer": {"device": "cpu"}}),
        *(pytest.param(stage, {}, marks=pytest.mark.slow) for stage in range(3)),
        pytest.param(3, {"stage3_max_live_parameters": 0}, marks=pytest.mark.slow),
    ],
)
def test_stages_and_offload(tmp_path, model, other_model, device, stage, sections):
    spread = split(2, stage)
    spread["deepspeed"]["zero_optimization"] |= sections
    check(tmp_path, model, pairs_of("turns"), spread, device, other_model)


@pytest.mark.parametrize(
    "family", ["t5", "bart", "mistral", *slow(*sorted(FAMILIES.keys() - {"t5", "bart", "mistral"}))]
)
def test_families_against_torch(tmp_path, device, family):
    """TRL has no encoder-decoders. Each answer is scored alone here, while Partita computes a pair's prompt once."""
    config = FAMILIES[family]
    model = write_model(tmp_path / "model", config)
    lengths = [length for prompt in (1, 9, 70, 23, 4, 33) for length in (prompt, 1 + prompt % 7, 20 - prompt % 11)]
    ids = [row["input_ids"] for row in random_rows([(length, 1) for length in lengths], config)]
    rows = [
        dict(zip(("prompt", "chosen", "rejected"), ids[first : first + 3], strict=True)) for first in range(0, 18, 3)
    ]
    keys = {"max_steps": 1} | ({"router_aux_loss_coef": 0} if "num_experts_per_tok" in config else {})
    ours = train(tmp_path / "out", **job_of(tmp_path, model, rows, device=device, **split(2), **EVERY_STEP, **keys))

    loaded = Oracle(model).model
    margins = torch.stack(
        [
            sum_logprobs(loaded, row["prompt"], row["chosen"]) - sum_logprobs(loaded, row["prompt"], row["rejected"])
            for row in rows
        ]
    )
    (-torch.nn.functional.logsigmoid(0.1 * (margins - margins.detach())).mean()).backward()
    assert ours.steps[0]["logps/chosen"] - ours.steps[0]["logps/rejected"] == pytest.approx(
        margins.mean().item(), rel=1e-4
    )
    expected = {name: each.grad for name, each in loaded.named_parameters() if each.grad is not None}
    assert_close_tensors(read_state(ours.folder / "checkpoint-1", "first_moment"), expected, 1e-4)


def sum_logprobs(model, prompt, answer):
    if model.config.is_encoder_decoder:
        logits = model(input_ids=torch.tensor([prompt]), labels=torch.tensor([answer])).logits[0]
    else:
        logits = model(input_ids=torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(answer)), answer].sum()


def test_evaluation(tmp_path, model, other_model):
    rows, held_out = pairs_of("turns"), pairs_of("turns", 7)
    keys = MIXED | {"max_steps": 1}
    files = {"validation_file": write_rows(tmp_path / "held_out.jsonl", held_out), "ref_model": other_model}
    ours = train(tmp_path / "out", **job_of(tmp_path, model, rows, **keys, **files, **split(3)))
    keys |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 3, "per_device_eval_batch_size": 7}
    given = {
        "ref_model": AutoModelForCausalLM.from_pretrained(other_model),
        "eval_dataset": datasets.Dataset.from_list(held_out),
    }
    trainer = trainer_in_trl(trl.DPOTrainer, trl.DPOConfig, model, tmp_path / "trl", rows, RECIPE | keys, **given)
    trainer.train()
    trainer.evaluate()
    names = {*OF_PAIRS, *OF_TOKENS, "rewards/accuracies"} - {"grad_norm", "num_tokens"}
    assert_same_values(ours.metrics, trainer.state.log_history[-1], [f"eval_{name}" for name in names])


@pytest.mark.parametrize("keys", [{}, {"precompute_ref_log_probs": True}, {"use_peft": True}])
def test_resuming_keeps_the_reference(tmp_path, model, keys):
    job = job_of(tmp_path, model, pairs_of("turns"), **split(2), **EVERY_STEP, **keys, bf16=True, logging_steps=3)
    whole = train(tmp_path / "whole", **job)
    resumed = train(tmp_path / "resumed", **job, resume_from_checkpoint=whole.folder / "checkpoint-2")
    assert resumed.steps == whole.steps and whole.steps[0]["rewards/margins"] != 0
    assert_same_state(whole.folder / "checkpoint-4", resumed.folder / "checkpoint-4")


def test_the_plan_counts_a_reference_only_where_there_is_one(tmp_path, model):
    def memory(**keys):
        job = job_of(tmp_path, model, pairs_of("turns"), **split(2), **keys, command=None)
        return json.loads(run(PARTITA, "plan", "dpo", *flags(job)).stdout)["memory"]["device"]

    weights = sum(each.nbytes for each in load_file(model / "model.safetensors").values())
    assert memory()["reference_weights"] == pytest.approx(weights / 2, rel=0.05)
    assert memory(use_peft=True)["reference_weights"] < weights / 20
    assert memory(precompute_ref_log_probs=True)["reference_weights"] == 0


WITH_TRLS_ARGUMENTS = """
    import trl
    arguments = trl.DPOConfig("script", use_cpu=True, report_to="none", **given["keys"])
    rows = given["rows"]
    trainer = partita.DPOTrainer(given["model"], args=arguments, train_dataset=rows, eval_dataset=rows)
    trainer.train()
    answer(trainer, {key: value for key, value in trainer.evaluate().items() if "rewards" in key or "loss" in key})
"""


@needs_package
def test_a_script_with_trls_arguments_gives_the_commands_result(tmp_path, model):
    rows, keys = pairs_of("turns"), RECIPE | MIXED | {"per_device_train_batch_size": 3}
    found = run_script(tmp_path, WITH_TRLS_ARGUMENTS, {"model": model, "rows": rows, "keys": keys}, ranks=2)
    job = job_of(tmp_path, model, rows, **keys, num_ranks=2, validation_file=tmp_path / "rows.jsonl")
    expected = untimed(train(tmp_path / "out", **job).metrics)
    assert found["eval_rewards/margins"] > 0
    assert found == {key: expected[key] for key in found}


def test_every_field_of_trls_config_is_a_key():
    listed = run(PARTITA, "keys").stdout
    missing = [field.name for field in dataclasses.fields(trl.DPOConfig) if f"`{field.name}`" not in listed]
    assert [name for name in missing if not name.startswith("_")] == []


@pytest.mark.parametrize(
    ("row", "keys", "words"),
    [
        ({"rejected": 5}, {}, "line 2: rejected is 5"),
        ({"chosen": "text"}, {}, "must both be texts"),
        ({}, {"loss_type": "nca_pair"}, "loss_type"),
        ({}, {"loss_weights": [1, 2]}, "one number for each"),
        ({}, {"sync_ref_model": True}, "sync_ref_model"),
        ({}, {"num_generations": 4}, "partita grpo"),
        ({}, {"command": "sft", "loss_weights": [1]}, "partita dpo"),
    ],
)
def test_refusals(tmp_path, model, row, keys, words):
    rows = pairs_of("turns", 3)
    rows[1] |= row
    assert words in the_error(try_to_train(tmp_path / "out", **job_of(tmp_path, model, rows, **keys)), 2)


def test_a_reference_of_another_shape_is_refused(tmp_path, model):
    job = job_of(tmp_path, model, pairs_of("turns"), ref_model=write_model(tmp_path / "other", FAMILIES["llama"]))
    assert "ref_model" in the_error(try_to_train(tmp_path / "out", **job), 2)
