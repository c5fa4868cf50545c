"""What counts as a data set."""

from collections.abc import Mapping
from typing import Any, Protocol

from partita._native import InputError


class Rows(Protocol):
    """Each row is a dict with a data file's columns, a text, a list of messages, or a list of token ids."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


def as_rows(rows: Any, name: str) -> Rows | None:
    if rows is None:
        return None
    if isinstance(rows, Mapping):
        raise InputError(f"{name} is a dict, with the keys {list(rows)[:8]}, but it must be a sequence of rows")
    if isinstance(rows, str | bytes) or not hasattr(rows, "__iter__") and not hasattr(rows, "__getitem__"):
        raise InputError(f"{name} is {rows!r:.80}, but it must be a sequence of rows; a file is named by its own key")
    if hasattr(rows, "iloc"):  # pandas, whose [] takes a column or a label
        rows = rows.to_dict("records") if hasattr(rows, "columns") else list(rows)
    indexed: Rows = rows if hasattr(rows, "__len__") and hasattr(rows, "__getitem__") else list(rows)
    return indexed


def as_inputs(inputs: Any) -> Rows | None:
    """As as_rows, but one text or one conversation is a row by itself."""
    first = inputs[0] if isinstance(inputs, list | tuple) and inputs else None
    is_conversation = isinstance(first, Mapping) and "role" in first and "content" in first
    return as_rows([inputs] if isinstance(inputs, str) or is_conversation else inputs, "inputs")
