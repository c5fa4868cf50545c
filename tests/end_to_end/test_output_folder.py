"""Whose files an output folder holds, and which of them a job may replace."""

import fcntl
import json
import os
import shutil
import signal

import pytest
from fault_support import journal_bytes, logged_steps, start
from models import FAMILIES, TINY, random_rows, write_model
from script_support import needs_package, run_script
from support import PARTITA, evaluate, flags, read_rows, run, the_error, write_rows
from training_support import checkpoints_in, split, train, try_to_train

ENDLESS = {"max_steps": 10**6, "save_steps": 10**6}


@pytest.fixture
def job(tiny_training):
    return tiny_training[1] | {"max_steps": 4}


@pytest.fixture
def saving(job):
    return job | {"save_strategy": "steps", "save_steps": 2}


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def kill_when(condition, scratch, command, folder, **keys):
    with start(scratch, command, folder, **keys) as running:
        assert running.until(condition), running.finish().stderr
        running.signal(running.processes(), signal.SIGKILL)
        running.finish()


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_second_run_is_refused_and_changes_nothing(tmp_path, tiny, job, ranks):
    job |= split(ranks)
    before = files_in(train(tmp_path, **job).folder)
    again = job | {"learning_rate": 0.1}
    assert "--overwrite_output_dir" in the_error(try_to_train(tmp_path, **again), 2)
    assert files_in(tmp_path) == before
    assert run(PARTITA, "evaluate", *flags(tiny.job | {"output_dir": tmp_path})).returncode == 0
    train(tmp_path, **again, overwrite_output_dir=True)
    assert files_in(tmp_path).keys() == before.keys()
    assert files_in(tmp_path)["model.safetensors"] != before["model.safetensors"]


@pytest.mark.parametrize("kind", ["another model", "its own model", "a pickle", "a record", "a user's log"])
def test_what_else_training_would_destroy(tmp_path, job, kind):
    folder = tmp_path / "out"
    if kind == "a record":
        train(folder, **job)
        for name in ("model.safetensors", "config.json"):
            (folder / name).unlink()
    elif kind == "a user's log":
        folder.mkdir()
        shutil.copy(job["train_file"], folder / "log.jsonl")
    elif kind == "a pickle":
        folder.mkdir()
        (folder / "pytorch_model.bin").write_text("weights")
    else:
        write_model(folder, TINY if kind == "its own model" else FAMILIES["gpt2"])
        job["model_name_or_path"] = folder if kind == "its own model" else job["model_name_or_path"]
    before = files_in(folder)
    assert "already holds" in the_error(try_to_train(folder, **job), 2)
    assert files_in(folder) == before


@pytest.mark.parametrize("ranks", [1, 2])
def test_old_work_goes_only_when_new_work_is_whole(tmp_path, tiny, saving, ranks):
    saving |= split(ranks)
    folder = tmp_path / "out"
    old = train(folder, **saving)
    before = files_in(folder)
    overwriting = saving | {"overwrite_output_dir": True, "seed": 1}
    for _ in range(2):
        steps = max(5, logged_steps(folder))
        grown = lambda steps=steps: logged_steps(folder) > steps  # noqa: E731
        kill_when(grown, tmp_path, "train", folder, **overwriting | ENDLESS)
        after = files_in(folder)
        assert all(after[name] == before[name] for name in before if "checkpoint" in name or "model" in name)
        assert before["metrics.json"] in after.values() and before["log.jsonl"] in after.values()
        assert "metrics.json" not in after and after.get("report.html") != before["report.html"]
    assert "has not finished" in evaluate(tmp_path / "scores", **tiny.job | {"model_name_or_path": folder}).stderr

    # The job that was killed has nothing to resume, and the run before it is not taken for it.
    assert "an earlier run's: seed is 1" in the_error(
        try_to_train(folder, **overwriting, resume_from_checkpoint=True), 2
    )
    resumed = train(folder, **saving | {"max_steps": 6}, resume_from_checkpoint=True)
    assert resumed.log[:4] == old.log and resumed.logged("step") == [1, 2, 3, 4, 5, 6]
    assert resumed.checkpoints == [2, 4, 6] and not (folder / "replaced-results").exists()

    saves_once = overwriting | ENDLESS | {"save_steps": 3, "save_total_limit": None}
    kill_when(lambda: (folder / "checkpoint-9").exists(), tmp_path, "train", folder, **saves_once)
    assert all(step % 3 == 0 for step in checkpoints_in(folder))


@pytest.mark.parametrize("command", ["evaluate", "generate", "score", "bench"])
def test_a_training_runs_record_stays(tmp_path, tiny, job, command):
    before = files_in(train(tmp_path, **tiny.job | job).folder)
    assert "predictions.jsonl" in before
    keys = tiny.job | {"model_name_or_path": tmp_path, "test_file": tiny.job["validation_file"], "max_new_tokens": 3}
    keys |= {"overwrite_output_dir": True, "num_ranks": 2}
    words = []
    if command == "score":
        keys = {"predictions": write_rows(tmp_path.parent / "texts.jsonl", [{"prediction": "a", "reference": "a"}])}
    if command == "bench":
        (tmp_path.parent / "job.json").write_text(json.dumps(keys | {"steps": 1, "warmup": 0}, default=str))
        words, keys = [tmp_path.parent / "job.json"], {}
    for _ in range(2):
        result = run(PARTITA, command, *words, *flags(keys | {"output_dir": tmp_path}))
        assert result.returncode == 0, result.stderr
        assert f"results go to {tmp_path / command}" in result.stderr
        assert {name: data for name, data in files_in(tmp_path).items() if "/" not in name} == before
        written = tmp_path / command / ("bench.json" if command == "bench" else "metrics.json")
        assert json.loads(written.read_text()) == json.loads(result.stdout)


@pytest.mark.parametrize(
    ("command", "key", "name"),
    [
        ("train", "train_file", "log.jsonl"),
        ("train", "train_file", "predictions.jsonl"),
        ("train", "validation_file", "checkpoint-2/rows.jsonl"),
        ("train", "deepspeed", "config.json"),
        ("train", "job", "generation_config.json"),
        ("evaluate", "validation_file", "metrics.json"),
        ("generate", "test_file", "predictions.jsonl"),
        ("generate", "link", "predictions.jsonl"),
    ],
)
def test_no_input_is_ever_overwritten(tmp_path, tiny, saving, command, key, name):
    folder = tmp_path / "out"
    path = folder / name
    path.parent.mkdir(parents=True)
    path.write_bytes(b"{}" if key in ("deepspeed", "job") else tiny.job["validation_file"].read_bytes())
    (tmp_path / "link.jsonl").symlink_to(path)
    named = {"job": {}, "link": {"test_file": tmp_path / "link.jsonl"}}.get(key, {key: path})
    keys = (saving if command == "train" else tiny.job) | named | {"overwrite_output_dir": True, "output_dir": "out/."}
    before = files_in(folder)
    result = run(PARTITA, command, *[path][: key == "job"], *flags(keys), cwd=tmp_path)
    assert "is an input" in the_error(result, 2)
    assert files_in(folder) == before


def test_no_earlier_jobs_file_passes_for_this_ones(tmp_path, tiny):
    base, folder = tmp_path / "base", tmp_path / "out"
    evaluate(base, **tiny.job)
    shutil.copytree(base, folder)
    compare = [PARTITA, "compare", base, folder, "--output_dir", folder]
    assert run(*compare).returncode == 0
    assert "one of the runs" in the_error(run(*compare, "--markdown", base / "metrics.json"), 2)

    rows = write_rows(tmp_path / "rows.jsonl", random_rows([(9, 4)] * 20_000, TINY))
    kill_when(lambda: journal_bytes(folder) > 0, tmp_path, "evaluate", folder, **tiny.job | {"validation_file": rows})
    assert "a run that finished" in the_error(run(*compare), 2)
    assert (folder / "replaced-results" / "metrics.json").read_bytes() == (base / "metrics.json").read_bytes()

    shutil.rmtree(folder / "unfinished")
    losses = [PARTITA, "evaluate", *flags(tiny.job | {"predict_with_generate": False})]
    for released in (False, True):
        if released:
            (base / "partita_job.json").unlink()  # the first release wrote none
        assert run(*losses, "--output_dir", base if released else folder).returncode == 0
        names = {"metrics.json", "report.json", "report.html", "trace.json", "partita_job.json"}
        assert files_in(base if released else folder).keys() == names

    mine = write_rows(folder / "predictions.jsonl", [{"prediction": "a user's own"}]).read_bytes()
    assert run(*losses, "--output_dir", folder).returncode == 0
    assert (folder / "predictions.jsonl").read_bytes() == mine


def test_the_folder_is_judged_under_the_lock(tmp_path, saving):
    """The test holds the lock in the first job's place, and ends that job once the second waits."""
    first, folder = train(tmp_path / "first", **saving).folder, tmp_path / "out"
    folder.mkdir()
    lock = os.open(folder, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)

    def waits(process):
        places = f"/proc/{process}/fd"
        try:
            return any(os.readlink(f"{places}/{name}") == str(folder) for name in os.listdir(places))
        except OSError:
            return False

    with start(tmp_path, "train", folder, **saving | {"max_steps": 1}) as second:
        assert second.until(lambda: waits(second.launcher.pid))
        second.signal(second.processes(), signal.SIGSTOP)
        shutil.copytree(first, folder, dirs_exist_ok=True)
        os.close(lock)
        second.signal(second.processes(), signal.SIGCONT)
        assert "already holds" in the_error(second.finish(), 2)
    assert files_in(folder) == files_in(first)


def test_an_export_onto_another_run_needs_leave(tmp_path, saving):
    one, other = (train(tmp_path / name, **saving | {"seed": seed}).folder for seed, name in enumerate("ab"))
    before = files_in(other)
    assert "another training run" in the_error(run(PARTITA, "export", one, other), 2)
    assert files_in(other) == before
    assert run(PARTITA, "export", other / "checkpoint-2", other).returncode == 0
    assert checkpoints_in(other) == [2, 4]
    assert run(PARTITA, "export", one, other, "--overwrite_output_dir").returncode == 0
    assert files_in(other).keys() == {"config.json", "model.safetensors", "partita_job.json"}
    assert files_in(other)["model.safetensors"] == files_in(one)["model.safetensors"]


def test_the_folder_records_the_resolved_job_without_secrets(tmp_path, job):
    secret = "hf_" + "s3cr" * 9
    (tmp_path / "job.yaml").write_text(
        f"token: {secret}\nhub_token: other-secret\nwarmup_steps: 1\nweight_decay: 0.5\n"
    )
    (tmp_path / "zero.json").write_text('{"zero_optimization": {"stage": 2}, "train_batch_size": 6}')
    folder = tmp_path / "out"
    train(
        folder,
        tmp_path / "job.yaml",
        **job,
        deepspeed=tmp_path / "zero.json",
        num_ranks=2,
        per_device_train_batch_size=3,
    )
    record = json.loads((folder / "partita_job.json").read_text())
    assert record["command"] == "train"
    assert (record["keys"]["warmup_steps"], record["keys"]["weight_decay"]) == (1, job["weight_decay"])
    assert record["deepspeed"] == {"zero_optimization": {"stage": 2}, "train_batch_size": 6}
    assert (record["resolved"]["stage"], record["resolved"]["num_ranks"]) == (2, 2)
    assert record["resolved"]["training"].items() >= {"seed": 42, "adam_beta2": 0.999, "train_samples": 25}.items()
    assert not any(word in data for data in files_in(folder).values() for word in (b"s3cr", b"other-secret"))


@needs_package
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_scripts_trainers_keep_to_the_same_rules(tmp_path, tiny, job, ranks):
    body = """
        rows = given.pop("rows")
        def read(name):
            return Path("out", name).read_text()
        def refusal(call):
            try:
                call()
            except partita.InputError as error:
                return str(error)
        class Evaluate(partita.TrainerCallback):
            def on_step_end(self, args, state, control, trainer, **_):
                trainer.evaluate(rows)
                assert not Path("out/metrics.json").exists()
        first = partita.Trainer(**given, callbacks=[Evaluate()])
        first.train()
        first.evaluate(rows[:3])
        first.save_model()
        first.save_model("out")
        metrics = read("metrics.json")
        second = partita.Trainer(**given)
        second.evaluate(rows[:2])
        refusals = [refusal(call) for call in (second.train, second.step, second.save_model)]
        refusals.append(refusal(lambda: second.save_model("out")))
        assert read("metrics.json") == metrics
        answer(first, [json.loads(metrics), json.loads(read("evaluate/metrics.json")), refusals])
    """
    trained, evaluated, refusals = run_script(tmp_path, body, job | {"output_dir": "out", "rows": tiny.rows}, ranks)
    assert (trained["step"], trained["eval_samples"], evaluated["eval_samples"]) == (4, 3, 2)
    assert all("--overwrite_output_dir" in message for message in refusals)
    assert [line["step"] for line in read_rows(tmp_path / "out" / "log.jsonl") if "loss" in line] == [1, 2, 3, 4]
