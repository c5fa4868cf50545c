"""ROUGE against rouge-score, the stemmer against nltk, and both against published ROUGE-1.5.5 scores."""

import csv
import itertools
import json
import random
import re
import subprocess

import pytest
from nltk.stem.porter import PorterStemmer
from rouge_score.rouge_scorer import RougeScorer
from support import BIN, DATA, needs_data

PROBE = BIN / "text_probe"
SCORER = RougeScorer(["rouge1", "rouge2", "rougeL", "rougeLsum"], use_stemmer=True)


def probe(requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    result = subprocess.run([PROBE], input=lines.encode(), capture_output=True, check=True, timeout=60)
    return [json.loads(line) for line in result.stdout.splitlines()]


def our_scores(pairs):
    return probe({"reference": reference, "prediction": prediction} for reference, prediction in pairs)


def oracle_scores(reference_sentences, predicted_sentences):
    scores = SCORER.score("\n".join(reference_sentences), "\n".join(predicted_sentences))
    return {name: score.fmeasure for name, score in scores.items()}


def assert_scores_equal(pairs):
    assert pairs
    references = probe({"sentences": reference} for reference, _ in pairs)
    predictions = probe({"sentences": prediction} for _, prediction in pairs)
    for pair, scores, *sentences in zip(pairs, our_scores(pairs), references, predictions, strict=True):
        assert [" ".join(side).split() for side in sentences] == [side.split() for side in pair]
        assert scores == oracle_scores(*sentences), pair


def assert_stems_equal(words):
    assert words
    stems = probe({"stem": word} for word in words)
    assert dict(zip(words, stems, strict=True)) == dict(zip(words, map(PorterStemmer().stem, words), strict=True))


@needs_data
def test_stems_of_shared_data():
    texts = [path.read_text(encoding="utf-8") for path in DATA.rglob("*") if path.is_file()]
    assert_stems_equal(sorted(set(re.findall("[a-z0-9]+", " ".join(texts).lower()))))


def test_stems_of_invented_words():
    roots = ["", "a", "b", "y", "yy", "ay", "by", "ow", "hop", "fizz", "roll", "geo", "relat", "adopt", "control", "9"]
    suffixes = (
        "s ss sses ies ied eed ed ing y e ll at bl iz ational tional enci anci izer bli alli entli eli ousli ization "
        "ation ator alism iveness fulness ousness aliti iviti biliti fulli logi icate ative alize iciti ical ful ness "
        "al ance ence er ic able ible ant ement ment ent ion sion ou ism ate iti ous ive ize"
    )
    endings = ["", "s", "ed", "ing", "ly", "alli", "e"]
    irregular = "sky skies dying lying tying news innings outings cannings howe proceed exceed succeed"
    assert_stems_equal([*map("".join, itertools.product(roots, suffixes.split(), endings)), *irregular.split()])


@needs_data
def test_scitldr():
    with open(DATA / "scitldr" / "validation.jsonl", encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    pairs = [(reference, row["summary"]) for row in rows for reference in row["references"]]
    assert_scores_equal(pairs + [(" ".join(row["references"]), row["text"]) for row in rows])


@needs_data
def test_published_scores():
    def read(name):
        return (DATA / "rouge_testdata" / name).read_text()

    pairs = list(zip(read("target.txt").splitlines(), read("prediction.txt").splitlines(), strict=True))
    pairs.append((read("target_multi.0.txt"), read("prediction_multi.0.txt")))
    assert_scores_equal(pairs)

    scores = dict(zip(["line1", "line2", "multi.0"], our_scores(pairs), strict=True))
    stemmed = [row for row in csv.DictReader(read("expected.csv").splitlines()) if row["stemmer"] == "1"]
    assert stemmed
    for row in stemmed:
        # ROUGE-1.5.5 rounds precision and recall to five places, and then their F-measure.
        assert scores[row["case"]][row["metric"]] == pytest.approx(float(row["fmeasure"]), abs=1e-5), row


def test_several_references():
    generator = random.Random(9)

    def text():
        return " ".join(generator.choices(["a", "b", "c", "runs", "running", "\n"], k=generator.randint(0, 12)))

    rows = [([text() for _ in range(generator.randint(1, 4))], text()) for _ in range(500)]
    expected = [{name: score.fmeasure for name, score in SCORER.score_multi(*row).items()} for row in rows]
    assert probe({"references": references, "prediction": prediction} for references, prediction in rows) == expected


def test_swapped_sentences():
    first, second = "The bridge closes on Monday, e.g. for buses.", "Ferries will carry the walkers instead!"
    [scores] = our_scores([(f"{first} {second}", f"{second} {first}")])
    assert scores == oracle_scores([first, second], [second, first])
    assert scores["rougeL"] < scores["rougeLsum"] == 1


def test_ties_and_repeats():
    generator = random.Random(5)

    def text():
        return " ".join(generator.choices(["a", "b", "c", "runs", "running", "."], k=generator.randint(0, 16)))

    assert_scores_equal([(text(), text()) for _ in range(1000)])


def test_empty_and_non_ascii_text():
    texts = ["", "...", "\n\n", "word", "\u212aelvin İstanbul", "kelvin i stanbul", "café naïve ß 日本", "caf na ve"]
    assert_scores_equal(list(itertools.product(texts, repeat=2)))
