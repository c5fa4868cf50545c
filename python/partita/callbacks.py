"""Callbacks, with the methods and arguments of transformers' TrainerCallback."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from partita._native import InputError
from partita._native import TrainerControl as TrainerControl

_KEYWORDS = {"step_end": "logs", "log": "logs", "evaluate": "metrics", "predict": "metrics"}
_MISSING_EVENTS = ["init_end", "epoch_begin", "step_begin", "substep_end", "pre_optimizer_step", "optimizer_step"]


class Arguments(SimpleNamespace):
    """The job's keys. One that is not set reads as None."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return None


@dataclass
class TrainerState:
    global_step: int = 0
    max_steps: int = 0
    epoch: float = 0
    best_metric: float | None = None
    is_world_process_zero: bool = True
    log_history: list[dict[str, Any]] = field(default_factory=list)


class TrainerCallback:
    """Each method runs on every rank, and may set fields of `control`. `kwargs` holds the `trainer`."""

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
    """A method that would never be called is refused, unless it is the empty one of transformers' base class."""
    for event in _MISSING_EVENTS:
        method = getattr(callback, f"on_{event}", None)
        if method and not getattr(method, "__qualname__", "").startswith("TrainerCallback."):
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
        for callback in callbacks:
            self.add(callback)

    def add(self, callback: object) -> None:
        callback = callback() if isinstance(callback, type) else callback
        _check(callback)
        self._callbacks.append(callback)

    def __call__(
        self, event: str, step: int, steps: int, epoch: float, best: float | None, values: Any, control: TrainerControl
    ) -> TrainerControl:
        state = self.state
        state.global_step, state.max_steps, state.epoch, state.best_metric = step, steps, epoch, best
        if event == "log":
            state.log_history.append(values)
        trainer = self._trainer()
        keywords = {"trainer": trainer} | ({_KEYWORDS[event]: values} if event in _KEYWORDS else {})
        for callback in self._callbacks:
            if method := getattr(callback, f"on_{event}", None):
                returned = method(trainer.args, state, control, **keywords)
                control = returned if isinstance(returned, TrainerControl) else control
        return control
