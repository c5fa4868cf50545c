import json
from statistics import mean

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer
from support import PARTITA, run, the_error, write_rows

PREDICTIONS = ["The dog barked at night. The cat ran up a tall tree.", "", "It rained all day, so we stayed in."]
FIRST = ["The cat ran up a tall tree. The dog barked at night.", "Nothing happened.", "It was raining."]
SECOND = ["A dog barked.", "Little happened.", " It rained all day, so we stayed in."]


def write_lines(path, lines, end="\n"):
    path.write_bytes("".join(line + end for line in lines).encode())
    return path


def score(*words):
    result = run(PARTITA, "score", *words)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_score_reads_text_and_json_lines_alike(tmp_path):
    plain = score(
        *["--predictions", write_lines(tmp_path / "out.de", PREDICTIONS, "\r\n"), "--references"],
        *[write_lines(tmp_path / "first.txt", FIRST), write_lines(tmp_path / "second.txt", SECOND)],
    )
    pairs = list(zip(FIRST, SECOND, strict=True))
    assert plain == score(
        *["--predictions", write_rows(tmp_path / "out.jsonl", [{"prediction": text} for text in PREDICTIONS])],
        *["--references", write_rows(tmp_path / "data.jsonl", [{"id": 1, "gold": pair} for pair in pairs])],
        *["--target_column", "gold"],
    )
    assert plain["eval_bleu"] == pytest.approx(sacrebleu.corpus_bleu(PREDICTIONS, [FIRST, SECOND]).score)
    assert plain["eval_exact_match"] == pytest.approx(1 / 3)
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL", "rougeLsum"], use_stemmer=True)
    scores = [
        scorer.score_multi([text.replace(". ", ".\n") for text in pair], prediction.replace(". ", ".\n"))
        for pair, prediction in zip(pairs, PREDICTIONS, strict=True)
    ]
    for name in scorer.rouge_types:
        assert plain[f"eval_{name}"] == pytest.approx(100 * mean(each[name].fmeasure for each in scores))
    assert plain["eval_rougeL"] < plain["eval_rougeLsum"]


def test_score_refuses_files_that_do_not_match(tmp_path):
    files = ["--predictions", write_lines(tmp_path / "a.txt", PREDICTIONS), "--references"]
    message = the_error(run(PARTITA, "score", *files, write_lines(tmp_path / "b.txt", FIRST[:2])), 2)
    assert "b.txt has 2 rows" in message and "a.txt has 3" in message
    assert "meteor" in the_error(run(PARTITA, "score", *files, tmp_path / "a.txt", "--metrics", "meteor"), 2)
