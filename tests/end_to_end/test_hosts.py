"""Jobs that span two hosts."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from cluster import two_hosts
from fault_support import size_of, start, variables_of
from oracle import assert_matches
from safetensors.torch import load_file, save_file
from script_support import SCRIPT_ENVIRONMENT, needs_package, script_command
from support import HANG_SECONDS, PARTITA, evaluate, flags, read_rows, run, the_error, write_rows, zero3
from training_support import ONE_THREAD, assert_same_state, checkpoints_in, split, train, train_command, try_to_train

STREAMED = {"deepspeed": zero3(max_live_parameters=60_000)}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with two_hosts(tmp_path_factory.mktemp("cluster")) as hosts:
        yield hosts


@pytest.fixture
def hostfile(tmp_path):
    path = tmp_path / "hostfile"
    path.write_text("worker-0 slots=1\nworker-1 slots=1\n")
    return path


def try_to_evaluate(cluster, folder, program=PARTITA, **keys):
    return run(*cluster.enter, program, "evaluate", *flags(keys | {"output_dir": folder}), env=ONE_THREAD)


def places(folder):
    """Of each rank, as HOST:SLOT."""
    logs = sorted(folder.glob("rank-*.log"))
    return [":".join(re.search(r" on (\S+), slot (\d+)", log.read_text()).groups()) for log in logs]


def test_two_hosts_evaluate_as_one_does(tmp_path, cluster, tiny, monkeypatch):
    work = tmp_path / 'it\'s a $(folder) : with; "odd" words'
    work.mkdir()
    monkeypatch.chdir(work)
    rows = "-np 9 : 'rows' $HOME;\n`é`.jsonl"
    shutil.copy(tiny.job["validation_file"], rows)
    (work / "hosts").write_bytes(b"\xef\xbb\xbf# rack 7\r\nworker-1 slots=3\r\n\r\nspare slots=8\r\nworker-0 SLOTS=1")
    # libgomp shows the variables that it has read.
    monkeypatch.setenv("OMP_DISPLAY_ENV", "true")
    (work / ".deepspeed_env").write_text("OMP_THREAD_LIMIT=77\n")
    job = tiny.job | STREAMED | {"validation_file": rows, "token": "hf_do_not_show", "source_prefix": ""}

    one = evaluate(tmp_path / "one", **job, num_ranks=3)
    placed = {"hostfile": "hosts", "exclude": "spare@worker-1:1", "ssh_port": 2222}
    two = evaluate(tmp_path / "two", before=cluster.enter, **job, **placed)
    assert_matches(two, tiny.expected)
    assert two.answers == one.answers
    assert two.report["gathered_bytes"] == one.report["gathered_bytes"] > 0
    assert two.notes == one.notes
    assert places(tmp_path / "two") == ["worker-0:0", "worker-1:0", "worker-1:2"]
    assert two.stderr.count("OMP_THREAD_LIMIT = '77'") == 3

    logins = cluster.logins.read_text()
    assert all("-p2222" in line for line in logins.splitlines()[-2:])
    written = [path.read_text() for path in (tmp_path / "two").iterdir()]
    assert "hf_do_not_show" not in "".join([two.stdout, two.stderr, logins, *written])


@needs_package
def test_a_script_is_launched_on_two_hosts(tmp_path, cluster, hostfile, tiny):
    body = """
        trainer = partita.Trainer(**given)
        answer(trainer, [trainer.evaluate()["eval_loss"], *map(os.getenv, ["MASTER_ADDR", "RANK", "LOCAL_RANK"])])
    """
    words = [PARTITA, "launch", "--hostfile", hostfile, script_command(tmp_path, body, tiny.job | STREAMED)[-1]]
    result = run(*cluster.enter, *words, cwd=tmp_path, env=SCRIPT_ENVIRONMENT)
    assert result.returncode == 0, result.stderr
    for rank in (0, 1):
        expected = [pytest.approx(tiny.expected.loss, abs=1e-4), "worker-0", str(rank), "0"]
        assert json.loads((tmp_path / f"answer-{rank}.json").read_text()) == expected


@needs_package
def test_secrets_stay_on_the_host_that_has_them(tmp_path, cluster, hostfile):
    body = """
        names = ["HF_TOKEN", "https_proxy", "http_proxy", "WANDB_API_KEY"]
        Path(f"seen-{os.environ['RANK']}.json").write_text(json.dumps(list(map(os.getenv, names))))
    """
    secrets = {"HF_TOKEN": "not-to-be-sent", "https_proxy": "http://me:pw@localhost", "http_proxy": "http://localhost"}
    (tmp_path / ".deepspeed_env").write_text("WANDB_API_KEY=read-on-each-host\n")
    words = [*cluster.enter, PARTITA, "launch", "--hostfile", hostfile, script_command(tmp_path, body, {})[-1]]
    result = run(*words, cwd=tmp_path, env=SCRIPT_ENVIRONMENT | secrets)
    assert result.returncode == 0, result.stderr
    here, there = (json.loads((tmp_path / f"seen-{rank}.json").read_text()) for rank in (0, 1))
    assert here == [*secrets.values(), "read-on-each-host"]
    assert there == [None, None, "http://localhost", "read-on-each-host"]
    assert "--token holds a secret" in the_error(run(*words, "--token", "not-to-be-sent", cwd=tmp_path), 2)


def test_a_token_flag_is_on_no_other_host_and_no_command_line(tmp_path, cluster, hostfile, tiny_training):
    keys = tiny_training[1] | {"max_steps": 10**6, "hostfile": hostfile, "token": "not-to-be-sent"}
    with start(tmp_path, "train", tmp_path / "out", before=cluster.enter, **keys) as job:
        assert job.until(lambda: size_of(tmp_path / "out" / "log.jsonl") > 0), job.finish().stderr
        shown = {process: Path(f"/proc/{process}/cmdline").read_bytes() for process in job.processes()}
        variables = {rank: b" ".join(variables_of(job.rank(rank)[0]).values()) for rank in (0, 1)}
    assert b"not-to-be-sent" in variables[0]
    assert b"not-to-be-sent" not in b"".join([variables[1], *shown.values()])


def test_pipes_reach_the_other_host_unless_they_hold_a_secret(tmp_path, cluster, hostfile, tiny):
    def piping(keys):
        job = json.dumps(tiny.job | keys | {"hostfile": hostfile, "output_dir": tmp_path}, default=str)
        return run(*cluster.enter, PARTITA, "evaluate", "/dev/stdin", input=job, env=ONE_THREAD)

    assert piping({}).returncode == 0
    assert [row["token_ids"] for row in read_rows(tmp_path / "predictions.jsonl")] == tiny.expected.tokens
    assert "/dev/stdin is a pipe and holds a secret" in the_error(piping({"token": "not-to-be-sent"}), 2)
    hostfile.write_text("worker-1 slots=2\n")
    assert "which has no rank" in the_error(piping({}), 2)


def test_two_hosts_train_as_one_does(tmp_path, cluster, hostfile, tiny_training):
    job = tiny_training[1] | split(2) | {"max_steps": 3, "save_strategy": "steps"}
    one = train(tmp_path / "one", **job)
    two = train(tmp_path / "two", before=cluster.enter, **job | {"num_ranks": None}, hostfile=hostfile)
    assert places(two.folder) == ["worker-0:0", "worker-1:0"]
    assert two.log == one.log
    assert_same_state(two.folder / "checkpoint-3", one.folder / "checkpoint-3")
    assert (two.folder / "model.safetensors").read_bytes() == (one.folder / "model.safetensors").read_bytes()


def test_training_refuses_a_folder_that_is_not_shared(cluster, hostfile, tiny_training):
    result = try_to_train(cluster.local / "out", before=cluster.enter, **tiny_training[1], hostfile=hostfile)
    assert f"rank 1 on worker-1 does not see rank 0's output_dir {cluster.local / 'out'}" in the_error(result, 2)
    assert not list((cluster.local / "out").iterdir())
    assert not (cluster.local_of_second / "out").exists()


def copies_on_each_host(cluster, source, name):
    return [shutil.copytree(source, folder / name) for folder in (cluster.local, cluster.local_of_second)]


def test_weights_that_differ_on_one_host(tmp_path, cluster, hostfile, tiny):
    model, changed = copies_on_each_host(cluster, tiny.folder, "changed")
    weights = load_file(changed / "model.safetensors")
    weights["shared.weight"][17, 3] += 0.01
    save_file(weights, changed / "model.safetensors")
    result = try_to_evaluate(cluster, tmp_path, **tiny.job | {"model_name_or_path": model}, hostfile=hostfile)
    error = the_error(result, 2)
    assert "rank 1 on worker-1 differs from rank 0 on worker-0" in error and "shared.weight" in error


def test_a_host_that_cannot_run_the_job(tmp_path, cluster, hostfile, tiny, monkeypatch):
    def refusal(**keys):
        return the_error(try_to_evaluate(cluster, tmp_path, **tiny.job, hostfile=hostfile, **keys), 2)

    (cluster.local / "work").mkdir()
    program = shutil.copy(PARTITA, cluster.local / "work")
    assert f"worker-1 has no program {program}" in refusal(program=program)
    monkeypatch.chdir(cluster.local / "work")
    assert f"worker-1 has no folder {cluster.local / 'work'}" in refusal()
    hostfile.write_text("worker-0 slots=1\nworker-9 slots=1\n")
    assert "cannot reach the host worker-9: ssh: Could not resolve" in refusal()


def test_a_build_that_differs_on_one_host(tmp_path, cluster, hostfile, tiny):
    program = shutil.copy(PARTITA, cluster.local)
    with open(shutil.copy(PARTITA, cluster.local_of_second), "ab") as other:
        other.write(b"another build")
    error = the_error(try_to_evaluate(cluster, tmp_path, program, **tiny.job, hostfile=hostfile), 2)
    assert "worker-1 differs" in error and "the checksum of the program" in error


def test_a_file_that_one_host_lacks(tmp_path, cluster, hostfile, tiny):
    job = tiny.job | {"validation_file": write_rows(cluster.local / "rows.jsonl", tiny.rows)}
    error = the_error(try_to_evaluate(cluster, tmp_path, **job, hostfile=hostfile), 2)
    assert "rank 1 on worker-1: " in error and "rows.jsonl" in error


@pytest.mark.slow
def test_evaluation_needs_no_shared_folder(cluster, hostfile, tiny):
    model, _ = copies_on_each_host(cluster, tiny.folder, "copied")
    job = tiny.job | {"model_name_or_path": model, "validation_file": model / "rows.jsonl"}
    assert_matches(evaluate(cluster.local / "results", before=cluster.enter, **job, hostfile=hostfile), tiny.expected)
    assert places(cluster.local / "results") == ["worker-0:0"]
    assert places(cluster.local_of_second / "results") == ["worker-1:0"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "hosts"),
    [
        ({"include": "worker-1"}, ["worker-1:0"]),
        ({"num_nodes": 1, "num_gpus": 2}, ["worker-0:0", "worker-0:1"]),
        ({"launcher": "OpenMPI", "launcher_args": "--mca btl_tcp_if_include eth0"}, ["worker-0:0", "worker-1:0"]),
    ],
)
def test_deepspeeds_flags_choose_the_hosts(tmp_path, cluster, hostfile, tiny, keys, hosts):
    job = tiny.job | {"hostfile": hostfile, "enable_each_rank_log": tmp_path / "logs", "disable_tqdm": True}
    outputs = evaluate(tmp_path / "out", before=cluster.enter, **job, **keys)
    assert_matches(outputs, tiny.expected)
    assert places(tmp_path / "logs") == hosts
    assert outputs.stderr == ""


def test_a_failure_on_the_other_host_names_it(tmp_path, cluster, hostfile, tiny):
    model = shutil.copytree(tiny.folder, tmp_path / "model")
    weights = load_file(model / "model.safetensors")
    weights["shared.weight"][max(row["input_ids"] for row in tiny.rows[:2])[0]] = float("nan")  # rows go in order
    save_file(weights, model / "model.safetensors")
    keys = {"model_name_or_path": model, "max_eval_samples": 2, "per_device_eval_batch_size": 1, "hostfile": hostfile}
    message = "rank 1 on worker-1: the model's output is not finite"
    assert message in the_error(try_to_evaluate(cluster, tmp_path, **tiny.job | STREAMED | keys), 1)
    assert message in (tmp_path / "rank-1.log").read_text()


@pytest.mark.slow
def test_sigterm_saves_on_both_hosts(tmp_path, cluster, hostfile, tiny_training):
    job = tiny_training[1] | {"max_steps": 10**6, "hostfile": hostfile}
    log = tmp_path / "log.jsonl"
    command = [*cluster.enter, *train_command(tmp_path, **job)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ONE_THREAD) as process:
        deadline = time.monotonic() + HANG_SECONDS
        while not log.exists() or log.stat().st_size == 0:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        os.kill(process.pid, signal.SIGTERM)
        _, errors = process.communicate(timeout=HANG_SECONDS)
    assert process.returncode == 128 + signal.SIGTERM, errors
    (step,) = checkpoints_in(tmp_path)
    train(tmp_path, before=cluster.enter, **job | {"max_steps": step + 1}, resume_from_checkpoint=True)
    assert json.loads(log.read_text().splitlines()[-1])["step"] == step + 1
