"""A script's own objective: `step` with token_weights, and new samples after it."""

import random

import pytest
import torch
from models import FAMILIES, write_model
from oracle import Oracle
from row_support import trainer_of
from script_support import needs_package, run_script
from training_support import assert_close_tensors, read_state, training_rows

import partita

pytestmark = needs_package

WEIGHTED_STEP = """
    keys = {"adam_beta1": 0.0, "max_grad_norm": 0.0, "disable_dropout": True, "per_device_train_batch_size": 2}
    trainer = partita.Trainer(given["model"], device=given["device"], output_dir="out", **keys)
    loss = trainer.step(given["rows"], learning_rate=1e-3)["loss"]
    answer(trainer, [loss, str(trainer.save_checkpoint())])
"""


@pytest.mark.parametrize(("family", "ranks"), [("t5", 3), ("qwen3", 2), ("gpt2", 1)])
def test_the_loss_is_minus_the_weighted_sum(tmp_path, device, family, ranks):
    model, generator = write_model(tmp_path / "model", FAMILIES[family]), random.Random(0)
    rows = training_rows(FAMILIES[family])[-7:]
    rows = [row | {"token_weights": [generator.uniform(-1, 1) for _ in row["labels"]]} for row in rows]
    loss, checkpoint = run_script(tmp_path, WEIGHTED_STEP, {"model": model, "rows": rows, "device": device}, ranks)

    loaded, expected = Oracle(model).model, 0
    for row in rows:
        ids, labels, weights = (torch.tensor(row[key]) for key in ("input_ids", "labels", "token_weights"))
        logits = loaded(input_ids=ids[None], labels=labels[None]).logits[0]
        if not loaded.config.is_encoder_decoder:
            logits, labels, weights = logits[:-1], labels[1:], weights[1:]
        expected += (weights * torch.nn.functional.cross_entropy(logits, labels, reduction="none")).sum()
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    gradients = {name: each.grad for name, each in loaded.named_parameters() if each.grad is not None}
    assert_close_tensors(read_state(tmp_path / checkpoint, "first_moment"), gradients, 1e-4)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """A trainer without output_dir logs its steps under the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), FAMILIES["llama"])


def test_samples_are_new_after_a_step_unless_the_call_has_a_seed(model):
    trainer = trainer_of(model, do_sample=True, max_new_tokens=8)

    def samples():
        return [trainer.generate([[5, 6]], **keys)[0]["token_ids"] for keys in ({}, {"seed": 3})]

    before = samples()
    assert samples() == before
    trainer.step([{"input_ids": [5, 6], "labels": [5, 6], "token_weights": [0, 0]}], learning_rate=0)
    after = samples()
    assert after[0] != before[0] and after[1] == before[1]


def test_a_step_sees_the_log_probabilities_of_logprobs(model, capfd):
    trainer, row = trainer_of(model, temperature=0.7), {"input_ids": [5, 6, 7], "labels": [5, 6, 7]}
    assert trainer.logprobs([row], temperature=1)[0].tolist() != (tempered := trainer.logprobs([row])[0].tolist())
    assert trainer.step([row | {"token_weights": [0, 0, 1]}], learning_rate=0)["loss"] == -tempered[1]
    assert "no effect" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("weights", "words"),
    [([1, 2], "token_weights"), ([1, float("nan"), 1], "token_weights"), (None, "token_weights")],
)
def test_refusals(model, weights, words):
    row = {"input_ids": [5, 6, 7], "labels": [5, 6, 7]}
    with pytest.raises(partita.InputError, match=words):
        trainer_of(model).step([row | {"token_weights": [1, 1, 1]}, row | {"token_weights": weights}], learning_rate=0)
