"""Reward functions: the built-in ones against TRL's, a script's own, and those that fail."""

import random

import pytest
import trl.rewards
from chat_support import turn
from fault_support import TIMEOUTS
from grpo_support import RECIPE, job_of, prompts_of, write_policy
from script_support import needs_package, run_script, try_script
from support import the_error
from training_support import checkpoints_in, split, train, try_to_train
from trl_support import EVERY_STEP

from partita import rewards

ANSWERS = [
    (r"<think>half</think> \boxed{\frac{1}{2}}", "0.5"),
    (r"<think>\boxed{3}</think> so \boxed{4}", "3"),
    (r"<think> it never ends \boxed{7}", "7"),
    (r"<think>a</think><think>b</think> The answer is $18$.", "18"),
    (r"first <think></think> \boxed{x^2 + 1}", r"$1 + x^2$"),
    ("<think>\n</think>\n42", "42"),
    (r"</think> \boxed{1}", "no number"),
    ("", "1"),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_policy(tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("accuracy_reward", None),
        ("reasoning_accuracy_reward", None),
        ("think_format_reward", None),
        ("get_soft_overlong_punishment", (20, 8)),
        ("get_repetition_penalty_reward", (2, -0.5)),
        ("get_cosine_scaled_reward", (20,)),
    ],
)
def test_built_in_rewards_equal_trls(name, arguments):
    generator = random.Random(0)
    given = {
        "completions": [[turn("assistant", text)] for text, _ in ANSWERS],
        "solution": [solution for _, solution in ANSWERS],
        "completion_ids": [generator.choices(range(3), k=length) for length in (1, 2, 12, 13, 17, 20, 21, 30)],
    }
    ours, theirs = (getattr(module, name) for module in (rewards, trl.rewards))
    if arguments:
        ours, theirs = ours(*arguments), theirs(*arguments)
    assert len(set(theirs(**given))) > 1
    assert ours(**given) == pytest.approx(theirs(**given))


def test_built_in_rewards_by_name(tmp_path, model):
    rows = [row | {"solution": "3"} for row in prompts_of("turns")]
    job = job_of(
        tmp_path, model, rows, **split(1), max_steps=1, reward_funcs=["accuracy_reward", "think_format_reward"]
    )
    line = train(tmp_path / "out", **job).steps[0]
    assert line["rewards/accuracy_reward/mean"] == line["rewards/think_format_reward/mean"] == line["grad_norm"] == 0


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raise", "index 11 of train_file: KeyError: 'no such answer'"),
        ("nan", 'index 11 of train_file: it returned "nan"'),
        ("length", "index 11 of train_file: it returned 2 rewards for 3 completions"),
        ("exit", "10, 11 of train_file: its Python process ended with status 3"),
        ("sleep", "ddp_timeout"),
        pytest.param("spin", "ddp_timeout", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("ranks", [2, pytest.param(1, marks=pytest.mark.slow)])
def test_a_failing_reward_ends_the_job_and_keeps_the_checkpoint(tmp_path, model, ranks, fault, words):
    rows = [row | {"fault": fault if number == 11 else ""} for number, row in enumerate(prompts_of("turns"))]
    keys = split(ranks, batch=12) | EVERY_STEP | {"ddp_timeout": TIMEOUTS["cpu"], "save_total_limit": 1}
    job = job_of(tmp_path, model, rows, ["faulty"], **keys)
    error = the_error(try_to_train(tmp_path / "out", **job), 1)
    assert "reward function faulty" in error and words in error and "11 of train_file" in error, error
    assert checkpoints_in(tmp_path / "out") == [2]
    job = job_of(tmp_path, model, [row | {"fault": ""} for row in rows], ["faulty"], **keys)
    assert train(tmp_path / "out", **job, resume_from_checkpoint=True).logged("step")[:4] == [1, 2, 3, 4]


WITH_FUNCTIONS = """
    import asyncio, fractions, functools, numpy, trl

    def share(completions, completion_ids, exact, prompts, trainer_state, letter, **_):
        assert all(type(each) is fractions.Fraction for each in exact) and trainer_state.max_steps == 4
        assert prompts[0][0]["role"] == "user" and completions[0][0]["role"] == "assistant"
        return numpy.array([each[0]["content"].count(letter) for each in completions])

    started = asyncio.Event()

    async def waits(completions, **_):
        await asyncio.wait_for(started.wait(), 60)
        return [None] * len(completions)

    async def starts(completions, **_):
        started.set()
        return [1] * len(completions)

    rows = [row | {"exact": fractions.Fraction(1, 3)} for row in given["rows"]]
    arguments = trl.GRPOConfig("out", use_cpu=True, report_to="none", **given["keys"])
    functions = [functools.partial(share, letter="e"), waits, starts, "think_format_reward"]
    trainer = partita.GRPOTrainer(given["model"], functions, arguments, rows, eval_dataset=rows[:3])
    trainer.train()
    lines = [trainer.state.log_history[0], trainer.step(rows[:5]), trainer.evaluate()]
    answer(trainer, [{key: value for key, value in line.items() if "reward" in key} for line in lines])
"""


@needs_package
def test_a_scripts_functions(tmp_path, model):
    given = {"model": model, "rows": prompts_of("turns"), "keys": RECIPE | {"per_device_train_batch_size": 6}}
    first, stepped, evaluated = run_script(tmp_path, WITH_FUNCTIONS, given, ranks=2)
    for line in (first, stepped, {key.removeprefix("eval_"): value for key, value in evaluated.items()}):
        assert line["reward"] == pytest.approx(line["rewards/share/mean"] + 1)
        assert line["rewards/share/mean"] > 0 and line["rewards/waits/mean"] is None


FAILING = """
    def judge(number, **_):
        return [1 / (row - 5) for row in number]

    rows = [row | {"number": number} for number, row in enumerate(given["rows"])]
    partita.GRPOTrainer(given["model"], judge, None, rows, device="cpu", output_dir="out", **given["keys"]).train()
"""


@needs_package
def test_a_scripts_function_that_raises(tmp_path, model):
    given = {"model": model, "rows": prompts_of("turns"), "keys": RECIPE | {"per_device_train_batch_size": 6}}
    result = try_script(tmp_path, FAILING, given, ranks=2)
    assert result.returncode != 0
    assert (
        "the reward function judge failed for the row of index 5 of train_dataset: ZeroDivisionError" in result.stderr
    )
    assert checkpoints_in(tmp_path / "out") == []
