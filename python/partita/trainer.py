"""The Trainer."""

import atexit
import math
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from partita import _adapters, _native
from partita._adapters import Functions
from partita._arguments import job_and_keys, method_of, peft_keys
from partita._rewarding import RewardFunctions, TracedRows, reward_callers
from partita._rows import Formatter, Rows, Sets, as_inputs, as_rows, as_sets
from partita.callbacks import Arguments, Dispatcher, TrainerState
from partita.results import EvalPrediction, Generation, PredictionOutput, TrainOutput

_Result = TypeVar("_Result")
_Metrics = Callable[[EvalPrediction], Mapping[str, Any]]
_BatchMetrics = Callable[[EvalPrediction, bool], Mapping[str, Any] | None]
_trainers: "weakref.WeakSet[Trainer]" = weakref.WeakSet()


class Trainer:
    """One model, sharded over the ranks. Every rank makes the same calls with the same data, and gets the same results.

    `job` is a YAML or JSON file of keys, or else the `model`: a name or a folder. `args` is transformers' or TRL's
    argument object, and beats the file. Keyword arguments are keys too (`partita keys` lists them), and beat both.
    `peft_config` is PEFT's LoraConfig, or a dict of its fields.
    The job and its data are checked at once, and the first call that needs the weights reads them.
    """

    _method = "train"

    def __init__(
        self,
        job: str | PathLike[str] | None = None,
        /,
        args: object = None,
        *,
        model: str | PathLike[str] | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Sets | None = None,
        formatting_func: Formatter | None = None,
        compute_metrics: _Metrics | _BatchMetrics | None = None,
        preprocess_logits_for_metrics: Callable[[NDArray[np.float32], NDArray[np.int64]], ArrayLike] | None = None,
        callbacks: Iterable[object] | None = None,
        peft_config: object = None,
        reward_funcs: RewardFunctions | None = None,
        **keys: Any,
    ) -> None:
        job, keys = job_and_keys(job, model, args, keys | peft_keys(peft_config))
        method = method_of(args) or self._method
        if self._method not in (method, "train"):
            raise _native.InputError(f"args is a {type(args).__name__}, which is not for a {type(self).__name__}")
        self._method = method
        self._formatter = formatting_func
        self._dispatcher = Dispatcher(callbacks or [], weakref.ref(self))
        rewards = reward_callers(reward_funcs, self.state)
        self._traces_rows = bool(rewards)
        # The library only borrows these.
        self._borrowed = (
            self._traced(as_rows(train_dataset, "train_dataset", formatting_func)),
            self._traced(as_sets(eval_dataset, "eval_dataset", formatting_func)),
            _adapters.compute_metrics(compute_metrics),
            _adapters.preprocess_logits(preprocess_logits_for_metrics),
            rewards,
        )
        self._handle: _native.Trainer | None = _native.Trainer(method, keys, job, *self._borrowed, self._dispatcher)
        self.rank: int = self._handle.rank
        self.world_size: int = self._handle.ranks
        _trainers.add(self)
        self._dispatcher.start()

    def train(self, resume_from_checkpoint: bool | str | PathLike[str] | None = None, **keys: Any) -> TrainOutput:
        """Trains to the last step, or until a callback stops it, and leaves the model in output_dir."""
        metrics = self._library.train(keys | {"resume_from_checkpoint": resume_from_checkpoint or None})
        return TrainOutput(metrics["step"], metrics.get("train_loss", math.nan), metrics)

    def step(self, rows: Rows | None = None, *, learning_rate: float | None = None) -> dict[str, Any]:
        """One optimizer step on `rows`, which the ranks share out, or else on the training data's next rows.

        Returns its step, loss, grad_norm and learning_rate. It neither evaluates nor saves. If the rows have
        `token_weights` beside their labels, the loss is minus the sum of each weight times its label's log-probability.
        """
        return self._library.step(self._traced(as_rows(rows, "rows", self._formatter)), learning_rate)

    def evaluate(
        self,
        eval_dataset: Sets | None = None,
        *,
        metric_key_prefix: str | None = None,
        logits_processor: Functions = None,
        stopping_criteria: Functions = None,
        **keys: Any,
    ) -> dict[str, Any]:
        """The loss, with predict_with_generate the text metrics, and those of compute_metrics."""
        rows = self._traced(as_sets(eval_dataset, "eval_dataset", self._formatter))
        return _call(self._library.evaluate, rows, keys, logits_processor, stopping_criteria, metric_key_prefix)

    def predict(
        self,
        test_dataset: Rows | None = None,
        *,
        metric_key_prefix: str | None = None,
        logits_processor: Functions = None,
        stopping_criteria: Functions = None,
        **keys: Any,
    ) -> PredictionOutput:
        """Generated ids with predict_with_generate, and otherwise logits. Metrics start with test_."""
        rows = as_rows(test_dataset, "test_dataset", self._formatter)
        arrays = _call(self._library.predict, rows, keys, logits_processor, stopping_criteria, metric_key_prefix)
        return PredictionOutput(*arrays)

    def generate(
        self,
        inputs: Rows,
        *,
        logits_processor: Functions = None,
        stopping_criteria: Functions = None,
        streamer: Callable[..., object] | None = None,
        **keys: Any,
    ) -> list[Generation]:
        """For each text, conversation, row or list of ids, the object of predictions.jsonl.

        Samples follow from the job's `seed` and the number of steps taken, or from a `seed` given here alone.
        `streamer` is called with each new piece of text, and with `row` if it has that parameter.
        """
        rows = as_inputs(inputs)
        return _call(self._library.generate, rows, keys, logits_processor, stopping_criteria, streamer=streamer)

    def logits(self, inputs: Rows, **keys: Any) -> list[NDArray[np.float32]]:
        """For each row, [length, vocabulary]: after each token, or with an encoder, for each label."""
        return _call(self._library.logits, as_inputs(inputs), keys)

    def logprobs(self, inputs: Rows, **keys: Any) -> list[NDArray[np.float32]]:
        """For each row, the log-probability of each label that counts, at `temperature` if that is set."""
        return _call(self._library.logprobs, as_inputs(inputs), keys)

    def loglikelihood(self, inputs: Rows, **keys: Any) -> list[tuple[float, bool]]:
        """For each row, the log-probability of all its labels, and whether greedy search would choose each of them."""
        return _call(self._library.loglikelihood, as_inputs(inputs), keys)

    def save_model(self, output_dir: str | PathLike[str] | None = None) -> None:
        """Writes a folder that from_pretrained opens."""
        self._library.save_model(output_dir)

    def save_checkpoint(self) -> Path:
        """Writes the state from which training resumes, in output_dir, and returns its folder."""
        return self._library.save_checkpoint()

    def report(self) -> dict[str, Any] | None:
        """The counts of report.json so far, once the weights are read."""
        return self._library.report()

    # A rank may call the rest alone.

    def log(self, logs: Mapping[str, Any]) -> None:
        """Rank 0's values become a line of log.jsonl, and reach the trackers and the report."""
        self._library.log(logs)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return self._library.encode(text) if add_special_tokens else self._library.encode_plain(text)

    def apply_chat_template(self, messages: Sequence[Mapping[str, Any]], add_generation_prompt: bool = True) -> str:
        """Without a generation prompt, the text stops where the last message's content does."""
        return self._library.apply_chat_template(messages, add_generation_prompt)

    def describe_model(self) -> dict[str, Any]:
        """What a caller needs to make prompts itself, such as max_length, eos_token_id and the chat_template."""
        return self._library.describe_model()

    def decode(self, token_ids: ArrayLike) -> str:
        """Special tokens and -100 are left out."""
        return self._library.decode(np.asarray(token_ids).tolist())

    def add_callback(self, callback: object) -> None:
        self._dispatcher.add(callback)

    def is_world_process_zero(self) -> bool:
        return self.rank == 0

    def is_local_process_zero(self) -> bool:
        return self.state.is_local_process_zero

    @property
    def args(self) -> Arguments:
        return Arguments(**self._library.keys())

    @property
    def state(self) -> TrainerState:
        return self._dispatcher.state

    def close(self) -> None:
        """Frees the model's memory, as dropping the Trainer does."""
        self._handle = None

    def _traced(self, rows: Any) -> Any:
        if rows is None or not self._traces_rows:
            return rows
        return {name: TracedRows(each) for name, each in rows.items()} if isinstance(rows, dict) else TracedRows(rows)

    @property
    def _library(self) -> _native.Trainer:
        if self._handle is None:
            raise RuntimeError("this Trainer is closed")
        return self._handle


class SFTTrainer(Trainer):
    """A Trainer with the keys and defaults of TRL's SFTTrainer, as `partita sft` has them."""

    _method = "sft"


class DPOTrainer(Trainer):
    """A Trainer with the keys and defaults of TRL's DPOTrainer, as `partita dpo` has them."""

    _method = "dpo"

    def __init__(
        self,
        job: str | PathLike[str] | None = None,
        /,
        ref_model: str | PathLike[str] | None = None,
        args: object = None,
        **keys: Any,
    ) -> None:
        super().__init__(job, args, ref_model=ref_model, **keys)


class GRPOTrainer(Trainer):
    """A Trainer with the keys and defaults of TRL's GRPOTrainer, as `partita grpo` has them.

    Each of `reward_funcs` is a function with TRL's signature, plain or async, or a name as the command takes it.
    """

    _method = "grpo"

    def __init__(
        self,
        job: str | PathLike[str] | None = None,
        /,
        reward_funcs: RewardFunctions | None = None,
        args: object = None,
        train_dataset: Rows | None = None,
        **keys: Any,
    ) -> None:
        super().__init__(job, args, reward_funcs=reward_funcs, train_dataset=train_dataset, **keys)


def _call(
    method: Callable[[_native.Call], _Result],
    rows: Sets | None,
    keys: Mapping[str, Any],
    processors: Functions = None,
    criteria: Functions = None,
    prefix: str | None = None,
    streamer: Callable[..., object] | None = None,
) -> _Result:
    processor, criterion = _adapters.logits_processor(processors), _adapters.stopping_criterion(criteria)
    on_text = _adapters.streamer(streamer)
    return method(_native.Call(rows, keys, processor, criterion, prefix, on_text))


@atexit.register
def _close_all() -> None:
    """Gathers must end before MPI and CUDA do."""
    for trainer in list(_trainers):
        trainer.close()
