"""Reward functions for GRPO, under the names and with the results of TRL's.

The program embeds this file, so it imports nothing of the package. A completion is a text, or a list of one turn.
"""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

Completion = str | Sequence[dict[str, str]]
LogExtra = Callable[[str, list[Any]], None]
Reward = Callable[..., Sequence[float | None]]


def _text_of(completion: Completion) -> str:
    return completion if isinstance(completion, str) else completion[0]["content"]


def _named(name: str, function: Reward) -> Reward:
    function.__name__ = name
    return function


def _math_verify() -> Any:
    try:
        import math_verify
    except ImportError as error:
        raise ImportError("checking a maths answer needs the math-verify package; pip install math-verify") from error
    return math_verify


def _grade(solution: object, answer: str) -> tuple[float | None, str, str]:
    """The reward, and both values as they were parsed. A solution that cannot be parsed gives no reward."""
    checker = _math_verify()
    # Its time limits are alarms, which only the main thread gets.
    parsing, comparing = (10, 5) if threading.current_thread() is threading.main_thread() else (None, None)
    expected = checker.parse(str(solution), parsing_timeout=parsing)
    if not expected:
        return None, "[unparseable]", "[skipped]"
    latex = checker.LatexExtractionConfig(
        normalization_config=checker.LatexNormalizationConfig(units=True),
        boxed_match_priority=0,
        try_extract_without_anchor=False,
    )
    found = checker.parse(answer, extraction_config=[latex], extraction_mode="first_match", parsing_timeout=parsing)
    is_right = checker.verify(expected, found, timeout_seconds=comparing)
    return float(is_right), str(expected), str(found) if found else "[unparseable]"


def _grade_all(
    answers: Sequence[str | None], solutions: Sequence[object], log_extra: LogExtra | None
) -> list[float | None]:
    unfinished = (0.0, "[incomplete reasoning]", "[incomplete reasoning]")
    grades = [
        unfinished if answer is None else _grade(solution, answer)
        for answer, solution in zip(answers, solutions, strict=True)
    ]
    if log_extra:
        log_extra("solution", list(solutions))
        log_extra("gold_parsed", [grade[1] for grade in grades])
        log_extra("answer_parsed", [grade[2] for grade in grades])
    return [grade[0] for grade in grades]


def accuracy_reward(
    completions: Sequence[Completion], solution: Sequence[object], log_extra: LogExtra | None = None, **_: Any
) -> list[float | None]:
    """1 if the answer equals the row's `solution` as mathematics, and otherwise 0."""
    return _grade_all([_text_of(completion) for completion in completions], solution, log_extra)


def reasoning_accuracy_reward(
    completions: Sequence[Completion],
    solution: Sequence[object],
    reasoning_delimiters: Sequence[str] | None = None,
    log_extra: LogExtra | None = None,
    **_: Any,
) -> list[float | None]:
    """The same for what follows the reasoning. A completion whose reasoning does not end gets 0."""

    def answer_of(text: str) -> str | None:
        ends = [end for end in reasoning_delimiters or ["</think>"] if end in text]
        return text.rpartition(ends[0])[2] if ends else None

    return _grade_all([answer_of(_text_of(completion)) for completion in completions], solution, log_extra)


def think_format_reward(completions: Sequence[Completion], **_: Any) -> list[float]:
    """1 if the completion opens with its only <think>, and closes that."""
    texts = map(_text_of, completions)
    return [float(text.startswith("<think>") and text.count("<think>") == 1 and "</think>" in text) for text in texts]


def get_soft_overlong_punishment(max_completion_len: int, soft_punish_cache: int) -> Reward:
    """Falls from 0 to -1 over the last `soft_punish_cache` tokens up to `max_completion_len`."""

    def reward(completion_ids: Sequence[Sequence[int]], **_: Any) -> list[float]:
        spare = [max_completion_len - soft_punish_cache - len(ids) for ids in completion_ids]
        return [0.0 if room >= 0 else -1.0 if -room > soft_punish_cache else room / soft_punish_cache for room in spare]

    return _named("soft_overlong_punishment_reward", reward)


def get_repetition_penalty_reward(ngram_size: int = 3, max_penalty: float = -1.0) -> Reward:
    """`max_penalty` times the share of a completion's n-grams that repeat an earlier one."""
    if max_penalty > 0:
        raise ValueError(f"max_penalty is {max_penalty}, but it cannot be above 0")

    def penalty_of(ids: Sequence[int]) -> float:
        ngrams = [tuple(ids[first : first + ngram_size]) for first in range(len(ids) - ngram_size + 1)]
        repeats = len(ngrams) - len(set(ngrams))
        return max_penalty * repeats / len(ngrams) if repeats else 0.0

    return _named("repetition_penalty_reward", lambda completion_ids, **_: [penalty_of(ids) for ids in completion_ids])


def get_cosine_scaled_reward(
    max_len: int,
    min_value_wrong: float = -1.0,
    max_value_wrong: float = -0.5,
    min_value_correct: float = 0.5,
    max_value_correct: float = 1.0,
) -> Reward:
    """As accuracy_reward, but a right answer earns more if it is short, and a wrong one loses less if it is long."""

    def scaled(is_right: float, length: int) -> float:
        short, long = (max_value_correct, min_value_correct) if is_right else (min_value_wrong, max_value_wrong)
        return long + (short - long) * (1 + math.cos(math.pi * min(length / max_len, 1))) / 2

    def reward(
        completions: Sequence[Completion], solution: Sequence[object], completion_ids: Sequence[Sequence[int]], **_: Any
    ) -> list[float | None]:
        grades = zip(accuracy_reward(completions, solution), completion_ids, strict=True)
        return [None if grade is None else scaled(grade, len(ids)) for grade, ids in grades]

    return _named("cosine_scaled_reward", reward)


def built_in(name: str) -> Reward | None:
    """The function that `reward_funcs` means by this name, if any. It raises ImportError if that cannot run."""
    if name.endswith("accuracy_reward") and "." not in name:
        _math_verify()
    known: dict[str, Reward] = {
        "accuracy_reward": accuracy_reward,
        "reasoning_accuracy_reward": reasoning_accuracy_reward,
        "think_format_reward": think_format_reward,
        "get_soft_overlong_punishment": get_soft_overlong_punishment(1280, 256),
    }
    return known.get(name)
