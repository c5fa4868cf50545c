"""The documented DPO and GRPO jobs on a real chat model and real rows, beside TRL."""

import re
import runpy
import sys

import datasets
import pytest
import trl
import yaml
from lora_support import write_adapter
from script_support import SCRIPT_ENVIRONMENT
from support import DATA, REPO, SMOLLM, model_folder, needs_data, read_rows, run, write_rows
from training_support import train
from trl_support import trainer_in_trl

pytestmark = pytest.mark.slow
ON_TWO_RANKS = {"num_ranks": 2, "device": "cpu", "cwd": REPO}


def keys_for_trl(path, *names):
    """One process takes both ranks' micro-batches."""
    job = yaml.safe_load(path.read_text())
    keys = {name: job[name] for name in ("bf16", "per_device_train_batch_size", "logging_steps", *names)}
    return job, keys | {
        "learning_rate": float(job["learning_rate"]),
        "gradient_accumulation_steps": 2,
        "disable_tqdm": True,
    }


@needs_data
def test_grpo_raises_a_reward_on_held_out_prompts_as_trl_does(tmp_path):
    path, model = REPO / "configs" / "grpo.yaml", model_folder(SMOLLM)
    rows, held_out = (read_rows(DATA / "gsm8k" / f"{name}.jsonl") for name in ("train", "test"))
    held_out = held_out[:32]
    files = {
        "train_file": DATA / "gsm8k" / "train.jsonl",
        "validation_file": write_rows(tmp_path / "test.jsonl", held_out),
    }
    ours = train(tmp_path / "out", path, command="grpo", model_name_or_path=model, **files, **ON_TWO_RANKS)
    before, after = ours.logged("eval_rewards/has_format/mean")[0], ours.metrics["eval_rewards/has_format/mean"]

    job, keys = keys_for_trl(path, "num_generations", "num_generations_eval", "max_completion_length", "max_steps")
    for row in rows + held_out:
        row["prompt"] = [{"role": "user", "content": job["source_template"].format(**row)}]
    functions = runpy.run_path(str(REPO / "examples" / "rewards.py"))
    given = {
        "reward_funcs": [functions["has_format"], functions["is_correct"]],
        "eval_dataset": datasets.Dataset.from_list(held_out),
    }
    trainer = trainer_in_trl(trl.GRPOTrainer, trl.GRPOConfig, model, tmp_path / "trl", rows, keys, **given)
    trainer.train()
    trainer.evaluate()
    theirs = trainer.state.log_history[-1]["eval_rewards/has_format/mean"]
    print(f"share with the format: {before:.3f} before, {after:.3f} after, {theirs:.3f} under TRL")
    assert after > before + 0.5
    assert after > theirs - 0.15  # the two draw different samples


@needs_data
def test_dpo_follows_trls_curve(tmp_path):
    path, model = REPO / "configs" / "dpo.yaml", model_folder(SMOLLM)
    job, keys = keys_for_trl(path, "beta", "max_length", "num_train_epochs")
    keys["train_sampling_strategy"] = "sequential"
    # Both start from the same adapter.
    adapter = write_adapter(
        tmp_path / "adapter", model, r=job["lora_r"], lora_alpha=job["lora_alpha"], init_lora_weights=True
    )
    rows = read_rows(DATA / "oasst-preference" / "train.jsonl")[::8]
    files = {"model_name_or_path": adapter, "train_file": write_rows(tmp_path / "rows.jsonl", rows)}
    ours = train(tmp_path / "out", path, command="dpo", **files, **ON_TWO_RANKS, train_sampling_strategy="sequential")
    trainer = trainer_in_trl(trl.DPOTrainer, trl.DPOConfig, adapter, tmp_path / "trl", rows, keys)
    trainer.train()
    theirs = [line for line in trainer.state.log_history if "loss" in line]
    print(ours.logged("loss"), [line["loss"] for line in theirs])
    assert ours.logged("loss") == pytest.approx([line["loss"] for line in theirs], abs=1e-4)
    # The last step is not full. A metric pools the ranks' pairs, where TRL's one process averages two micro-batches.
    margins = ours.logged("rewards/margins")[:-1]
    assert margins == pytest.approx([line["rewards/margins"] for line in theirs[:-1]], abs=1e-4)
    assert max(map(abs, margins)) > 0.02


def test_the_reinforce_example_shortens_the_answers():
    example = REPO / "examples" / "reinforce.py"
    result = run(sys.executable, example, env=SCRIPT_ENVIRONMENT)
    lengths = [float(length) for length in re.findall(r": ([\d.]+) tokens", result.stdout)]
    print(lengths)
    assert result.returncode == 0 and lengths[-1] < 0.7 * lengths[0], result.stderr
    assert len(example.read_text().splitlines()) < 40
