"""Calls reward functions as TRL does, and gives their results in the form of RewardFunction in partita/types.h.

The program embeds this file, so it imports nothing of the package.
"""

import asyncio
import functools
import importlib
import inspect
import json
import math
import os
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

Function = Callable[..., Any]
Arguments = dict[str, Any]


def find_reward(name: str, built_in: Callable[[str], Function | None]) -> Function:
    """A built-in one, or module.function, where the module may lie in the working directory."""
    if function := built_in(name):
        return function
    module, _, own_name = name.rpartition(".")
    if not module or "/" in name:
        raise ValueError(
            "it must be module.function, or one of accuracy_reward, reasoning_accuracy_reward, think_format_reward and "
            "get_soft_overlong_punishment; a reward model needs a function that calls it"
        )
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    found: Function = getattr(importlib.import_module(module), own_name)
    return found


def describe_failure(error: BaseException) -> str:
    """With the place that raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if os.path.isfile(frame.filename)]
    own = [frame for frame in frames if not frame.filename.endswith("_reward_calls.py")]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error!s:.600}{place}".encode(errors="backslashreplace").decode()


@functools.cache
def _background_loop() -> asyncio.AbstractEventLoop:
    """One loop for all calls, since a client that a function keeps is bound to the loop that it first ran on."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _in_background(awaitable: Any) -> "Future[Any]":
    async def result() -> Any:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(result(), _background_loop())


def _plain_reward(value: Any) -> float | str | None:
    """JSON has no NaN, so what is no finite number goes as its text, to be refused with its row."""
    if value is None:
        return None
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        number = math.nan
    return number if math.isfinite(number) else f"{value!r:.80}"


class RewardCaller:
    """`adapt` turns a call's arguments from plain values into those that the function gets."""

    def __init__(self, function: Function, adapt: Callable[[Arguments], Arguments]) -> None:
        if not callable(function) or hasattr(function, "state_dict"):
            raise ValueError(f"{function!r:.80} is no function; a reward model needs a function that calls it")
        inner = function
        while isinstance(inner, functools.partial):
            inner = inner.func
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self.is_async = inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__)
        self._function = function
        self._adapt = adapt
        self._started: Callable[[], Arguments] | None = None

    def start(self, arguments: Arguments) -> None:
        """An async function then runs beside the others, until `call` waits for it."""
        self._started = self._begin(arguments)

    def call(self, arguments: Arguments) -> Arguments:
        finish, self._started = self._started or self._begin(arguments), None
        return finish()

    def _begin(self, arguments: Arguments) -> Callable[[], Arguments]:
        metrics: dict[str, list[float | str | None]] = {}
        extra: dict[str, list[Any]] = {}
        loggers = {
            "log_metric": lambda name, value: metrics.setdefault(str(name), []).append(_plain_reward(value)),
            "log_extra": lambda name, values: extra.setdefault(str(name), []).extend(values),
        }
        outcome: Future[Any] = Future()
        try:
            returned = self._function(**self._adapt(arguments) | loggers)
            if inspect.isawaitable(returned):
                outcome = _in_background(returned)
            else:
                outcome.set_result(returned)
        except (Exception, SystemExit) as error:
            outcome.set_exception(error)

        def finish() -> Arguments:
            try:
                values = outcome.result()
                is_list = hasattr(values, "__iter__") and not isinstance(values, str | bytes | Mapping)
                return {
                    "rewards": [_plain_reward(value) for value in values] if is_list else f"{values!r:.80}",
                    "metrics": metrics,
                    "extra": json.loads(json.dumps(extra, default=str), parse_constant=str),
                }
            except (Exception, SystemExit) as error:
                return {"error": describe_failure(error)}

        return finish
