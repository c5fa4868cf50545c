"""Gradients and AdamW steps of each family and layout, with every dropout on, against torch."""

from dataclasses import dataclass

import pytest
import torch
from models import FAMILIES, each_family, without_jumps, write_model
from oracle import DTYPES
from support import slow, write_rows
from training_oracle import Reference, train_in_torch
from training_support import RECIPE, assert_close_tensors, read_state, split, train, training_rows

# Rates differ, so that one read for another shows.
DROPOUT = {
    "t5": {"dropout_rate": 0.2},
    "bart": {"dropout": 0.15, "attention_dropout": 0.2, "activation_dropout": 0.25},
    "gpt2": {"embd_pdrop": 0.15, "attn_pdrop": 0.2, "resid_pdrop": 0.25},
    "gptj": {"embd_pdrop": 0.15, "attn_pdrop": 0.2, "resid_pdrop": 0.25},
    "opt": {"dropout": 0.15, "attention_dropout": 0.2},
    "bloom": {"hidden_dropout": 0.15, "attention_dropout": 0.2},
    "falcon": {"hidden_dropout": 0.15, "attention_dropout": 0.2},
    "phi3": {"resid_pdrop": 0.15, "attention_dropout": 0.2},
    "gpt_neox": {"hidden_dropout": 0.15, "attention_dropout": 0.2},
}
DROPOUT |= dict.fromkeys(["mt5", "umt5"], DROPOUT["t5"])
DROPOUT |= dict.fromkeys(["marian", "mbart", "m2m_100", "pegasus"], DROPOUT["bart"])
LLAMA_KEYS = {"attention_dropout": 0.2, "pad_token_id": 1}
# These keep their family's default rates.
PLAIN = {"distilbart", "gpt2-scaled", "galactica", "bloom-normed-residual", "falcon-11b", "llama3"}
ALL_SPLITS = [(ranks, stage) for ranks in (1, 2, 3) for stage in range(4)]


@dataclass
class Family:
    index: int
    config: dict
    rows: list
    job: dict
    torch: Reference


@pytest.fixture(scope="module", params=each_family())
def family(request, tmp_path_factory):
    config = FAMILIES[request.param]
    if request.param not in PLAIN:
        config = config | DROPOUT.get(config["model_type"], LLAMA_KEYS)
    folder = write_model(tmp_path_factory.mktemp(request.param), config)
    rows = training_rows(config)
    job = RECIPE | {"model_name_or_path": folder, "train_file": write_rows(folder / "rows.jsonl", rows)}
    return Family(list(FAMILIES).index(request.param), config, rows, job, train_in_torch(folder, rows, job))


def first_gradients(trained):
    """The first moment after one step is a tenth of the clipped gradient."""
    unclip = max(1, trained.steps[0]["grad_norm"] + 1e-6)
    return {name: 10 * unclip * m for name, m in read_state(trained.folder / "checkpoint-1", "first_moment").items()}


def check(folder, family, **keys):
    trained = train(folder, **family.job | keys | {"save_strategy": "steps", "save_steps": 1})
    assert_close_tensors(first_gradients(trained), family.torch.first_gradients, 1e-4)
    assert trained.logged("loss") == pytest.approx(family.torch.losses, abs=1e-3)
    assert trained.logged("grad_norm") == pytest.approx(family.torch.norms, rel=1e-3)


def test_on_three_ranks_that_stream_and_recompute(tmp_path, family, device):
    budget = family.torch.model.num_parameters() // 2
    keys = split(3, accumulation=2, max_live_parameters=budget)
    check(tmp_path, family, device=device, gradient_checkpointing=True, **keys)


def test_on_one_rank(tmp_path, family, device):
    check(tmp_path, family, device=device, **split(1))


@pytest.mark.slow
def test_on_two_ranks_below_stage_three(tmp_path, family, device):
    check(tmp_path, family, device=device, **split(2, stage=family.index % 3, accumulation=1 + family.index % 2 * 2))


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "stage"), ALL_SPLITS)
def test_every_stage_and_rank_count(tmp_path, family, device, ranks, stage):
    check(tmp_path, family, device=device, **split(ranks, stage))


@pytest.mark.parametrize("name", ["bf16", *slow("fp16")])
def test_16_bit_gradients_are_as_near_as_torchs(tmp_path, family, device, name):
    # A large step evens out the ReLUs that rounding takes across 0.
    model, batch = write_model(tmp_path / "model", without_jumps(family.config)), len(family.rows)
    job = family.job | {"max_steps": 1, "model_name_or_path": model, "per_device_train_batch_size": batch}
    scaled = {"fp16": {"enabled": name == "fp16", "loss_scale": 256}}
    keys = {name: True, "save_strategy": "steps", "deepspeed": scaled}
    ours = first_gradients(train(tmp_path / "out", **split(1) | job | keys, device=device))
    theirs = train_in_torch(model, family.rows, job, batch, device, mixed=DTYPES[name]).first_gradients
    exact = train_in_torch(model, family.rows, job, batch).first_gradients
    our_error, their_error = (
        torch.cat([(each[key] - exact[key]).flatten() for key in exact]).norm() for each in (ours, theirs)
    )
    assert 0 < our_error <= 1.5 * their_error
