"""GRPO trains the very policy that it sampled, and its samples follow from the seed."""

import html
import signal

import pytest
import torch
from fault_support import start
from grpo_support import GAP, id_prompts, job_of, prompts_of, recorded, write_policy
from models import FAMILIES, write_model
from oracle import Oracle
from support import slow, zero3
from test_dpo import sum_logprobs
from training_support import assert_close_tensors, assert_same_state, read_state, split, train
from trl_support import EVERY_STEP

CPU = {"device": "cpu"}
PLACES = {
    "resident": {"deepspeed": zero3()},
    "in place": {"deepspeed": zero3(max_live_parameters=0), "decode_strategy": "in_place"},
    "streamed": {"deepspeed": zero3(max_live_parameters=0), "decode_strategy": "gather"},
    "offloaded": {"deepspeed": {"zero_optimization": {"stage": 3, "offload_param": CPU, "offload_optimizer": CPU}}},
    "stage 2": {"deepspeed": {"zero_optimization": {"stage": 2, "offload_optimizer": CPU}}},
    "stage 1": {"deepspeed": {"zero_optimization": {"stage": 1}}},
    "stage 0": {"deepspeed": {"zero_optimization": {"stage": 0}}},
}
QUICK = {
    ("qwen3", "in place", True),
    ("qwen3-moe", "resident", False),
    ("t5", "in place", False),
    ("bart", "streamed", True),
}
QUICK |= {("mistral", "offloaded", False), ("llama3", "stage 2", True), ("falcon-alibi", "stage 0", False)}
ALL = QUICK | {(family, "in place", has_adapter) for family in FAMILIES for has_adapter in (False, True)}
ALL |= {
    (family, place, has_adapter) for family in ("llama3", "t5") for place in PLACES for has_adapter in (False, True)
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_policy(tmp_path_factory.mktemp("model"))


def untimed(lines):
    return [{key: value for key, value in line.items() if key != "step_time"} for line in lines]


@pytest.mark.parametrize(
    ("family", "place", "has_adapter"),
    [pytest.param(*case, marks=[] if case in QUICK else pytest.mark.slow) for case in sorted(ALL)],
)
def test_decoding_and_training_give_the_same_bits(tmp_path, device, family, place, has_adapter):
    model = write_model(tmp_path / "model", FAMILIES[family])
    keys = {"bf16": True, "max_steps": 3, "max_completion_length": 40, "temperature": 0.7, "top_p": 0.9, "beta": 0.1}
    keys |= split(2, accumulation=2, batch=12) | PLACES[place] | {"device": device, "use_peft": has_adapter}
    keys |= {"gradient_checkpointing": has_adapter, "learning_rate": 3e-2}
    trained = train(tmp_path / "out", **job_of(tmp_path, model, id_prompts(FAMILIES[family]), **keys))
    assert trained.logged(GAP) == [0, 0, 0]
    assert trained.steps[0]["kl"] == 0 < trained.steps[2]["kl"]
    assert place != "in place" or trained.report["decode_strategy"] == "in_place"


def test_the_gap_is_measured(tmp_path):
    model = write_model(tmp_path / "model", FAMILIES["gpt2"])
    job = job_of(tmp_path, model, id_prompts(FAMILIES["gpt2"]), **split(1), max_steps=1, disable_dropout=False)
    assert train(tmp_path / "out", **job).steps[0][GAP] > 0.01


@pytest.mark.parametrize("family", ["t5", "qwen2", *slow("bart", "bloom", "gptj")])
def test_gradients_against_torch(tmp_path, device, family):
    """Each completion is scored alone here, while Partita computes a group's prompt once."""
    model, rows = write_model(tmp_path / "model", FAMILIES[family]), id_prompts(FAMILIES[family])
    keys = split(3, batch=15) | EVERY_STEP | {"max_steps": 1, "scale_rewards": "none", "device": device}
    ours = train(tmp_path / "out", **job_of(tmp_path, model, rows, **keys))
    loaded, groups = Oracle(model).model, recorded(tmp_path)
    tokens = sum(len(ids) for group in groups.values() for ids in group)
    for (_, number), group in groups.items():
        rewards = torch.tensor([sum(token % 2 == 0 for token in ids) / len(ids) for ids in group])
        for ids, advantage in zip(group, rewards - rewards.mean(), strict=True):
            (-advantage * sum_logprobs(loaded, rows[number]["input_ids"], ids) / tokens).backward()
    expected = {name: each.grad for name, each in loaded.named_parameters() if each.grad is not None}
    assert_close_tensors(read_state(ours.folder / "checkpoint-1", "first_moment"), expected, 1e-4)


def test_samples_are_fresh_and_follow_from_the_seed(tmp_path, model):
    def samples(name, **keys):
        keys = {"learning_rate": 0.0, "max_steps": 2} | keys
        train(tmp_path / name / "out", **job_of(tmp_path / name, model, prompts_of("turns", 1) * 4, **keys))
        return recorded(tmp_path / name)

    one = samples("one", **split(1, batch=12))
    assert len({tuple(ids) for group in one.values() for ids in group}) == 24
    assert samples("three", **split(3, accumulation=2, batch=12)) == one
    assert samples("other", **split(1, batch=12), seed=1) != one


@pytest.mark.parametrize("keys", [{"beta": 0.1}, {"beta": 0.1, "use_peft": True, "num_ranks": 1}])
def test_resuming_in_the_middle_of_a_generation_batch(tmp_path, model, device, keys):
    keys = split(3) | keys | {"steps_per_generation": 3, "num_iterations": 2, "max_steps": 8, "logging_steps": 2}
    keys |= {"bf16": True, "shuffle_dataset": True, "log_completions": True, "per_device_train_batch_size": 3}
    job = job_of(tmp_path, model, prompts_of("turns"), **keys, **EVERY_STEP, device=device)
    whole = train(tmp_path / "whole", **job)
    for step in (1, 5, 6):
        resumed = train(tmp_path / str(step), **job, resume_from_checkpoint=whole.folder / f"checkpoint-{step}")
        assert untimed(resumed.steps) == untimed(whole.steps[step // 2 :])
        assert_same_state(whole.folder / "checkpoint-8", resumed.folder / "checkpoint-8")


def test_a_killed_run_resumes_to_the_same_bits(tmp_path, model, monkeypatch):
    keys = split(2) | {"steps_per_generation": 4, "max_steps": 60, "save_strategy": "steps", "save_steps": 3}
    job = job_of(tmp_path, model, prompts_of("turns"), **keys)
    whole = train(tmp_path / "whole", **job)
    (tmp_path / "recorded_rewards.py").write_bytes((job["cwd"] / "recorded_rewards.py").read_bytes())
    with start(tmp_path, folder=tmp_path / "out", **job | {"cwd": None, "max_steps": 10**6}) as running:
        assert running.until((tmp_path / "out" / "checkpoint-6").exists)
        running.signal(running.rank(1), signal.SIGKILL)
        assert running.finish().returncode != 0
    resumed = train(tmp_path / "resumed", **job, resume_from_checkpoint=tmp_path / "out" / "checkpoint-6")
    assert_same_state(whole.folder / "checkpoint-60", resumed.folder / "checkpoint-60")


def test_completions_in_the_log_and_the_report(tmp_path, model):
    rows = [{"prompt": "<script>alert(1)</script>\x1b[2J"}] * 2
    job = job_of(tmp_path, model, rows, **split(1), log_completions=True, num_completions_to_print=6, max_steps=1)
    trained = train(tmp_path / "out", **job | {"disable_tqdm": False})
    shown = trained.steps[0]["completions"]
    assert [row["prompt"] for row in shown] == [rows[0]["prompt"]] * 6
    assert sum(row["rewards"]["record"] for row in shown) / 6 == pytest.approx(trained.steps[0]["reward"])
    page = (trained.folder / "report.html").read_text()
    assert "<script>alert(1)" in html.unescape(page) and "<script>alert" not in page
    assert "alert(1)" in trained.stderr and "\x1b[2J" not in trained.stderr
