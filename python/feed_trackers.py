"""Passes a run's log on to wandb and MLflow, under the names that transformers' Trainer uses.

Standard input is a socket. Each line on it is {"start": ...}, {"log": ...} or {"finish": ...}, and is answered at once
with {"failures", "is_busy"}. Each client works on a thread of its own, so neither holds up the job or the other.
"""

import json
import os
import queue
import re
import sys
import threading
import time
from typing import Any

Values = dict[str, Any]


class Wandb:
    def __init__(self, name: str | None, config: Values) -> None:
        import wandb

        self.run = wandb.init(project=os.environ.get("WANDB_PROJECT", "huggingface"), name=name, config=config)
        self.run.define_metric("train/global_step")
        self.run.define_metric("*", step_metric="train/global_step")

    def log(self, step: int, values: Values) -> None:
        def name_of(key: str) -> str:
            return key.replace("_", "/", 1) if key.startswith(("eval_", "test_")) else f"train/{key}"

        self.run.log({name_of(key): value for key, value in values.items()} | {"train/global_step": step})

    def finish(self, has_failed: bool) -> None:
        self.run.finish(exit_code=int(has_failed))


class Mlflow:
    LONGEST_VALUE = 6000

    def __init__(self, name: str | None, config: Values) -> None:
        import mlflow

        self.client = mlflow
        run = mlflow.start_run(run_name=name, tags=json.loads(os.environ.get("MLFLOW_TAGS", "{}")))
        # A run that MLFLOW_RUN_ID resumes cannot change its parameters.
        new = {self.name_of(key): value for key, value in config.items() if self.name_of(key) not in run.data.params}
        mlflow.log_params({key: str(value)[: self.LONGEST_VALUE] for key, value in new.items()})

    @staticmethod
    def name_of(key: str) -> str:
        return re.sub(r"[^\w\-. :/]", "_", key)

    def log(self, step: int, values: Values) -> None:
        self.client.log_metrics({self.name_of(key): value for key, value in values.items()}, step=step)

    def finish(self, has_failed: bool) -> None:
        self.client.end_run("FAILED" if has_failed else "FINISHED")


class Feeder(threading.Thread):
    def __init__(self, tracker: str, failures: "queue.SimpleQueue[str]") -> None:
        super().__init__(daemon=True)
        self.tracker, self.failures = tracker, failures
        self.requests: queue.SimpleQueue[Values] = queue.SimpleQueue()

    def run(self) -> None:
        try:
            client = (Wandb if self.tracker == "wandb" else Mlflow)(**self.requests.get()["start"])
            while "log" in (request := self.requests.get()):
                values = {key: value for key, value in request["log"].items() if key != "step" and value is not None}
                client.log(request["log"]["step"], values)
            client.finish(**request["finish"])
        except ModuleNotFoundError as error:
            self.failures.put(f"{self.tracker}: {sys.executable} lacks {error.name}; install it with pip")
        except BaseException as error:
            cause = sys.modules["__main__"].without_secrets(" ".join(str(error).split()) or repr(error))
            self.failures.put(f"{self.tracker}: {cause[:600]}")


def main(*trackers: str) -> None:
    sys.argv[:] = ["partita"]  # wandb records the command line, which holds this script
    failures: queue.SimpleQueue[str] = queue.SimpleQueue()
    feeders = [Feeder(tracker, failures) for tracker in trackers]
    for feeder in feeders:
        feeder.start()

    def answer(request: Values) -> Values:
        for feeder in filter(Feeder.is_alive, feeders):
            feeder.requests.put(request)
        if "finish" in request:
            time.sleep(0.05)  # the job asks again until they are done
        is_busy = any(feeder.is_alive() for feeder in feeders)
        return {"failures": [failures.get() for _ in range(failures.qsize())], "is_busy": is_busy}

    sys.modules["__main__"].serve(answer)
