"""Which columns become the source and the target, and which rows are refused for being of another kind."""

import pytest
from row_support import loss_of, trainer_of, write_llama, write_t5
from support import write_rows
from training_support import train

import partita

ASK, SAY, MORE = "Where is the ferry?", " It has left.", "The harbour closes at six."
PAIR = {"prompt": ASK, "completion": SAY}
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def decoder(llama):
    return trainer_of(llama)


@pytest.fixture(scope="module", params=["decoder-only", "encoder-decoder"])
def either(request, tmp_path_factory, decoder):
    return decoder if request.param == "decoder-only" else trainer_of(write_t5(tmp_path_factory.mktemp("t5")))


def names(row):
    return "-".join(row) if isinstance(row, dict) else ""


PAIRS = [
    {"prompt": ASK, "response": SAY},
    {"prompt": ASK, "answer": SAY},
    {"text": ASK, "output": SAY},
    {"answer": SAY, "question": ASK},
    {"Output": SAY, "Input": ASK},
    {"tgt": SAY, "src": ASK},
    {"target": SAY, "source": ASK, "id": "7"},
    {"id": 7, "response": SAY, "query": ASK, "source": "a forum"},
    {"instruction": ASK, "input": "", "output": SAY},
    {"question": "the ferry", "prompt": ASK, "solution": SAY},
    {"text": ASK + SAY, "prompt": ASK, "completion": SAY},
    {"frage": ASK, "antwort": SAY},
    {"question": ASK, "antwort": SAY},
]


@pytest.mark.parametrize("row", PAIRS, ids=names)
def test_known_names_decide_before_position(either, row):
    assert loss_of(either, [row]) == loss_of(either, [PAIR])
    (generated,) = either.generate([row], max_new_tokens=1)
    assert (generated["input"], generated["reference"]) == (ASK, SAY)


@pytest.mark.parametrize(
    "others",
    [
        {"id": "7", "url": "https://example.org/a b", "title": "The last ferry"},
        {"timestamp": "2019-04-25 12:57", "meta": {"from": "a wiki"}, "label": 0, "source": "Common Crawl"},
        {"subreddit": "ferries", "token_count": 9, "weight": 1},
        {"instruction": ASK, "input": "", "output": SAY},
    ],
    ids=names,
)
def test_text_with_metadata_stands_alone(decoder, others):
    assert loss_of(decoder, [others | {"text": ASK + SAY}]) == loss_of(decoder, [ASK + SAY])


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"instruction": ASK, "input": MORE, "output": SAY}, '"input" beside "instruction".*source_template'),
        ({"context": MORE, "question": ASK, "answer": SAY}, '"context" beside "question"'),
        ({"system": MORE, "prompt": ASK, "response": SAY}, '"system" beside "prompt"'),
        ({"question": ASK, "choices": ["here", "gone"], "answer": SAY}, '"choices" beside "question"'),
        ({"source": "a forum", "content": ASK, "summary": SAY}, '"content" beside "source"'),
        ({"problem": ASK, "solution": SAY, "answer": "left"}, "problem, solution, answer; set text_column"),
        ({"chosen": SAY, "rejected": MORE}, "partita dpo"),
        ({"prompt": ASK, "chosen": SAY, "rejected": MORE}, "partita dpo"),
        ({"prompt": CHAT[:1], "chosen": CHAT[1:], "rejected": CHAT[1:]}, "partita dpo"),
        ({"question": ASK, "response_chosen": SAY, "response_rejected": MORE}, "partita dpo"),
        (PAIR | {"label": False}, "label is false.*KTO"),
        ({"prompt": ASK, "prompt_id": "7", "messages": CHAT}, "a conversation needs a"),
        ({"conversations": [{"from": "human", "value": ASK}]}, "a conversation needs a"),
        ({"prompt": CHAT[:1], "completion": CHAT[1:]}, "a conversation needs a"),
        ({"prompt": ASK, "completion": CHAT[1:]}, "a conversation needs a"),
        ({"dialog": CHAT}, 'messages in "dialog"'),
        (CHAT[0], "is a message"),
        (PAIR | {"chat_template_kwargs": {"enable_thinking": False}}, "chat_template_kwargs is"),
        (PAIR | {"images": ["ferry.png"]}, "images is"),
        (PAIR | {"weight": 0.5}, "weight is 0.5"),
        (PAIR | {"completion_mask": [0, 1]}, "completion_mask is"),
    ],
    ids=names,
)
def test_no_column_that_matters_is_passed_over(either, row, words):
    with pytest.raises(partita.InputError, match=words):
        either.evaluate([row])


@pytest.mark.parametrize(
    ("rows", "keys", "words"),
    [
        ([{"prompt": ASK}], {}, r"\[0\] has a prompt but no target"),
        ([{"prompt": ASK}, PAIR], {}, r"\[0\] has a prompt but no target"),
        ([PAIR, {"prompt": ASK}], {}, r'\[1\] has no column "completion"'),
        ([{"prompt": ASK, "antwort": "ja"}], {}, "no target"),
        ([{"question": ASK, "id": 7}], {"source_template": "Q: {question}"}, "no target"),
        ([{"text": ASK}, {"text": ASK, "output": SAY}], {}, r'\[1\] has the column "output"'),
        ([ASK, {"text": ASK, "completion": SAY}], {"block_size": 2}, r'\[1\] has the column "completion"'),
        ([{"text": ASK, "antwort": SAY, "id": 7}], {}, '"antwort", which would be left out'),
        ([{"text": ASK, "chinese": "渡轮在哪里"}], {}, '"chinese", which would be left out'),
        ([{"frage": ASK, "antwort": SAY}], {"text_column": "frage"}, '"antwort", which would be left out'),
        ([{"text": MORE, "question": ASK, "answer": "six"}], {}, '"question", which would be left out'),
    ],
)
def test_training_never_takes_a_prompt_for_plain_text(llama, rows, keys, words):
    with pytest.raises(partita.InputError, match=words):
        trainer_of(llama, train_dataset=rows, **keys)


def test_naming_the_columns_settles_it(either, decoder):
    ranked = {"prompt": ASK, "rejected": MORE, "chosen": SAY}
    assert loss_of(either, [ranked], target_column="chosen") == loss_of(either, [PAIR])
    alpaca = [{"instruction": ASK, "input": context, "output": SAY} for context in (MORE, None)]
    joined = [PAIR | {"prompt": ASK + MORE}, PAIR]
    assert loss_of(either, alpaca, source_template="{instruction}{input}") == loss_of(either, joined)
    assert loss_of(decoder, [PAIR], target_column="None") == loss_of(decoder, [ASK])
    assert loss_of(decoder, [{"text": ASK, "messages": CHAT}], text_column="text") == loss_of(decoder, [ASK])


@pytest.mark.parametrize("rows", [CHAT[:1], [CHAT], [{"prompt": CHAT[:1]}], [{"messages": CHAT}]])
def test_messages_are_never_continued_as_text(either, rows):
    with pytest.raises(partita.InputError, match="a conversation needs a"):
        either.generate(rows)


@pytest.mark.parametrize("others", [{"answer": 42}, {"chosen": SAY, "rejected": MORE}, {"weight": 2}], ids=names)
def test_generation_needs_only_the_prompt(decoder, others):
    assert decoder.generate([{"prompt": ASK} | others]) == decoder.generate([ASK])


def test_a_run_learns_the_answer_and_says_which_columns_it_took(tmp_path, llama, decoder):
    file = write_rows(tmp_path / "rows.jsonl", [{"id": 7, "response": SAY, "prompt": ASK}] * 3)
    keys = {"max_steps": 1, "logging_steps": 1, "save_strategy": "no", "device": "cpu", "num_ranks": 2}
    trained = train(tmp_path / "out", model_name_or_path=llama, train_file=file, **keys)
    assert trained.logged("loss") == pytest.approx([loss_of(decoder, [PAIR])], rel=1e-5)
    taken = 'in train_file, the column "prompt" is the source and "response" the target; left out: id'
    assert sum(note.endswith(taken) for note in trained.notes) == 1
