from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partita._reward_calls import RewardCaller
from partita._rows import Rows, Sets
from partita.results import Generation

version: str

class InputError(ValueError):
    """Refused on every rank. The message names the key or row, the value and the remedy."""

class Diverged(RuntimeError):
    """The loss or the gradient is not finite. Every rank raises it, and the step has not reached the weights."""

class TrainerControl:
    should_log: bool
    should_evaluate: bool
    should_save: bool
    should_training_stop: bool

class Call:
    def __init__(
        self,
        rows: Sets | None,
        keys: Mapping[str, Any],
        processor: Callable[[int, NDArray[np.int64], NDArray[np.float32]], NDArray[np.float32]] | None,
        criterion: Callable[[int, NDArray[np.int64]], bool] | None,
        prefix: str | None,
        streamer: Callable[[int, str], object] | None,
    ) -> None: ...

class Trainer:
    def __init__(
        self,
        method: str,
        keys: Mapping[str, Any],
        job: str | PathLike[str] | None,
        train_dataset: Rows | None,
        eval_dataset: Sets | None,
        compute_metrics: Callable[[NDArray[Any], NDArray[np.int64], bool | None], Mapping[str, Any]] | None,
        preprocess: Callable[[NDArray[np.float32], NDArray[np.int64]], NDArray[Any]] | None,
        rewards: Sequence[RewardCaller],
        dispatch: Callable[[str, int, int, float, float | None, Any, TrainerControl], TrainerControl],
    ) -> None: ...
    def train(self, keys: Mapping[str, Any], /) -> dict[str, Any]: ...
    def step(self, rows: Rows | None, learning_rate: float | None) -> dict[str, Any]: ...
    def evaluate(self, call: Call, /) -> dict[str, Any]: ...
    def generate(self, call: Call, /) -> list[Generation]: ...
    def predict(self, call: Call, /) -> tuple[NDArray[Any], NDArray[np.int64] | None, dict[str, Any]]: ...
    def logits(self, call: Call, /) -> list[NDArray[np.float32]]: ...
    def logprobs(self, call: Call, /) -> list[NDArray[np.float32]]: ...
    def save_model(self, folder: str | PathLike[str] | None) -> None: ...
    def save_checkpoint(self) -> Path: ...
    def report(self) -> dict[str, Any] | None: ...
    def log(self, values: Mapping[str, Any], /) -> None: ...
    def encode(self, text: str, /) -> list[int]: ...
    def decode(self, ids: Sequence[int], /) -> str: ...
    def keys(self) -> dict[str, Any]: ...
    @property
    def rank(self) -> int: ...
    @property
    def ranks(self) -> int: ...

def end_other_ranks_too(message: str, /) -> None: ...
