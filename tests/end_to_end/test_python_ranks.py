"""Scripts on several ranks, under `partita launch` and mpirun."""

import os
import select
import signal
import subprocess

import numpy
import pytest
from script_support import SCRIPT_ENVIRONMENT, run_script, script_command, try_script, untimed
from support import (
    DEMO_ROWS,
    FLAN,
    HANG_SECONDS,
    PARTITA,
    REPO,
    evaluate,
    model_folder,
    read_rows,
    run,
    the_error,
    zero3,
)
from training_support import split, train

EVALUATE = """
    trainer = partita.Trainer(**given)
    answer(trainer, trainer.evaluate())
"""


@pytest.mark.parametrize(
    ("ranks", "starter", "sharding"),
    [
        (2, "mpirun", {"deepspeed": zero3()}),
        (2, "launch", {"deepspeed": zero3(max_live_parameters=1), "decode_strategy": "gather"}),
        (3, "launch", {"deepspeed": zero3(), "decode_strategy": "in_place"}),
    ],
)
def test_every_rank_gets_every_answer(tmp_path, tiny, device, ranks, starter, sharding):
    body = """
        trainer = partita.Trainer(**given["keys"], compute_metrics=lambda arrays: {"total": arrays.predictions.sum()})
        rows = given["rows"]
        answer(trainer, {
            "metrics": trainer.evaluate(),
            "beams": trainer.generate(rows[:4], num_beams=2, max_new_tokens=6),
            "one": trainer.generate(rows[:1]),
            "stopped": trainer.generate(rows, stopping_criteria=lambda ids, scores, row: ids.shape[1] > 1 + row % 3),
            "logits": trainer.logits(rows[:5]),
            "report": trainer.report(),
        })
    """
    given = {"keys": tiny.job | sharding | {"device": device}, "rows": tiny.rows}
    got = run_script(tmp_path, body, given, ranks, starter=starter)
    tokens = {name: [row["token_ids"] for row in got[name]] for name in ("beams", "one", "stopped")}
    assert got["metrics"]["eval_loss"] == pytest.approx(tiny.expected.loss, abs=1e-4)
    assert got["metrics"]["eval_total"] == sum(map(sum, tiny.expected.tokens))
    assert tokens["beams"] == tiny.oracle.generate(tiny.rows[:4], num_beams=2, max_new_tokens=6)
    assert tokens["one"] == tiny.expected.tokens[:1]
    assert tokens["stopped"] == [ids[: 1 + row % 3] for row, ids in enumerate(tiny.expected.tokens)]
    for ours, theirs in zip(got["logits"], tiny.oracle.logits(tiny.rows[:5]), strict=True):
        numpy.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert (got["report"]["ranks"], got["report"]["trace_invalidations"]) == (ranks, 0)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_batch_eval_metrics_gives_a_round_of_logits_at_a_time(tmp_path, tiny, device, ranks):
    body = """
        import numpy
        calls, losses = [], []

        def compute_metrics(arrays, compute_result):
            calls.append([len(arrays.predictions), compute_result])
            logits, labels = (array[arrays.label_ids != -100] for array in arrays)
            losses.extend(numpy.logaddexp.reduce(logits, -1) - logits[range(len(labels)), labels])
            if compute_result:
                mean = numpy.mean(losses)
                losses.clear()
                return {"own_loss": mean}

        trainer = partita.Trainer(**given["keys"], compute_metrics=compute_metrics, batch_eval_metrics=True)
        answer(trainer, [trainer.evaluate()["eval_own_loss"], trainer.predict(given["rows"]).metrics, calls])
    """
    keys = tiny.job | {"predict_with_generate": False, "deepspeed": zero3(), "device": device}
    loss, predicted, calls = run_script(tmp_path, body, {"keys": keys, "rows": tiny.rows}, ranks)
    assert [loss, predicted["test_own_loss"]] == pytest.approx([tiny.expected.loss] * 2, abs=1e-4)
    *earlier, last = {1: [3, 3, 3, 2], 2: [6, 5], 3: [9, 2]}[ranks]
    assert calls == [*([rows, False] for rows in earlier), [last, True], [11, True]]


def test_gathered_weights_stay_from_call_to_call(tmp_path, tiny):
    body = """
        trainer = partita.Trainer(**given["keys"])
        counts = []
        for size in (1, 5, 11):
            trainer.generate(given["rows"][:size])
            counts.append(trainer.report()["gathered_bytes"])
        answer(trainer, counts)
    """
    first, *later = run_script(tmp_path, body, {"keys": tiny.job | {"deepspeed": zero3()}, "rows": tiny.rows}, 2)
    assert first > 0 and later == [first, first]


def test_ranks_train_as_the_command_and_one_can_stop_all(tmp_path, tiny, tiny_training, device):
    rows, job = tiny_training
    job = job | split(3, max_live_parameters=1) | {"device": device}
    body = """
        class Stop(partita.TrainerCallback):
            def on_step_end(self, args, state, control, trainer, **kwargs):
                control.should_training_stop = trainer.rank == 2 and state.global_step == 5

        trainer = partita.Trainer(**given["keys"], output_dir="out", callbacks=[Stop()])
        trainer.train()
        for first in range(0, 25, 6):
            trainer.generate(given["rows"][:2], max_new_tokens=3)
            trainer.step(given["rows"][first : first + 6])
        trainer.save_model("model")
        answer(trainer, [line["loss"] for line in trainer.state.log_history])
    """
    command = train(tmp_path / "command", **job)
    assert run_script(tmp_path, body, {"keys": job, "rows": rows}, 3) == command.logged("loss")
    assert (tmp_path / "model/model.safetensors").read_bytes() == (command.folder / "model.safetensors").read_bytes()


FAIL = """
    def fail_here(*arguments, **keywords):
        if os.environ["RANK"] == "1":
            raise KeyError("the cause")
        return {}

    class Callback:
        on_step_end = fail_here
"""


@pytest.mark.parametrize(
    "body",
    [
        "fail_here(); partita.Trainer(**given).train()",
        "trainer = partita.Trainer(**given); fail_here(); trainer.train()",
        "partita.Trainer(**given, callbacks=[Callback()]).train()",
        "partita.Trainer(**given, compute_metrics=fail_here).evaluate()",
        "partita.Trainer(**given).evaluate(stopping_criteria=lambda ids, scores: bool(fail_here()))",
    ],
)
def test_an_exception_on_one_rank_ends_all_with_its_traceback(tmp_path, tiny, tiny_training, body):
    given = tiny.job | tiny_training[1] | {"deepspeed": zero3(max_live_parameters=1), "decode_strategy": "gather"}
    result = try_script(tmp_path, f"{FAIL}\n    {body}", given, ranks=2)
    assert "rank 1: Traceback" in the_error(result, 1)
    assert "in fail_here" in result.stderr and result.stderr.count("KeyError: 'the cause'") == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if trainer.rank == 0: trainer.evaluate()", "rank 1 has ended, and rank 0 still waits for it"),
        ("trainer.evaluate() if trainer.rank else sys.exit(3)", "rank 0 has ended, and rank 1 still waits for it"),
        ("trainer.evaluate() if trainer.rank else trainer.save_model()", "the call is evaluate, not save_model"),
        ("trainer.evaluate(num_beams=1 + trainer.rank)", "the key num_beams is 2, not 1"),
        ("trainer.generate([[5 + trainer.rank]])", "give every rank all the rows"),
        ("trainer.evaluate(num_beam=2)", "unknown key"),
        ("trainer.add_callback(Lonely()); trainer.evaluate()", "the call is left out, not save_model"),
    ],
)
def test_ranks_that_part_ways_get_one_message_and_no_hang(tmp_path, tiny, body, message):
    start = """
        class Lonely:
            def on_evaluate(self, args, state, control, trainer, **kwargs):
                if state.is_world_process_zero:
                    trainer.save_model()

        trainer = partita.Trainer(**given)
    """
    result = try_script(tmp_path, f"{start}    {body}", tiny.job, ranks=2)
    the_error(result, 1)
    assert result.stderr.count(message) == 1, result.stderr


def test_a_refusal_can_be_caught_on_all_ranks(tmp_path, tiny):
    body = """
        trainer = partita.Trainer(**given)
        try:
            trainer.generate([[5, -1 if trainer.rank else 6]])
        except partita.InputError as error:
            answer(trainer, [str(error), trainer.evaluate()["eval_loss"]])
    """
    message, loss = run_script(tmp_path, body, tiny.job, 2)
    assert message.startswith("rows[0]: input_ids") and loss == pytest.approx(tiny.expected.loss, abs=1e-4)


@pytest.mark.parametrize(("starter", "ranks"), [("python", 1), ("launch", 2)])
def test_ctrl_c(tmp_path, tiny, starter, ranks):
    body = """
        trainer = partita.Trainer(**given)
        trainer.evaluate()
        os.write(1, b"%d\\n" % os.getpid())  # print() writes the line's end apart, so two ranks' numbers could join
        trainer.generate([[5]] * 1000, min_new_tokens=30000, max_new_tokens=30000)
    """
    words = script_command(tmp_path, body, tiny.job, ranks, starter)
    with subprocess.Popen(words, cwd=tmp_path, env=SCRIPT_ENVIRONMENT, stdout=subprocess.PIPE, process_group=0) as job:
        try:
            processes = [os.pidfd_open(int(job.stdout.readline())) for _ in range(ranks)]
            os.killpg(job.pid, signal.SIGINT)
            assert job.wait(HANG_SECONDS) in (-signal.SIGINT, 128 + signal.SIGINT)
        finally:
            job.kill()
    assert all(select.select([process], [], [], HANG_SECONDS)[0] for process in processes)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("import torch; from mpi4py import MPI", "pass"),
        ("", "import torch; from mpi4py import MPI"),
        ("import torch; from mpi4py import MPI", "import atexit; atexit.register(MPI.Finalize)"),
    ],
)
def test_beside_torch_and_mpi4py(tmp_path, tiny, device, first, later):
    body = f"""
        trainer = partita.Trainer(**given)
        loss = trainer.evaluate()["eval_loss"]
        {later}
        ones = torch.ones(3, 3, device=given["device"])
        answer(trainer, [loss, MPI.COMM_WORLD.allreduce((ones @ ones).sum().item()), trainer.evaluate()["eval_loss"]])
    """
    given = tiny.job | {"device": device, "deepspeed": zero3()}
    loss = pytest.approx(tiny.expected.loss, abs=1e-4)
    assert run_script(tmp_path, body, given, 2, starter="mpirun", first=first) == [loss, 54, loss]


def test_neither_torch_nor_mpi4py_is_needed(tmp_path, tiny):
    hide = "sys.modules.update(torch=None, mpi4py=None, transformers=None)"
    metrics = run_script(tmp_path, EVALUATE, tiny.job, starter="python", first=hide)
    assert untimed(metrics) == untimed(evaluate(tmp_path / "command", **tiny.job).metrics)


@pytest.mark.parametrize("ranks", [1, 3])
def test_launch_gives_any_program_its_place_and_arguments(ranks):
    script = 'echo "$RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR:$MASTER_PORT $*"'
    words = ["--help", ":", "-n", "two words"]
    result = run(PARTITA, "launch", "--num_gpus", ranks, "--master_port", 1234, "sh", "-c", script, "sh", *words)
    expected = [f"{rank} {rank} {ranks} 127.0.0.1:1234 {' '.join(words)}" for rank in range(ranks)]
    assert (result.returncode, sorted(result.stdout.splitlines())) == (0, expected)
    assert run(PARTITA, "launch", "--num_ranks", ranks, "sh", "-c", "exit 7").returncode == 7


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "launch needs a program"),
        (["absent.py"], "there is no script absent.py"),
        (["absent-program"], "cannot run absent-program"),
        (["--bf16", "true", "sh"], "--bf16 is not a launcher flag"),
    ],
)
def test_launch_refuses(words, message):
    assert message in the_error(run(PARTITA, "launch", "--num_ranks", 2, *words), 2)


@pytest.mark.slow
def test_the_example_script_gets_the_commands_numbers(tmp_path):
    example = REPO / "examples" / "finetune.py"
    assert len(example.read_text().splitlines()) < 40
    model_folder(FLAN)
    for name in ("configs", "examples"):
        (tmp_path / name).symlink_to(REPO / name)
    result = run(PARTITA, "launch", "--num_ranks", 2, example, cwd=tmp_path, env=SCRIPT_ENVIRONMENT)
    assert result.returncode == 0, result.stderr
    log = read_rows(tmp_path / "build" / "finetune" / "log.jsonl")
    own = [line.pop("eval_shared_words") for line in log if "eval_loss" in line]

    files = {"deepspeed": REPO / "configs" / "zero3.json", "train_file": DEMO_ROWS, "validation_file": DEMO_ROWS}
    command = train(
        tmp_path / "command",
        REPO / "configs" / "finetune.yaml",
        **files,
        num_ranks=2,
        eval_strategy="steps",
        eval_steps=4,
    )
    assert list(map(untimed, log)) == list(map(untimed, command.log))
    shared = [len(set(row["prediction"].split()) & set(row["reference"].split())) for row in command.predictions]
    assert len(own) == 2 and own[-1] == pytest.approx(numpy.mean(shared))
