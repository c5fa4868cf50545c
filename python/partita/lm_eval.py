"""The model `partita` for lm-evaluation-harness, which importing this registers.

Every rank gives the harness all the requests, and Partita shares them out. To the harness, each rank is the only one.
"""

import json
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lm_eval.models  # the harness finds its own models only while none is registered
import numpy as np
from huggingface_hub import hf_hub_download
from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
from lm_eval.tasks import TaskManager
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from partita import InputError, Trainer, TrainerCallback, TrainerControl, TrainerState

# The harness's own, for transformers' models.
_USUAL_MAX_LENGTH = 2048
_USUAL_NEW_TOKENS = 256
_RENAMED = {"revision": "model_revision", "tokenizer": "tokenizer_name", "chat_template_args": "chat_template_kwargs"}

_Tokens = list[int]


@register_model("partita")
class PartitaLM(TemplateLM):
    """`pretrained` is a model's or an adapter's folder or hub name, or a live Trainer. `keys` are a job's.

    The other arguments are those of the harness's `hf` model. Its batch sizes are left aside, since Partita fits the
    batch to memory, and no result depends on it.
    """

    def __init__(
        self,
        pretrained: str | Path | Trainer,
        *,
        peft: str | None = None,
        max_length: int | None = None,
        add_bos_token: bool | None = None,
        prefix_token_id: int | None = None,
        think_end_token: str | None = None,
        batch_size: int | str | None = None,
        max_batch_size: int | None = None,
        device: str | None = None,
        **keys: Any,
    ) -> None:
        super().__init__()
        if isinstance(pretrained, Trainer):
            if keys or peft:
                raise InputError(f"{next(iter(keys), 'peft')} cannot change a live Trainer; give it to the Trainer")
            self.trainer = pretrained
        else:
            self.trainer = _load(str(pretrained), peft, device, keys)
        self._model = self.trainer.describe_model()
        self.backend = "seq2seq" if self._model["is_encoder_decoder"] else "causal"
        most = self._model["max_length"]
        self.max_length: int = min(max_length or self._model.get("context_length", _USUAL_MAX_LENGTH), most)
        self._adds_specials = add_bos_token is not False
        self._prefix_token_id = prefix_token_id
        self._think_end_token = think_end_token
        # The harness has cut its rows, so the limits of a Trainer's own job must not cut them again.
        limits = ("max_source_length", "max_target_length", "val_max_target_length")
        self._uncut = {key: most for key in limits if getattr(self.trainer.args, key)}
        self._uncut_rows = {"max_length": "None"} if self.trainer.args.max_length else {}

    @property
    def eot_token_id(self) -> int:
        return int(self._model["eos_token_id"])

    @property
    def prefix_token_id(self) -> int:
        if self._prefix_token_id is not None:
            return self._prefix_token_id
        return int(self._model.get("bos_token_id", self.eot_token_id))

    @property
    def tokenizer_name(self) -> str:
        args = self.trainer.args
        return str(args.tokenizer_name or args.model_name_or_path).replace("/", "__")

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        if isinstance(chat_template, str) and chat_template != "default":
            raise InputError(f"apply_chat_template names {chat_template!r}; choose a template with chat_template_path")
        return self._model.get("chat_template") if chat_template else None

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        return self.trainer.apply_chat_template(chat_history, add_generation_prompt)

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> _Tokens:
        if add_special_tokens is None:
            # A chat template has written the first token itself.
            first = self._model.get("bos_token") or self._model.get("eos_token")
            add_special_tokens = self._adds_specials and not (first and string.startswith(first))
        return self.trainer.encode(string, add_special_tokens)

    def _loglikelihood_tokens(
        self, requests: Sequence[tuple[tuple[str, str] | None, _Tokens, _Tokens]], **_: Any
    ) -> list[tuple[float, bool]]:
        rows = [self._labelled_row(context, continuation) for _, context, continuation in requests]
        results = self.trainer.loglikelihood(rows, **self._uncut, **self._uncut_rows)
        for (texts, _context, _continuation), result in zip(requests, results, strict=True):
            if texts is not None:
                self.cache_hook.add_partial("loglikelihood", texts, result)
        return results

    def loglikelihood_rolling(self, requests: list[Instance], disable_tqdm: bool = False) -> list[float]:
        texts = [request.args[0] for request in requests]
        windows = [
            (index, make_disjoint_window(window))
            for index, text in enumerate(texts)
            for window in get_rolling_token_windows(self.tok_encode(text), self.prefix_token_id, self.max_length, 1)
        ]
        results = self._loglikelihood_tokens([(None, context, scored) for _, (context, scored) in windows])
        sums = [0.0] * len(texts)
        for (index, _), (log_probability, _) in zip(windows, results, strict=True):
            sums[index] += log_probability
        for text, total in zip(texts, sums, strict=True):
            self.cache_hook.add_partial("loglikelihood_rolling", (text,), total)
        return sums

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        alike = defaultdict(list)
        for index, request in enumerate(requests):
            alike[json.dumps(request.args[1], sort_keys=True)].append(index)
        answers = [""] * len(requests)
        for indices in alike.values():
            texts = self._generate([requests[index].args[0] for index in indices], requests[indices[0]].args[1])
            for index, text in zip(indices, texts, strict=True):
                answers[index] = text
                self.cache_hook.add_partial("generate_until", requests[index].args, text)
        return answers

    def _labelled_row(self, context: _Tokens, continuation: _Tokens) -> dict[str, _Tokens]:
        if self.backend == "seq2seq":
            return {"input_ids": context[-self.max_length :], "labels": continuation[-self.max_length :]}
        if not 0 < len(continuation) <= self.max_length:
            raise InputError(f"a continuation has {len(continuation)} tokens, but may have 1 to {self.max_length}")
        ids = (context + continuation)[-(self.max_length + 1) :]
        return {"input_ids": ids, "labels": [-100] * (len(ids) - len(continuation)) + continuation}

    def _generate(self, contexts: list[str], settings: Mapping[str, Any]) -> list[str]:
        keys: dict[str, Any] = dict(normalize_gen_kwargs(dict(settings), _USUAL_NEW_TOKENS))
        stops = [stop for stop in [*keys.pop("until"), self._model.get("eos_token")] if stop]
        new_tokens = keys.pop("max_gen_toks")
        if "max_length" not in keys:
            keys["max_new_tokens"] = new_tokens
        if not keys["do_sample"]:
            keys.pop("temperature", None)
        room = self.max_length - (new_tokens if self.backend == "causal" else 0)
        if room <= 0:
            raise InputError(f"max_gen_toks is {new_tokens}, but it must be under max_length, {self.max_length}")
        prompts = [self.tok_encode(context)[-room:] for context in contexts]

        def answers(rows: list[_Tokens], **more: Any) -> list[str]:
            results = self.trainer.generate(rows, **self._uncut, **keys, **more)
            return [row["prediction"] for row in results]

        texts = answers(prompts, stop_strings=stops)
        # stop_strings may begin in the prompt, as in transformers, and the harness's may not.
        early = [index for index, text in enumerate(texts) if _has_stop_across(contexts[index], text, stops)]
        for index, text in zip(early, answers([prompts[index] for index in early]), strict=True):
            texts[index] = text
        return [postprocess_generated_text(text, stops, self._think_end_token) for text in texts]


def _has_stop_across(prompt: str, answer: str, stops: list[str]) -> bool:
    splits = ((stop[:cut], stop[cut:]) for stop in stops for cut in range(1, len(stop)))
    return any(prompt.endswith(start) and answer.startswith(end) for start, end in splits)


def _load(pretrained: str, peft: str | None, device: str | None, keys: dict[str, Any]) -> Trainer:
    keys = {"dtype": "auto"} | {_RENAMED.get(name, name): value for name, value in keys.items()}
    if (thinks := keys.pop("enable_thinking", None)) is not None:
        keys["chat_template_kwargs"] = keys.get("chat_template_kwargs", {}) | {"enable_thinking": thinks}
    # The harness's command says cuda:0 unless it is told otherwise, so only cpu is a choice.
    if device == "cpu":
        keys["device"] = device
    if peft is not None:
        name = "adapter_config.json"
        config = Path(peft, name) if Path(peft).is_dir() else Path(hf_hub_download(peft, name))
        base = json.loads(config.read_text(encoding="utf-8")).get("base_model_name_or_path") or ""
        if Path(base).resolve() != Path(pretrained).resolve():
            raise InputError(f"{config} names the base {base!r}, not {pretrained!r}; make the two agree")
    return Trainer(model=peft or pretrained, **keys)


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """The harness seeds both generators, which the script may be drawing its rows from."""
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


class LmEvalCallback(TrainerCallback):
    """Runs the harness's `tasks` on the weights that are being trained, every `steps` steps and at the end.

    The log gets each metric as lm_eval/TASK/METRIC. `options` go to lm_eval.simple_evaluate, and `model_args` among
    them to PartitaLM.
    """

    def __init__(self, tasks: Sequence[Any], steps: int | None = None, **options: Any) -> None:
        if steps is not None and steps < 1:
            raise InputError(f"steps is {steps}, but it must be at least 1")
        self._tasks, self._steps = [tasks] if isinstance(tasks, str) else list(tasks), steps
        self._model_args = options.pop("model_args", {})
        self._options = {"log_samples": False, "bootstrap_iters": 0, "torch_random_seed": None} | options
        self._options["task_manager"] = options.get("task_manager") or TaskManager()
        self._evaluated_step: int | None = None

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._steps and state.global_step % self._steps == 0:
            self._evaluate(kwargs["trainer"], state.global_step)

    def on_train_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        # The weights may by now be those of the best checkpoint.
        if state.global_step != self._evaluated_step or args.load_best_model_at_end:
            self._evaluate(kwargs["trainer"], state.global_step)

    def _evaluate(self, trainer: Trainer, step: int) -> None:
        self._evaluated_step = step
        with _random_state_kept():
            found = lm_eval.simple_evaluate(PartitaLM(trainer, **self._model_args), tasks=self._tasks, **self._options)
        if trainer.rank != 0:
            return
        line = {}
        for task, metrics in found["results"].items():
            for key, value in metrics.items():
                metric, _, chosen_filter = key.partition(",")
                if chosen_filter and not metric.endswith("_stderr"):
                    suffix = "" if chosen_filter == "none" else f"/{chosen_filter}"
                    line[f"lm_eval/{task}/{metric}{suffix}"] = value
        trainer.log(line)


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
