"""Folders without tokenizer.json, and the files beside one, against transformers' AutoTokenizer."""

import shutil

import pytest
from support import BART, GPT2, SMOLLM
from tokenizer_families import (
    byte_level,
    sentencepiece_model,
    to_bytes,
    tokenizer_folder,
    unsplit_byte_model,
    write_family,
    write_json,
)
from tokenizer_support import assert_auto_tokenizer_agrees, assert_encodes_like, shared_texts
from tokenizers import models
from transformers import AutoTokenizer


def token(content, **flags):
    return {"content": content, "lstrip": False, "rstrip": False, "single_word": False, "normalized": False} | flags


@pytest.mark.parametrize("name", [GPT2, BART, SMOLLM])
def test_published_folder_without_tokenizer_json(name, tmp_path):
    shutil.copytree(
        tokenizer_folder(name), tmp_path, ignore=shutil.ignore_patterns("tokenizer.json"), dirs_exist_ok=True
    )
    assert_auto_tokenizer_agrees(tmp_path)


OPT_END = token("</s>", normalized=True)
OPT_TOKENS = {
    "bos_token": OPT_END,
    "eos_token": OPT_END,
    "unk_token": OPT_END,
    "pad_token": token("<pad>", rstrip=True),
}
QWEN_TOKENS = {
    "3000": token("<|endoftext|>", special=True),
    "3001": token("<|im_start|>", special=False),
    "3002": token("<|im_end|>", special=True, lstrip=True),
    "3003": token("<tool_call>", special=False),
}
QWEN_CONFIG = {"added_tokens_decoder": QWEN_TOKENS, "additional_special_tokens": ["<|im_start|>"], "unk_token": None}

# name: the model_type, and the other files
BYTE_LEVEL_FOLDERS = {
    "gptj": ("gptj", {"added_tokens": {"<|extratoken_2|>": 3001, "<|extratoken_1|>": 3000}}),
    "opt": ("opt", {"tokenizer_config": {"add_bos_token": True}, "special_tokens_map": OPT_TOKENS}),
    "added pad": ("gpt2", {"added_tokens": {"[PAD]": 3000}, "special_tokens_map": {"pad_token": "[PAD]"}}),
    "listed in the map": (
        "gpt2",
        {"added_tokens": {"<a>": 3000}, "special_tokens_map": {"additional_special_tokens": ["<b>", "<a>"]}},
    ),
    "listed in the config": (
        "gpt2",
        {"added_tokens": {"<a>": 3000}, "tokenizer_config": {"additional_special_tokens": ["<b>", "<a>"]}},
    ),
    "options": (
        "llama",
        {"tokenizer_config": {"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": True, "add_eos_token": True}},
    ),
    "no end": ("gpt2", {"tokenizer_config": {"eos_token": None, "add_eos_token": True}}),
    "bart": ("bart", {"tokenizer_config": {"add_prefix_space": True, "add_bos_token": False, "cls_token": "<c>"}}),
    "qwen2": (
        "qwen2",
        {"tokenizer_config": QWEN_CONFIG | {"eos_token": "<|im_end|>", "tokenizer_class": "GPT2Tokenizer"}},
    ),
    "qwen3": ("qwen3", {"tokenizer_config": {"add_prefix_space": True}}),
}


@pytest.mark.parametrize("name", BYTE_LEVEL_FOLDERS)
def test_vocabulary_and_merges(name, tmp_path):
    model_type, files = BYTE_LEVEL_FOLDERS[name]
    models.BPE(*unsplit_byte_model()).save(str(tmp_path))
    write_json(tmp_path, config={"model_type": model_type}, **files)
    assert_auto_tokenizer_agrees(tmp_path, ["'S", "123", "e\u0301"])


LLAMA = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
SENTENCEPIECE_FOLDERS = {
    "llama": ("llama", {"tokenizer_config": LLAMA}),
    "legacy": ("llama", {"tokenizer_config": LLAMA | {"legacy": True, "add_eos_token": True}}),
    "no prefix": ("llama", {"tokenizer_config": {"tokenizer_class": "LlamaTokenizerFast", "add_prefix_space": False}}),
    "added pad": (
        "llama",
        {
            "tokenizer_config": LLAMA,
            "added_tokens": {"[PAD]": 1500, "a b": 1501},
            "special_tokens_map": {"pad_token": "[PAD]", "bos_token": token("<s>", normalized=True)},
        },
    ),
    "no class": ("llama", {"added_tokens": {"a b": 1500}}),
    "mistral": ("mistral", {"tokenizer_config": LLAMA | {"legacy": True, "additional_special_tokens": []}}),
}


def write_sentencepiece_folder(name, folder):
    model_type, files = SENTENCEPIECE_FOLDERS[name]
    (folder / "tokenizer.model").write_bytes(sentencepiece_model())
    write_json(folder, config={"model_type": model_type}, **files)


@pytest.mark.parametrize("name", SENTENCEPIECE_FOLDERS)
def test_sentencepiece_model(name, tmp_path):
    write_sentencepiece_folder(name, tmp_path)
    assert_auto_tokenizer_agrees(tmp_path, ["[INST]", "[REF]"])


@pytest.mark.slow
def test_sentencepiece_model_on_shared_data(tmp_path):
    write_sentencepiece_folder("llama", tmp_path)
    assert_encodes_like(AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer, tmp_path, shared_texts())


SAVED = {"3000": token("<s>", special=True, rstrip=True), "3003": token("<new>", special=False)}


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("llama3", {"add_bos_token": False, "add_eos_token": True, "eos_token": "</s>", "add_prefix_space": True}),
        ("falcon", {"add_bos_token": True, "bos_token": "<s>", "pad_token": "[PAD]", "extra_special_tokens": ["<a>"]}),
        ("bloom", {"added_tokens_decoder": SAVED, "eos_token": "<end>"}),
        ("qwen", {"clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": True}),
    ],
)
def test_config_beside_tokenizer_json(family, config, tmp_path):
    assert_auto_tokenizer_agrees(write_family(family, tmp_path, **config), [" .", " n't"])


def test_prefix_space_and_added_tokens_beside_gpt2s_tokenizer_json(tmp_path):
    tokenizer = byte_level([])
    tokenizer.pre_tokenizer = to_bytes(use_regex=True)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    config = {"add_prefix_space": True, "add_bos_token": True}
    write_json(tmp_path, config={"model_type": "opt"}, tokenizer_config=config, added_tokens={"<a>": 3003})
    assert_auto_tokenizer_agrees(tmp_path)
