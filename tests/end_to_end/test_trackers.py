"""wandb, offline, and MLflow on a local store, each read back through its own package."""

import json

import pytest
from script_support import needs_package, run_script
from training_support import split, train

SECRET = "hf_" + "x" * 34
# Each stands in for the package of its name.
FAULTY_CLIENTS = {
    "wandb": "import os\ndef init(**_): raise OSError('no answer for ' + os.environ['WANDB_API_KEY'])",
    "mlflow": "import os\ndef start_run(**_): os.kill(os.getpid(), 9)",
}


def before(**variables):
    return ["env", *(f"{name}={value}" for name, value in variables.items())]


@pytest.fixture
def local(tmp_path):
    """Variables that keep both clients on this host."""
    return {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{name}": tmp_path for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR")},
        "MLFLOW_TRACKING_URI": (tmp_path / "store").as_uri(),
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }


def read_wandb(folder):
    """The one offline run's record, its history, and its exit code."""
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    # LevelDB's log format: blocks of 32 KiB, whose pieces each have a header of 7 bytes, as the file has.
    data, start, pieces, records = file.read_bytes(), 7, b"", []
    while start + 7 <= len(data):
        size, kind = int.from_bytes(data[start + 4 : start + 6], "little"), data[start + 6]
        pieces += data[start + 7 : start + 7 + size]
        if kind in (1, 4):  # a whole record, or its last piece
            records.append(Record.FromString(pieces))
            pieces = b""
        start += 7 + size
        start += -start % 32768 if -start % 32768 < 7 else 0
    of_kind = lambda kind: [getattr(record, kind) for record in records if record.HasField(kind)]  # noqa: E731
    history = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in line.item}
        for line in of_kind("history")
    ]
    return of_kind("run")[0], history, of_kind("exit")[0].exit_code


def read_mlflow(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    from mlflow import MlflowClient

    client = MlflowClient(variables["MLFLOW_TRACKING_URI"])
    (run,) = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    return run, lambda key: [(each.step, each.value) for each in client.get_metric_history(run.info.run_id, key)]


def test_both_get_the_log(tmp_path, tiny, tiny_training, local, monkeypatch):
    job = tiny.job | tiny_training[1] | split(2) | {"eval_strategy": "steps", "eval_steps": 5, "token": SECRET}
    variables = local | {"WANDB_PROJECT": "tides", "MLFLOW_EXPERIMENT_NAME": "tides"}
    trained = train(
        tmp_path / "out", **job, report_to=["WandB", "mlflow"], run_name="first", before=before(**variables)
    )
    logged = {key: [(line["step"], line[key]) for line in trained.log if key in line] for key in ("loss", "eval_loss")}
    assert [len(points) for points in logged.values()] == [10, 2]

    run, history, exit_code = read_wandb(tmp_path)
    assert (run.project, run.display_name, exit_code) == ("tides", "first", 0)
    for key, name in {"loss": "train/loss", "eval_loss": "eval/loss"}.items():
        assert [(line["train/global_step"], line[name]) for line in history if name in line] == logged[key]
    assert {item.key: item.value_json for item in run.config.update}["world_size"] == "2"

    run, history_of = read_mlflow(local, monkeypatch)
    assert (run.info.run_name, run.info.status, run.data.params["max_steps"]) == ("first", "FINISHED", "10")
    assert {key: history_of(key) for key in logged} == logged
    kept = [path for name in ("wandb", "store") for path in (tmp_path / name).rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in path.read_bytes() for path in kept)


@needs_package
def test_a_scripts_trainer_ends_its_run_with_the_script(tmp_path, tiny_training, local, monkeypatch):
    body = """
        os.environ.update(given["variables"])
        trainer = partita.Trainer(**given["job"], report_to="mlflow")
        trainer.train(max_steps=2)
        trainer.log({"own (score)": 0.5, "text": "stays here"})
        answer(trainer, None)
    """
    run_script(tmp_path, body, {"job": tiny_training[1], "variables": local}, starter="python")
    run, history_of = read_mlflow(local, monkeypatch)
    assert run.info.status == "FINISHED" and history_of("own _score_") == [(2, 0.5)] and "text" not in run.data.metrics


@pytest.mark.parametrize("fault", [*FAULTY_CLIENTS, "no Python"])
def test_a_tracker_that_fails_ends_no_run(tmp_path, tiny_training, local, fault):
    for name, source in FAULTY_CLIENTS.items():
        (tmp_path / f"{name}.py").write_text(source)
    variables = local | {"PYTHONPATH": tmp_path, "WANDB_API_KEY": "secret1234"}
    variables |= {} if fault in FAULTY_CLIENTS else {"PARTITA_PYTHON": "/no/python"}
    tracker = fault if fault in FAULTY_CLIENTS else "wandb"
    trained = train(tmp_path / "out", **tiny_training[1], report_to=tracker, before=before(**variables))
    (note,) = [line for line in trained.stderr.splitlines() if "the job goes on without" in line]
    causes = {"wandb": "wandb: no answer for ***", "mlflow": "status 137", "no Python": "/no/python"}
    assert causes[fault] in note and len(trained.logged("loss")) == 10
