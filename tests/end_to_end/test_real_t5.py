"""Published T5 models on real text, against transformers and rouge-score."""

import json
from functools import cache
from statistics import mean

import pytest
from oracle import Oracle, assert_matches
from rouge_score.rouge_scorer import RougeScorer
from support import (
    DATA,
    DEMO_ROWS,
    FLAN,
    REPO,
    T5,
    evaluate,
    model_folder,
    needs_data,
    read_rows,
    slow,
    write_rows,
    zero3,
)
from transformers import AutoTokenizer

SCITLDR = DATA / "scitldr" / "validation.jsonl"
PREFIX = "summarize: "


def encode(name, text, limit):
    tokenizer = AutoTokenizer.from_pretrained(model_folder(name)).backend_tokenizer
    tokenizer.enable_truncation(limit)
    return tokenizer.encode(text).ids


@cache
def expected_for(name, path, count):
    rows = [
        {"input_ids": encode(name, PREFIX + row["text"], 256), "labels": encode(name, row["summary"], 40)}
        for row in read_rows(path)[:count]
    ]
    return Oracle(model_folder(name)).evaluate(rows, max_length=40)


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("name", [FLAN, *slow(T5)])
@pytest.mark.parametrize(
    ("path", "count"),
    [
        pytest.param(DEMO_ROWS, 7, id="demo"),
        pytest.param(SCITLDR, 100, id="scitldr", marks=[needs_data, pytest.mark.slow]),
    ],
)
def test_summaries(tmp_path, name, ranks, path, count):
    outputs = evaluate(
        tmp_path,
        model_name_or_path=model_folder(name),
        validation_file=path,
        max_eval_samples=count,
        source_prefix=PREFIX,
        max_source_length=256,
        max_target_length=40,
        per_device_eval_batch_size=3,
        predict_with_generate=True,
        device="cpu",
        num_ranks=ranks,
    )
    expected = expected_for(name, path, count)
    print(f"loss difference: {abs(outputs.metrics['eval_loss'] - expected.loss):.1e}")
    assert_matches(outputs, expected)
    assert outputs.report["gathered_bytes"] <= outputs.report["parameter_bytes"]

    texts = AutoTokenizer.from_pretrained(model_folder(name)).batch_decode(expected.tokens, skip_special_tokens=True)
    rows = read_rows(path)[:count]
    assert [(row["input"], row["reference"], row["prediction"]) for row in outputs.predictions] == [
        (row["text"], row["summary"], text) for row, text in zip(rows, texts, strict=True)
    ]
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    scores = [scorer.score(row["summary"], text) for row, text in zip(rows, texts, strict=True)]
    for metric in scorer.rouge_types:
        assert outputs.metrics[f"eval_{metric}"] == pytest.approx(100 * mean(each[metric].fmeasure for each in scores))
    assert json.loads(outputs.stdout) == outputs.metrics


def test_the_demo_job_by_hub_name_and_under_a_small_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(REPO)
    job = ["configs/summarize.yaml", "--max_eval_samples", 3, "--device", "cpu", "--per_device_eval_batch_size", 1]
    roomy = evaluate(tmp_path / "roomy", *job, num_ranks=2)
    tight = evaluate(tmp_path / "tight", *job, num_ranks=2, deepspeed=zero3(max_live_parameters=1e7))
    assert roomy.answers == tight.answers
    assert tight.report["peak_live_parameter_bytes"] <= 4e7 < roomy.report["peak_live_parameter_bytes"]
    assert tight.report["prefetch_misses"] == 0


def test_ways_to_name_the_source_and_target(tmp_path):
    pairs = [("The house is {small}.", "Das Haus ist klein."), ("Good morning, René!", "Guten Morgen, René!")]
    prefix = "translate English to German: "
    ids = [{"input_ids": encode(T5, prefix + en, 99), "labels": encode(T5, de, 99)} for en, de in pairs]
    expected = Oracle(model_folder(T5)).evaluate(ids, max_new_tokens=12)
    named = [{"id": 7, "de": de, "en": en} for en, de in pairs]
    for rows, keys in [
        ([{"en": en, "de": de} for en, de in pairs], {"source_prefix": prefix}),
        (named, {"source_prefix": prefix, "text_column": "en", "summary_column": "de"}),
        (named, {"source_template": prefix + "{en}", "target_column": "de"}),
        ([{"translation": row} for row in named], {"source_prefix": prefix, "source_lang": "en", "target_lang": "de"}),
        (ids, {}),
    ]:
        keys |= {"model_name_or_path": model_folder(T5), "validation_file": write_rows(tmp_path / "rows.jsonl", rows)}
        outputs = evaluate(tmp_path, **keys, predict_with_generate=True, max_new_tokens=12, device="cpu")
        assert_matches(outputs, expected)
        assert [row["reference"] for row in outputs.predictions] == [de for _, de in pairs]
