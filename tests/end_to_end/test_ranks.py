"""What ranks do as they start: finding each other under srun, comparing jobs, binding cores and opening logs."""

import json
import os
import re
import shutil

import pytest
from cluster import NO_GRACE
from oracle import assert_matches
from support import GPT2, MPIRUN, PARTITA, T5, evaluate, flags, model_folder, run, the_error, write_rows, zero3
from training_support import ONE_THREAD


def run_unlike(folder, usual, last):
    """Three ranks, of which the last has other keys."""
    first, other = ([PARTITA, "evaluate", *flags(keys), "--output_dir", folder] for keys in (usual, usual | last))
    return run("env", NO_GRACE, "OMPI_MCA_pml=ob1", *MPIRUN, 2, *first, ":", "-n", 1, *other, env=ONE_THREAD)


def other_key(folder, tiny):
    return {"max_new_tokens": 21}, "the key max_new_tokens is 21, not 20"


def other_deepspeed_config(folder, tiny):
    return {"deepspeed": zero3(max_live_parameters=70_000)}, "stage3_max_live_parameters in the DeepSpeed config"


def other_model_config(folder, tiny):
    config = shutil.copytree(tiny.folder, folder / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"layer_norm_epsilon": 0.5}))
    return {"model_name_or_path": config.parent}, "layer_norm_epsilon in the model's config.json is 0.5"


def other_row(folder, tiny):
    rows = [*tiny.rows[:6], tiny.rows[6] | {"labels": [5]}, *tiny.rows[7:]]
    return {"validation_file": write_rows(folder / "rows.jsonl", rows)}, "row 7 of validation_file"


def fewer_rows(folder, tiny):
    return {"validation_file": write_rows(folder / "rows.jsonl", tiny.rows[:-1])}, "validation_file is 10, not 11"


@pytest.mark.parametrize("change", [other_key, other_deepspeed_config, other_model_config, other_row, fewer_rows])
def test_a_rank_with_another_job(tmp_path, tiny, change):
    keys, words = change(tmp_path, tiny)
    error = the_error(run_unlike(tmp_path / "out", tiny.job | {"deepspeed": zero3()}, keys), 2)
    assert f"rank 2 on {os.uname().nodename} differs from rank 0" in error and words in error
    assert not (tmp_path / "out").exists()


def test_a_rank_with_another_tokenizer(tmp_path, tiny):
    job = tiny.job | {"tokenizer_name": model_folder(T5)}
    result = run_unlike(tmp_path, job, {"tokenizer_name": model_folder(GPT2)})
    assert "the size of the tokenizer is 50257" in the_error(result, 2)


def test_paths_spellings_and_tokens_may_differ(tmp_path, tiny):
    model = shutil.copytree(tiny.folder, tmp_path / "model")
    (tmp_path / "zero3.json").write_text(json.dumps(zero3(), sort_keys=True))
    files = {"model_name_or_path": model, "validation_file": model / "rows.jsonl", "deepspeed": tmp_path / "zero3.json"}
    spelt = {"max_new_tokens": "2e1", "predict_with_generate": "true", "token": "hf_other"}
    result = run_unlike(tmp_path, tiny.job | {"deepspeed": zero3(), "token": "hf_one"}, files | spelt)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["eval_samples"] == len(tiny.rows)


def test_tasks_that_find_each_other_through_pmix(tmp_path, tiny):
    """mpirun's PMIx server stands in for Slurm's."""
    srun = [*MPIRUN, 2, "--mca", "pml", "ob1", "env", "-u", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS=2"]
    outputs = evaluate(tmp_path, before=srun, **tiny.job)
    assert_matches(outputs, tiny.expected)
    assert outputs.report["ranks"] == 2


def test_tasks_that_would_each_run_alone(tmp_path, tiny):
    job = [PARTITA, "evaluate", *flags(tiny.job), "--output_dir", tmp_path / "out"]
    first, second = (run("env", "SLURM_STEP_NUM_TASKS=2", f"SLURM_PROCID={task}", *job) for task in (0, 1))
    assert "srun --mpi=pmix" in the_error(first, 2)
    assert (second.returncode, second.stderr) == (2, "")
    assert "Open MPI" in the_error(run("env", "PMI_SIZE=2", "PMI_RANK=0", *job), 2)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("variables", [["SLURM_NTASKS=4"], ["SLURM_STEP_NUM_TASKS=4", "SLURM_PTY_PORT=4000"]])
def test_a_batch_script_or_a_shell_is_not_a_rank(tmp_path, tiny, variables):
    assert evaluate(tmp_path, before=["env", *variables], **tiny.job).report["ranks"] == 1


def bound_cores(folder):
    return [re.search(r"bound to cores (\S+)", log.read_text())[1] for log in sorted(folder.glob("rank-*.log"))]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is only one core")
def test_ranks_divide_the_cores(tmp_path, tiny):
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))[:2]]
    given = ["taskset", "--cpu-list", ",".join(cores)]
    outputs = evaluate(tmp_path / "2", "--bind_cores_to_rank", before=given, **tiny.job, num_ranks=2)
    assert_matches(outputs, tiny.expected)
    assert sorted(bound_cores(tmp_path / "2")) == sorted(cores)
    evaluate(tmp_path / "3", **tiny.job, num_ranks=3, bind_core_list=cores[1])
    assert bound_cores(tmp_path / "3") == [cores[1]] * 3


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"bind_core_list": "0-100000"}, "may use only"),
        ({"bind_core_list": "first"}, "1,3-5,7"),
        ({"bind_core_list": "3-1"}, "1,3-5,7"),
        ({"enable_each_rank_log": PARTITA}, "a folder for the logs"),
        ({"num_nodes": 2}, "there is no hostfile"),
        ({"hostfile": "absent-hostfile"}, "absent-hostfile"),
        ({"launcher": "slurm", "num_ranks": 2}, "srun --mpi=pmix"),
    ],
)
def test_launcher_keys_that_are_refused(tmp_path, tiny, keys, words):
    assert words in the_error(run(PARTITA, "evaluate", *flags(tiny.job | keys), "--output_dir", tmp_path), 2)


def test_one_rank_keeps_a_log_if_asked(tmp_path, tiny):
    evaluate(tmp_path, **tiny.job, learning_rate=1, enable_each_rank_log=tmp_path / "logs")
    lines = [line.split(" ", 1)[1] for line in (tmp_path / "logs" / "rank-0.log").read_text().splitlines()]
    assert lines[1].startswith(f"rank 0 of 1 on {os.uname().nodename}") and lines[1].endswith("device cpu")
    assert "note: these keys have no effect here: learning_rate" in lines
    assert any(line.endswith(" of 11 rows") for line in lines)
    assert lines[-1] == "ended with status 0"
