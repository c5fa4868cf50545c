"""The reward functions of configs/grpo.yaml. `answer` is a column of the rows, which ends in #### and the number."""

import re
from typing import Any

Conversation = list[dict[str, str]]
ANSWER = re.compile(r"The answer is \$?(-?[\d,]*\d)")


def has_format(completions: list[Conversation], **_: Any) -> list[float]:
    return [float(bool(ANSWER.match(turns[0]["content"]))) for turns in completions]


def is_correct(completions: list[Conversation], answer: list[str], **_: Any) -> list[float]:
    found = [ANSWER.match(turns[0]["content"]) for turns in completions]
    return [float(bool(each and right.endswith(f"#### {each[1]}"))) for each, right in zip(found, answer, strict=True)]
