"""transformers' own callbacks, and what a callback reads, against transformers' Trainer."""

import ast

import pytest
import transformers
from models import FAMILIES, random_rows, write_model
from oracle import Oracle
from training_support import checkpoints_in

import partita

ROWS = random_rows([(6, 6)] * 7, FAMILIES["llama"])
KEYS = {
    "max_steps": 6,
    "per_device_train_batch_size": 2,
    "logging_steps": 0.3,
    "eval_strategy": "steps",
    "eval_steps": 3,
    "save_steps": 3,
    "learning_rate": 1e-3,
    "load_best_model_at_end": True,
    "use_cpu": True,
}
STATE = """global_step max_steps epoch num_train_epochs train_batch_size logging_steps eval_steps save_steps
    best_global_step best_model_checkpoint is_local_process_zero is_world_process_zero is_hyper_param_search"""
ARGUMENTS = """output_dir max_steps num_train_epochs learning_rate weight_decay warmup_steps seed max_grad_norm bf16
    per_device_train_batch_size per_device_eval_batch_size gradient_accumulation_steps train_batch_size world_size
    logging_strategy logging_steps eval_strategy eval_steps eval_delay save_strategy save_steps process_index
    local_process_index should_save load_best_model_at_end greater_is_better"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("llama"), FAMILIES["llama"])


def trainer_of(model, folder, *callbacks, job=None, **keys):
    data = {"train_dataset": ROWS, "eval_dataset": ROWS}
    return partita.Trainer(job, model_name_or_path=model, output_dir=folder, callbacks=callbacks, **data, **keys)


def test_the_stock_callbacks_print_and_change_nothing(tmp_path, model, capsys):
    plain = trainer_of(model, tmp_path / "plain", **KEYS)
    plain.train()
    stock = [transformers.DefaultFlowCallback, transformers.PrinterCallback(), transformers.ProgressCallback]
    trainer = trainer_of(model, tmp_path / "out", *stock, transformers.EarlyStoppingCallback, **KEYS)
    trainer.train()

    def lines(history):
        return [(line["step"], line.get("loss"), line.get("eval_loss")) for line in history]

    assert lines(trainer.state.log_history) == lines(plain.state.log_history)
    assert checkpoints_in(tmp_path / "out") == [3, 6]
    printed = capsys.readouterr()
    steps = [ast.literal_eval(line)["step"] for line in printed.out.splitlines()]
    assert steps == [line["step"] for line in plain.state.log_history for _ in ("printer", "bar")]
    assert "6/6" in printed.err


class Reader(transformers.TrainerCallback):
    def __init__(self):
        self.seen = []

    def on_init_end(self, args, state, control, **kwargs):
        self.seen.append({name: getattr(args, name) for name in ARGUMENTS.split()})

    def on_save(self, args, state, control, **kwargs):
        self.seen.append({name: getattr(state, name) for name in STATE.split()} | {"stops": control.should_epoch_stop})


def test_a_callback_reads_what_it_does_under_transformers(tmp_path, model):
    keys = KEYS | {"per_device_train_batch_size": 4}
    (tmp_path / "job.yaml").write_text("".join(f"{key}: {value}\n" for key, value in keys.items()))
    ours, theirs = Reader(), Reader()
    trainer_of(model, tmp_path / "out", ours, job=tmp_path / "job.yaml").train()
    arguments = transformers.TrainingArguments(str(tmp_path / "out"), **keys)
    data = {"train_dataset": ROWS, "eval_dataset": ROWS}
    transformers.Trainer(Oracle(model).model, arguments, **data, callbacks=[theirs]).train()
    assert ours.seen[0] == theirs.seen[0]
    for our_state, their_state in zip(ours.seen[1:], theirs.seen[1:], strict=True):
        # Ours counts rows, and theirs steps.
        assert our_state == their_state | {"epoch": pytest.approx(their_state["epoch"], abs=0.1)}


def test_a_returned_control_counts_and_what_cannot_be_done_is_refused(tmp_path, model):
    class Returning:
        def __init__(self, **fields):
            self.fields = fields

        def on_step_end(self, args, state, control, **kwargs):
            return transformers.TrainerControl(**self.fields)

    stop = Returning(should_training_stop=True, should_epoch_stop=True, should_save=True)
    assert trainer_of(model, tmp_path / "out", stop, **KEYS).train().global_step == 1
    with pytest.raises(partita.InputError, match="should_epoch_stop"):
        trainer_of(model, tmp_path / "other", Returning(should_epoch_stop=True), **KEYS).train()
    restoring = KEYS | {"restore_callback_states_from_checkpoint": True, "resume_from_checkpoint": True}
    with pytest.raises(partita.InputError, match="no state of EarlyStoppingCallback"):
        trainer_of(model, tmp_path / "out", transformers.EarlyStoppingCallback(), **restoring).train()
