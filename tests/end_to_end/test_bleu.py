"""Corpus BLEU against sacrebleu."""

import itertools
import json
import random
import subprocess
import sys

import pytest
from sacrebleu import BLEU
from support import BIN, DATA, needs_data, read_rows

# From 3.12, Python's sum() compensates for rounding, which can move the last digit.
ROUNDING = 0 if sys.version_info < (3, 12) else 1e-14


def oracle_score(predictions, references, tokenizer):
    streams = list(itertools.zip_longest(*references))
    return BLEU(force=True, tokenize=tokenizer).corpus_score(predictions, streams).score


def assert_scores_equal(corpora, tokenizer="13a"):
    requests = [{"predictions": left, "references": right, "tokenizer": tokenizer} for left, right in corpora]
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    result = subprocess.run([BIN / "text_probe"], input=lines.encode(), capture_output=True, check=True, timeout=60)
    scores = list(map(json.loads, result.stdout.splitlines()))
    assert any(scores)
    for corpus, score in zip(corpora, scores, strict=True):
        assert score == pytest.approx(oracle_score(*corpus, tokenizer), rel=ROUNDING, abs=0), corpus


@needs_data
def test_shared_data():
    summaries = read_rows(DATA / "scitldr" / "validation.jsonl")
    german = [row["translation"]["de"] for row in read_rows(DATA / "multi30k" / "validation.jsonl")]
    assert_scores_equal(
        [
            ([row["text"] for row in summaries], [row["references"] for row in summaries]),
            ([row["references"][0] for row in summaries], [row["references"][1:] or [""] for row in summaries]),
            (german[1:], [[text] for text in german[:-1]]),
        ]
    )


def test_short_and_empty_texts():
    texts = ["", " ", "a", "a b c", "a b c d", "A b c d", "d c b a", "a b x c d", "a a a a a", "w x y z", "a b c d e f"]
    assert_scores_equal([([one], [[two, three]]) for one, two, three in itertools.product(texts, repeat=3)])


def test_every_character_that_counts_as_chinese():
    texts = ["".join(f"a{chr(code)}" for code in range(first, first + 64)) for first in range(0, 0x10000, 64)]
    texts = [text for text in texts if not "\ud800" <= text[1] <= "\udfff"] + ["a\U00020000a\U0002f800"]
    assert_scores_equal([([f"a b c d {text}"], [["a b c d"]]) for text in texts], "zh")


@pytest.mark.parametrize("tokenizer", ["13a", "zh", "char"])
def test_word_splitting(tokenizer):
    generator = random.Random(11)
    parts = [*map(chr, range(0x7F)), *"..,,--  \n\n0011ab" * 4, *"é日本。“あ٣\x85\xa0\u2028\u3000\u180e\u200b"]
    parts += ["<skipped>", "&amp;", "&quot;", "&lt;", "&gt;", "lt;", "quot;", "-\n"] * 2

    def row():
        words = generator.choices(parts, k=generator.randint(0, 24))
        references = ["".join(word for word in words if generator.random() < 0.9) for _ in range(3)]
        return "".join(words), references[: generator.randint(1, 3)]

    corpora = [[row() for _ in range(generator.randint(1, 3))] for _ in range(2000)]
    assert_scores_equal([tuple(zip(*rows, strict=True)) for rows in corpora], tokenizer)
