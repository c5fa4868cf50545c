"""Running `partita grpo`, and TRL's trainer on the completions that it sampled."""

from collections import defaultdict
from pathlib import Path
from unittest import mock

import recorded_rewards
import trl
from chat_support import turn, write_chat_model
from models import random_rows
from support import read_rows, write_rows
from test_sft import rows_of
from trl.trainer import grpo_trainer
from trl_support import STEPS, train_in_trl, trainer_in_trl

RECIPE = STEPS | {"shuffle_dataset": False, "num_generations": 3, "max_completion_length": 12}
GAP = "sampling/sampling_logp_difference/max"


def write_policy(folder):
    """It has enough end tokens that about half of its completions end."""
    write_chat_model(folder, "qwen2_5", pieces=True)
    (folder / "generation_config.json").write_text(f'{{"eos_token_id": {list(range(2, 100))}}}')
    return folder


def prompts_of(kind, count=22):
    texts = [row["text"] for row in rows_of("text", count)]
    return [{"prompt": [turn("user", text)] if kind == "turns" else text} for text in texts]


def id_prompts(config):
    return [
        {"input_ids": row["input_ids"]} for row in random_rows([(1 + 17 * row % 71, 1) for row in range(9)], config)
    ]


def numbered(rows, folder):
    (folder / "records").mkdir(parents=True, exist_ok=True)
    return [row | {"number": number, "records": str(folder / "records")} for number, row in enumerate(rows)]


def job_of(folder, model, rows, rewards=("record",), **keys):
    """Its reward functions are found in the working directory."""
    files = {"model_name_or_path": model, "train_file": write_rows(folder / "rows.jsonl", numbered(rows, folder))}
    functions = {"reward_funcs": [f"recorded_rewards.{name}" for name in rewards], "cwd": Path(__file__).parent}
    return RECIPE | files | functions | {"command": "grpo", "device": "cpu"} | keys


def recorded(folder):
    """The completions by step and row."""
    groups = defaultdict(list)
    for path in (folder / "records").iterdir():
        for line in read_rows(path):
            groups[line["step"], line["number"]].append(line["ids"])
    return dict(groups)


def replaying_trainer(folder, model, rows, keys, rewards=("record",), **arguments):
    groups = recorded(folder)

    class Replaying(trl.GRPOTrainer):
        def _generate_and_score_completions(self, inputs):
            self.given = [groups[self.state.global_step, row["number"]].pop(0) for row in inputs]
            return super()._generate_and_score_completions(inputs)

        def _generate_single_turn(self, *_, **__):
            return self.given, None, None

    functions = [getattr(recorded_rewards, name) for name in rewards]
    rows = numbered(rows, folder / "trl")
    return trainer_in_trl(
        Replaying, trl.GRPOConfig, model, folder / "trl", rows, RECIPE | keys, reward_funcs=functions, **arguments
    )


def train_unshuffled(trainer, as_ranks):
    """Partita keeps a group in one step, where TRL deals a generation batch out at random. With `as_ranks`, each
    micro-batch stands for a rank's, so TRL must not sort rows from one into another."""
    sort = (lambda batch, _: batch) if as_ranks else grpo_trainer.permute_sequence_dict
    with mock.patch.multiple(grpo_trainer, shuffle_sequence_dict=lambda batch: batch, permute_sequence_dict=sort):
        return train_in_trl(trainer)
