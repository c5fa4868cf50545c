"""`partita plan` without data takes the job's lengths as they are."""

import json

import pytest
from models import FAMILIES
from support import PARTITA, flags, run, the_error


def plan(folder, family, **keys):
    (folder / "config.json").write_text(json.dumps(FAMILIES[family]))
    return run(PARTITA, "plan", "--model_name_or_path", folder, *flags(keys))


@pytest.mark.parametrize(
    ("family", "key", "value", "limit"),
    [
        ("llama", "block_size", 65536, 32768),
        ("gpt2", "block_size", 311, 310),
        ("gpt2", "max_source_length", 1024, 310),
        ("bart", "max_target_length", 400, 310),
    ],
)
def test_a_length_past_the_limit_is_refused(tmp_path, family, key, value, limit):
    message = the_error(plan(tmp_path, family, do_train=True, **{key: value}), 2)
    assert f"{key} is " in message and str(value) in message and f"at most {limit} tokens" in message


def test_evaluation_is_planned_for_its_own_length_and_rows(tmp_path):
    result = plan(
        tmp_path, "t5", max_source_length=40, max_target_length=9, val_max_target_length=30, max_eval_samples=3
    )
    assert "rows of 40 source and 30 target tokens" in result.stderr
    assert json.loads(result.stdout)["batch_size"] == 3
