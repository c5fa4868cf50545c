"""No message shows a secret, and a user's text never steers the terminal or the page."""

import json
import os
import pty
import subprocess

import pytest
from models import FAMILIES, write_model
from support import GPT2, PARTITA, evaluate, flags, model_folder, run, the_error, write_rows

import partita

PLAIN = "opensesame"
TOKEN = "hf_" + "AbCdEfGhIjKlMnOpQrStUvWxYz01234567"


def assert_kept_secret(result):
    the_error(result, 2)
    assert PLAIN not in result.stdout + result.stderr and TOKEN[3:19] not in result.stdout + result.stderr


@pytest.mark.parametrize(
    "text",
    [
        f"token:{PLAIN}",
        f"seed: 1\ntoken:{PLAIN}\n",
        f"seed: 1\ntoken {PLAIN}\nbf16: true\n",
        f"seed: 1\n  hub_token={PLAIN}\n",
        f"token = {PLAIN}:\n",
        f"{{seed: 1, token:{PLAIN}}}",
        f"- token: {PLAIN}\n",
        f"seed:\n  token: {PLAIN}\n",
        f"seed: {'a ' * 28}{TOKEN}\n",
        f"device: https://me:{PLAIN}@hub.invalid/x\n",
        f"device: https://me:a/{PLAIN}@hub.invalid/x\n",
        f"{TOKEN}: 1\n{TOKEN}: 2\n",
    ],
)
def test_a_job_file(tmp_path, tiny, text):
    (tmp_path / "job.yaml").write_text(text)
    keys = {key: value for key, value in tiny.job.items() if key != "device"}
    result = run(PARTITA, "evaluate", "job.yaml", *flags(keys), "--do_sample", cwd=tmp_path)
    assert_kept_secret(result)


@pytest.mark.parametrize(
    "words",
    [
        [f"--token:{PLAIN}"],
        [f"--token {PLAIN}"],
        [f"--token{TOKEN}"],
        ["--tokn", PLAIN],
        ["--token=", PLAIN],
        ["--token", "=", PLAIN],
        ["-token", PLAIN],
        [f"-hub-token={PLAIN}"],
        [f"HF_TOKEN={PLAIN}"],
        ["--bf16", TOKEN],
        [TOKEN],
    ],
    ids=" ".join,
)
def test_a_command_line(tmp_path, tiny, words):
    assert_kept_secret(run(PARTITA, "evaluate", *flags(tiny.job), *words, cwd=tmp_path))


def test_a_trainer(tiny):
    keys = {"model_name_or_path": tiny.folder, "device": "cpu"}
    trainer = partita.Trainer(**keys, token=PLAIN, hub_token=PLAIN, eos_token_id=5, run_name=f"http://a:{PLAIN}@b")
    assert PLAIN not in repr(trainer.args) and trainer.args.eos_token_id == 5
    for name in ("hf_cache_dir", "rlhf_summarizationmodel", "http://host:80/a@b"):
        assert partita.Trainer(**keys, run_name=name).args.run_name == name
    with pytest.raises(partita.InputError) as caught:
        partita.Trainer(**keys, deepspeed=[{"token": PLAIN}])
    assert PLAIN not in str(caught.value)


STEERING = "a\x1b[2Jb\0c\x9bd\u202ee"
ESCAPED = r"a\x1b[2Jb\x00c\u009bd\u202ee"


def assert_harmless(text):
    assert not set(text) & set("\x1b\0\x9b\u202e")


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    model = write_model(tmp_path_factory.mktemp("gpt2"), FAMILIES["gpt2"] | {"vocab_size": 50257})
    return {"model_name_or_path": model, "tokenizer_name": model_folder(GPT2), "device": "cpu", "max_new_tokens": 2}


def test_control_characters_in_a_column_a_key_and_a_path(tmp_path, gpt2):
    rows = write_rows(tmp_path / "rows.jsonl", [{STEERING: "a", "last": "b"}])
    result = run(PARTITA, "evaluate", *flags(gpt2), "--validation_file", rows, "--text_column", "text", cwd=tmp_path)
    assert f"{ESCAPED}, last" in the_error(result, 2)
    (tmp_path / "job.json").write_text(json.dumps({STEERING: 1}))
    for words in (["job.json"], ["--validation_file", STEERING.replace("\0", "")]):
        assert_harmless(the_error(run(PARTITA, "evaluate", *words, *flags(gpt2), cwd=tmp_path), 2))


def test_control_characters_in_the_page(tmp_path, gpt2):
    rows = write_rows(tmp_path / "rows.jsonl", [{"prompt": STEERING, "completion": STEERING}])
    outputs = evaluate(tmp_path / "out", **gpt2, validation_file=rows, predict_with_generate=True)
    page = (tmp_path / "out" / "report.html").read_text()
    assert_harmless(page + outputs.stderr)
    assert ESCAPED in page and outputs.predictions[0]["input"] == STEERING


def test_generated_text_is_escaped_only_for_a_terminal(gpt2):
    escape = 215  # GPT-2's token for the byte 0x1B
    words = [str(PARTITA), "generate", *flags(gpt2 | {"prompt": "Hi", "forced_eos_token_id": escape})]
    assert "\x1b" in run(*words).stdout
    reader, terminal = pty.openpty()
    subprocess.run(words, stdout=terminal, check=True)
    shown = os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)
    assert rb"\x1b" in shown and b"\x1b" not in shown
