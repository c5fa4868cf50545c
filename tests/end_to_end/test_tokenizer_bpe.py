"""BPE tokenizer.json files: the families against AutoTokenizer, and single stages against tokenizers."""

import itertools
import random
import unicodedata

import pytest
from support import BART, GPT2, SMOLLM
from tokenizer_families import (
    BUILT,
    GALACTICA_MARK,
    byte_level,
    isolate,
    llama2,
    to_bytes,
    tokenizer_folder,
    write_family,
)
from tokenizer_support import (
    AWKWARD,
    assert_decodes_like,
    assert_encodes_like,
    assert_properties_agree,
    assert_saved_file_agrees,
    auto_tokenizer,
    file_tokenizer,
    random_id_rows,
    random_texts,
    shared_texts,
)
from tokenizers import Regex, Tokenizer, decoders, models, normalizers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Punctuation, Split
from transformers import AutoTokenizer

FRAGMENTS = [*"'.,!?()[]|-$09\t", "'s", "'LL", "123", "…", "。", "\u0301", "<s>", "<think>", "<mask>", GALACTICA_MARK]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
# The planes that hold characters, less the private ones.
CHARACTERS = [*map(chr, itertools.chain(range(0xD800), range(0xE000, 0x34000), range(0xE0000, 0xE0200)))]


@pytest.fixture(scope="module", params=[GPT2, BART, SMOLLM, *BUILT])
def folder(request, tmp_path_factory):
    name = request.param
    return write_family(name, tmp_path_factory.mktemp(name)) if name in BUILT else tokenizer_folder(name)


@pytest.mark.slow
def test_shared_data(folder):
    assert_encodes_like(auto_tokenizer(folder), folder, shared_texts())


def test_awkward_and_random_text(folder):
    rows = assert_encodes_like(auto_tokenizer(folder), folder, AWKWARD + random_texts(3000, FRAGMENTS))
    oracle = AutoTokenizer.from_pretrained(folder)
    assert_decodes_like(oracle, folder, rows + random_id_rows(len(oracle)))
    assert_properties_agree(oracle, folder)


@pytest.mark.parametrize("name", ["llama2", "llama3", "galactica"])
def test_long_words(name, tmp_path):
    """Quadratic time would pass the probe's time limit."""
    texts = [unit * (300_000 // len(unit)) for unit in ["the", " ", "-"]]
    assert_encodes_like(auto_tokenizer(write_family(name, tmp_path)), tmp_path, texts)


def in_rows(texts, size=256):
    return ["".join(texts[start : start + size]) for start in range(0, len(texts), size)]


@pytest.mark.parametrize(
    "step", [Split(Regex(r"\p{L}|[\p{N}]|\s"), "removed"), Punctuation("removed")], ids=["pattern", "punctuation"]
)
def test_class_of_every_character(step, tmp_path):
    byte_level([step, to_bytes()]).save(str(tmp_path / "tokenizer.json"))
    assert_encodes_like(file_tokenizer(tmp_path), tmp_path, in_rows(CHARACTERS))


def test_every_digit(tmp_path):
    # Each word gains a space, which shows where it starts.
    byte_level([Digits(True), ByteLevel(use_regex=False)]).save(str(tmp_path / "tokenizer.json"))
    assert_encodes_like(file_tokenizer(tmp_path), tmp_path, in_rows(CHARACTERS))


@pytest.mark.parametrize("normalizer", [normalizers.NFC(), normalizers.NFKC()], ids=["NFC", "NFKC"])
def test_normal_form_of_every_character(normalizer, tmp_path):
    byte_level([to_bytes()], normalizer).save(str(tmp_path / "tokenizer.json"))
    marks = [text for text in CHARACTERS if unicodedata.category(text) in ("Mn", "Mc", "Cn") and text < "\U0001f000"]
    parts = [unicodedata.normalize("NFD", text) for text in CHARACTERS if unicodedata.decomposition(text)]
    generator = random.Random(1)
    pool = [*"".join(text for text in parts if len(text) > 1), *map(chr, range(0x1100, 0x1200)), *"가각" * 100]
    mixed = generator.choices(pool, k=50_000)
    texts = in_rows(CHARACTERS + parts + mixed + [f"a\u0345{mark}\u0334" for mark in marks])
    assert_encodes_like(file_tokenizer(tmp_path), tmp_path, texts)


@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_split_behaviors(behavior, tmp_path):
    patterns = itertools.product([" ", Regex(r"\d*"), Regex("[.,!]|the")], [False, True])
    for step in [Punctuation(behavior), *(Split(pattern, behavior, invert) for pattern, invert in patterns)]:
        tokenizer = byte_level([step, ByteLevel(use_regex=False)])
        assert_saved_file_agrees(tokenizer, tmp_path, random_texts(200, FRAGMENTS))


@pytest.mark.parametrize("pattern", [r"[][.]]+", r"[![-9]]", r"[[!-]9]", r"[\s\S]{2}", r"[\[[(]\]]+\S", r"\\s|[^]0]"])
def test_character_classes(pattern, tmp_path):
    tokenizer = byte_level([isolate(pattern), ByteLevel(use_regex=False)])
    assert_saved_file_agrees(tokenizer, tmp_path, random_texts(300, [*FRAGMENTS, "\u180e", "\\s"]))


@pytest.mark.parametrize("options", [{}, {"unk_token": "?"}, {"unk_token": "?", "fuse_unk": True}])
@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unknown_characters_and_odd_merges(options, byte_fallback, tmp_path):
    pieces = ["?", "a", "b", "aa", "ab", "aab", "aaa", "a?", "<0xC3>", "<0xA9>"]
    merges = [("a", "a"), ("aa", "b"), ("a", "b"), ("a", "aa"), ("a", "ab"), ("a", "a"), ("aa", "a"), ("a", "?")]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=byte_fallback, **options))
    assert_saved_file_agrees(tokenizer, tmp_path, [*map("".join, itertools.product("abéè", repeat=5))])


def test_decoders_without_fuse(tmp_path):
    tokenizer = llama2()
    # Stripping the right end comes first, since tokenizers panics on doing so to an empty token.
    steps = [decoders.Strip("t", right=1), decoders.ByteFallback(), decoders.Replace(Regex("▁+"), "e_")]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip("e", left=2), decoders.Replace(Regex("^"), "_")])
    assert_saved_file_agrees(tokenizer, tmp_path, random_texts(500))
