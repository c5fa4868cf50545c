"""A resumed job follows its own run: through rewinds, from folder to folder, and never into another run."""

import json
import shutil

import pytest
from models import TINY, write_model
from safetensors.torch import load_file, save_file
from support import PARTITA, REPO, read_rows, run, the_error, write_rows
from training_support import split, train, try_to_train


@pytest.fixture
def job(tiny_training):
    return tiny_training[1] | {"max_steps": 16, "save_strategy": "steps", "save_steps": 4}


def model_in(folder):
    return (folder / "model.safetensors").read_bytes()


def exported(folder):
    target = folder.parent / "exported"
    assert run(PARTITA, "export", folder, target).returncode == 0
    return model_in(target)


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_rewound_run_goes_on_from_where_it_stopped(tmp_path, job, ranks):
    job |= split(ranks)
    folder = tmp_path / "out"
    first = train(folder, **job)
    final = model_in(folder)
    slower = job | {"learning_rate": 1e-4}
    train(folder, **slower | {"max_steps": 6}, resume_from_checkpoint=folder / "checkpoint-4")
    assert exported(folder) == model_in(folder) != final

    moved = folder.rename(tmp_path / "moved")
    resumed = train(moved, **slower | {"max_steps": 9}, resume_from_checkpoint=True)
    assert f"resuming from {moved / 'checkpoint-6'}" in resumed.stderr
    assert resumed.logged("learning_rate") == [1e-3] * 4 + [1e-4] * 5
    assert resumed.checkpoints == [4, 6, 8, 9, 12, 16]
    assert exported(moved) == model_in(moved)

    # What was abandoned can still be named, and then the other branch's lines leave the log.
    back = train(moved, **job | {"max_steps": 17}, resume_from_checkpoint=moved / "checkpoint-16")
    assert back.log[:-1] == first.log[:4] and back.log[-1]["step"] == 17


def test_the_limit_deletes_abandoned_checkpoints_first(tmp_path, job):
    train(tmp_path, **job)
    keys = {"max_steps": 6, "save_total_limit": 3, "resume_from_checkpoint": tmp_path / "checkpoint-4"}
    assert train(tmp_path, **job | keys).checkpoints == [4, 6, 16]


def test_resuming_a_kept_checkpoint_does_not_replace_a_later_run(tmp_path, job):
    train(tmp_path, **job | {"max_steps": 4})
    kept = (tmp_path / "checkpoint-4").rename(tmp_path / "kept")
    later = model_in(train(tmp_path, **job | {"seed": 1, "save_strategy": "no"}, overwrite_output_dir=True).folder)
    assert "another run" in the_error(try_to_train(tmp_path, **job, resume_from_checkpoint=kept), 2)
    assert model_in(tmp_path) == later
    resumed = train(tmp_path, **job | {"max_steps": 6}, resume_from_checkpoint=kept, overwrite_output_dir=True)
    assert resumed.logged("step") == [5, 6]


@pytest.mark.parametrize("fate", ["kept", "deleted", "overwritten"])
def test_the_best_of_the_whole_run(tmp_path, tiny, job, fate):
    # The loss falls, so the first checkpoint is the best.
    job |= {"validation_file": job["train_file"], "eval_strategy": "steps", "eval_steps": 2, "save_steps": 2}
    job |= {"load_best_model_at_end": True, "greater_is_better": True} | split(2 if fate == "kept" else 1)
    one, other = tmp_path / "a", tmp_path / "b"
    best = model_in(train(one, **job | {"max_steps": 4}).folder)
    assert model_in(train(other, **job | {"max_steps": 6}, resume_from_checkpoint=one).folder) == best
    if fate == "deleted":
        shutil.rmtree(one)
    if fate == "overwritten":
        train(one, **job | {"max_steps": 2, "seed": 1}, overwrite_output_dir=True)
    last = train(other, **job | {"max_steps": 8}, resume_from_checkpoint=True)
    is_kept = fate == "kept"
    assert ("best checkpoint, of step 2" in last.stderr) != is_kept
    assert (model_in(other) == best) == is_kept
    assert last.metrics["best_model_checkpoint"] == str(one / "checkpoint-2" if is_kept else other / "checkpoint-8")


def test_what_differs_from_the_resumed_run_is_named(tmp_path, tiny, tiny_training, job):
    model = shutil.copytree(tiny.folder, tmp_path / "model")
    job |= {"model_name_or_path": model, "max_steps": 4}
    first = train(tmp_path / "first", **job).folder

    def resume(**keys):
        keys = job | {"max_steps": 5, "resume_from_checkpoint": first, "overwrite_output_dir": True} | keys
        return try_to_train(tmp_path / "second", **keys)

    def differences(**keys):
        result = resume(**keys)
        assert result.returncode == 0, result.stderr
        return [line for line in result.stderr.splitlines() if "unbroken run" in line]

    same = shutil.copy(job["train_file"], tmp_path / "copy.jsonl")
    for folder in (model, None, first, first / "checkpoint-4"):
        assert differences(model_name_or_path=folder, train_file=same) == []
    (rows,) = differences(train_file=write_rows(tmp_path / "other.jsonl", tiny_training[0][::-1]))
    assert "the rows of train_file are not the checkpoint's" in rows
    seed, data_seed = differences(seed=7)
    assert "seed is 7, not the checkpoint's 42" in seed and "data_seed is 7" in data_seed

    (model / "config.json").write_text(json.dumps(TINY | {"dropout_rate": 0.3}))
    (edit,) = differences()
    assert "dropout_rate in config.json is 0.3" in edit
    (model / "config.json").write_text(json.dumps(TINY | {"feed_forward_proj": "gated-silu"}))
    assert "is another model" in (message := the_error(resume(num_ranks=2), 2)) and "feed_forward_proj" in message

    twin = write_model(tmp_path / "twin", TINY)
    weights = load_file(twin / "model.safetensors")
    save_file({name: each.bfloat16() for name, each in weights.items()}, twin / "model.safetensors")
    assert differences(model_name_or_path=twin) == []
    save_file(weights | {"lm_head.weight": -weights["lm_head.weight"]}, twin / "model.safetensors")
    assert "its weights differ" in the_error(resume(model_name_or_path=twin), 2)


def test_a_folder_of_the_first_release_resumes_and_rewinds(tmp_path):
    """It has no record, and its checkpoints name no job."""
    folder = shutil.copytree(REPO / "tests" / "checkpoints" / "released-run", tmp_path / "out")
    job = json.loads((folder / "job.json").read_text()) | {"train_file": folder / "rows.jsonl"}
    log = read_rows(folder / "log.jsonl")
    assert "already holds" in the_error(try_to_train(folder, **job, model_name_or_path=folder), 2)
    again = train(folder, **job | {"max_steps": 3}, resume_from_checkpoint=folder / "checkpoint-2")
    assert again.log == [pytest.approx(line, rel=1e-5) for line in log[:3]]
    resumed = train(folder, **job, resume_from_checkpoint=True)
    assert f"resuming from {folder / 'checkpoint-3'}" in resumed.stderr and "unbroken" not in resumed.stderr
    assert resumed.log == [pytest.approx(line, rel=1e-5) for line in log]
