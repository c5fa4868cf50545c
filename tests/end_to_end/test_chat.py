"""`partita chat`, and streaming from Python."""

import re
import subprocess
import time

import pytest
from chat_support import turn, write_chat_model
from row_support import trainer_of, write_llama, write_t5
from support import HANG_SECONDS, MPIRUN, PARTITA, flags, run, the_error, zero3
from transformers import AutoModelForCausalLM, AutoTokenizer

import partita

LINES = ["When does the ferry leave the harbour on a Sunday in June, and how long does it take?", "And back?", "Why?"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("model"), "qwen2_5")


def transformers_answers(folder, lines, messages=()):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    messages, answers = list(messages), ""
    for line in lines:
        messages.append(turn("user", line))
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=9)[0, inputs["input_ids"].shape[1] :]
        messages.append(turn("assistant", tokenizer.decode(tokens, skip_special_tokens=True)))
        answers += messages[-1]["content"] + "\n"
    return answers


def test_a_prompt_that_gets_no_answer_is_told_how_to_ask(model):
    words = [PARTITA, "generate", *flags({"model_name_or_path": model, "prompt": "Who are you?", "device": "cpu"})]
    end = AutoTokenizer.from_pretrained(model).eos_token_id
    silent = run(*words, "--max_new_tokens", 1, "--forced_eos_token_id", end)
    assert silent.stdout == "\n" and re.search("nothing to add.*--apply_chat_template.*partita chat", silent.stderr)
    assert "goes on from the prompt as plain text" in run(*words).stderr
    asked = run(*words, "--apply_chat_template", "--max_new_tokens", 9)
    assert asked.stdout == transformers_answers(model, ["Who are you?"]) and "plain text" not in asked.stderr


def chat_words(model, **keys):
    return list(
        map(str, [PARTITA, "chat", *flags({"model_name_or_path": model, "max_new_tokens": 9, "device": "cpu"} | keys)])
    )


@pytest.mark.parametrize(
    ("before", "keys"),
    [
        ([], {}),
        ([], {"num_ranks": 3, "deepspeed": zero3(), "decode_strategy": "in_place"}),
        ([*MPIRUN, 2], {}),
    ],
)
def test_a_conversation_keeps_its_cache(tmp_path, model, device, before, keys):
    words = chat_words(model, device=device, enable_each_rank_log=tmp_path, **keys)
    result = run(*before, *words, input="\r\n\n".join(LINES))
    assert (result.returncode, result.stdout) == (0, transformers_answers(model, LINES)), result.stderr
    (log,) = tmp_path.rglob("rank-0.log")
    turns = [
        tuple(map(int, pair)) for pair in re.findall(r"has (\d+) tokens, and (\d+) were prefilled", log.read_text())
    ]
    assert len(turns) == len(LINES)
    for (earlier, _), (prompt, prefilled) in zip(turns, turns[1:], strict=False):
        assert prefilled <= prompt - earlier + 16  # a page that was not full is computed again


def test_commands_and_the_system_prompt(model):
    result = run(*chat_words(model, system_prompt="Be brief."), input="Why?\n/clear\nAnd back?\n/exit\nWhy?\n")
    system = [turn("system", "Be brief.")]
    assert result.stdout == "".join(transformers_answers(model, [line], system) for line in ("Why?", "And back?"))
    assert "no effect" not in result.stderr


def test_a_refused_turn_leaves_the_conversation_as_it_was(model):
    result = run(*chat_words(model), input="Why?\n\udcff\nAnd back?\n", errors="surrogateescape")
    assert (result.returncode, result.stdout) == (1, transformers_answers(model, ["Why?", "And back?"]))
    assert "UTF-8" in result.stderr


def test_a_user_who_thinks_has_not_stalled_the_job(model):
    words = chat_words(model, num_ranks=2, ddp_timeout=3)
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as chat:
        chat.stdin.write("Why?\n")
        chat.stdin.flush()
        first = chat.stdout.readline()
        time.sleep(6)
        rest = chat.communicate("And back?\n", timeout=HANG_SECONDS)[0]
    assert (chat.returncode, first + rest) == (0, transformers_answers(model, ["Why?", "And back?"]))


def test_what_cannot_chat_is_refused_at_once(tmp_path, model):
    assert "chat_template_path" in the_error(run(*chat_words(write_llama(tmp_path)), input=""), 2)
    assert "num_beams" in the_error(run(*chat_words(model, num_beams=2), input=""), 2)


@pytest.mark.parametrize("kind", ["bytes", "pieces", "encoder"])
def test_streamed_pieces_add_up_to_the_predictions(tmp_path, model, device, kind):
    folder = {"bytes": lambda _: model, "pieces": write_llama, "encoder": write_t5}[kind](tmp_path)
    trainer = partita.Trainer(model_name_or_path=folder, device=device)
    pieces = [[] for _ in range(12)]
    keys = {
        "do_sample": True,
        "top_k": 0,
        "temperature": 5.0,
        "max_new_tokens": 40,
        "eos_token_id": list(range(300, 330)),
    }
    prompts = [f"Row {row}" for row in range(12)]
    rows = trainer.generate(
        prompts, streamer=lambda text, row: pieces[row].append(text), per_device_eval_batch_size=5, **keys
    )
    assert ["".join(each) for each in pieces] == [row["prediction"] for row in rows]
    assert max(map(len, pieces)) > 15
    assert rows == trainer.generate(prompts, **keys)


def test_a_streamer_may_be_a_plain_function_and_may_raise(model):
    trainer, pieces = trainer_of(model), []
    (row,) = trainer.generate([turn("user", "Why?")], streamer=pieces.append)
    assert "".join(pieces) == row["prediction"]
    with pytest.raises(ZeroDivisionError):
        trainer.generate("Why?", streamer=lambda text: 1 / 0)
    assert trainer.generate([turn("user", "Why?")]) == [row]
