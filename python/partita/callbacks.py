"""Callbacks, with the methods and arguments of transformers' TrainerCallback."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from partita import _native
from partita._native import InputError

_KEYWORDS = {"step_end": "logs", "log": "logs", "evaluate": "metrics", "predict": "metrics"}
_MISSING_EVENTS = [
    "epoch_begin",
    "step_begin",
    "substep_end",
    "pre_optimizer_step",
    "optimizer_step",
    "prediction_step",
]
_CONTROLS = ["should_log", "should_evaluate", "should_save", "should_training_stop"]


class Arguments(SimpleNamespace):
    """The job's keys, less its secrets, and the values that training takes. Any other reads as None."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return None

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def to_json_string(self) -> str:
        return json.dumps(vars(self), indent=2)


@dataclass
class TrainerState:
    global_step: int = 0
    max_steps: int = 0
    epoch: float = 0
    best_metric: float | None = None
    is_world_process_zero: bool = True
    log_history: list[dict[str, Any]] = field(default_factory=list)
    is_local_process_zero: bool = True
    num_train_epochs: int = 0
    train_batch_size: int | None = None
    logging_steps: int = 500
    eval_steps: int = 500
    save_steps: int = 500
    best_global_step: int | None = None
    best_model_checkpoint: str | None = None
    # These stay as they are.
    total_flos: float = 0
    num_input_tokens_seen: int = 0
    is_hyper_param_search: bool = False
    trial_name: str | None = None
    trial_params: dict[str, Any] | None = None

    def save_to_json(self, json_path: str | PathLike[str]) -> None:
        Path(json_path).write_text(json.dumps(asdict(self), indent=2, sort_keys=True) + "\n", encoding="utf-8")


@dataclass(slots=True)
class TrainerControl:
    should_log: bool = False
    should_evaluate: bool = False
    should_save: bool = False
    should_training_stop: bool = False
    should_epoch_stop: bool = False  # only along with should_training_stop


class TrainerCallback:
    """Each method runs on every rank, and may set fields of `control`. `kwargs` holds the `trainer`."""

    def on_init_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any: ...

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any: ...

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """`logs` holds the step's loss, grad_norm and learning_rate."""

    def on_epoch_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any: ...

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """`logs` holds the line of log.jsonl."""

    def on_evaluate(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """`metrics` holds the evaluation's."""

    def on_predict(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """`metrics` holds the prediction's."""

    def on_save(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """The checkpoint is copied, and may still be on its way to the disk."""

    def on_train_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any: ...


def _check(callback: object) -> None:
    """A method that would never be called is refused, unless it is transformers' own and changes nothing."""
    for event in _MISSING_EVENTS:
        method = getattr(callback, f"on_{event}", None)
        if method and not getattr(method, "__qualname__", "").startswith(("TrainerCallback.", "ProgressCallback.")):
            raise InputError(
                f"{type(callback).__name__} has on_{event}, an event that Partita lacks; see TrainerCallback"
            )
    if not any(name.startswith("on_") for name in dir(callback)):
        raise InputError(f"the callback {callback!r:.80} has no method such as on_step_end; see TrainerCallback")


class Dispatcher:
    """Passes the library's events on to the callbacks."""

    def __init__(self, callbacks: Iterable[object], trainer: Callable[[], Any]) -> None:
        self.state = TrainerState()
        self._trainer = trainer  # a weak reference, so that a Trainer's memory is freed as soon as it is dropped
        self._callbacks: list[object] = []
        self._evaluated_step: int | None = None
        for callback in callbacks:
            self.add(callback)

    def add(self, callback: object) -> None:
        callback = callback() if isinstance(callback, type) else callback
        _check(callback)
        self._callbacks.append(callback)

    def start(self) -> None:
        """Once the Trainer knows its rank."""
        args = self._trainer().args
        self.state.is_world_process_zero = self._trainer().rank == 0
        self.state.is_local_process_zero = not args.local_process_index
        self._notify("init_end", args, None, TrainerControl())

    def __call__(
        self,
        event: str,
        step: int,
        steps: int,
        epoch: float,
        best: float | None,
        values: Any,
        native: _native.TrainerControl,
    ) -> _native.TrainerControl:
        state, args = self.state, self._trainer().args
        state.global_step, state.max_steps, state.epoch = step, steps, epoch
        self._follow_arguments(args)
        self._follow_best(event, best, args)
        if event == "log":
            state.log_history.append(values)
        if event == "train_begin" and step > 0 and args.restore_callback_states_from_checkpoint:
            for callback in self._callbacks:
                if hasattr(callback, "from_state"):
                    raise InputError(
                        f"restore_callback_states_from_checkpoint is true, but a checkpoint holds no state of "
                        f"{type(callback).__name__}; leave the key out to start it afresh"
                    )
        control = self._notify(event, args, values, TrainerControl(*(getattr(native, name) for name in _CONTROLS)))
        if control.should_epoch_stop and not control.should_training_stop:
            raise InputError("a callback set should_epoch_stop, but only the whole of training can be stopped")
        for name in _CONTROLS:
            setattr(native, name, bool(getattr(control, name)))
        return native

    def _notify(self, event: str, args: Arguments, values: Any, control: TrainerControl) -> TrainerControl:
        keywords = {"trainer": self._trainer()} | ({_KEYWORDS[event]: values} if event in _KEYWORDS else {})
        for callback in self._callbacks:
            if method := getattr(callback, f"on_{event}", None):
                returned = method(args, self.state, control, **keywords)
                control = returned if hasattr(returned, "should_training_stop") else control
        return control

    def _follow_arguments(self, args: Arguments) -> None:
        state = self.state
        state.train_batch_size = args.train_batch_size
        state.num_train_epochs = args.planned_epochs or 0
        for kind in ("logging", "eval", "save"):
            if getattr(args, f"{kind}_strategy") == "steps" and args.train_batch_size:
                steps = getattr(args, f"{kind}_steps")
                setattr(state, f"{kind}_steps", max(1, math.ceil(steps * state.max_steps)) if 0 < steps < 1 else steps)

    def _follow_best(self, event: str, best: float | None, args: Arguments) -> None:
        """The event after an evaluation is the first to know whether that was the best."""
        state = self.state
        if best != state.best_metric:
            state.best_metric, state.best_global_step = best, self._evaluated_step
        if event == "evaluate":
            self._evaluated_step = state.global_step
        if event == "save" and state.global_step == state.best_global_step:
            state.best_model_checkpoint = str(Path(args.output_dir, f"checkpoint-{state.global_step}"))
