"""Work that survives kills, restarts, full disks and other jobs."""

import json
import re
import shutil
import signal

import pytest
from fault_support import Job, journal_bytes, size_of, start
from models import TINY, random_rows
from safetensors.torch import load_file, save_file
from script_support import SCRIPT_ENVIRONMENT, needs_package, script_command, untimed
from support import PARTITA, evaluate, flags, on_small_disk, read_rows, run, the_error, write_rows, zero3
from training_support import checkpoints_in, split, train, try_to_train

ROWS = 600


@pytest.fixture(scope="module")
def long_job(tmp_path_factory, tiny):
    rows = random_rows([(3 + row % 41, 1 + row % 7) for row in range(ROWS)], TINY)
    path = write_rows(tmp_path_factory.mktemp("long") / "rows.jsonl", rows)
    return tiny.job | {"validation_file": path, "num_beams": 2, "do_sample": True, "min_new_tokens": 12}


def kill_part_way(tmp_path, folder, command="evaluate", **keys):
    with start(tmp_path, command, folder, **keys) as job:
        assert job.until(lambda: journal_bytes(folder) > 2000), job.finish().stderr
        job.signal(job.processes(), signal.SIGKILL)
        job.finish()


def rows_resumed(text):
    found = re.search(rf"resuming: (\d+) of {ROWS} rows", text)
    return int(found[1]) if found else 0


@pytest.mark.parametrize(
    ("first", "second", "strategy"), [(1, 1, None), (3, 1, None), (3, 2, None), (2, 3, "gather"), (3, 3, "in_place")]
)
def test_an_evaluation_does_not_redo_its_rows(tmp_path, long_job, first, second, strategy):
    keys = long_job | (
        {"deepspeed": zero3(max_live_parameters=60_000), "decode_strategy": strategy} if strategy else {}
    )
    keys |= {"min_new_tokens": 2, "max_new_tokens": 3} if strategy else {}
    whole = evaluate(tmp_path / "whole", **keys, num_ranks=second)
    folder = tmp_path / "killed"
    kill_part_way(tmp_path, folder, **keys, num_ranks=first)
    assert not (folder / "predictions.jsonl").exists()
    for path in (folder / "unfinished").iterdir():
        path.write_bytes(path.read_bytes()[:-5])
    resumed = evaluate(folder, **keys, num_ranks=second)
    assert resumed.answers == whole.answers
    assert (folder / "predictions.jsonl").read_bytes() == (tmp_path / "whole" / "predictions.jsonl").read_bytes()
    assert rows_resumed(resumed.stderr) > 0
    # A report counts the busiest rank's work, and several ranks share rows out by their speed.
    if second == 1:
        assert resumed.report["prefilled_tokens"] <= whole.report["prefilled_tokens"] - rows_resumed(resumed.stderr)
    assert not (folder / "unfinished").exists()


@pytest.mark.slow
def test_rows_of_another_job_are_never_taken(tmp_path, tiny, long_job):
    model = shutil.copytree(tiny.folder, tmp_path / "model")
    rows = shutil.copy(long_job["validation_file"], tmp_path)
    keys = long_job | {"model_name_or_path": model, "validation_file": rows, "min_new_tokens": 2, "max_new_tokens": 3}
    folder = tmp_path / "out"
    kill_part_way(tmp_path, folder, **keys)
    kept = shutil.copytree(folder, tmp_path / "kept")

    def resumed(**changes):
        shutil.copytree(kept, folder, dirs_exist_ok=True)
        return rows_resumed(evaluate(folder, **keys | changes).stderr)

    assert resumed(ddp_timeout=60, overwrite_output_dir=True, per_device_eval_batch_size=4) > 0
    for changes in ({"seed": 1}, {"bf16": True}, {"logprobs": True}):
        assert resumed(**changes) == 0
    edited = read_rows(rows)
    edited[-1]["labels"][0] += 1
    assert resumed(validation_file=write_rows(tmp_path / "edited.jsonl", edited)) == 0
    (model / "generation_config.json").write_text('{"decoder_start_token_id": 0, "top_k": 3}')
    assert resumed() == 0
    (model / "generation_config.json").unlink()
    assert resumed() > 0
    save_file({name: 2 * each for name, each in load_file(model / "model.safetensors").items()}, model / "new")
    (model / "new").replace(model / "model.safetensors")
    assert resumed() == 0


def test_predictions_after_training_resume(tmp_path, tiny_training, long_job):
    keys = long_job | tiny_training[1] | {"validation_file": None, "test_file": long_job["validation_file"]}
    keys |= {"do_train": True, "do_predict": True, "save_strategy": "steps"}
    whole = evaluate(tmp_path / "whole", command="run", **keys)
    kill_part_way(tmp_path, tmp_path / "killed", "run", **keys)
    resumed = evaluate(tmp_path / "killed", command="run", **keys, resume_from_checkpoint=True)
    assert rows_resumed(resumed.stderr) > 0 and resumed.predictions == whole.predictions


@pytest.fixture
def saving(tiny_training):
    return tiny_training[1] | {"max_steps": 60, "save_strategy": "steps", "save_steps": 7, "save_total_limit": 2}


def results_in(folder):
    metrics = untimed(json.loads((folder / "metrics.json").read_text()))
    return metrics, read_rows(folder / "log.jsonl"), (folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize("ranks", [1, 2])
def test_max_restarts_resumes_its_own_checkpoints(tmp_path, saving, ranks):
    saving |= split(ranks)
    whole = train(tmp_path / "whole", **saving).folder
    folder = train(tmp_path / "out", **saving | {"learning_rate": 1e-2}).folder
    (folder / "log.jsonl").unlink()
    with start(tmp_path, "train", folder, **saving, max_restarts=2, overwrite_output_dir=True) as job:
        # The other run's checkpoints are still there at the first kill.
        assert job.until(lambda: job.rank(0))
        job.signal(job.rank(0), signal.SIGKILL)
        assert job.until(lambda: (folder / "checkpoint-14").exists())
        job.signal(job.rank(ranks - 1), signal.SIGKILL)
        result = job.finish()
    assert result.returncode == 0, result.stderr
    assert "restart 2 of 2" in result.stderr and result.stderr.count("resuming from") == 1
    assert results_in(folder) == results_in(whole)


def test_restarts_are_limited_and_never_follow_a_refusal(tmp_path, saving):
    result = try_to_train(tmp_path, **saving | {"learning_rate": 1e30}, max_restarts=2)
    assert (result.returncode, result.stderr.count("not finite"), result.stderr.count("starting the job")) == (1, 3, 2)
    assert "save_only_model" in the_error(try_to_train(tmp_path, **saving, save_only_model=True, max_restarts=2), 2)


@needs_package
def test_a_launched_script_is_restarted(tmp_path, saving):
    saving |= split(2) | {"max_steps": 20}
    whole = train(tmp_path / "whole", **saving).folder
    body = """
        class Fault(partita.TrainerCallback):
            def on_step_end(self, args, state, control, **_):
                if state.global_step == 17 and os.environ["PARTITA_RESTART_COUNT"] == "0":
                    os.kill(os.getpid(), 9)
        partita.Trainer(**given, callbacks=[Fault()]).train()
    """
    *launch, script = script_command(tmp_path, body, saving | {"output_dir": "out"}, 2)
    with Job(tmp_path, *launch, "--max_restarts", 1, script, environment=SCRIPT_ENVIRONMENT) as job:
        result = job.finish()
    assert result.returncode == 0 and "resuming from" in result.stderr, result.stderr
    assert results_in(tmp_path / "out") == results_in(whole)


def test_two_jobs_cannot_train_into_one_folder(tmp_path, saving):
    folder = tmp_path / "out"
    with start(tmp_path, "train", folder, **saving | {"max_steps": 10**6, "save_total_limit": None}) as job:
        assert job.until(lambda: checkpoints_in(folder))
        job.signal(job.processes(), signal.SIGSTOP)
        assert "another job" in the_error(try_to_train(folder, **saving, overwrite_output_dir=True), 2)
        assert checkpoints_in(folder)[0] == 7


def test_a_checkpoint_without_its_manifest_is_named(tmp_path, saving):
    train(tmp_path, **saving | {"max_steps": 14})
    (tmp_path / "checkpoint-14" / "partita_checkpoint.json").unlink()
    for place in (True, tmp_path / "checkpoint-14"):
        assert "checkpoint-14 is incomplete" in the_error(
            try_to_train(tmp_path, **saving, resume_from_checkpoint=place), 2
        )
    assert "checkpoint-14 is incomplete" in the_error(run(PARTITA, "export", tmp_path, tmp_path / "model"), 2)


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, saving):
    saving |= split(2) | {"max_steps": 21}
    whole = train(tmp_path / "whole", **saving).folder
    size = 3 * size_of(*(whole / "checkpoint-21").iterdir()) // 2
    with start(tmp_path, "train", "disk/out", before=on_small_disk(tmp_path, size), **saving) as job:
        assert "No space left" in the_error(job.finish(), 1)
    assert [path.name for path in (tmp_path / "kept").iterdir() if path.is_dir()] == ["checkpoint-7"]
    train(tmp_path / "kept", **saving, resume_from_checkpoint=True)
    assert results_in(tmp_path / "kept")[1:] == results_in(whole)[1:]


def test_results_are_replaced_together_or_not_at_all(tmp_path, tiny):
    evaluate(tmp_path, **tiny.job)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    (tmp_path / "report.json.partial").symlink_to("/dev/full")
    result = run(PARTITA, "evaluate", *flags(tiny.job | {"max_new_tokens": 2, "output_dir": tmp_path}))
    assert "No space left" in the_error(result, 1)
    assert {path.name for path in tmp_path.iterdir()} == {"partita_job.json", "replaced-results", "unfinished"}
    assert {path.name: path.read_bytes() for path in (tmp_path / "replaced-results").iterdir()} == before


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_a_loss_that_is_not_finite_names_its_step_and_rows(tmp_path, tiny, saving, device, ranks):
    model = shutil.copytree(tiny.folder, tmp_path / "model")
    weights = load_file(model / "model.safetensors")
    weights["shared.weight"][1000] = float("nan")
    save_file(weights, model / "model.safetensors")
    rows = [{"input_ids": [5, 1000 if row in (13, 16) else 6], "labels": [7, 8]} for row in range(24)]
    keys = {"model_name_or_path": model, "train_file": write_rows(tmp_path / "rows.jsonl", rows), "save_steps": 1}
    message = the_error(try_to_train(tmp_path / "out", **saving | keys | split(ranks) | {"device": device}), 1)
    assert "the loss is not finite at step 3, with the rows of index 13, 16;" in message
    assert checkpoints_in(tmp_path / "out") == [1, 2]
    assert not (tmp_path / "out" / "model.safetensors").exists()
