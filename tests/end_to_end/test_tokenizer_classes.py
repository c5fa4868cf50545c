"""What transformers' tokenizer classes make of a folder's files and keys."""

import json
import random

import pytest
from models import FAMILIES, TINY, write_model
from support import FLAN, GPT2, SMOLLM, generate, model_folder, write_rows
from tokenizer_families import BUILT, sentencepiece_model, tokenizer_folder, write_family, write_json
from tokenizer_support import (
    assert_auto_tokenizer_agrees,
    assert_decodes_like,
    assert_encodes_like,
    auto_tokenizer,
    file_tokenizer,
    probe,
    random_texts,
    run_probe,
)
from tokenizers import AddedToken
from training_support import train
from transformers import AutoTokenizer


def test_a_source_that_ends_in_a_space_or_a_line_break(tmp_path):
    model = write_model(tmp_path / "model", TINY | {"vocab_size": 32128})
    texts = ["Is it raining? ", "Is it raining?\n", "Fill <extra_id_0> in </s>"]
    given = [{"input_ids": ids} for ids in AutoTokenizer.from_pretrained(model_folder(FLAN))(texts).input_ids]
    job = {"model_name_or_path": model, "tokenizer_name": model_folder(FLAN), "device": "cpu", "num_beams": 2}
    scores = [
        [
            row["score"]
            for row in generate(
                tmp_path / name, **job, test_file=write_rows(tmp_path / f"{name}.jsonl", rows)
            ).predictions
        ]
        for name, rows in {"texts": [{"text": text} for text in texts], "ids": given}.items()
    ]
    assert scores[0] == scores[1]


@pytest.mark.parametrize("source", [GPT2, "llama3"])
def test_a_trained_folder_reads_text_as_its_run_did(source, tmp_path):
    """GPT-2's files name no class, and the others name one that does not suit them."""
    named = (
        write_family(source, tmp_path, tokenizer_class="LlamaTokenizer")
        if source in BUILT
        else tokenizer_folder(source)
    )
    job = {"model_name_or_path": write_model(tmp_path / "model", FAMILIES["llama"]), "tokenizer_name": named}
    rows = write_rows(tmp_path / "rows.jsonl", [{"text": "one two three"}])
    train(tmp_path / "out", **job, train_file=rows, max_steps=1, device="cpu")
    texts = random_texts(100)
    requests = [{"describe": True}, *({"encode": text} for text in texts)]
    assert probe(tmp_path / "out", requests) == probe(named, requests)
    assert_encodes_like(auto_tokenizer(tmp_path / "out"), tmp_path / "out", texts)


def flags_of(content, **flags):
    return {"content": content, "lstrip": False, "rstrip": False, "single_word": False, "normalized": False} | flags


QWEN_LESS_ONE = {"3000": flags_of("<s>", special=True), "3002": flags_of("<|endoftext|>", special=True)}
# name: a published folder or a built family, its keys, and a text for which the class departs from tokenizer.json
DEPARTURES = {
    "space before a special token": (FLAN, {}, "a </s>"),
    "run of dashes": (FLAN, {}, "-------"),
    "digits": (SMOLLM, {}, "a  12"),
    "text after a special token": ("llama2", {}, "<s>a"),
    "leading space": ("llama2", {"legacy": True}, " a<s>b"),
    "no prefix space": ("llama1", {"add_prefix_space": False}, "a"),
    "prefix space": ("qwen", {"add_prefix_space": True}, "a"),
    "token that the config lacks": ("qwen", {"added_tokens_decoder": QWEN_LESS_ONE}, "<think>"),
    "token under another name": ("llama3", {"video_token": "<video>", "image_token": "<image>"}, "<image>"),
    "named extra token": ("falcon", {"extra_special_tokens": {"tool": "<tool>"}}, "<tool>"),
    "split special tokens": ("qwen", {"split_special_tokens": True}, "<s><think>"),
    "Code Llama": ("llama2", {"tokenizer_class": "CodeLlamaTokenizer"}, "▁<PRE>a"),
    "GPT-NeoX": ("llama3", {"tokenizer_class": "GPTNeoXTokenizerFast"}, "e\u0301"),
    "Gemma": ("mistral", {"tokenizer_class": "GemmaTokenizer", "auto_map": {"AutoTokenizer": ["a.B", None]}}, "a"),
}


@pytest.mark.parametrize("name", DEPARTURES)
def test_a_class_departs_from_tokenizer_json(name, tmp_path):
    source, keys, text = DEPARTURES[name]
    folder = write_family(source, tmp_path, **keys) if source in BUILT else tokenizer_folder(source)
    (ids,) = assert_encodes_like(auto_tokenizer(folder), folder, [text])
    assert ids != file_tokenizer(folder).encode(text).ids


def test_a_new_token_takes_the_place_of_a_piece(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model())
    config = {"added_tokens_decoder": {"3": flags_of("<tool>", special=True)}, "additional_special_tokens": []}
    write_json(tmp_path, config={"model_type": "mistral"}, tokenizer_config=config)
    assert_auto_tokenizer_agrees(tmp_path, ["[INST]"])


def test_the_files_own_truncation_and_padding(tmp_path):
    tokenizer = file_tokenizer(write_family("llama2", tmp_path))
    tokenizer.enable_truncation(3, direction="left")
    tokenizer.enable_padding(length=40)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    text = "one two three [PAD]"
    expected = AutoTokenizer.from_pretrained(tmp_path)(text, truncation=True, max_length=5).input_ids
    assert probe(tmp_path, [{"encode": text, "max_length": 5}]) == [{"ids": expected, "truncated": True}]


@pytest.mark.parametrize(("version", "is_fixed"), [("4.50.0", True), ("5.0.0", False)])
def test_fix_mistral_regex(version, is_fixed, tmp_path):
    stages = json.loads((write_family("llama3", tmp_path, fix_mistral_regex=True) / "tokenizer.json").read_text())
    stages["model"]["vocab"] |= {f"<{index}>": index for index in range(3000, 100_100)}
    stages["added_tokens"] = []
    write_json(tmp_path, tokenizer=stages, config={"model_type": "mistral", "transformers_version": version})
    texts = random_texts(300, ["'The'", "camelCase", "1234", "/"])
    rows = assert_encodes_like(auto_tokenizer(tmp_path), tmp_path, texts)
    assert (rows != [each.ids for each in file_tokenizer(tmp_path).encode_batch(texts)]) == is_fixed


def test_a_class_that_would_drop_the_spaces_yields_to_the_file(tmp_path):
    """DeepSeek's folders name Llama's class over a byte-level vocabulary."""
    write_family("llama3", tmp_path, tokenizer_class="LlamaTokenizerFast")
    assert_encodes_like(file_tokenizer(tmp_path), tmp_path, random_texts(100))


def test_a_saved_access_token_is_no_token(tmp_path):
    write_family("llama3", tmp_path, use_auth_token="not-a-real-one")
    assert probe(tmp_path, [{"describe": True}])[0]["size"] == file_tokenizer(tmp_path).get_vocab_size()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"tokenizer_class": "BertTokenizer"}, ["tokenizer_class", "BertTokenizer", "PreTrainedTokenizerFast"]),
        ({"fast_tokenizer_files": ["tokenizer.4.0.json"]}, ["fast_tokenizer_files", "remove it"]),
        ({"tokenizer_class": "CodeLlamaTokenizer"}, ["<FILL_ME>", "infilling"]),
    ],
)
def test_refusals(keys, words, tmp_path):
    result = run_probe(write_family("llama2", tmp_path, **keys), [{"encode": "a<FILL_ME>b"}])
    assert result.returncode == 2
    assert all(word in result.stderr.decode() for word in words), result.stderr


TEXTS = ["<s>", "</s>", "<a>", "<b>", "<c>", "the", "<think>", "a b"]
# A family's files, and the model types and classes that they suit.
PAIRINGS = [
    ("qwen", ["gpt2", "opt", "bart", "qwen2", "qwen3", "bloom"], ["GPT2", "Qwen2", "Bart", "GPTNeoX", "CodeGen"]),
    ("llama3", ["gptj", "llama", "falcon", "mistral"], ["GPT2", "Roberta", "Bloom"]),
    ("llama1", ["llama", "mistral"], ["Llama", "CodeLlama"]),
    ("mistral", ["llama", "mistral"], ["Llama"]),
]


def write_random_folder(folder, generator):
    def some(values):
        keys = generator.sample(list(values), generator.randint(0, min(len(values), 4)))
        return {key: values[key] for key in keys}

    def flags(content):
        return {"content": content} | {
            key: generator.random() < 0.3 for key in ("lstrip", "rstrip", "normalized", "single_word")
        }

    def token(**marks):
        text = generator.choice(TEXTS[:-1])
        return generator.choice([text, flags(text) | marks])

    family, model_types, classes = generator.choice(PAIRINGS)
    tokenizer = BUILT[family][0]()
    tokenizer.add_tokens([AddedToken(**flags(text), special=text > "<b>") for text in generator.sample(TEXTS[2:], 2)])
    tokenizer.save(str(folder / "tokenizer.json"))
    size = tokenizer.get_vocab_size()
    ids = tokenizer.get_vocab() | {text: size + index for index, text in enumerate(TEXTS)} | tokenizer.get_vocab()
    names = ["bos_token", "eos_token", "pad_token", "sep_token", "image_token", "audio_token"]
    config = some({name: token(__type="AddedToken") for name in names})
    switches = ["legacy", "add_prefix_space", "add_bos_token", "add_eos_token", "split_special_tokens"]
    config |= some({key: generator.random() < 0.5 for key in switches})
    decoder = {ids[text]: flags(text) | {"special": generator.random() < 0.5} for text in generator.sample(TEXTS, 4)}
    config |= some(
        {
            "tokenizer_class": generator.choice(classes) + generator.choice(["Tokenizer", "TokenizerFast"]),
            "added_tokens_decoder": decoder,
            "additional_special_tokens": generator.sample(TEXTS, 2),
            "extra_special_tokens": generator.choice([generator.sample(TEXTS, 2), {}, {"tool": "<c>"}]),
            "unk_token": None,
        }
    )
    token_map = {name: token() for name in names[:5]} | {"additional_special_tokens": generator.sample(TEXTS, 2)}
    older = {"special_tokens_map": some(token_map), "added_tokens": some({text: ids[text] for text in TEXTS[2:]})}
    write_json(folder, config={"model_type": generator.choice(model_types)}, tokenizer_config=config, **some(older))


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_random_folders(seeds, tmp_path):
    texts = random_texts(60, TEXTS * 3)
    for seed in seeds:
        folder = tmp_path / str(seed)
        folder.mkdir()
        write_random_folder(folder, random.Random(seed))
        print(folder)
        oracle = AutoTokenizer.from_pretrained(folder)
        rows = assert_encodes_like(oracle.backend_tokenizer, folder, texts)
        assert_decodes_like(oracle, folder, rows)
        (properties,) = probe(folder, [{"describe": True}])
        assert (properties["size"], properties["end_token"]) == (len(oracle), oracle.eos_token_id)
