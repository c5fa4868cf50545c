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


def mix(parts: list[dict[str, Any]], test_size: float, seed: int, cache_dir: str | None) -> Any:
    """As TRL's get_dataset. With fractions, it is the largest mixture of those shares that repeats no row."""
    import datasets

    sets = []
    for part in parts:
        arguments = {key: part.get(key) for key in ("path", "name", "data_dir", "data_files")}
        rows = datasets.load_dataset(**arguments, split=part.get("split") or "train", cache_dir=cache_dir)
        sets.append(rows.select_columns(part["columns"]) if part.get("columns") else rows)
    if fractions := [part["fraction"] for part in parts if part.get("fraction") is not None]:
        if len(fractions) < len(parts) or not any(fractions):
            raise ValueError("give a fraction to every data set or to none, and not 0 to all")
        shares = [(rows, fraction / sum(fractions)) for rows, fraction in zip(sets, fractions, strict=True)]
        total = min(len(rows) / share for rows, share in shares if share > 0)
        sets = [rows.select(range(round(share * total))) for rows, share in shares]
    whole = datasets.concatenate_datasets(sets)
    if not test_size:
        return {"train": whole}
    return whole.train_test_split(test_size=int(test_size) if test_size >= 1 else test_size, seed=seed)


def load(description: str, cache_dir: str) -> Any:
    import datasets

    datasets.disable_progress_bars()
    named = json.loads(description)
    if "parts" in named:
        return mix(**named, cache_dir=cache_dir or None)
    return datasets.load_dataset(named["path"], named["name"] or None, cache_dir=cache_dir or None)


def read_split(description: str, cache_dir: str, split: str, file_key: str, most: str) -> bytes:
    splits = load(description, cache_dir)
    if split not in splits:
        raise ValueError(f"it has only the splits {', '.join(splits)}; pass {file_key}")
    return as_lines(splits[split], most)


def main(action: str, *arguments: str) -> bytes:
    if action == "splits":
        return json.dumps(list(load(*arguments))).encode()
    return read_parquet(*arguments) if action == "parquet" else read_split(*arguments)
