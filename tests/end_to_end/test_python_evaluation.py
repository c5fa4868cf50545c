"""partita.Trainer on one rank: evaluating, predicting and generating."""

import _thread
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
import transformers
from models import FAMILIES, TINY, random_rows, write_model
from oracle import Oracle
from safetensors.torch import load_file
from script_support import untimed
from support import DEMO_ROWS, FLAN, evaluate, generate, model_folder, read_rows

import partita

LENGTHS = [(9, 4), (2, 1), (31, 13), (5, 12), (17, 7)]


@pytest.fixture
def keys(tiny, device):
    return {key: value for key, value in tiny.job.items() if key != "validation_file"} | {"device": device}


@pytest.fixture(scope="module", params=["t5", "llama"])
def family(request, tmp_path_factory):
    config = FAMILIES[request.param]
    folder = write_model(tmp_path_factory.mktemp(request.param), config)
    return folder, random_rows(LENGTHS, config), Oracle(folder)


def tokens_of(outputs):
    return [row["token_ids"] for row in outputs]


def test_evaluate_gives_the_commands_numbers_and_files(tmp_path, tiny, keys):
    command = evaluate(tmp_path / "command", **tiny.job | keys)
    trainer = partita.Trainer(**keys, eval_dataset=tiny.rows, output_dir=tmp_path / "script")
    metrics = trainer.evaluate()
    assert untimed(metrics) == untimed(command.metrics)
    assert metrics["eval_loss"] == pytest.approx(tiny.expected.loss, abs=1e-4)
    assert json.loads((tmp_path / "script" / "metrics.json").read_text()) == metrics
    assert read_rows(tmp_path / "script" / "predictions.jsonl") == command.predictions


def test_one_model_serves_calls_of_any_settings_and_sizes(tiny, keys):
    trainer = partita.Trainer(**keys, eval_dataset=tiny.rows[:2])
    first = untimed(trainer.evaluate())
    beams = tiny.oracle.generate(tiny.rows, num_beams=3, max_new_tokens=9)
    for _ in range(2):
        assert tokens_of(trainer.generate(tiny.rows, num_beams=3, max_new_tokens=9)) == beams
        assert tokens_of(trainer.generate([row["input_ids"] for row in tiny.rows])) == tiny.expected.tokens
        loss_alone = trainer.evaluate(tiny.rows, predict_with_generate=False)
        assert loss_alone["eval_loss"] == pytest.approx(tiny.expected.loss, abs=1e-4)
        assert "eval_gen_len" not in loss_alone
        assert untimed(trainer.evaluate()) == first
    report = trainer.report()
    assert report["trace_invalidations"] == 0
    assert {counts["recorded"] for counts in report["traces"].values()} == {1}
    assert trainer.generate([]) == []


def test_a_repeated_evaluation_captures_nothing_more(tiny, keys, device):
    trainer = partita.Trainer(**keys, eval_dataset=tiny.rows)
    graphs = [(trainer.evaluate(num_beams=2), trainer.report()["graphs"])[1] for _ in range(3)]
    assert graphs == [graphs[0]] * 3
    assert (graphs[0] > 0) == (device == "cuda")


def test_a_calls_length_beats_the_jobs(tiny, keys):
    outputs = partita.Trainer(**keys).generate(tiny.rows, max_length=4)
    assert tokens_of(outputs) == tiny.oracle.generate(tiny.rows, max_length=4)


def test_each_call_samples_from_the_seed(tmp_path, tiny, keys):
    trainer = partita.Trainer(**keys, do_sample=True, seed=7)
    command = generate(tmp_path, **keys, do_sample=True, seed=7, test_file=tiny.job["validation_file"])
    assert trainer.generate(tiny.rows) == trainer.generate(tiny.rows) == command.predictions
    assert trainer.generate(tiny.rows, seed=8) != command.predictions


def test_compute_metrics_gets_what_seq2seqtrainer_gives(tmp_path, tiny, keys):
    seen = []

    def compute_metrics(arrays):
        seen.append(tuple(arrays))
        return {"rows": numpy.int64(len(arrays.predictions)), "eval_share": numpy.float32(0.5)}

    metrics = partita.Trainer(**keys, eval_dataset=tiny.rows, compute_metrics=compute_metrics).evaluate()
    assert (metrics["eval_rows"], metrics["eval_share"]) == (11, 0.5)
    arguments = transformers.Seq2SeqTrainingArguments(
        tmp_path, predict_with_generate=True, per_device_eval_batch_size=1, use_cpu=True
    )
    model = Oracle(tiny.folder).model
    model.generation_config.max_length = 21
    transformers.Seq2SeqTrainer(model, arguments, eval_dataset=tiny.rows, compute_metrics=compute_metrics).evaluate()

    (predictions, labels), (their_predictions, their_labels) = seen
    assert predictions.dtype == labels.dtype == numpy.int64
    numpy.testing.assert_array_equal(predictions, their_predictions)
    # Seq2SeqTrainer pads labels with the pad token as well as with -100.
    assert labels.shape == their_labels.shape
    numpy.testing.assert_array_equal(labels.clip(0), their_labels.clip(0))
    assert [row[row != -100].tolist() for row in labels] == [row["labels"] for row in tiny.rows]


def test_logits_are_transformers(family, device):
    folder, rows, oracle = family
    trainer = partita.Trainer(model_name_or_path=folder, device=device, per_device_eval_batch_size=2)
    each, (padded, labels, metrics) = trainer.logits(rows), trainer.predict(rows)
    assert metrics["test_loss"] == pytest.approx(oracle.loss(rows), abs=1e-4)
    for index, row in enumerate(rows):
        expected = oracle.forward(row).logits[0].numpy()
        length = len(expected)
        assert each[index].dtype == numpy.float32
        numpy.testing.assert_allclose(each[index], expected, atol=1e-4)
        numpy.testing.assert_array_equal(padded[index, :length], each[index])
        assert labels[index, :length].tolist() == row["labels"]
        assert (padded[index, length:] == -100).all() and (labels[index, length:] == -100).all()


def test_logits_are_made_smaller_before_they_are_kept(family, device):
    folder, rows, oracle = family
    seen = []
    partita.Trainer(
        model_name_or_path=folder,
        device=device,
        eval_dataset=rows,
        preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1),
        compute_metrics=lambda arrays: seen.append(arrays.predictions) or {},
    ).evaluate()
    assert seen[0].dtype == numpy.int64
    likeliest = [oracle.forward(row).logits[0].argmax(-1).tolist() for row in rows]
    assert [row[row != -100].tolist() for row in seen[0]] == likeliest


def test_batch_eval_metrics_needs_compute_result(tiny, keys):
    trainer = partita.Trainer(**keys, eval_dataset=tiny.rows, compute_metrics=lambda arrays: {})
    with pytest.raises(TypeError, match="batch_eval_metrics.*compute_result"):
        trainer.evaluate(batch_eval_metrics=True)


def test_predicted_ids_follow_their_prompts(family, device):
    folder, rows, oracle = family
    prompts = [{"input_ids": row["input_ids"]} for row in rows]
    trainer = partita.Trainer(model_name_or_path=folder, device=device, predict_with_generate=True, pad_token_id=2)
    predictions, labels, metrics = trainer.predict(prompts, max_new_tokens=6)
    assert labels is None and metrics["test_samples"] == len(rows)
    start = 1 if oracle.has_encoder else 31
    for ours, row, tokens in zip(predictions.tolist(), rows, oracle.generate(rows, max_new_tokens=6), strict=True):
        before = [0] if oracle.has_encoder else row["input_ids"]
        assert ours[start - len(before) : start + len(tokens)] == before + tokens


def test_text_from_any_kind_of_sequence(tmp_path):
    import datasets
    import pandas

    folder, rows = model_folder(FLAN), read_rows(DEMO_ROWS)[:3]
    job = {"model_name_or_path": folder, "source_prefix": "summarize: ", "max_new_tokens": 6, "device": "cpu"}
    expected = generate(tmp_path, **job, test_file=DEMO_ROWS, max_predict_samples=3).predictions
    trainer = partita.Trainer(**job)
    for kind in (list, tuple, iter, datasets.Dataset.from_list, pandas.DataFrame):
        assert trainer.generate(kind(rows)) == expected
    assert tokens_of(trainer.generate([row["text"] for row in rows])) == tokens_of(expected)
    assert trainer.generate(rows[0]["text"])[0]["prediction"] == expected[0]["prediction"]

    ids = transformers.AutoTokenizer.from_pretrained(folder)("summarize: " + rows[0]["text"]).input_ids
    assert trainer.encode("summarize: " + rows[0]["text"]) == ids
    for kind in (numpy.array, torch.tensor):
        assert tokens_of(trainer.generate([{"input_ids": kind(ids)}])) == tokens_of(expected)[:1]
    assert trainer.decode(numpy.array([0, *expected[0]["token_ids"], -100])) == expected[0]["prediction"]


def test_a_model_that_was_not_trained_is_saved_as_it_was_read(tmp_path, tiny):
    partita.Trainer(model_name_or_path=tiny.folder, device="cpu").save_model(tmp_path)
    ours, original = (load_file(folder / "model.safetensors") for folder in (tmp_path, tiny.folder))
    assert all(torch.equal(ours[name], tensor) for name, tensor in original.items())
    assert Oracle(tmp_path).loss(tiny.rows) == tiny.expected.loss


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda trainer: trainer.evaluate(), "nothing to evaluate"),
        (lambda trainer: trainer.evaluate([]), "rows has no rows"),
        (lambda trainer: trainer.evaluate("rows.jsonl"), "must be a sequence of rows"),
        (lambda trainer: trainer.evaluate({"train": []}), "is a dict"),
        (lambda trainer: trainer.generate([[5], [TINY["vocab_size"]]]), r"rows\[1\]: input_ids"),
        (lambda trainer: trainer.generate([[5], 7]), r"rows\[1\] must hold keys"),
        (lambda trainer: trainer.generate([[5]], num_beam=2), 'arguments of generate: unknown key .* "num_beams"'),
        (lambda trainer: trainer.generate(["text"]), "no tokenizer"),
        (lambda trainer: trainer.train(), "nothing to train on"),
        (lambda trainer: trainer.step(), "needs rows"),
    ],
)
def test_a_refusal_leaves_the_trainer_usable(tiny, call, message):
    trainer = partita.Trainer(model_name_or_path=tiny.folder, device="cpu")
    with pytest.raises(partita.InputError, match=message):
        call(trainer)
    assert tokens_of(trainer.generate(tiny.rows, max_new_tokens=20)) == tiny.expected.tokens


def test_keys_come_from_a_file_and_idle_ones_are_named_once(tmp_path, tiny, capfd):
    (tmp_path / "job.json").write_text(json.dumps(tiny.job | {"max_new_tokens": 2, "run_name": "x"}, default=str))
    trainer = partita.Trainer(tmp_path / "job.json", max_new_tokens=20, learning_rate=0.1)
    for _ in range(2):
        assert tokens_of(trainer.generate(tiny.rows, bf16=True)) == tiny.expected.tokens
    notes = [line.rpartition(": ")[2] for line in capfd.readouterr().err.splitlines() if "no effect" in line]
    assert notes == ["run_name", "bf16"]
    with pytest.raises(partita.InputError, match="num_ranks is 2, but .*partita launch"):
        partita.Trainer(tmp_path / "job.json", num_ranks=2)


def test_threads_take_turns(tiny, keys):
    trainer = partita.Trainer(**keys)
    with ThreadPoolExecutor(3) as pool:
        for outputs in pool.map(trainer.generate, [tiny.rows] * 6):
            assert tokens_of(outputs) == tiny.expected.tokens


def test_another_thread_runs_during_work_and_can_interrupt_it(tiny, keys):
    """The work would take hours, and the thread that sends Ctrl-C needs the GIL."""
    trainer = partita.Trainer(**keys)
    trainer.generate(tiny.rows)
    threading.Timer(1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        trainer.generate([[5]] * 1000, min_new_tokens=30000, max_new_tokens=30000)
    assert tokens_of(trainer.generate(tiny.rows)) == tiny.expected.tokens
