"""GRPO's losses, gradients and metrics against TRL's, given the same completions."""

import dataclasses

import datasets
import pytest
import trl
from grpo_support import GAP, job_of, numbered, prompts_of, replaying_trainer, train_unshuffled, write_policy
from lora_support import write_adapter
from support import PARTITA, run, the_error, write_rows
from training_support import split, train, try_to_train
from trl_support import EVERY_STEP, as_micro_batches, assert_same_steps, assert_same_values

OF_BATCHES = ("completions/", "rewards/", "reward", "frac_", "num_tokens", "calls")
OF_TOKENS = ("entropy", "kl", "clip_ratio/")  # TRL averages these over micro-batches, and Partita over the step
# Steps are small, so only narrow bounds clip.
OFF_POLICY = {"num_iterations": 2, "epsilon": 0.02, "epsilon_high": 0.03, "temperature": 0.8}
CASES = {
    "defaults": {},
    "dapo": OFF_POLICY | {"beta": 0.3, "mask_truncated_completions": True, "generation_batch_size": 24},
    "grpo": OFF_POLICY | {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.005, "beta": 0.3},
    "dr_grpo": OFF_POLICY
    | {"loss_type": "dr_grpo", "scale_rewards": "none", "delta": 1.05, "reward_weights": [2, 0.1]},
    "bnpo": OFF_POLICY | {"loss_type": "bnpo", "scale_rewards": "batch", "beta": 0.3, "use_bias_correction_kl": False},
    "normalized": {"multi_objective_aggregation": "normalize_then_sum", "top_k": 50, "generation_batch_size": 36},
}
QUICK = {("defaults", 2), ("dapo", 3), ("grpo", 1), ("dr_grpo", 2), ("bnpo", 1), ("bnpo", 3), ("normalized", 1)}
REWARDS = ("record", "letters")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_policy(tmp_path_factory.mktemp("model"))


def check(folder, model, spread, device="cpu", kind="turns", **keys):
    rows = prompts_of(kind)
    ours = train(folder / "out", **job_of(folder, model, rows, REWARDS, device=device, **keys, **spread, **EVERY_STEP))
    their_keys = as_micro_batches(spread) | keys
    theirs = train_unshuffled(replaying_trainer(folder, model, rows, their_keys, REWARDS), spread["num_ranks"] > 1)
    shared = ("loss", "grad_norm", *OF_BATCHES, *(OF_TOKENS if their_keys["gradient_accumulation_steps"] == 1 else ()))
    assert_same_steps(ours, theirs, lambda line: [name for name in line if name.startswith(shared)])
    assert set(ours.logged(GAP)) == {0}
    return ours


@pytest.mark.parametrize(
    ("case", "ranks"),
    [
        pytest.param(case, ranks, marks=[] if (case, ranks) in QUICK else pytest.mark.slow)
        for case in CASES
        for ranks in (1, 2, 3)
    ],
)
def test_each_loss(tmp_path, model, device, case, ranks):
    spread = split(ranks, accumulation=3 if (case, ranks) == ("bnpo", 1) else 1, batch=12)
    ours = check(tmp_path, model, spread, device, "text" if ranks == 2 else "turns", **CASES[case])
    assert 0 < ours.steps[0]["completions/clipped_ratio"] < 1
    if "epsilon" in CASES[case]:
        assert max(ours.logged("clip_ratio/low_mean")) > 0 and max(ours.logged("clip_ratio/high_mean")) > 0


def test_a_step_that_spans_generation_batches(tmp_path, model):
    check(
        tmp_path,
        model,
        split(1, accumulation=2, batch=12),
        steps_per_generation=3,
        **OFF_POLICY | {"num_iterations": 1},
    )


@pytest.mark.parametrize("has_learned", [False, True])
def test_with_an_adapter(tmp_path, model, device, has_learned):
    adapter = write_adapter(tmp_path / "adapter", model, init_lora_weights=not has_learned)
    (adapter / "generation_config.json").write_bytes((model / "generation_config.json").read_bytes())
    check(tmp_path, adapter, split(2, batch=12), device, **OFF_POLICY, beta=0.3)


def test_evaluation(tmp_path, model):
    rows = prompts_of("turns", 13)
    held_out = [numbered(rows, folder)[8:] for folder in (tmp_path, tmp_path / "trl")]
    keys = {"max_steps": 1, "beta": 0.3, "num_generations_eval": 2, "loss_type": "grpo"}
    files = {"validation_file": write_rows(tmp_path / "held_out.jsonl", held_out[0])}
    ours = train(tmp_path / "out", **job_of(tmp_path, model, rows[:8], REWARDS, **keys, **files, **split(3, batch=12)))
    keys |= {"per_device_train_batch_size": 12, "per_device_eval_batch_size": 10}
    trainer = replaying_trainer(
        tmp_path, model, rows[:8], keys, REWARDS, eval_dataset=datasets.Dataset.from_list(held_out[1])
    )
    train_unshuffled(trainer, as_ranks=False)
    trainer.evaluate()
    theirs = trainer.state.log_history[-1]
    shared = tuple(f"eval_{name}" for name in ("loss", *OF_BATCHES, *OF_TOKENS) if name != "num_tokens")
    assert_same_values(ours.metrics, theirs, [name for name in theirs if name.startswith(shared)])
    assert ours.metrics["eval_kl"] > 0 == ours.metrics[f"eval_{GAP}"]


def test_every_field_of_trls_config_is_a_key():
    listed = run(PARTITA, "keys").stdout
    missing = [field.name for field in dataclasses.fields(trl.GRPOConfig) if f"`{field.name}`" not in listed]
    assert [name for name in missing if not name.startswith("_")] == []


def test_vllms_keys_are_unneeded(tmp_path, model):
    idle = {
        "use_vllm": True,
        "vllm_mode": "colocate",
        "vllm_gpu_memory_utilization": 0.3,
        "ds3_gather_for_generation": False,
    }
    job = job_of(tmp_path, model, prompts_of("turns"), **split(1), max_steps=1)
    given, plain = train(tmp_path / "given", **job, **idle), train(tmp_path / "plain", **job)
    assert given.logged("grad_norm") == plain.logged("grad_norm")
    assert all(name in " ".join(given.notes) for name in idle)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"reward_funcs": None}, "reward_funcs"),
        ({"reward_funcs": "recorded_rewards.absent"}, "has no attribute 'absent'"),
        ({"reward_funcs": "some/reward-model"}, "a reward model needs a function"),
        ({"reward_weights": [1, 2]}, "reward_weights"),
        ({"num_generations": 5}, "a multiple of num_generations"),
        ({"generation_batch_size": 9}, "generation_batch_size"),
        ({"per_device_train_batch_size": 90}, "22"),
        ({"loss_type": "cispo"}, "loss_type"),
        ({"top_entropy_quantile": 0.2}, "top_entropy_quantile"),
        ({"max_prompt_length": 9}, "max_source_length"),
        ({"num_beams": 2}, "num_beams"),
    ],
)
def test_refusals(tmp_path, model, keys, words):
    job = job_of(tmp_path, model, prompts_of("turns"), **split(1)) | keys
    assert words in the_error(try_to_train(tmp_path / "out", **job), 2)
