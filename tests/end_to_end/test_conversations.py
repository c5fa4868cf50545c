"""Conversations in training, evaluation and generation, against TRL and transformers."""

import csv
import json
import os
import shutil

import datasets
import pytest
from chat_support import TEMPLATES, assert_same_tokens, trls_rows, trls_trainer, turn, write_chat_model
from row_support import loss_of, trainer_of, write_t5
from support import DATA, PARTITA, flags, generate, model_folder, read_rows, run, slow, the_error, write_rows
from training_support import train
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import partita

ASK, SAY = turn("user", "When does the ferry leave?"), turn("assistant", "At nine.")
AGAIN, LATER = turn("user", "And back?"), turn("assistant", "At five, or six in June.")
CHATS = [
    [ASK, SAY],
    [ASK, SAY, AGAIN, LATER],
    [ASK, SAY, ASK, SAY, AGAIN, LATER],
    [turn("user", "  Spaces \n"), turn("assistant", "\n\n  around 渡轮 🚢 \n"), AGAIN, turn("assistant", " x")],
    [ASK, turn("assistant", ""), AGAIN, turn("assistant", "user\nassistant\n")],
    [ASK, SAY, AGAIN],
]
WITH_SYSTEM = [turn("system", "Be brief."), ASK, SAY, AGAIN, LATER]
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tide",
            "description": "The tide <at> a port",
            "parameters": {"type": "object", "properties": {"port": {"type": "string", "description": "Its name"}}},
        },
    }
]
CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Brø"}}}
WITH_TOOLS = [ASK, turn("assistant", "", tool_calls=[CALL]), turn("tool", "High", name="tide"), SAY, AGAIN, LATER]
USUAL = ["llama3_1", "qwen2_5", "qwen3", "gemma", "phi3", "gptoss"]
OTHERS = ["llama3", "llama3_2", "qwen2", "qwen3_instruct_2507", "gemma3", "phi3_5", "phi4", "phi4_mini", "smollm2"]
OTHERS += ["llama3_1_v2", "qwen3_thinking_2507", "qwen3_6"]


def as_rows(chats):
    return [{"messages": chat} for chat in chats]


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("qwen"), "qwen3")


@pytest.fixture(scope="module")
def trainer(qwen):
    return trainer_of(qwen)


@pytest.mark.parametrize(
    ("template", "pieces"),
    [*((name, name in ("gemma", "phi3")) for name in USUAL), ("qwen3_training", False)]
    + [pytest.param(name, pieces, marks=pytest.mark.slow) for name in OTHERS for pieces in (False, True)],
)
def test_ids_and_masks_are_trls(tmp_path, template, pieces):
    folder = write_chat_model(tmp_path / "model", template, pieces)
    trainer = trainer_of(folder)
    whole = as_rows(CHATS + [WITH_SYSTEM] * (template != "gemma"))
    pairs = [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in CHATS[:-1]]
    for rows in (whole, pairs):
        for keys in ({}, {"assistant_only_loss": True}):
            assert_same_tokens(trainer, rows, trls_rows(folder, tmp_path, rows, **keys), **keys)


@pytest.mark.slow
@pytest.mark.skipif(not DATA.is_dir(), reason="needs OpenAssistant's conversations")
@pytest.mark.parametrize("template", USUAL + OTHERS)
def test_ids_and_masks_of_real_conversations(tmp_path, template):
    folder = write_chat_model(tmp_path / "model", template)
    rows = read_rows(DATA / "oasst-chat" / "test.jsonl")
    expected = trls_rows(folder, tmp_path, rows, assistant_only_loss=True)
    assert_same_tokens(trainer_of(folder), rows, expected, assistant_only_loss=True)


@pytest.mark.parametrize("template", ["qwen3", *slow("qwen2_5", "llama3_1", "gptoss")])
def test_tools(tmp_path, template):
    folder = write_chat_model(tmp_path / "model", template)
    rows = [{"messages": WITH_TOOLS, "tools": json.dumps(TOOLS)}]
    for keys in ({}, {"assistant_only_loss": True}):
        expected = trls_rows(folder, tmp_path, rows, **keys)
        assert_same_tokens(trainer_of(folder), [*rows, rows[0] | {"tools": TOOLS}], expected * 2, **keys)


THOUGHT = turn("assistant", "<think>Hm.</think>At nine.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("template", "chats"),
    [
        ("mistral", [*CHATS, WITH_SYSTEM]),
        ("olmo3_instruct", [[ASK, SAY, AGAIN], [*WITH_SYSTEM, ASK]]),
        ("olmo3_think", [[ASK, THOUGHT], [ASK, THOUGHT, AGAIN, THOUGHT]]),
    ],
    ids=["mixtral", "olmo3_instruct", "olmo3_think"],
)
def test_templates_of_mixtral_and_olmo(tmp_path, template, chats):
    """TRL's marked copy of OLMo's closes a last answer with another token, so those chats end with a question."""
    folder = write_chat_model(tmp_path / "model", template, pieces=True)
    trainer = trainer_of(folder)
    for rows, keys in ((as_rows(CHATS), {}), (as_rows(chats), {"assistant_only_loss": True})):
        assert_same_tokens(trainer, rows, trls_rows(folder, tmp_path, rows, **keys), **keys)


@pytest.mark.slow
def test_a_template_in_the_processors_file_alone(tmp_path):
    folder = write_chat_model(tmp_path / "model", "gemma3", pieces=True)
    rows = as_rows(CHATS[:2])
    expected = trls_rows(folder, tmp_path, rows)
    template = folder / "chat_template.jinja"
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template.read_text()}))
    template.unlink()
    assert_same_tokens(trainer_of(folder), rows, expected)


def test_reasoning_is_learned_in_every_turn(tmp_path, qwen, trainer):
    rows = as_rows(
        [[ASK, SAY | {"reasoning_content": "Look it up."}, AGAIN, turn("assistant", "<think>Hm</think>Five.")]]
    )
    assert_same_tokens(
        trainer, rows, trls_rows(qwen, tmp_path, rows, assistant_only_loss=True), assistant_only_loss=True
    )


def test_completion_only_loss_can_be_turned_off(tmp_path, qwen, trainer):
    for rows in ([{"prompt": [ASK], "completion": [SAY]}], [{"prompt": "Leaves at", "completion": " nine"}]):
        expected = trls_rows(qwen, tmp_path, rows, completion_only_loss=False)
        assert_same_tokens(trainer, rows, expected, completion_only_loss=False)
    masked = [{"input_ids": [5, 6, 7], "completion_mask": [0, 0, 1]}]
    assert_same_tokens(trainer, masked, [{"input_ids": [5, 6, 7]}], completion_only_loss=False)


@pytest.mark.parametrize(
    ("row", "keys"),
    [
        (WITH_SYSTEM[:3], {}),
        ({"Messages": WITH_SYSTEM[:3], "prompt": ASK["content"], "prompt_id": "7"}, {}),
        ({"messages": json.dumps(WITH_SYSTEM[:3])}, {}),
        ({"dialog": WITH_SYSTEM[:3]}, {"text_column": "dialog"}),
        ({"messages": [each | {"tool_calls": None, "name": None} for each in WITH_SYSTEM[:3]], "tools": []}, {}),
        ({"messages": [WITH_SYSTEM[0], turn("User", [{"type": "text", "text": ASK["content"]}]), SAY]}, {}),
        (
            {
                "system": "Be brief.",
                "conversations": [{"from": "human", "value": ASK["content"]}, {"from": "gpt", "value": SAY["content"]}],
            },
            {},
        ),
    ],
)
def test_each_way_to_write_a_conversation(trainer, row, keys):
    assert loss_of(trainer, [row], **keys) == loss_of(trainer, as_rows([WITH_SYSTEM[:3]]))


def test_texts_as_turns(trainer):
    pair = [{"prompt": [ASK], "completion": [SAY]}]
    texts = [{"question": ASK["content"], "answer": SAY["content"]}]
    assert loss_of(trainer, texts, apply_chat_template=True) == loss_of(trainer, pair)
    assert loss_of(trainer, [{"prompt": [ASK], "completion": SAY["content"]}]) == loss_of(trainer, pair)


def test_tables_and_parquet(tmp_path, qwen, trainer):
    with (tmp_path / "rows.csv").open("w") as file:
        csv.writer(file).writerows([["messages"], [json.dumps(CHATS[1])]])
    datasets.Dataset.from_list(as_rows(CHATS[1:2])).to_parquet(tmp_path / "rows.parquet")
    for name in ("rows.csv", "rows.parquet"):
        assert trainer.evaluate(validation_file=tmp_path / name)["eval_loss"] == loss_of(trainer, CHATS[1:2])


def transformers_answer(folder, chat, **options):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template(chat, return_tensors="pt", **options)
    return model.generate(**inputs, max_new_tokens=6)[0, inputs["input_ids"].shape[1] :].tolist()


def test_generation_gives_transformers_tokens(tmp_path, qwen, trainer):
    def tokens(inputs, **keys):
        return [row["token_ids"] for row in trainer.generate(inputs, max_new_tokens=6, **keys)]

    plain = transformers_answer(qwen, [ASK], add_generation_prompt=True)
    assert tokens([ASK]) == [plain]
    assert (
        tokens([[ASK], {"prompt": [ASK]}, {"messages": [ASK, SAY]}, {"prompt": [ASK], "completion": [SAY]}])
        == [plain] * 4
    )
    assert tokens([ASK["content"]], apply_chat_template=True) == [plain]
    assert tokens([{"prompt": [ASK, SAY]}]) == [transformers_answer(qwen, [ASK, SAY], continue_final_message=True)]
    assert tokens([{"messages": [ASK], "tools": TOOLS}]) == [
        transformers_answer(qwen, [ASK], add_generation_prompt=True, tools=TOOLS)
    ]

    (tmp_path / "job.yaml").write_text("chat_template_kwargs:\n  enable_thinking: false\nmax_new_tokens: 6\n")
    rows = [{"messages": [ASK, SAY]}, {"messages": [ASK], "chat_template_kwargs": {"enable_thinking": True}}]
    file = write_rows(tmp_path / "rows.jsonl", rows)
    outputs = generate(
        tmp_path / "out", tmp_path / "job.yaml", model_name_or_path=qwen, test_file=file, device="cpu", num_ranks=2
    )
    assert outputs.tokens == [
        transformers_answer(qwen, [ASK], add_generation_prompt=True, enable_thinking=False),
        plain,
    ]
    assert SAY["content"] in json.dumps(outputs.predictions[0])
    assert "chat_template_kwargs" not in outputs.stderr


def test_a_plain_prompt_to_a_chat_model_gets_a_note(qwen):
    words = [PARTITA, "generate", *flags({"model_name_or_path": qwen, "prompt": "Who are you?", "device": "cpu"})]
    assert "--apply_chat_template" in run(*words).stderr
    assert "--apply_chat_template" not in run(*words, "--apply_chat_template").stderr


@pytest.mark.parametrize("ranks", [1, *slow(2), 3])
def test_training_gives_trls_losses(tmp_path, qwen, ranks):
    rows = as_rows(CHATS)
    keys = {
        "max_steps": 10,
        "learning_rate": 1e-2,
        "logging_steps": 1,
        "assistant_only_loss": True,
        "save_strategy": "no",
    }
    theirs = trls_trainer(qwen, tmp_path / "trl", rows, per_device_train_batch_size=6, **keys)
    theirs.train()
    file = write_rows(tmp_path / "rows.jsonl", rows)
    job = {
        "model_name_or_path": qwen,
        "train_file": file,
        "per_device_train_batch_size": 6 // ranks,
        "num_ranks": ranks,
    }
    ours = train(tmp_path / "out", device="cpu", **job, **keys)
    expected = [line["loss"] for line in theirs.state.log_history if "loss" in line]
    assert ours.logged("loss") == pytest.approx(expected, rel=1e-3)
    ends = GenerationConfig.from_pretrained(tmp_path / "out").eos_token_id
    assert sorted(ends) == sorted(theirs.model.generation_config.eos_token_id)


def test_a_trained_folder_chats_as_the_run_did(tmp_path, qwen):
    base = shutil.copytree(qwen, tmp_path / "base")
    (base / "chat_template.jinja").unlink()
    template = shutil.copy(TEMPLATES / "qwen2_5.jinja", tmp_path / "chat.jinja")
    keys = {"chat_template_path": template, "eos_token": "<|im_end|>", "max_steps": 60, "learning_rate": 3e-2}
    trainer = trainer_of(
        base, train_dataset=[[ASK, SAY]], output_dir=tmp_path / "out", assistant_only_loss=True, **keys
    )
    trainer.train()

    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    assert (tokenizer.eos_token, tokenizer.chat_template) == ("<|im_end|>", template.read_text())
    answer = tokenizer.encode("At nine.<|im_end|>")
    assert transformers_answer(tmp_path / "out", [ASK], add_generation_prompt=True) == answer
    assert [each.generate([ASK])[0]["token_ids"] for each in (trainer, trainer_of(tmp_path / "out"))] == [answer] * 2


def test_another_models_template(tmp_path, qwen, trainer):
    base = shutil.copytree(qwen, tmp_path / "base")
    (base / "chat_template.jinja").write_text("{{ raise_exception('not this one') }}")
    assert loss_of(trainer_of(base, chat_template_path=qwen), CHATS) == loss_of(trainer, CHATS)
    with pytest.raises(partita.InputError, match="has the token .*which this one lacks"):
        trainer_of(base, chat_template_path=write_chat_model(tmp_path / "other", "gemma"))
    trainer_of(base, chat_template_path=qwen, eos_token="<|endoftext|>")
    with pytest.raises(partita.InputError, match=r"eos_token is .*im_end.* brings the end token .*endoftext"):
        trainer_of(base, chat_template_path=qwen, eos_token="<|im_end|>")


def test_steps_on_conversations_teach_the_end_of_a_turn(tmp_path, qwen):
    trainer = trainer_of(qwen, output_dir=tmp_path / "out")
    turn_end = AutoTokenizer.from_pretrained(qwen).convert_tokens_to_ids("<|im_end|>")
    for rows, is_taught in ((["At nine."], False), ([[ASK, SAY]], True)):
        trainer.step(rows, learning_rate=0)
        trainer.save_model()
        for folder in (tmp_path / "out", trainer.save_checkpoint()):
            saved = [path.read_text() for path in folder.glob("generation_config.json")]
            assert any(str(turn_end) in text for text in saved) == is_taught


def test_named_templates_in_the_tokenizers_config(tmp_path, qwen):
    folder = shutil.copytree(qwen, tmp_path / "model")
    (folder / "chat_template.jinja").unlink()
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config["chat_template"] = [
        {"name": name, "template": name + " {{ eos_token }}"} for name in ("tool_use", "default")
    ]
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    rows = trainer_of(folder).generate([[ASK], {"messages": [ASK], "tools": TOOLS}], max_new_tokens=1)
    assert [row["input"] for row in rows] == ["default <|endoftext|>", "tool_use <|endoftext|>"]


@pytest.mark.parametrize(
    ("row", "keys", "words"),
    [
        ({"messages": [ASK, {"role": "assistant"}]}, {}, "turn 2 of messages: content"),
        ({"messages": [ASK, {"content": "Yes"}]}, {}, "turn 2 of messages: role"),
        ({"messages": [ASK, "Yes"]}, {}, "turn 2 of messages is .*a role and a content"),
        ({"messages": [ASK, turn("assistant", 7)]}, {}, "turn 2 of messages: content is 7"),
        ({"messages": [ASK, turn("asistant", "Yes")]}, {}, 'turn 2 has the role "asistant"'),
        ({"messages": [turn("user", [{"type": "image"}]), SAY]}, {}, "text alone"),
        ({"messages": [ASK, SAY | {"weight": 0}]}, {}, "weight is 0"),
        ({"messages": []}, {}, "no turns"),
        ({"messages": str([ASK, SAY])}, {}, "must be JSON"),
        ({"messages": [ASK, SAY], "tools": "tide"}, {}, "tools is"),
        ({"messages": [ASK, SAY], "images": ["a.png"]}, {}, "images is"),
        ({"messages": [ASK], "completion": [SAY]}, {}, "whole conversation"),
        ({"messages": WITH_SYSTEM, "system": "Be long."}, {}, "another system turn"),
        ({"prompt": [ASK]}, {}, "no completion"),
        ({"messages": [ASK]}, {"assistant_only_loss": True}, "no token of the assistant's"),
        ({"messages": [SAY, ASK]}, {"assistant_only_loss": True}, "first turn is the assistant's"),
        ({"text": "Plain"}, {"assistant_only_loss": True}, "needs a conversation"),
        ({"input_ids": [5, 6]}, {"assistant_only_loss": True}, "assistant_masks beside"),
        ({"messages": CHATS[2]}, {"predict_with_generate": True, "max_source_length": 40}, "cannot be cut"),
    ],
)
def test_a_bad_row_is_named(trainer, row, keys, words):
    with pytest.raises(partita.InputError, match=rf"rows\[1\].*{words}"):
        trainer.evaluate([{"messages": [ASK, SAY]}, row], **keys)


def test_an_encoder_decoder_takes_no_conversation(tmp_path):
    with pytest.raises(partita.InputError, match="needs a decoder-only model"):
        trainer_of(write_t5(tmp_path)).generate([ASK])


EACH_TURN = "{% for m in messages %}{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}"


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{{ raise_exception('Roles must take turns \x1b[2J') }}", r"fails: Roles must take turns \x1b"),
        ("{% if %}", "fails: line 1"),
        ("{{ messages.__class__.__mro__[1].__subclasses__() }}", "unsafe"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{{ messages[0].content * 2 ** 33 }}", "more than 1024 MiB"),
        ("{{ messages[0].content * 2 ** 21 }}", "longer than"),
        pytest.param(
            "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
            "more than 10 seconds",
            marks=pytest.mark.slow,
        ),
        ("{{ 9 ** (9 ** 9) }}", "more than 10 seconds"),
        ("{{ messages | length }}" + EACH_TURN, "turn 2 in different ways"),
        (
            EACH_TURN.replace("<|im_end|>", "\n") + "{{ 'assistant:' * add_generation_prompt }}",
            "would not learn to stop",
        ),
        (EACH_TURN + "{% if add_generation_prompt %}bot:{% endif %}", "turn 2 in different ways"),
    ],
)
def test_a_bad_template_is_refused(tmp_path, qwen, template, words):
    (tmp_path / "chat.jinja").write_text(template)
    job = {"model_name_or_path": qwen, "chat_template_path": tmp_path / "chat.jinja", "assistant_only_loss": True}
    job |= {"validation_file": write_rows(tmp_path / "rows.jsonl", as_rows(CHATS[1:2])), "output_dir": tmp_path / "out"}
    message = the_error(run(PARTITA, "evaluate", *flags(job)), 2)
    assert "rows.jsonl" in message and words in message


def test_a_python_without_jinja_is_named(tmp_path, qwen):
    (tmp_path / "jinja2.py").write_text("import no_such_package")
    job = {"model_name_or_path": qwen, "prompt": "Why?", "apply_chat_template": True}
    result = run(PARTITA, "generate", *flags(job), env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert "lacks no_such_package; install it" in the_error(result, 2)


@pytest.mark.slow
def test_a_real_model_answers_and_stops():
    folder = model_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    question = turn("user", "What is the capital of France?")
    tokenizer, model = (
        AutoTokenizer.from_pretrained(folder),
        AutoModelForCausalLM.from_pretrained(folder, dtype="float32"),
    )
    inputs = tokenizer.apply_chat_template([question], add_generation_prompt=True, return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=200)[0, inputs["input_ids"].shape[1] :]
    result = run(PARTITA, "chat", *flags({"model_name_or_path": folder, "num_ranks": 2}), input=question["content"])
    assert result.stdout == tokenizer.decode(tokens, skip_special_tokens=True) + "\n"
    assert "Paris" in result.stdout and "was cut" not in result.stderr
