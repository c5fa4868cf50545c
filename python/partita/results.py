"""What a Trainer returns, shaped as transformers shapes it."""

from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray


class EvalPrediction(NamedTuple):
    """`predictions` holds generated ids [rows, length], or else logits [rows, length, vocabulary]."""

    predictions: NDArray[Any]
    label_ids: NDArray[np.int64]


class PredictionOutput(NamedTuple):
    predictions: NDArray[Any]
    label_ids: NDArray[np.int64] | None
    metrics: dict[str, Any]


class TrainOutput(NamedTuple):
    global_step: int
    training_loss: float
    metrics: dict[str, Any]


class Generation(TypedDict, total=False):
    """A line of predictions.jsonl."""

    index: int
    input: str
    reference: str | list[str]
    prediction: str
    finish_reason: str
    score: float
    token_ids: list[int]
    logprobs: list[float]
    sequences: list["Generation"]
