"""partita.Trainer on one rank: training, callbacks and a user's own loop."""

import weakref

import pytest
import torch
import transformers
from oracle import Oracle
from safetensors.torch import load_file
from script_support import untimed
from support import read_rows
from training_support import checkpoints_in, train

import partita


@pytest.fixture
def keys(tiny_training, device, tmp_path):
    job = {key: value for key, value in tiny_training[1].items() if key != "train_file"}
    return job | {"device": device, "per_device_train_batch_size": 6, "output_dir": tmp_path / "out"}


@pytest.fixture
def rows(tiny_training):
    return tiny_training[0]


@pytest.fixture(scope="module")
def command(tmp_path_factory, tiny, tiny_training, device):
    evaluation = {"eval_strategy": "steps", "eval_steps": 4, "device": device, "per_device_train_batch_size": 6}
    return train(tmp_path_factory.mktemp("command"), **tiny.job | tiny_training[1] | evaluation)


def assert_same_model(one, other):
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (one, other))
    assert ours.keys() == theirs.keys()
    assert all(torch.equal(ours[name], theirs[name]) for name in ours)


def test_train_is_the_command_whatever_a_callback_generates(tiny, keys, rows, command):
    class Sample(partita.TrainerCallback):
        def on_step_end(self, args, state, control, trainer, **kwargs):
            trainer.generate(tiny.rows[: state.global_step], num_beams=2)

    evaluation = {
        key: tiny.job[key] for key in ("predict_with_generate", "max_new_tokens", "per_device_eval_batch_size")
    }
    trainer = partita.Trainer(
        **keys,
        **evaluation,
        eval_strategy="steps",
        eval_steps=4,
        train_dataset=rows,
        eval_dataset=tiny.rows,
        callbacks=[Sample],
    )
    result = trainer.train()
    assert (result.global_step, result.training_loss) == (10, command.metrics["train_loss"])
    log = read_rows(keys["output_dir"] / "log.jsonl")
    assert log == trainer.state.log_history
    assert list(map(untimed, log)) == list(map(untimed, command.log))
    assert_same_model(keys["output_dir"], command.folder)
    assert trainer.report()["trace_invalidations"] == 0


@pytest.mark.parametrize("brings_rows", [False, True])
def test_an_own_loop_takes_the_same_steps(tmp_path, tiny, keys, rows, command, brings_rows):
    """Brought rows outgrow the room made for the first, and the model is used before it is known to train."""
    trainer = partita.Trainer(**keys, train_dataset=None if brings_rows else rows)
    assert trainer.evaluate(tiny.rows)["eval_loss"] == pytest.approx(tiny.expected.loss, abs=1e-4)
    for step, expected in enumerate(command.steps):
        line = trainer.step(rows[step % 5 * 6 :][:6] if brings_rows else None)
        for key in ("step", "loss", "grad_norm", "learning_rate"):
            assert line[key] == pytest.approx(expected[key], rel=1e-4 if brings_rows else 0, abs=0)
    trainer.save_model(tmp_path / "model")
    loss = trainer.evaluate(tiny.rows)["eval_loss"]
    assert loss == pytest.approx(Oracle(tmp_path / "model").loss(tiny.rows), abs=1e-4)
    assert loss == pytest.approx(command.metrics["eval_loss"], rel=1e-4)


def test_an_own_loop_may_set_the_learning_rate(tiny, keys, rows):
    trainer = partita.Trainer(**keys | {"max_steps": None, "lr_scheduler_type": "linear"})
    with pytest.raises(partita.InputError, match="set max_steps"):
        trainer.step(rows)
    assert trainer.step(rows, learning_rate=0)["learning_rate"] == 0
    assert trainer.evaluate(tiny.rows)["eval_loss"] == pytest.approx(tiny.expected.loss, abs=1e-4)
    trainer.step(tiny.rows, learning_rate=1e-3)
    assert trainer.evaluate(tiny.rows)["eval_loss"] < tiny.expected.loss - 0.05


def test_callbacks_log_evaluate_save_and_stop(tiny, keys, rows, command):
    events = []

    class Recorder:
        def __init__(self):
            for event in ("train_begin", "epoch_end", "log", "evaluate", "save", "train_end"):
                setattr(
                    self,
                    f"on_{event}",
                    lambda _, state, *__, event=event, **___: events.append((event, state.global_step)),
                )

        def on_step_end(self, args, state, control, logs, trainer):
            assert (args.weight_decay, args.warmup_ratio, state.max_steps) == (0.1, None, 10)
            control.should_log = state.global_step == 2
            control.should_evaluate = state.global_step == 3
            control.should_save = control.should_training_stop = state.global_step == 6
            if state.global_step == 4:
                trainer.log({"doubled": 2 * logs["loss"]})

    trainer = partita.Trainer(**keys, train_dataset=rows, eval_dataset=tiny.rows, callbacks=[Recorder()])
    assert trainer.train().global_step == 6
    assert events == [
        ("train_begin", 0),
        ("log", 2),
        ("log", 3),
        ("evaluate", 3),
        ("log", 4),
        ("epoch_end", 5),
        ("save", 6),
        ("train_end", 6),
    ]
    losses, log = command.logged("loss"), read_rows(keys["output_dir"] / "log.jsonl")
    assert log[0]["loss"] == pytest.approx((losses[0] + losses[1]) / 2)
    assert log[2] == {"step": 4, "doubled": 2 * losses[3]}
    assert checkpoints_in(keys["output_dir"]) == [6]

    with pytest.raises(partita.InputError, match="already holds"):
        partita.Trainer(**keys, train_dataset=rows).train()
    assert partita.Trainer(**keys, train_dataset=rows).train(resume_from_checkpoint=True).global_step == 10
    assert_same_model(keys["output_dir"], command.folder)


def test_transformers_early_stopping_on_an_own_metric(tiny, keys, rows):
    merits = iter([1, 3, 2, 2.5, 9])
    best = {"metric_for_best_model": "merit", "load_best_model_at_end": True, "save_strategy": "steps", "save_steps": 1}
    trainer = partita.Trainer(
        **keys | best,
        eval_strategy=transformers.IntervalStrategy.STEPS,
        train_dataset=rows,
        eval_dataset=tiny.rows,
        compute_metrics=lambda arrays: {"merit": next(merits)},
        callbacks=[transformers.EarlyStoppingCallback(early_stopping_patience=2)],
    )
    result = trainer.train()
    assert result.global_step == 4
    assert result.metrics["best_model_checkpoint"].endswith("checkpoint-2")
    losses = [line["eval_loss"] for line in trainer.state.log_history if "eval_loss" in line]
    assert trainer.evaluate()["eval_loss"] == losses[1]


def test_training_carries_on_after_an_exception(keys, rows, command):
    class Interrupt(partita.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 3:
                raise KeyboardInterrupt

    trainer = partita.Trainer(**keys, train_dataset=rows, callbacks=[Interrupt()])
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    with pytest.raises(partita.InputError, match="training has begun"):
        trainer.train(learning_rate=1)
    checkpoint = trainer.save_checkpoint()
    assert checkpoint == keys["output_dir"] / "checkpoint-3"
    for resumed in (None, checkpoint):
        trainer.train(resumed)
        assert_same_model(keys["output_dir"], command.folder)


def test_divergence_is_its_own_exception(keys, rows):
    trainer = partita.Trainer(**keys | {"learning_rate": 1e30}, train_dataset=rows)
    with pytest.raises(partita.Diverged, match="not finite at step"):
        trainer.train()


def test_a_callback_that_would_never_run_is_refused(keys):
    class Early(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **kwargs): ...

    for callback, message in ((Early, "on_step_begin"), (print, "no method")):
        with pytest.raises(partita.InputError, match=message):
            partita.Trainer(**keys, callbacks=[callback])


def test_a_trainer_is_freed_when_dropped_or_closed(keys, rows):
    trainer = partita.Trainer(**keys, train_dataset=rows, callbacks=[partita.TrainerCallback()])
    trainer.step()
    reference = weakref.ref(trainer)
    trainer.close()
    with pytest.raises(RuntimeError, match="closed"):
        trainer.step()
    del trainer
    assert reference() is None
