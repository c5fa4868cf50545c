"""Help, suggestions, and what a terminal shows."""

import json
import os
import pty
import re
import shlex
import subprocess
from contextlib import suppress

import pytest
from support import MPIRUN, PARTITA, evaluate, flags, run, the_error
from test_plan import LLAMA_7B, PARAMETERS, plan


def on_terminal(*words):
    """The standard output of a command that has a terminal for it."""
    reader, writer = pty.openpty()
    with subprocess.Popen(list(map(str, words)), stdout=writer) as process, open(reader, "rb", buffering=0) as screen:
        os.close(writer)
        output = b""
        with suppress(OSError):  # Linux ends a terminal's output with one
            while part := screen.read(4096):
                output += part
    assert process.returncode == 0
    return output.decode().replace("\r", "")


def test_each_command_has_a_short_help_whose_example_has_real_keys():
    overview = run(PARTITA, "help").stdout
    assert overview == run(PARTITA, "--help").stdout and len(overview.splitlines()) < 40
    commands = re.findall(r"^  (\w+)  +[A-Z]", overview, re.MULTILINE)
    keys = re.findall(r"`(\w+)`", run(PARTITA, "keys").stdout)
    assert len(commands) == 16
    for command in commands:
        text = run(PARTITA, "help", command).stdout
        assert text == run(PARTITA, command, "--help").stdout and len(text.splitlines()) < 45
        example = shlex.split(text.split("Example:\n")[1].splitlines()[0])
        own = example[:4] if command == "launch" else example
        assert example[:2] == ["partita", command] and {word[2:] for word in own if word[:2] == "--"} <= set(keys)
    assert len({re.search("--beta .*", run(PARTITA, "help", command).stdout)[0] for command in ("dpo", "grpo")}) == 2
    assert "--lora_r " in run(PARTITA, "help", "lora-r").stdout


@pytest.mark.parametrize(
    ("words", "ending"),
    [
        (["trian"], 'there is no command "trian"; did you mean "train"?'),
        (["serve"], '"serve"; `partita help` lists the commands'),
        (["help", "plann"], 'did you mean "plan"?'),
        (["train", "--lerning_rate", 1], 'did you mean "learning_rate"?'),
        (["train", "--Top_P", 1], 'did you mean "top_p"?'),
        (["train", "--epochs", 1], 'did you mean "num_train_epochs"?'),
        (["train", "--wibble", 1], 'unknown key "wibble"'),
        (["train", "--lora_x_y", 1], 'unknown key "lora_x_y"'),
        (["train", "--stage", 3], "it belongs in zero_optimization of the config that the key deepspeed names"),
        (["plan", "t0-eval", "--deepspeed", '{"zero_optimization": {"gradient_clipping": 1}}'], "at the top level"),
        (["plan", "t0-eval", "--deepspeed", '{"queue_depth": 8}'], '"queue_depth"; it belongs in aio'),
        (["plan", "t0-eval", "--deepspeed", '{"learning_rate": 1}'], "in the job, not in its DeepSpeed config"),
        (["plan", "t0-eval", "--cluster", '{"bf16": true}'], "in the job, not in its cluster"),
        (["plan", "t0-eval", "--cluster", "v100"], "l4, t4"),
    ],
    ids=lambda value: " ".join(map(str, value)) if isinstance(value, list) else "",
)
def test_a_suggestion_is_close_or_absent(words, ending):
    assert the_error(run(PARTITA, *words), 2).endswith(ending)


def test_a_flag_given_twice_is_named_once(tmp_path, tiny):
    repeats = ["--max-new-tokens=2", "--device", "cpu", "--seed", 1, "--seed", 1]
    outputs = evaluate(tmp_path, *repeats, **tiny.job, num_ranks=2)
    assert outputs.tokens == tiny.expected.tokens
    assert [note for note in outputs.notes if "more than once" in note] == [
        "partita: note: --max_new_tokens is given more than once, and only the last one counts"
    ]


@pytest.mark.parametrize("ranks", [1, 2])
def test_metrics_are_a_table_on_a_terminal(tmp_path, tiny, ranks):
    text = on_terminal(PARTITA, "evaluate", *flags(tiny.job | {"num_ranks": ranks, "output_dir": tmp_path}))
    shown = dict(line.split(maxsplit=1) for line in text.splitlines())
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert list(shown) == list(metrics) and shown["eval_loss"] == f"{metrics['eval_loss']:.6g}"
    assert re.fullmatch(r"[\d.]+ m?s", shown["eval_runtime"])


@pytest.mark.parametrize("starter", [{"num_ranks": 2}, {"before": [*MPIRUN, 2]}], ids=["launcher", "mpirun"])
def test_piped_metrics_stay_json(tmp_path, tiny, starter):
    outputs = evaluate(tmp_path, **tiny.job, **starter)
    assert json.loads(outputs.stdout) == outputs.metrics


def test_a_plan_is_in_gibibytes_and_hours_on_a_terminal(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_7B))
    job = {"model_name_or_path": tmp_path, "bf16": True, "do_train": True, "block_size": 1024, "max_steps": 50_000}
    job |= {"per_device_train_batch_size": 1, "cluster": "A100", "num_gpus": 4}
    planned = plan(**job)
    assert (planned["cluster"]["tflops"], planned["training_steps"]) == (312, 50_000)
    assert planned["training_hours"] == pytest.approx(50_000 * planned["step_ms"] / 3.6e6, rel=1e-4)
    text = on_terminal(PARTITA, "plan", *flags(job))
    assert text.startswith("The job fits 4 GPUs, in bf16.")
    assert re.search(rf"^weights +{2 * PARAMETERS / 4 / 2**30:.2f}$", text, re.MULTILINE)
    assert re.search(rf"^all 50000 training steps +{planned['training_hours']:.1f} hours$", text, re.MULTILINE)

    small = job | {"cluster": {"gpu": "l4", "tflops": 60}}
    assert plan(**small)["cluster"].items() >= {"memory_gib": 22, "tflops": 60}.items()
    assert re.match(r"(?s)The job does not fit 4 GPUs.*\nIt fits with ", on_terminal(PARTITA, "plan", *flags(small)))
