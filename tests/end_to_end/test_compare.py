import json
import shutil
from xml.etree import ElementTree

import pytest
import yaml
from markdown_it import MarkdownIt
from support import DEMO_ROWS, PARTITA, REPO, T5, evaluate, flags, model_folder, read_rows, run, the_error, write_rows

JOB = {
    "validation_file": DEMO_ROWS,
    "source_prefix": "summarize: ",
    "max_eval_samples": 5,
    "predict_with_generate": True,
    "max_new_tokens": 12,
    "device": "cpu",
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    evaluate(folder, **JOB, model_name_or_path=model_folder(T5))
    return folder


@pytest.fixture
def new(base, tmp_path):
    return shutil.copytree(base, tmp_path / "new")


def edit(path, **changes):
    """A change is a value, or a function of the old one."""
    values = json.loads(path.read_text())
    values |= {key: change(values[key]) if callable(change) else change for key, change in changes.items()}
    path.write_text(json.dumps(values))


def edit_rows(folder, *indices, **changes):
    rows = read_rows(folder / "predictions.jsonl")
    write_rows(folder / "predictions.jsonl", [row | changes if row["index"] in indices else row for row in rows])


def compare(base, new, **keys):
    return run(PARTITA, "compare", base, new, *flags(keys))


def causes(base, new, **keys):
    result = compare(base, new, **keys)
    found = [line for line in result.stdout.splitlines() if line.startswith("Regression: ")]
    assert result.returncode == (1 if found else 0), result.stderr
    return [line.removeprefix("Regression: ") for line in found]


def test_the_example_workflow_passes_on_two_runs_of_one_job(base, tmp_path):
    job = JOB | {"model_name_or_path": model_folder(T5), "num_ranks": 2}
    (tmp_path / "eval.yaml").write_text(json.dumps(job, default=str))
    shutil.copytree(base, tmp_path / "baseline")
    # No test depends on the clock.
    edit(tmp_path / "baseline" / "report.json", tokens_per_second=1e-3, peak_memory_bytes=2**40)
    steps = yaml.safe_load((REPO / "examples/ci/nightly.yml").read_text())["jobs"]["evaluate"]["steps"]
    setup = f'PATH="{PARTITA.parent}:$PATH" GITHUB_STEP_SUMMARY=summary'
    script = "\n".join([setup, "export OMP_NUM_THREADS=1", *(step["run"] for step in steps if "run" in step)])
    result = run("bash", "-ec", script, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Note: ranks was 1, and is now 2" in result.stdout
    assert (tmp_path / "summary").read_text().startswith("## All 10 checks passed")
    suite = ElementTree.parse(tmp_path / "tonight" / "compare.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), len(suite.findall("testcase"))) == ("10", "0", 10)


@pytest.mark.parametrize(
    ("file", "key", "worse", "better", "allowance"),
    [
        ("metrics", "eval_rouge1", lambda old: old * 0.99, lambda old: old * 2, {"metric_tolerance": 0.011}),
        ("metrics", "eval_loss", lambda old: old * 1.01, lambda old: old / 2, {"metric_tolerances": {"loss": 0.011}}),
        ("report", "tokens_per_second", lambda old: old / 2, lambda old: old * 9, {"throughput_tolerance": 0.51}),
        ("report", "peak_memory_bytes", lambda old: old * 1.2, lambda old: old / 2, {"memory_tolerance": 0.21}),
        ("report", "trace_invalidations", 2, 0, {"max_new_invalidations": 2}),
    ],
)
def test_a_worse_figure_is_named(base, new, file, key, worse, better, allowance):
    edit(new / f"{file}.json", **{key: worse})
    (cause,) = causes(base, new)
    assert key in cause
    assert not causes(base, new, **allowance)
    edit(new / f"{file}.json", **{key: better})
    assert not causes(base, new)


def test_a_long_run_is_excused_less_noise(base, new, tmp_path):
    before = shutil.copytree(base, tmp_path / "before")
    edit(new / "report.json", tokens_per_second=lambda old: 0.8 * old)
    for seconds, failures in [(3, 0), (99, 1)]:
        for folder in (before, new):
            edit(folder / "metrics.json", eval_runtime=seconds)
        assert len(causes(before, new)) == failures
    assert causes(before, new)[0].endswith("(-20%; allowed: -11%)")


def test_a_users_metric(base, new, tmp_path):
    before = shutil.copytree(base, tmp_path / "before")
    edit(before / "metrics.json", eval_wer=0.25)
    assert causes(before, new) == ["eval_wer was 0.25, and is now missing or not a number"]
    edit(new / "metrics.json", eval_wer=0.5)
    assert not causes(before, new)
    assert causes(before, new, lower_is_better="wer") == ["eval_wer rose from 0.25 to 0.5 (+100%; allowed: +0.1%)"]


def test_changed_predictions_are_counted_and_shown(base, new):
    edit_rows(new, 1, prediction="Another text.")
    edit_rows(new, 3, token_ids=[7, 8])
    assert causes(base, new) == ["2 of 5 predictions changed (allowed: 0)"]
    old = read_rows(base / "predictions.jsonl")[1]["prediction"]
    shown = compare(base, new).stdout
    assert f"  base: {old}\n  new:  Another text.\n" in shown and "\nRow 3: " in shown and "  new:  [7,8]\n" in shown
    shown = compare(base, new, max_shown_rows=1).stdout
    assert "Row 3" not in shown and "1 more changed" in shown
    assert [len(causes(base, new, max_changed_predictions=most)) for most in (1, 2, 0.3, 0.4)] == [1, 0, 1, 0]


def test_a_later_sequence_counts(base, new, tmp_path):
    before = shutil.copytree(base, tmp_path / "before")
    for folder, second in [(before, "one"), (new, "other")]:
        edit_rows(folder, 0, sequences=[{"prediction": "first"}, {"prediction": second}])
    assert causes(before, new) == ["1 of 5 predictions changed (allowed: 0)"]


def test_runs_that_did_different_work_fail(base, new):
    edit_rows(new, 2, input="Other data.")
    assert causes(base, new, max_changed_predictions=5)[0].startswith("the runs read different data: row 2's")
    (new / "predictions.jsonl").unlink()
    edit(new / "metrics.json", eval_samples=6, eval_loss=None)
    assert [cause.split()[0] for cause in causes(base, new)] == ["eval_loss", "eval_samples", "predictions.jsonl"]


def test_scores_from_other_tokenizers_are_not_compared(base, new):
    edit(new / "metrics.json", eval_rouge_tokenizer="unicode")
    (cause,) = causes(base, new)
    assert cause.startswith("eval_rouge_tokenizer was default, and is now unicode")

    # A run that names no tokenizer had the default.
    metrics = json.loads((base / "metrics.json").read_text())
    del metrics["eval_rouge_tokenizer"]
    (new / "metrics.json").write_text(json.dumps(metrics))
    assert not causes(new, base)


def test_control_characters_in_a_runs_own_files_are_escaped(base, new, tmp_path):
    edit(new / "metrics.json", eval_rouge_tokenizer="a\x1b\x00b")
    edit(new / "report.json", device_name="c\x9b\x7f\u202ed")
    result = compare(base, new, output_dir=tmp_path / "gate")
    assert r"a\x1b\x00b" in result.stdout
    for text in [result.stdout, *((tmp_path / "gate" / name).read_text() for name in ("compare.md", "compare.xml"))]:
        assert text.replace("\n", "").isprintable()


def test_text_stays_text(base, new, tmp_path):
    text = '<b x="1">*a* | [b](c) `d` &amp; \\ ]]> \x1b[2J\x9b\n# é\uffff'
    shown = text.replace("\x1b", r"\x1b").replace("\x9b", r"\x9b").replace("\n", r"\n").replace("\uffff", "\ufffd")
    edit_rows(new, 0, prediction=text)
    result = compare(base, new, junit_xml=tmp_path / "made" / "j.xml", markdown=tmp_path / "m.md")
    assert f"  new:  {shown}\n" in result.stdout
    suite = ElementTree.parse(tmp_path / "made" / "j.xml").find("testsuite")
    assert suite.find("system-out").text == result.stdout
    assert [case.get("name") for case in suite.findall("testcase[failure]")] == ["predictions"]
    tokens = MarkdownIt().enable("table").parse((tmp_path / "m.md").read_text())
    last_cell = [token for token in tokens if token.type == "inline"][-1]
    assert [(part.type, part.content) for part in last_cell.children] == [("text", shown)]


def test_bench_results(tiny, base, tmp_path):
    result = run(PARTITA, "bench", *flags(tiny.job | {"steps": 1, "warmup": 0, "output_dir": tmp_path / "before"}))
    (tmp_path / "new.json").write_text(result.stdout)
    assert not causes(tmp_path / "before", tmp_path / "new.json")
    edit(tmp_path / "before" / "bench.json", median_ms=100, min_ms=100, max_ms=100)
    for median, spread, failures in [(125, 0, 1), (125, 25, 0), (200, 500, 1)]:
        edit(tmp_path / "new.json", median_ms=median, min_ms=median, max_ms=median + spread)
        assert len(causes(tmp_path / "before", tmp_path / "new.json")) == failures
    assert "is a result of `partita bench`" in the_error(compare(base, tmp_path / "new.json"), 2)


def test_bad_input_is_refused(base, new, tmp_path):
    for other, keys, words in [
        (tmp_path / "absent", {}, "there is no folder or file"),
        (tmp_path, {}, "neither metrics.json nor bench.json"),
        (new / "metrics.json", {}, "name its output_dir"),
        (new, {"metric_tolerance": -1}, "metric_tolerance is"),
        (new, {"metric_tolerances": {"rogue1": 0.1}}, 'no metric "rogue1"'),
        (new, {"markdown": tmp_path}, "must name a file"),
    ]:
        assert words in the_error(compare(base, other, **keys), 2)
    with (new / "predictions.jsonl").open("a") as file:
        file.write('{"index": 5, "predic')
    assert "predictions.jsonl, line 6" in the_error(compare(base, new), 2)
