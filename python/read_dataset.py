"""Returns rows as JSON Lines, from a Parquet file or a data set of the datasets package, or that set's splits."""

import json
import math
from collections.abc import Iterable
from itertools import islice
from typing import Any


def plain(value: Any) -> Any:
    """pandas writes a missing value as NaN, which JSON lacks."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_lines(rows: Iterable[Any], most: str) -> bytes:
    return b"".join(json.dumps(plain(row), default=str).encode() + b"\n" for row in islice(rows, int(most)))


def read_parquet(path: str, most: str) -> bytes:
    from pyarrow.parquet import ParquetFile

    return as_lines((row for batch in ParquetFile(path).iter_batches(1024) for row in batch.to_pylist()), most)


def load(name: str, config: str, cache_dir: str) -> Any:
    import datasets

    datasets.disable_progress_bars()
    return datasets.load_dataset(name, config or None, cache_dir=cache_dir or None)


def read_split(name: str, config: str, cache_dir: str, split: str, most: str) -> bytes:
    splits = load(name, config, cache_dir)
    if split not in splits:
        raise ValueError(f"it has only the splits {', '.join(splits)}; pass {split}_file")
    return as_lines(splits[split], most)


def main(action: str, *arguments: str) -> bytes:
    if action == "splits":
        return json.dumps(list(load(*arguments))).encode()
    return read_parquet(*arguments) if action == "parquet" else read_split(*arguments)
