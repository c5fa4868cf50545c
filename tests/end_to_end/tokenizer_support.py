"""Texts for the tokenizer tests, and comparisons of text_probe with an oracle."""

import json
import random
import subprocess
from functools import cache
from pathlib import Path

import pytest
from support import BIN, DATA
from tokenizers import Tokenizer
from transformers import AutoTokenizer, StopStringCriteria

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
    *[
        "It's THEY'LL we'Ve 'ſ ''s",
        "1234567 ½² ٣٤٥ 1,000.5",
        "a \n\n  b \r\n\t c\u180e d \u180e",
        "(a|b) [c]… 。x، {{!!}}",
    ],
    *["<s>a<s> b <mask> <|endoftext|>", "<0x41> Ġa ĠĊ", "가\u11a7 \U00011935\U00011930"],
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


def auto_tokenizer(folder):
    """AutoTokenizer's own stages, which encode a batch quickly."""
    stages = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    stages.no_truncation()
    stages.no_padding()
    return stages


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
    (folder / "config.json").write_text("{}")
    oracle = auto_tokenizer(folder)
    assert_decodes_like(oracle, folder, assert_encodes_like(oracle, folder, texts))


def assert_properties_agree(oracle, folder):
    """Compares all but encoding and decoding with a tokenizer of transformers."""
    framed = oracle("a", return_special_tokens_mask=True)
    mode = StopStringCriteria._get_stop_string_matching_mode(oracle)
    pieces, ids = StopStringCriteria.clean_tokenizer_vocab(oracle, stop_string_matching_mode=mode)
    requests = [{"describe": True}, {"encode_plain": "a b"}, {"token_bytes": [-1, len(oracle)]}, {"token_bytes": ids}]
    properties, plain, outside, token_bytes = probe(folder, requests)
    leading = framed.special_tokens_mask.index(0)
    assert properties == {"size": len(oracle), "end_token": oracle.eos_token_id, "leading_specials": leading}
    assert plain == oracle.encode("a b", add_special_tokens=False)
    assert outside == ["", ""]
    expected = [(piece if mode else piece.encode()).hex() for piece in pieces]
    assert_all_equal(oracle.convert_ids_to_tokens(ids), token_bytes, expected)


def random_id_rows(size, count=500):
    """Low ids are the bytes, which make broken characters, and both ends hold the special tokens."""
    generator = random.Random(3)
    pools = [range(size), range(260), [*range(5), *range(size - 8, size + 2), *range(260, 290)]]
    return [[], *(generator.choices(pool, k=8) for pool in pools for _ in range(count))]


def assert_auto_tokenizer_agrees(folder, extra=()):
    oracle = AutoTokenizer.from_pretrained(folder)
    texts = AWKWARD + random_texts(600, [*extra, *list(oracle.get_added_vocab())[:30]])
    rows = assert_encodes_like(oracle.backend_tokenizer, folder, texts)
    assert_decodes_like(oracle, folder, rows + random_id_rows(len(oracle), 200))
    assert_properties_agree(oracle, folder)
