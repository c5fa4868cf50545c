"""Several validation sets, each of which must get what it gets alone."""

import json

import pytest
from row_support import trainer_of
from script_support import untimed
from support import PARTITA, evaluate, flags, read_rows, run, the_error, write_rows
from training_support import split, train, try_to_train

import partita


@pytest.fixture
def sets(tiny):
    return {"short": tiny.rows[3:], "long": tiny.rows[:3]}


@pytest.fixture
def files(tmp_path, sets):
    return {name: str(write_rows(tmp_path / f"{name}.jsonl", rows)) for name, rows in sets.items()}


def test_evaluate(tmp_path, tiny, sets, files):
    ours = evaluate(tmp_path / "out", **tiny.job | {"validation_file": files, "logprobs": True, "num_ranks": 2})
    for name, rows in sets.items():
        assert ours.metrics[f"eval_{name}_loss"] == pytest.approx(tiny.oracle.loss(rows), rel=1e-5)
        assert ours.metrics[f"eval_{name}_samples"] == len(rows)
    assert ours.tokens == tiny.expected.tokens[3:] + tiny.expected.tokens[:3]
    assert ours.report["tokens"]["generated"] == sum(map(len, ours.tokens))
    places = [(name, index) for name, rows in sets.items() for index in range(len(rows))]
    for lines in (ours.predictions, read_rows(tmp_path / "out" / "scores.jsonl")):
        assert [(line["set"], line["index"]) for line in lines] == places
    assert "<td>long 2</td>" in (tmp_path / "out" / "report.html").read_text()


def test_training_keeps_the_best_by_one_set_and_resumes(tmp_path, tiny_training, files):
    job = tiny_training[1] | split(2) | {"validation_file": files, "max_steps": 4, "load_best_model_at_end": True}
    job |= {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}
    assert "eval_short_loss, " in the_error(try_to_train(tmp_path / "out", **job), 2)

    job |= {"metric_for_best_model": "long_loss", "greater_is_better": True}
    whole = train(tmp_path / "out", **job)
    losses = whole.logged("eval_long_loss")
    assert len(losses) == len(whole.logged("eval_short_loss")) == 4
    assert whole.metrics["eval_long_loss"] == max(losses)
    assert whole.metrics["best_model_checkpoint"].endswith(f"-{losses.index(max(losses)) + 1}")
    resumed = train(tmp_path / "out", **job, resume_from_checkpoint=tmp_path / "out" / "checkpoint-2")
    assert list(map(untimed, resumed.log)) == list(map(untimed, whole.log))


def test_python(tiny, sets):
    plain = trainer_of(tiny.folder)
    expected = {}
    for name, rows in sets.items():
        expected |= untimed(plain.evaluate(rows, metric_key_prefix=f"eval_{name}"))
    assert untimed(plain.evaluate(sets)) == untimed(trainer_of(tiny.folder, eval_dataset=sets).evaluate()) == expected

    counting = trainer_of(tiny.folder, eval_dataset=sets, compute_metrics=lambda arrays: {"rows": len(arrays[1])})
    assert counting.evaluate(metric_key_prefix="dev").items() >= {("dev_short_rows", 8), ("dev_long_rows", 3)}
    with pytest.raises(partita.InputError, match="is a dict"):
        plain.evaluate({"text": ["a column", "of texts"]})


def test_no_set_is_overwritten(tmp_path, tiny, files):
    (tmp_path / "out").mkdir()
    files["more"] = str(write_rows(tmp_path / "out" / "scores.jsonl", tiny.rows))
    result = run(PARTITA, "evaluate", *flags(tiny.job | {"validation_file": files, "output_dir": tmp_path / "out"}))
    assert "is an input" in the_error(result, 2)


def test_a_batch_size_that_memory_lowers_gets_a_notice(tmp_path):
    sizes = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 4}
    (tmp_path / "config.json").write_text(json.dumps(sizes))
    job = {"model_name_or_path": tmp_path, "bf16": True, "per_device_eval_batch_size": 16}
    notes = [run(PARTITA, "plan", *flags(job | {"cluster": {"memory_gib": gib}})).stderr for gib in (80, 3.5)]
    assert ["per_device_eval_batch_size is lowered from 16 to" in each for each in notes] == [False, True]
