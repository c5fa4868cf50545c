"""T5's tokenizer against transformers' AutoTokenizer."""

import json
import random
import shutil

import pytest
from support import FLAN, T5, model_folder
from tokenizer_support import (
    AWKWARD,
    assert_decodes_like,
    assert_encodes_like,
    assert_properties_agree,
    assert_saved_file_agrees,
    auto_tokenizer,
    file_tokenizer,
    probe,
    random_texts,
    run_probe,
    shared_texts,
)
from tokenizers import AddedToken, Regex, decoders, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer


def copy_with_config(name, files, folder, **changes):
    for file in ["config.json", *files]:
        shutil.copyfile(model_folder(name) / file, folder / file)
    config = json.loads((model_folder(name) / "tokenizer_config.json").read_text()) | changes
    kept = {key: value for key, value in config.items() if value is not None}
    (folder / "tokenizer_config.json").write_text(json.dumps(kept))


@pytest.mark.parametrize("name", [T5, FLAN])
def test_shared_data(name):
    assert_encodes_like(auto_tokenizer(model_folder(name)), model_folder(name), shared_texts())


@pytest.mark.parametrize("name", [T5, FLAN])
def test_awkward_and_random_text(name):
    assert_encodes_like(auto_tokenizer(model_folder(name)), model_folder(name), AWKWARD + random_texts(8000))


def test_every_short_grapheme_after_a_mapped_letter():
    texts = ["".join(f"ª{chr(code)} " for code in range(start, start + 16)) for start in range(0, 0xD800, 16)]
    assert_encodes_like(auto_tokenizer(model_folder(FLAN)), model_folder(FLAN), texts)


@pytest.mark.parametrize("name", [T5, FLAN])
def test_decoding(name):
    oracle = AutoTokenizer.from_pretrained(model_folder(name))
    generator = random.Random(3)
    spaced = oracle("I 'm sure , it is n't ! We 've ' said ' . They 're Bo 's ?").input_ids
    pool = [*spaced, 0, 2, 3, 32099, 32100, 32127]
    rows = [[], [1], spaced, list(range(32128))]
    rows += [generator.choices(pool, k=8) for _ in range(1000)]
    rows += [generator.choices(range(32128), k=8) for _ in range(1000)]
    assert_decodes_like(oracle, model_folder(name), rows)


def test_properties():
    assert_properties_agree(AutoTokenizer.from_pretrained(model_folder(T5)), model_folder(T5))


@pytest.mark.parametrize("side", ["right", "left"])
def test_truncation(side, tmp_path):
    copy_with_config(T5, ["tokenizer.json"], tmp_path, truncation_side=side)
    oracle = AutoTokenizer.from_pretrained(tmp_path)
    cases = [(text, limit) for text in ["", "The ferry leaves</s> at half past nine."] for limit in range(1, 14)]
    expected = [
        {
            "ids": oracle(text, truncation=True, max_length=limit).input_ids,
            "truncated": len(oracle(text).input_ids) > limit,
        }
        for text, limit in cases
    ]
    assert probe(tmp_path, [{"encode": text, "max_length": limit} for text, limit in cases]) == expected


def test_file_saved_by_transformers_5(tmp_path):
    AutoTokenizer.from_pretrained(model_folder(FLAN)).save_pretrained(tmp_path)
    assert_encodes_like(auto_tokenizer(tmp_path), tmp_path, AWKWARD + random_texts(1000))


@pytest.mark.parametrize(("scheme", "split"), [("always", True), ("first", True), ("first", False), ("never", True)])
def test_stages_that_transformers_4_saves(scheme, split, tmp_path):
    tokenizer = file_tokenizer(model_folder(T5))
    tokenizer.normalizer = normalizers.Sequence(
        [tokenizer.normalizer, normalizers.Strip(left=False, right=True), normalizers.Replace(Regex(" {2,}"), "▁")]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme, split=split)
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=9)
    assert_saved_file_agrees(tokenizer, tmp_path, AWKWARD + random_texts(1500))


def test_other_stage_options(tmp_path):
    tokenizer = file_tokenizer(model_folder(T5))
    replacements = [(".*", "+"), (Regex(r"^\d+"), ""), (Regex("the$"), "a")]
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Strip(), *[normalizers.Replace(pattern, content) for pattern, content in replacements]]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme="first")]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<pad> $A </s>", None, [("<pad>", 0), ("</s>", 1)])
    tokenizer.decoder = None
    assert_saved_file_agrees(tokenizer, tmp_path, AWKWARD + random_texts(1500, [".*"]))


def test_added_token_flags(tmp_path):
    tokenizer = file_tokenizer(model_folder(FLAN))
    tokens = [
        AddedToken("<left>", lstrip=True, normalized=False),
        AddedToken("<right>", rstrip=True, normalized=False),
        AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
        AddedToken("<both>>", normalized=True),
        AddedToken("ing", single_word=True, normalized=False),
        AddedToken("ﬁn", normalized=True),
        AddedToken("<ｓ>", normalized=True, special=True),
        AddedToken("\n", normalized=False),
    ]
    tokenizer.add_tokens(tokens)
    extra = [token.content for token in tokens] + ["fin", "<s>", "＜both＞", "_", "é", "\u3000"]
    assert_saved_file_agrees(tokenizer, tmp_path, random_texts(4000, extra))


STRIPPING = {"lstrip": True, "rstrip": True, "single_word": True, "normalized": False, "special": True}
SAVED_TOKENS = {"32092": {"content": "<extra_id_7>", **STRIPPING}, "32100": {"content": "ﬁn", "special": False}}


@pytest.mark.parametrize(
    ("config", "added_tokens"),
    [
        ({}, None),
        ({"additional_special_tokens": None, "extra_ids": None}, None),
        ({"additional_special_tokens": None, "extra_ids": 0}, {"<sep>": 32001, "ﬁn": 32000}),
        ({"added_tokens_decoder": SAVED_TOKENS, "sep_token": "<sep>", "clean_up_tokenization_spaces": True}, None),
    ],
    ids=["as published", "defaults", "added_tokens.json", "added_tokens_decoder"],
)
def test_spiece_model_alone(config, added_tokens, tmp_path):
    copy_with_config(FLAN, ["spiece.model", "special_tokens_map.json"], tmp_path, **config)
    if added_tokens:
        (tmp_path / "added_tokens.json").write_text(json.dumps(added_tokens))
    oracle = AutoTokenizer.from_pretrained(tmp_path)
    texts = AWKWARD + random_texts(1500, ["fin", "<sep>"])
    assert_decodes_like(oracle, tmp_path, assert_encodes_like(oracle.backend_tokenizer, tmp_path, texts))


@pytest.mark.parametrize("file", ["tokenizer.json", "spiece.model"])
def test_cut_file_is_refused(file, tmp_path):
    content = (model_folder(T5) / file).read_bytes()
    for size in [0, 14, 1000, len(content) // 2, len(content) - 3]:
        (tmp_path / file).write_bytes(content[:size])
        result = run_probe(tmp_path, [])
        assert result.returncode == 2
        assert file in result.stderr.decode()
