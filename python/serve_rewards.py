"""Runs a job's reward functions for one rank.

Standard input is a socket. Each line on it is a JSON request, and gets one line in answer:
    {"load": name}                 ->  {"name", "is_async"}  or  {"error"}
    {"start": index, "arguments"}  ->  {}
    {"call": index, "arguments"}   ->  as a RewardFunction returns it
"""

import contextlib
import json
import os
import signal
import socket
import sys
from types import SimpleNamespace
from typing import Any, NoReturn


def module_of(source: str) -> SimpleNamespace:
    names: dict[str, Any] = {"__name__": "partita"}
    exec(source, names)
    return SimpleNamespace(**names)


def with_state(arguments: dict[str, Any]) -> dict[str, Any]:
    return arguments | {"trainer_state": SimpleNamespace(**arguments["trainer_state"])}


def serve(channel: socket.socket, rewards: SimpleNamespace, calls: SimpleNamespace) -> None:
    callers: list[Any] = []

    def load(name: str) -> dict[str, Any]:
        try:
            callers.append(calls.RewardCaller(calls.find_reward(name, rewards.built_in), with_state))
        except (Exception, SystemExit) as error:
            return {"error": calls.describe_failure(error)}
        return {"name": callers[-1].name, "is_async": callers[-1].is_async}

    for line in channel.makefile("rb"):
        request = json.loads(line)
        if "load" in request:
            answer = load(request["load"])
        elif "start" in request:
            answer = callers[request["start"]].start(request["arguments"]) or {}
        else:
            answer = callers[request["call"]].call(request["arguments"])
        sys.stderr.flush()
        channel.sendall(json.dumps(answer, ensure_ascii=False).encode(errors="replace") + b"\n")


def main(rewards_source: str, calls_source: str) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # the job decides when it ends, and may first take a checkpoint
    # A function, or a program that it runs, must not read or write the socket.
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with contextlib.suppress(ConnectionError):
        serve(channel, module_of(rewards_source), module_of(calls_source))
    os._exit(0)  # nobody is left to read a result
