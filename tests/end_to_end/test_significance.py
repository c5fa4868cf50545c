"""Whether compare calls a difference beyond chance, against SciPy's paired permutation test."""

import random
import re
import shutil

import numpy as np
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer
from scipy import stats
from support import evaluate, read_rows, write_rows
from test_compare import causes, compare, edit

UNTIMED = {"throughput_tolerance": 1, "memory_tolerance": 9}


def verdicts(base, new):
    lines = re.findall(r"^(\S+) +(\S+) +(\S+) +(\S+) +(\w+) chance$", compare(base, new).stdout, re.MULTILINE)
    return {name: (*map(float, figures), verdict) for name, *figures, verdict in lines}


def expect(metric, rows, resamples, within):
    """`metric` takes the indices of results: the base's are 0 to rows - 1, and the new run's follow."""
    runs = np.arange(2 * rows).reshape(2, rows)
    test = stats.permutation_test(
        runs, lambda one, other: metric(other) - metric(one), permutation_type="samples", n_resamples=resamples, rng=0
    )
    figures = [pytest.approx(metric(run), rel=1e-5) for run in runs]
    return (*figures, pytest.approx(test.pvalue, **within), "beyond" if test.pvalue < 0.05 else "within")


@pytest.fixture(scope="module")
def scored(tmp_path_factory, tiny):
    evaluate(folder := tmp_path_factory.mktemp("scored"), **tiny.job, logprobs=True)
    return folder


@pytest.mark.parametrize(("copies", "shift", "verdict"), [(1, 0, "within"), (1, -0.4, "beyond"), (30, 0, "within")])
def test_losses(tmp_path, scored, copies, shift, verdict):
    base, new = (shutil.copytree(scored, tmp_path / name) for name in ("base", "new"))
    assert verdicts(base, new) == {}
    noise = np.random.default_rng(1)
    before = [np.array(row["logprobs"]) for row in read_rows(base / "scores.jsonl")] * copies
    after = [row + noise.normal(shift, 0.3, len(row)) for row in before]
    for folder, rows in ((base, before), (new, after)):
        write_rows(folder / "scores.jsonl", [{"index": i, "logprobs": row.tolist()} for i, row in enumerate(rows)])
    sums, counts = (np.array([function(row) for row in before + after]) for function in (np.sum, len))
    within = {"rel": 5e-3} if copies == 1 else {"abs": 0.03}  # every deal, or a sample of them
    expected = expect(lambda rows: -sums[rows].sum() / counts[rows].sum(), len(before), 9999, within)
    assert verdicts(base, new) == {"loss": expected} and expected[-1] == verdict


def test_text_metrics(tmp_path, scored):
    base, new = (shutil.copytree(scored, tmp_path / name) for name in ("base", "new"))
    draw = random.Random(0)
    words = ["tide", "ferry", "harbour", "gull", "rope", "sail", "wind", "north", "deck", "salt"]
    references = [" ".join(draw.choices(words, k=14)) for _ in range(8)]
    texts = [
        " ".join(word if draw.random() > errors else "fog" for word in text.split())
        for errors in (0.05, 0.4)
        for text in references
    ]
    for folder, own in ((base, texts[:8]), (new, texts[8:])):
        rows = [{"prediction": text, "reference": other} for text, other in zip(own, references, strict=True)]
        write_rows(folder / "predictions.jsonl", rows)
        edit(folder / "metrics.json", eval_rouge1=1, eval_bleu=1, eval_exact_match=1)
    scorer = RougeScorer(["rouge2"], use_stemmer=True)
    rouge = np.array([100 * scorer.score(references[i % 8], text)["rouge2"].fmeasure for i, text in enumerate(texts)])
    metrics = {
        "rouge2": lambda rows: rouge[rows].mean(),
        "exact_match": lambda rows: np.mean([texts[i] == references[i % 8] for i in rows]),
        "bleu": lambda rows: sacrebleu.corpus_bleu([texts[i] for i in rows], [references]).score,
    }
    found = verdicts(base, new)
    assert {name: found[name] for name in metrics} == {
        name: expect(metric, 8, 256, {"rel": 5e-3}) for name, metric in metrics.items()
    }

    assert causes(base, new, **UNTIMED) == ["8 of 8 predictions changed (allowed: 0)"]
    assert causes(base, new, **UNTIMED, ignore_predictions=True) == []
    write_rows(new / "predictions.jsonl", [row | {"input": "another"} for row in rows])
    assert "different data" in causes(base, new, **UNTIMED, ignore_predictions=True)[0]
    assert verdicts(base, new) == {}
