"""examples/cpp, against libpartita.so."""

import json
import re

import pytest
from models import TINY, write_model
from support import BIN, DEMO_ROWS, FLAN, MPIRUN, generate, model_folder, run, the_error, zero3
from training_support import ONE_THREAD, train

TEXT = "The library will open on Sundays from May, after a trial drew many more readers."


def check_example(program, folder, ranks):
    """The example must print what the commands give."""
    job = {
        "model_name_or_path": write_model(folder / "random", TINY | {"vocab_size": 32100}),
        "tokenizer_name": model_folder(FLAN),
        "deepspeed": zero3(),
        "train_file": DEMO_ROWS,
        "validation_file": DEMO_ROWS,
        "max_source_length": 20,
        "max_steps": 2,
        "eval_strategy": "steps",
        "eval_steps": 1,
        "device": "cpu",
    }
    (folder / "job.json").write_text(json.dumps(job | {"output_dir": folder / "example"}, default=str))
    result = run(*([*MPIRUN, ranks] if ranks > 1 else []), program, folder / "job.json", env=ONE_THREAD)
    assert result.returncode == 0, result.stderr
    losses = train(folder / "command", **job, num_ranks=ranks).logged("eval_loss")
    keys = {"model_name_or_path": folder / "command", "prompt": TEXT, "max_source_length": 20, "device": "cpu"}
    text = generate(folder / "text", **keys, max_new_tokens=12).stdout
    printed = re.fullmatch(r"step 1: eval_loss (\S+)\nstep 2: eval_loss (\S+)\n(.*)", result.stdout, re.DOTALL)
    assert printed, result.stdout
    # As numbers, since C++ and Python may spell one double with different last digits.
    assert [float(printed[1]), float(printed[2])] == losses
    assert printed[3] == text


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_example_gives_the_commands_results(tmp_path, ranks):
    check_example(BIN / "cpp_example", tmp_path, ranks)


def test_a_refusal_is_printed_once(tmp_path):
    (tmp_path / "job.yaml").write_text("model_name_or_pth: x")
    assert "unknown key" in the_error(run(*MPIRUN, 2, BIN / "cpp_example", tmp_path / "job.yaml"), 1)
