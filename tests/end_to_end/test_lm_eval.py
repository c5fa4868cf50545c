"""lm-evaluation-harness through Partita, against the same harness through transformers."""

import json
import sys
from itertools import product

import pytest
from chat_support import turn, write_chat_model
from lm_eval.api.instance import Instance
from lm_eval.api.registry import get_model
from lora_support import write_adapter
from models import FAMILIES, each_family, has_encoder, random_rows, write_model
from script_support import SCRIPT_ENVIRONMENT, needs_package, run_script
from support import DEMO_ROWS, GPT2, PARTITA, T5, model_folder, read_rows, run, write_rows

pytestmark = needs_package

STORY = "The ferry leaves at nine, and the tide turns an hour later. " * 12
PAIRS = [
    *(("Question: what floats?\nAnswer:", f" {choice}") for choice in ("A", "B", "a ferry", "a stone, or two")),
    ("One, two, three, ", "four"),
    ("", "No context at all"),
    (STORY, " The end"),
    ("Question: what floats?\nAnswer:", " A"),
]
PROMPTS = [
    ("The tide came in", {"until": ["."], "max_gen_toks": 12}),
    ("A list:\n", {"until": ["\n\n"], "max_gen_toks": 9, "do_sample": False, "temperature": 0.0}),
    (STORY, {"until": [], "max_gen_toks": 5}),
    ("One, two, three,", {"until": ["."], "max_gen_toks": 12}),
    ("The harbour", {"until": "zzz", "max_new_tokens": 6, "num_beams": 2}),
]


def requests(kind, arguments):
    return [Instance(kind, {}, each, index) for index, each in enumerate(arguments)]


def answers_of(model, prompts=PROMPTS):
    return {
        "choices": model.loglikelihood(requests("loglikelihood", PAIRS)),
        "rolling": model.loglikelihood_rolling(requests("loglikelihood_rolling", [(STORY,), ("Short.",)])),
        "texts": model.generate_until(requests("generate_until", prompts)),
    }


def assert_same_answers(ours, theirs):
    assert ours["choices"] == [(pytest.approx(value, rel=2e-5), is_greedy) for value, is_greedy in theirs["choices"]]
    assert ours["rolling"] == pytest.approx(theirs["rolling"], rel=2e-5)
    assert ours["texts"] == theirs["texts"]


def both(**arguments):
    import partita.lm_eval  # noqa: F401

    common = {"device": "cpu", "batch_size": 1}
    return [get_model(name).create_from_arg_obj(arguments, common) for name in ("partita", "hf")]


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("chat"), "qwen2_5")


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """A folder with two small tasks."""
    folder = tmp_path_factory.mktemp("tasks")
    texts = [row["text"][:60] for row in read_rows(DEMO_ROWS)[:7]]
    rows = [{"query": text[:30], "choices": [text[30:], text[:9]], "gold": len(text) % 2} for text in texts]
    common = {"dataset_path": "json", "test_split": "train", "doc_to_text": "query"}
    common["dataset_kwargs"] = {"data_files": str(write_rows(folder / "rows.jsonl", rows)), "cache_dir": str(folder)}
    kinds = {
        "choose": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "gold"},
        "read": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "query"},
    }
    for name, kind in kinds.items():
        (folder / f"{name}.yaml").write_text(json.dumps(common | kind | {"task": name}))
    return folder


def test_gpt2():
    ours, theirs = map(answers_of, both(pretrained=str(model_folder(GPT2)), max_length=64))
    assert_same_answers(ours, theirs)
    assert {is_greedy for _, is_greedy in ours["choices"]} == {True, False}


def test_a_model_with_an_encoder():
    """The harness lets such a model of transformers go on past max_gen_toks, so these answers end by themselves."""
    prompts = [(f"translate English to German: {text}", {"until": [","]}) for text in ("Good day.", "Yes, it is.")]
    models = both(pretrained=str(model_folder(T5)), max_length=64)
    assert_same_answers(*(answers_of(model, prompts) for model in models))


def test_rows_as_long_as_the_model_allows(tmp_path):
    write_model(tmp_path, FAMILIES["gpt2"] | {"vocab_size": 50257, "n_positions": 48})
    assert_same_answers(*map(answers_of, both(pretrained=str(tmp_path), tokenizer=str(model_folder(GPT2)))))


@pytest.mark.parametrize("family", each_family({"bloom", "gemma2", "opt-350m", "qwen2-moe"}))
def test_rows_that_start_alike_keep_their_bits(tmp_path, device, family):
    import partita

    config = FAMILIES[family]
    ids = random_rows([(length, 3) for length in (23, 1, 40, 9)], config)
    first, second = (row["input_ids"] for row in ids[::2])
    prompts = [*ids, {"input_ids": first[:11] + second[:5]}, {"input_ids": first + second[:2]}]
    answers = [first[:4], second[:1], second[:6], second[:6], second[:3], second[:3] + first[:2]]
    rows = []
    for prompt, labels in product(prompts, answers):
        whole = {"input_ids": prompt["input_ids"] + labels, "labels": [-100] * len(prompt["input_ids"]) + labels}
        rows.append(prompt | {"labels": labels} if has_encoder(config) else whole)
    trainer = partita.Trainer(model=write_model(tmp_path, config), device=device, per_device_eval_batch_size=11)
    apart = [sum(map(float, row)) for row in trainer.logprobs(rows)]
    assert [value for value, _ in trainer.loglikelihood(rows, temperature=0.3)] == apart


def test_a_chat_template_and_an_adapter(tmp_path, chat):
    write_adapter(tmp_path, chat)
    ours, theirs = both(pretrained=str(chat), peft=str(tmp_path), max_length=64)
    assert_same_answers(answers_of(ours), answers_of(theirs))
    assert ours.chat_template(True) == theirs.chat_template(True)
    history = [turn("system", "Be brief."), turn("user", "When?"), turn("assistant", "At")]
    for messages, opens_turn in ((history[:2], True), (history, False)):
        assert ours.apply_chat_template(messages, opens_turn) == theirs.apply_chat_template(messages, opens_turn)
    with pytest.raises(ValueError, match="names the base"):
        get_model("partita")(pretrained="another", peft=str(tmp_path))


def test_a_callback_on_three_ranks_measures_the_live_weights(tmp_path, chat, tasks):
    """The job's own cut and temperature must not reach the harness's rows, nor the harness change training."""
    body = """
        import random
        from lm_eval.tasks import TaskManager
        from partita.lm_eval import LmEvalCallback
        manager = TaskManager(include_path=given["tasks"], include_defaults=False)
        callback = LmEvalCallback(["choose", "read"], steps=2, task_manager=manager, apply_chat_template=True)
        random.seed(5)
        trainer = partita.SFTTrainer(**given["job"], output_dir="out", callbacks=[callback])
        trainer.train()
        partita.SFTTrainer(**given["job"], output_dir="plain").train()
        answer(trainer, random.random() == random.Random(5).random())
    """
    rows = write_rows(tmp_path / "rows.jsonl", [{"text": row["text"]} for row in read_rows(DEMO_ROWS)])
    job = {"model_name_or_path": chat, "train_file": rows, "max_steps": 3, "per_device_train_batch_size": 1}
    job |= {"max_length": 12, "temperature": 0.5, "learning_rate": 0.01, "bf16": False, "device": "cpu"}
    assert run_script(tmp_path, body, {"job": job, "tasks": tasks}, ranks=3)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("out", "plain")}) == 1

    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    manager = TaskManager(include_path=str(tasks), include_defaults=False)
    options = {"task_manager": manager, "device": "cpu", "apply_chat_template": True, "bootstrap_iters": 0}
    found = simple_evaluate("hf", {"pretrained": str(tmp_path / "out")}, ["choose", "read"], **options)["results"]
    first, last = (line for line in read_rows(tmp_path / "out" / "log.jsonl") if "lm_eval/choose/acc" in line)
    assert (first["step"], last["step"], last["lm_eval/choose/acc"]) == (2, 3, found["choose"]["acc,none"])
    bits = "lm_eval/read/bits_per_byte"
    assert first[bits] != last[bits] == pytest.approx(found["read"]["bits_per_byte,none"], rel=1e-5)


@pytest.mark.slow
def test_the_harnesss_command_on_two_ranks(tmp_path, chat, tasks):
    words = ["--model", "partita", "--model_args", f"pretrained={chat}", "--tasks", "choose", "--include_path", tasks]
    launch = [PARTITA, "launch", "--num_ranks", 2, sys.executable, "-m", "partita.lm_eval"]
    result = run(*launch, *words, "--output_path", tmp_path, env=SCRIPT_ENVIRONMENT)
    assert result.returncode == 0, result.stderr
    (file,) = tmp_path.rglob("results_*.json")
    assert json.loads(file.read_text())["n-samples"]["choose"]["effective"] == 7
