"""`partita run` on argument files of transformers' example scripts, and data from the datasets package."""

import json
import math
import os
import re
import signal
import sys
import venv
from itertools import chain

import datasets
import pandas
import pytest
import torch
from models import GPT2 as SMALL_GPT2
from models import TINY, write_model
from oracle import Oracle
from script_support import untimed
from support import (
    DEMO_ROWS,
    FLAN,
    GPT2,
    PARTITA,
    evaluate,
    flags,
    generate,
    model_folder,
    read_rows,
    run,
    the_error,
    write_rows,
    zero3,
)
from training_support import train
from transformers import AutoTokenizer

ROWS = read_rows(DEMO_ROWS)
SPLITS = {"train": ROWS[:12], "validation": ROWS[12:17], "test": ROWS[17:20]}
# What the scripts' users commonly write, whether or not it has an effect here.
COMMON = {
    "do_train": True,
    "do_eval": True,
    "per_device_train_batch_size": 4,
    "per_device_eval_batch_size": 4,
    "num_train_epochs": 1.0,
    "overwrite_output_dir": True,
    "overwrite_cache": False,
    "preprocessing_num_workers": 4,
    "use_fast_tokenizer": True,
    "trust_remote_code": False,
    "config_name": None,
    "report_to": [],
    "push_to_hub": False,
    "use_cpu": True,
}
SEQ2SEQ = {"do_predict": True, "predict_with_generate": True, "max_source_length": 24, "val_max_target_length": 6}


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("t5"), TINY | {"vocab_size": 32100})
    return {"model_name_or_path": str(folder), "tokenizer_name": str(model_folder(FLAN))}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))


def write_dataset(folder, splits, config="default"):
    """A folder as the hub keeps a data set."""
    folder.mkdir()
    for name, rows in splits.items():
        datasets.Dataset.from_list(rows).to_parquet(folder / f"{name}.parquet")
    files = [{"split": name, "path": f"{name}.parquet"} for name in splits]
    (folder / "README.md").write_text(
        f"---\n{json.dumps({'configs': [{'config_name': config, 'data_files': files}]})}\n---\n"
    )
    return {"dataset_name": str(folder), "dataset_config_name": config}


def run_file(folder, arguments, *words):
    (folder / "arguments.json").write_text(json.dumps(arguments, default=str))
    return evaluate(folder / "run", folder / "arguments.json", *words, command="run")


def check_stages(folder, outputs, arguments, files, ranks):
    """The run must be `train`, and then `generate` with the result."""
    keys = {key: value for key, value in arguments.items() if not key.startswith(("do_", "dataset_", "report_to"))}
    trained = train(folder / "train", **keys | files, num_ranks=ranks)
    predicted = generate(folder / "generate", **keys | files | {"model_name_or_path": trained.folder})
    assert untimed(outputs.metrics) == untimed(trained.metrics | predicted.metrics)
    assert outputs.predictions == predicted.predictions
    assert read_rows(folder / "run" / "eval_predictions.jsonl") == trained.predictions
    assert outputs.report["trace_invalidations"] == 0


def test_summarization_from_a_data_set_on_two_ranks(tmp_path, t5):
    news = {
        name: [{"article": row["text"], "highlights": row["summary"], "id": "7"} for row in rows]
        for name, rows in SPLITS.items()
    }
    arguments = COMMON | SEQ2SEQ | t5 | write_dataset(tmp_path / "news", news, "3.0.0")
    arguments |= {"source_prefix": "summarize: ", "num_beams": 2, "pad_to_max_length": False, "deepspeed": zero3()}
    outputs = run_file(tmp_path, arguments, "--num_gpus", 2)
    assert {"train_loss", "eval_rouge1", "predict_rouge1"} <= set(outputs.metrics)
    files = {f"{name}_file": write_rows(tmp_path / f"{name}.jsonl", rows) for name, rows in SPLITS.items()}
    check_stages(tmp_path, outputs, arguments, files, ranks=2)


def test_translation_from_files(tmp_path, t5):
    pairs = {
        name: [{"translation": {"en": row["text"], "ro": row["summary"]}} for row in rows]
        for name, rows in SPLITS.items()
    }
    files = {f"{name}_file": write_rows(tmp_path / f"{name}.json", rows) for name, rows in pairs.items()}
    arguments = COMMON | SEQ2SEQ | t5 | files | {"source_lang": "en", "target_lang": "ro", "forced_bos_token": None}
    outputs = run_file(tmp_path, arguments | {"ignore_pad_token_for_loss": True})
    assert {"eval_bleu", "predict_bleu"} <= set(outputs.metrics)
    check_stages(tmp_path, outputs, arguments, files, ranks=1)


@pytest.mark.parametrize("source", ["data set", "text file"])
def test_language_modelling_holds_rows_out_and_cuts_blocks(tmp_path, source):
    """Without a validation split or a block_size, as run_clm.py does it."""
    model = write_model(tmp_path / "model", SMALL_GPT2 | {"vocab_size": 50257, "n_positions": 48})
    lines = [text for row in ROWS[:25] for text in (row["text"] + "\n", "\n")]
    if source == "data set":
        data = write_dataset(tmp_path / "wiki", {"train": [{"text": line} for line in lines]})
        path, builder = str(tmp_path / "wiki"), {}
    else:
        (tmp_path / "train.txt").write_text("".join(lines))
        data = {"train_file": tmp_path / "train.txt"}
        path, builder = "text", {"data_files": str(data["train_file"]), "keep_linebreaks": True}
    outputs = run_file(
        tmp_path, COMMON | data | {"model_name_or_path": model, "tokenizer_name": model_folder(GPT2), "max_steps": 1}
    )

    def blocks(part):
        texts = datasets.load_dataset(path, split=part, cache_dir=tmp_path / "cache", **builder)["text"]
        ids = list(chain(*AutoTokenizer.from_pretrained(model_folder(GPT2))(list(texts)).input_ids))
        return torch.tensor(ids[: len(ids) // 48 * 48]).view(-1, 48).tolist()

    held = [{"input_ids": ids, "labels": ids} for ids in blocks("train[:5%]")]
    assert (outputs.metrics["eval_samples"], outputs.metrics["train_samples"]) == (len(held), len(blocks("train[5%:]")))
    assert outputs.metrics["eval_perplexity"] == pytest.approx(math.exp(Oracle(tmp_path / "run").loss(held)), rel=1e-4)
    assert any("evaluation takes the first 5% of" in note for note in outputs.notes)
    assert any("is cut into blocks of 48 tokens" in note for note in outputs.notes)


def test_only_the_chosen_stages_run(tmp_path, tiny, tiny_training):
    job = tiny.job | tiny_training[1] | {"test_file": tiny.job["validation_file"], "max_steps": 1}
    for stages in (["train"], ["eval"], ["predict"], ["eval", "predict"]):
        outputs = evaluate(tmp_path / "-".join(stages), *(f"--do_{stage}" for stage in stages), command="run", **job)
        assert [key.removesuffix("_samples") for key in outputs.metrics if key.endswith("_samples")] == stages
        assert stages == ["train"] or outputs.tokens == tiny.expected.tokens
    assert "nothing to do" in the_error(run(PARTITA, "run", *flags(job)), 2)


def test_bad_test_rows_are_refused_before_training(tmp_path, tiny_training):
    test = write_rows(tmp_path / "test.jsonl", [{"input_ids": [5]}, {"input_ids": [-1]}])
    job = tiny_training[1] | {"test_file": test, "output_dir": tmp_path / "out"}
    assert "test.jsonl, line 2" in the_error(run(PARTITA, "run", "--do_train", "--do_predict", *flags(job)), 2)
    assert not (tmp_path / "out").exists()


def test_parquet_gives_what_json_lines_give(tmp_path, tiny):
    extras = {"score": math.nan, "seen": pandas.Timestamp("2024-05-01"), "raw": b"\xff"}
    pandas.DataFrame([row | extras for row in tiny.rows]).to_parquet(tmp_path / "rows.PARQUET")
    outputs = evaluate(tmp_path, **tiny.job | {"validation_file": tmp_path / "rows.PARQUET"})
    assert outputs.answers == evaluate(tmp_path, **tiny.job).answers


def test_an_answer_counts_though_a_library_would_abort_at_exit(tmp_path, tiny):
    (tmp_path / "sitecustomize.py").write_text(
        "import ctypes\nlibc = ctypes.CDLL(None)\nlibc.__cxa_atexit(libc.abort, None, None)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert run(sys.executable, "-c", "pass", env=environment).returncode == -signal.SIGABRT
    pandas.DataFrame(tiny.rows).to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "text.parquet").write_text("text")
    whole, broken = (
        run(PARTITA, "evaluate", *flags(tiny.job | {"validation_file": path, "output_dir": tmp_path}), env=environment)
        for path in (tmp_path / "rows.parquet", tmp_path / "text.parquet")
    )
    assert whole.returncode == 0, whole.stderr
    assert json.loads(whole.stdout)["eval_samples"] == len(tiny.rows)
    assert "text.parquet: Parquet" in the_error(broken, 2)


def test_data_that_cannot_be_read_is_named(tmp_path, tiny):
    def refusal(environment=(), **keys):
        job = tiny.job | {"validation_file": None, "output_dir": tmp_path / "out"} | keys
        return the_error(run(PARTITA, "evaluate", *flags(job), env=os.environ | dict(environment)), 2)

    pandas.DataFrame([tiny.rows[0], {"input_ids": [-4], "labels": [1]}]).to_parquet(tmp_path / "bad.parquet")
    (tmp_path / "text.parquet").write_text("text")
    assert "bad.parquet, row 2: input_ids" in refusal(validation_file=tmp_path / "bad.parquet")
    assert re.search("cannot read .*text.parquet: Parquet", refusal(validation_file=tmp_path / "text.parquet"))
    data = write_dataset(tmp_path / "set", {"train": tiny.rows})
    assert "it has only the splits train; pass validation_file" in refusal(**data)
    venv.create(tmp_path / "bare")
    assert "lacks datasets; install it" in refusal({"PARTITA_PYTHON": str(tmp_path / "bare/bin/python")}, **data)
