"""Starting ranks, and ending them all when one fails."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from models import FAMILIES
from oracle import assert_matches
from safetensors.torch import load_file, save_file
from support import HANG_SECONDS, MPIRUN, PARTITA, evaluate, flags, run, the_error, zero3

STREAMED = {"deepspeed": zero3(max_live_parameters=60_000)}


def test_plain_mpirun(tmp_path, tiny):
    outputs = evaluate(tmp_path, before=[*MPIRUN, 3], **tiny.job)
    assert_matches(outputs, tiny.expected)
    assert outputs.report["ranks"] == 3
    assert json.loads(outputs.stdout) == outputs.metrics
    assert outputs.stderr.count("11/11 rows") == 1


@pytest.mark.parametrize(("keys", "ranks"), [({"num_gpus": 2}, 2), ({"include": "localhost:1"}, 1)])
def test_deepspeeds_flags(tmp_path, tiny, keys, ranks):
    outputs = evaluate(tmp_path / "a folder : with odd words", **tiny.job, **keys, disable_tqdm=True)
    assert_matches(outputs, tiny.expected)
    assert outputs.report["ranks"] == ranks
    assert outputs.stderr == ""


def test_a_rank_count_that_contradicts_mpirun(tiny):
    assert "mpirun started 2" in the_error(run(*MPIRUN, 2, PARTITA, "evaluate", *flags(tiny.job), "--num_ranks", 3), 2)


def test_an_output_folder_that_cannot_be_made(tmp_path, tiny):
    (tmp_path / "file").touch()
    result = run(PARTITA, "evaluate", *flags(tiny.job), "--num_ranks", 3, "--output_dir", tmp_path / "file" / "out")
    assert "output_dir" in the_error(result, 2)


def test_an_output_that_cannot_be_written_at_the_end(tmp_path, tiny):
    (tmp_path / "predictions.jsonl" / "in the way").mkdir(parents=True)
    result = run(PARTITA, "evaluate", *flags(tiny.job), "--num_ranks", 3, "--output_dir", tmp_path)
    assert "predictions.jsonl" in the_error(result, 1)
    assert not (tmp_path / "metrics.json").exists()


def test_one_rank_fails_while_the_others_gather(tmp_path, tiny):
    model = shutil.copytree(tiny.folder, tmp_path / "model")
    weights = load_file(model / "model.safetensors")
    index = max((0, 1), key=lambda row: tiny.rows[row]["input_ids"])  # ranks take the prompts in order
    weights["shared.weight"][tiny.rows[index]["input_ids"][0]] = float("nan")
    save_file(weights, model / "model.safetensors")
    keys = {"model_name_or_path": model, "max_eval_samples": 2, "per_device_eval_batch_size": 1, "num_ranks": 3}
    result = run(PARTITA, "evaluate", *flags(tiny.job | STREAMED | keys | {"output_dir": tmp_path}))
    assert f"rank 1: the model's output is not finite for the row of index {index}" in the_error(result, 1)


def children_of(process):
    return [int(pid) for path in Path(f"/proc/{process}/task").glob("*/children") for pid in path.read_text().split()]


def is_alive(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("victim", ["rank", "launcher"])
def test_a_signal_ends_every_rank(tmp_path, tiny, victim):
    endless = {"min_new_tokens": 30_000, "max_new_tokens": 30_000, "num_ranks": 2, "output_dir": tmp_path}
    command = [PARTITA, "evaluate", *flags(tiny.job | STREAMED | endless)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        assert "note" in job.stderr.readline()
        (mpirun,) = children_of(job.pid)
        ranks = children_of(mpirun)
        assert len(ranks) == 2
        os.kill(*((ranks[1], signal.SIGKILL) if victim == "rank" else (job.pid, signal.SIGTERM)))
        _, errors = job.communicate(timeout=HANG_SECONDS)
    if victim == "rank":
        assert "signal 9" in the_error(subprocess.CompletedProcess(command, job.returncode, "", errors), 1)
    else:
        assert job.returncode == 128 + signal.SIGTERM
    deadline = time.monotonic() + HANG_SECONDS
    while any(map(is_alive, ranks)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_bench_runs_a_job_through_evaluate(tmp_path, tiny):
    (tmp_path / "job.json").write_text(json.dumps(tiny.job, default=str))
    result = run(PARTITA, "bench", tmp_path / "job.json", "--steps", 2, "--warmup", 1, "--output_dir", tmp_path)
    assert result.returncode == 0, result.stderr
    bench = json.loads(result.stdout)
    assert bench == json.loads((tmp_path / "bench.json").read_text())
    assert bench["report"]["tokens"]["generated"] == sum(map(len, tiny.expected.tokens))
    traces = bench["report"]["traces"]["generate"]
    assert (traces["recorded"], traces["invalidations"], traces["replayed"] % 3) == (1, 0, 0)
    assert traces["replayed"] >= 3 * 4  # three runs, each of which encodes eleven rows at most three at a time


@pytest.mark.parametrize(("keeps_prompts", "prefills"), [(False, 3), (True, 1)])
def test_bench_runs_a_workload_from_a_file(tmp_path, keeps_prompts, prefills):
    model = {"model_type": "llama", "vocab_size": 99, "hidden_size": 8, "intermediate_size": 8}
    workload = {
        "model": model | {"num_attention_heads": 2, "num_hidden_layers": 1},
        "rows": 3,
        "prefix_tokens": 32,
        "source_tokens": 5,
        "keeps_prompts": keeps_prompts,
        "job": {"device": "cpu", "predict_with_generate": True, "min_new_tokens": 4, "max_new_tokens": 4},
    }
    (tmp_path / "workload.json").write_text(json.dumps(workload))
    report = json.loads(run(PARTITA, "bench", tmp_path / "workload.json", "--steps", 2, "--warmup", 1).stdout)["report"]
    assert report["tokens"] == {"source": 3 * 37, "label": 0, "generated": 3 * 4}
    assert report["prefilled_tokens"] == prefills * (32 + 3 * 4)
    (tmp_path / "workload.json").write_text(json.dumps(workload | {"source_tokens": 0, "prefix_tokens": 0}))
    assert "source_tokens is 0" in the_error(run(PARTITA, "bench", tmp_path / "workload.json"), 2)


def test_a_decoder_only_workload_trains_on_its_prompts_too(tmp_path):
    workload = {"model": FAMILIES["llama"], "source_tokens": 9, "target_tokens": 5}
    (tmp_path / "workload.json").write_text(json.dumps(workload | {"job": {"do_train": True, "device": "cpu"}}))
    result = run(PARTITA, "bench", tmp_path / "workload.json", "--warmup", 0, "--steps", 1)
    assert json.loads(result.stdout)["report"]["tokens"] == {"trained": 8 * (9 + 5 - 1)}


def test_help_and_unknown_commands():
    assert "--model_name_or_path" in run(PARTITA, "--help").stdout
    assert "evalute" in the_error(run(PARTITA, "evalute"), 2)
    assert "t0-eval" in the_error(run(PARTITA, "bench", "t1-eval"), 2)
