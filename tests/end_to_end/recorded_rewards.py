"""Reward functions for the tests of GRPO. They need no package, so that a job's Python starts quickly."""

import asyncio
import json
import os
import time
from pathlib import Path


def record(completion_ids, number, records, trainer_state, **_):
    """Keeps the completions in the folder that the rows name, for TRL to train on. It rewards even ids."""
    with Path(records[0], f"{os.getpid()}.jsonl").open("a") as file:
        for row, ids in zip(number, completion_ids, strict=True):
            file.write(json.dumps({"step": trainer_state.global_step, "number": row, "ids": ids}) + "\n")
    return even_ids(completion_ids)


def even_ids(completion_ids, **_):
    return [sum(token % 2 == 0 for token in ids) / len(ids) for ids in completion_ids]


async def letters(completions, number, log_metric, **_):
    """It does not apply to every third row."""
    await asyncio.sleep(0)
    log_metric("calls", 1)
    texts = [each if isinstance(each, str) else each[0]["content"] for each in completions]
    return [None if row % 3 == 1 else text.count("e") for row, text in zip(number, texts, strict=True)]


def faulty(number, fault, **_):
    """It fails as a row's `fault` says."""
    if "raise" in fault:
        raise KeyError("no such answer")
    if "exit" in fault:
        os._exit(3)
    if "sleep" in fault:
        time.sleep(10**6)
    while "spin" in fault:
        pass
    values = [float("nan") if each == "nan" else place % 2 for place, each in enumerate(fault)]
    return values[1:] if "length" in fault else values
