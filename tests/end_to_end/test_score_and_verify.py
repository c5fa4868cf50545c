import json
import shutil
from statistics import mean

import pytest
import sacrebleu
from models import FAMILIES, write_model
from rouge_score.rouge_scorer import RougeScorer
from safetensors.torch import load_file, save_file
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


@pytest.mark.parametrize(
    ("name", "block", "ranks"), [("bart", "model.decoder.layers.0", 1), ("opt-350m", "model.decoder.layers.1", 2)]
)
def test_verify_names_the_first_block_that_departs(tmp_path, name, block, ranks):
    model = write_model(tmp_path / "model", FAMILIES[name])
    command = [PARTITA, "verify", "--model_name_or_path", model, "--num_ranks", ranks, "--device", "cpu"]
    result = run(*command)
    assert result.returncode == 0, result.stderr
    assert block in result.stdout and "logits" in result.stdout

    other = shutil.copytree(model, tmp_path / "other")
    weights = load_file(other / "model.safetensors")
    weights[f"{block}.fc2.weight"] *= 1.01
    save_file(weights, other / "model.safetensors", metadata={"format": "pt"})
    assert f"{block} is the first to depart" in the_error(run(*command, "--reference_model", other), 1)


def test_verify_on_a_users_rows_in_bf16(tiny):
    command = [PARTITA, "verify", "--model_name_or_path", tiny.folder, "--validation_file", tiny.job["validation_file"]]
    assert run(*command, "--bf16").returncode == 0
    assert "encoder.block.0 is the first" in the_error(run(*command, "--bf16", "--tolerance", "1e-4"), 1)
