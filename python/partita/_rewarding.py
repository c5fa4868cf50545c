"""A script's reward functions, which get its rows' own objects and not the library's copies of them."""

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from partita import rewards
from partita._native import InputError
from partita._reward_calls import RewardCaller, describe_failure, find_reward
from partita._rows import Rows
from partita.callbacks import TrainerState

RewardFunctions = str | Callable[..., Any] | Iterable[str | Callable[..., Any]]

_PLACE = "partita_row"  # the column that leads back to a row
_traced: "weakref.WeakValueDictionary[int, TracedRows]" = weakref.WeakValueDictionary()


class TracedRows:
    """Rows that each say where they are."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        _traced[id(self)] = self

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        row = self.rows[index]
        is_prompt = isinstance(row, Mapping) and "token_weights" not in row
        return {**row, _PLACE: [id(self), index]} if is_prompt else row


def _with_own_columns(arguments: dict[str, Any]) -> dict[str, Any]:
    places = arguments.pop(_PLACE, None) or [None]
    if None in places:
        return arguments
    rows = {(key, index): _traced[key].rows[index] for key, index in set(map(tuple, places))}
    own = [rows[key, index] for key, index in places]
    columns = arguments.keys() - {"prompts", "completions", "completion_ids", "trainer_state"}
    return arguments | {name: [row.get(name) for row in own] for name in columns}


def reward_callers(functions: RewardFunctions | None, state: TrainerState) -> list[RewardCaller]:
    def adapt(arguments: dict[str, Any]) -> dict[str, Any]:
        return _with_own_columns(arguments) | {
            "trainer_state": dataclasses.replace(state, **arguments["trainer_state"])
        }

    callers = []
    for each in [functions] if isinstance(functions, str) or callable(functions) else functions or []:
        try:
            callers.append(RewardCaller(find_reward(each, rewards.built_in) if isinstance(each, str) else each, adapt))
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"reward_funcs has {each!r:.80}, which cannot be used: {describe_failure(error)}"
            ) from error
    return callers
