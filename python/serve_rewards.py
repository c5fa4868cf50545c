"""Runs a job's reward functions for one rank.

Standard input is a socket. Each line on it is a JSON request, and gets one line in answer:
    {"load": name}                 ->  {"name", "is_async"}  or  {"error"}
    {"start": index, "arguments"}  ->  {}
    {"call": index, "arguments"}   ->  as a RewardFunction returns it
"""

import sys
from types import SimpleNamespace
from typing import Any


def module_of(source: str) -> SimpleNamespace:
    names: dict[str, Any] = {"__name__": "partita"}
    exec(source, names)
    return SimpleNamespace(**names)


def with_state(arguments: dict[str, Any]) -> dict[str, Any]:
    return arguments | {"trainer_state": SimpleNamespace(**arguments["trainer_state"])}


def main(rewards_source: str, calls_source: str) -> None:
    rewards, calls = module_of(rewards_source), module_of(calls_source)
    callers: list[Any] = []

    def load(name: str) -> dict[str, Any]:
        try:
            callers.append(calls.RewardCaller(calls.find_reward(name, rewards.built_in), with_state))
        except (Exception, SystemExit) as error:
            return {"error": calls.describe_failure(error)}
        return {"name": callers[-1].name, "is_async": callers[-1].is_async}

    def answer(request: dict[str, Any]) -> Any:
        if "load" in request:
            return load(request["load"])
        if "start" in request:
            return callers[request["start"]].start(request["arguments"]) or {}
        return callers[request["call"]].call(request["arguments"])

    sys.modules["__main__"].serve(answer)
