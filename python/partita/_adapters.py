"""Wraps a user's functions for the library, and checks what they return."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partita._native import InputError
from partita.results import EvalPrediction

Function = Callable[..., Any]
Functions = Function | Iterable[Function] | None
Ids = NDArray[np.int64]
Scores = NDArray[np.float32]


def _row_by_row(function: Function) -> Callable[[int, Ids, Scores | None], Any]:
    """A subclass of transformers' own base classes gets tensors. A function with a parameter `row` gets that too."""
    wants_tensors = any(kind.__module__.startswith("transformers.") for kind in type(function).__mro__)
    wants_row = "row" in inspect.signature(function).parameters

    def call(row: int, *arrays: NDArray[Any] | None) -> Any:
        given = [
            sys.modules["torch"].from_numpy(each) if wants_tensors and each is not None else each for each in arrays
        ]
        return function(*given, row=row) if wants_row else function(*given)

    return call


def _listed(functions: Functions) -> list[Callable[[int, Ids, Scores | None], Any]]:
    return [
        _row_by_row(each)
        for each in (functions if isinstance(functions, Iterable) else [functions])
        if each is not None
    ]


def logits_processor(functions: Functions) -> Callable[[int, Ids, Scores], Scores] | None:
    processors = _listed(functions)

    def process(row: int, input_ids: Ids, scores: Scores) -> Scores:
        for processor in processors:
            returned = processor(row, input_ids, scores)
            changed = scores if returned is None else np.ascontiguousarray(returned, np.float32)
            if changed.shape != scores.shape:
                raise ValueError(f"a logits processor returned the shape {changed.shape}, not {scores.shape}")
            scores = changed
        return scores

    return process if processors else None


def stopping_criterion(functions: Functions) -> Callable[[int, Ids], bool] | None:
    criteria = _listed(functions)

    def stops(row: int, input_ids: Ids) -> bool:
        verdicts = [np.asarray(criterion(row, input_ids, None)) for criterion in criteria]
        if any(verdict.size != 1 for verdict in verdicts):
            raise ValueError("a stopping criterion sees one sequence, and must return one truth value")
        return any(verdicts)

    return stops if criteria else None


def compute_metrics(function: Function | None) -> Callable[[NDArray[Any], Ids, bool | None], Mapping[str, Any]] | None:
    if function is None:
        return None

    def compute(predictions: NDArray[Any], label_ids: Ids, compute_result: bool | None) -> Mapping[str, Any]:
        arrays = EvalPrediction(predictions, label_ids)
        if compute_result is not None and "compute_result" not in inspect.signature(function).parameters:
            raise TypeError("with batch_eval_metrics, compute_metrics must take the argument compute_result")
        metrics = function(arrays) if compute_result is None else function(arrays, compute_result=compute_result)
        if compute_result is False:
            return {}
        if not isinstance(metrics, Mapping):
            raise TypeError(f"compute_metrics must return a dict, not {metrics!r:.80}")
        return metrics

    return compute


def preprocess_logits(function: Function | None) -> Callable[[Scores, Ids], NDArray[Any]] | None:
    if function is None:
        return None

    def preprocess(logits: Scores, labels: Ids) -> NDArray[Any]:
        kept = np.asarray(function(logits, labels))
        if kept.shape[:1] != (1,):
            raise ValueError(f"preprocess_logits_for_metrics must keep the first axis, but returned {kept.shape}")
        return np.ascontiguousarray(kept, np.float32 if kept.dtype.kind == "f" else np.int64)

    return preprocess


def streamer(function: Function | None) -> Callable[[int, str], object] | None:
    if function is None:
        return None
    if not callable(function):
        raise InputError(f"streamer is {function!r:.80}, but it must be a function that takes a piece of text")
    wants_row = not inspect.isbuiltin(function) and "row" in inspect.signature(function).parameters
    return lambda row, text: function(text, row=row) if wants_row else function(text)
