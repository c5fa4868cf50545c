"""What counts as a data set."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from partita._native import InputError


class Rows(Protocol):
    """Each row is a dict with a data file's columns, a text, a list of messages, or a list of token ids."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


Sets = Rows | Mapping[str, Rows]
Formatter = Callable[[Any], str]


def as_rows(rows: Any, name: str, formatter: Formatter | None = None) -> Rows | None:
    """`formatter` is TRL's formatting_func, which makes a text of each row that is not tokenized."""
    if rows is None:
        return None
    if isinstance(rows, Mapping):
        raise InputError(f"{name} is a dict, with the keys {list(rows)[:8]}, but it must be a sequence of rows")
    if isinstance(rows, str | bytes) or not hasattr(rows, "__iter__") and not hasattr(rows, "__getitem__"):
        raise InputError(f"{name} is {rows!r:.80}, but it must be a sequence of rows; a file is named by its own key")
    if hasattr(rows, "iloc"):  # pandas, whose [] takes a column or a label
        rows = rows.to_dict("records") if hasattr(rows, "columns") else list(rows)
    indexed: Rows = rows if hasattr(rows, "__len__") and hasattr(rows, "__getitem__") else list(rows)
    if formatter is None:
        return indexed
    return [_formatted(indexed[index], formatter) for index in range(len(indexed))]


def _formatted(row: Any, formatter: Formatter) -> Any:
    if isinstance(row, Mapping) and "input_ids" in row:
        return row
    text = formatter(row)
    if not isinstance(text, str):
        raise InputError(f"formatting_func returned {text!r:.80}, but it must return one text for one row")
    return {"text": text}


def as_sets(sets: Any, name: str, formatter: Formatter | None = None) -> Sets | None:
    """As as_rows, or a dict of such. Those must have dicts for rows, or they could not be told from columns."""
    if not isinstance(sets, Mapping):
        return as_rows(sets, name, formatter)
    named = {}
    for key, value in sets.items():
        rows = as_rows(value, f"{name}[{key!r}]", formatter)
        if rows is not None and len(rows) > 0 and isinstance(rows[0], Mapping) and str(key):
            named[str(key)] = rows
    if not named or len(named) < len(sets):
        raise InputError(
            f"{name} is a dict, with the keys {list(sets)[:8]}, but it must be a sequence of rows, or give names to "
            "sequences of dicts"
        )
    return named


def as_inputs(inputs: Any) -> Rows | None:
    """As as_rows, but one text or one conversation is a row by itself."""
    first = inputs[0] if isinstance(inputs, list | tuple) and inputs else None
    is_conversation = isinstance(first, Mapping) and "role" in first and "content" in first
    return as_rows([inputs] if isinstance(inputs, str) or is_conversation else inputs, "inputs")
