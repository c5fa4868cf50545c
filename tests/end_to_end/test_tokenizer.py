"""The tokenizer against tokenizers (tokenizer.json) and transformers (spiece.model, truncation, decoding)."""

import json
import random
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
from support import BIN, DATA, FLAN, T5, model_folder
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

PROBE = BIN / "text_probe"

AWKWARD = [
    *["", " ", "   ", "\n", "a", " a", "a ", "  a  b   ", "a\r\nb\r\n", "\ta\tb", "▁", "▁a▁▁b ▁ c"],
    *["Crème brûlée, Ångström, Straße, İstanbul", "e\u0301 a\u0308\u0323 \u0301x", "ª\u0301 ²\u0308 \u00a0\u0301 ¨a"],
    *["ª\u0897 ²\u1ad0 ½\u1ae5", "👩\u200d👩\u200d👧 🏳\ufe0f\u200d🌈 👍🏽 🇫🇷🇩🇪 ™\ufe0f", "日本語のテキスト ｶﾞｷﾞ"],
    *[
        "한국어 \u1112\u1161\u11ab",
        "क्षि \u0958\u094d\u0958",
        "\u0600١٢ ﷺ",
        "ﬁ ＡＢＣ ① ㍿ …",
        "a\x00b\x01c\x1fd\x7f\x85e",
    ],
    *["a\u00a0b\u2003c\u2028d\u3000e\u200bf\ufeffg\u1680h\x0bi", "\ufffd\U0010ffff\ue000", "☃☃ ☃a☃"],
    *["</s>", "a</s>b", "a </s> b", " <pad><pad> ", "<unk>☃", "<extra_id_1><extra_id_10> <extra_id_100>", "</s"],
    *["＜/s＞", "＜unk＞☃", "☃＜unk＞", "a ＜extra_id_0＞"],
    # Runs have cuts whose scores differ only by rounding.
    *[lead + symbol * count for symbol in "0.-*1a!_" for count in range(1, 14) for lead in ("", "x", "7,")],
]


def random_texts(count, extra=()):
    generator = random.Random(7)
    ranges = [(0, 0x7F), (0x20, 0x7E), (0x80, 0x24F), (0x300, 0x36F), (0x370, 0x1FFF), (0x2000, 0x33FF)]
    ranges += [(0x3400, 0xD7FF), (0xE000, 0xFFFF), (0x1F000, 0x1FAFF), (0x10000, 0x10FFFF)]
    fragments = [" ", " ", "  ", "\n", "\r\n", "\u200d", "▁", "the", "ing", "000", "</s>", "<extra_id_7>", *extra]

    def part():
        if generator.random() < 0.5:
            return generator.choice(fragments)
        return chr(generator.randint(*generator.choice(ranges)))

    return ["".join(part() for _ in range(generator.randint(1, 16))) for _ in range(count)]


def strings_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for item in value for text in strings_in(item)]
    return [value] if isinstance(value, str) else []


@cache
def shared_texts():
    if not DATA.is_dir():
        pytest.skip(f"{DATA} is absent")
    texts = set()
    for path in filter(Path.is_file, DATA.rglob("*")):
        for line in path.read_text(encoding="utf-8").split("\n"):
            texts.update(strings_in(json.loads(line)) if line and path.suffix == ".jsonl" else [line])
    return sorted(texts)


def file_tokenizer(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def run_probe(folder, requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    return subprocess.run([PROBE, folder], input=lines.encode(), capture_output=True, timeout=60)


def probe(folder, requests):
    result = run_probe(folder, requests)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def assert_all_equal(inputs, actual, expected):
    assert inputs
    wrong = [case for case in zip(inputs, actual, expected, strict=True) if case[1] != case[2]]
    assert not wrong, f"{len(wrong)} differ; the shortest: {min(wrong, key=lambda case: len(case[0]))!a}"


def assert_encodes_like(oracle, folder, texts):
    actual = [reply["ids"] for reply in probe(folder, [{"encode": text} for text in texts])]
    assert_all_equal(texts, actual, [encoding.ids for encoding in oracle.encode_batch(texts)])
    return actual


def assert_decodes_like(oracle, folder, rows):
    actual = probe(folder, [{"decode": ids} for ids in rows])
    assert_all_equal(rows, actual, [oracle.decode(ids, skip_special_tokens=True) for ids in rows])


def assert_saved_file_agrees(tokenizer, folder, texts):
    tokenizer.save(str(folder / "tokenizer.json"))
    oracle = file_tokenizer(folder)
    oracle.no_truncation()
    oracle.no_padding()
    assert_decodes_like(oracle, folder, assert_encodes_like(oracle, folder, texts))


def copy_with_config(name, files, folder, **changes):
    for file in ["config.json", *files]:
        shutil.copyfile(model_folder(name) / file, folder / file)
    config = json.loads((model_folder(name) / "tokenizer_config.json").read_text()) | changes
    kept = {key: value for key, value in config.items() if value is not None}
    (folder / "tokenizer_config.json").write_text(json.dumps(kept))


@pytest.mark.parametrize("name", [T5, FLAN])
def test_shared_data(name):
    assert_encodes_like(file_tokenizer(model_folder(name)), model_folder(name), shared_texts())


@pytest.mark.parametrize("name", [T5, FLAN])
def test_awkward_and_random_text(name):
    assert_encodes_like(file_tokenizer(model_folder(name)), model_folder(name), AWKWARD + random_texts(8000))


def test_every_short_grapheme_after_a_mapped_letter():
    texts = ["".join(f"ª{chr(code)} " for code in range(start, start + 16)) for start in range(0, 0xD800, 16)]
    assert_encodes_like(file_tokenizer(model_folder(FLAN)), model_folder(FLAN), texts)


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
    assert_encodes_like(file_tokenizer(tmp_path), tmp_path, AWKWARD + random_texts(1000))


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
