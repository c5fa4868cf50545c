"""A whole run: its log, its evaluations, the checkpoints that it keeps, and what it refuses."""

import json

import pytest
import torch
from models import FAMILIES, write_model
from oracle import Oracle, assert_matches
from safetensors.torch import load_file
from support import DEMO_ROWS, GPT2, PARTITA, evaluate, model_folder, run, the_error, write_rows
from training_support import RECIPE, read_state, split, train, training_rows, try_to_train
from transformers import AutoTokenizer

BUDGETS = {
    "resident": {},
    "streamed": {"max_live_parameters": 60_000},
    "no prefetch": {"max_live_parameters": 0, "prefetch_bucket_size": 0},
}


def evaluating(tiny, **keys):
    return tiny.job | {"eval_strategy": "steps", "eval_steps": 3} | keys


@pytest.mark.parametrize("budget", BUDGETS)
def test_generating_between_steps_changes_no_step(tmp_path, tiny, tiny_training, device, budget):
    job = tiny_training[1] | split(2, **BUDGETS[budget]) | {"device": device, "save_strategy": "steps", "save_steps": 6}
    alone = train(tmp_path / "alone", **job | split(2))
    trained = train(tmp_path / "both", **evaluating(tiny) | job)
    assert trained.steps == alone.steps
    assert {mode: counts["recorded"] for mode, counts in trained.report["traces"].items()} == {
        "train": 1,
        "generate": 1,
        "forward": 1,
    }
    assert trained.report["traces"]["train"]["replayed"] == 10

    evaluations = {line["step"]: line for line in trained.log if "eval_loss" in line}
    assert list(evaluations) == [3, 6, 9, 10]
    assert_matches(trained, Oracle(trained.folder).evaluate(tiny.rows, max_new_tokens=20))
    saved = evaluate(tmp_path, **tiny.job | {"model_name_or_path": trained.folder / "checkpoint-6", "device": device})
    assert saved.metrics["eval_loss"] == pytest.approx(evaluations[6]["eval_loss"], abs=1e-5)
    assert saved.metrics["eval_gen_len"] == evaluations[6]["eval_gen_len"]


def test_resident_weights_are_gathered_once_a_step(tmp_path, tiny, tiny_training):
    report = train(tmp_path, **evaluating(tiny) | tiny_training[1] | split(2, accumulation=3)).report
    assert report["prefetch_misses"] == 0
    assert 10 * 0.49 < report["gathered_bytes"] / report["parameter_bytes"] < 11 * 0.51


def test_the_log_and_the_progress_line(tmp_path, tiny, tiny_training):
    job = tiny_training[1] | split(2)
    losses = train(tmp_path, **job).logged("loss")
    keys = {"logging_steps": 4, "logging_first_step": True, "eval_strategy": "epoch", "eval_on_start": True}
    trained = train(tmp_path / "second", **job | keys, validation_file=tiny.job["validation_file"])
    assert [(line["step"], "loss" in line) for line in trained.log] == [
        (0, False),
        (1, True),
        (4, True),
        (5, False),
        (8, True),
        (10, False),
    ]
    assert trained.logged("loss") == pytest.approx([losses[0], sum(losses[1:4]) / 3, sum(losses[4:8]) / 4])
    assert trained.log[0]["eval_loss"] == pytest.approx(tiny.expected.loss, abs=1e-4)
    assert trained.metrics["train_loss"] == pytest.approx(sum(losses) / 10)
    assert json.loads(trained.stdout) == trained.metrics
    assert trained.stderr.count(f"10/10 steps, loss {losses[-1]:.4f}") == 1
    assert "tokens/s" in trained.stderr


@pytest.mark.parametrize("resumes", [False, True])
@pytest.mark.slow
def test_the_best_checkpoint_outlives_the_limit_and_is_exported(tmp_path, tiny, tiny_training, resumes):
    keys = {"save_strategy": "steps", "save_steps": 2, "save_total_limit": 2, "load_best_model_at_end": True}
    job = evaluating(tiny, eval_steps=2) | tiny_training[1] | split(2) | keys | {"greater_is_better": True}
    if resumes:
        train(tmp_path, **job | {"max_steps": 8})
    trained = train(tmp_path, **job, resume_from_checkpoint=resumes)
    best = max((line for line in trained.log if "eval_loss" in line), key=lambda line: line["eval_loss"])
    assert best["step"] < 8
    assert trained.checkpoints == [best["step"], 10]
    assert trained.metrics["best_model_checkpoint"] == str(tmp_path / f"checkpoint-{best['step']}")
    assert trained.metrics["eval_loss"] == best["eval_loss"]
    assert_matches(trained, Oracle(tmp_path).evaluate(tiny.rows, max_new_tokens=20))


def test_saving_only_what_beats_all_before(tmp_path, tiny, tiny_training):
    keys = {"save_strategy": "best", "metric_for_best_model": "loss", "greater_is_better": True, "eval_steps": 1}
    trained = train(tmp_path, **evaluating(tiny, **keys) | tiny_training[1] | keys)
    losses = trained.logged("eval_loss")
    records = [step + 1 for step, loss in enumerate(losses) if loss > max(losses[:step], default=0)]
    assert trained.checkpoints == records != list(range(1, 11))


def test_a_tied_model_stays_tied_and_loads_without_gathering_on_save(tmp_path):
    model = write_model(tmp_path / "model", FAMILIES["gpt2"])
    rows = training_rows(FAMILIES["gpt2"])
    files = {"model_name_or_path": model, "train_file": write_rows(model / "rows.jsonl", rows)}
    keys = split(3, gather_16bit_weights_on_model_save=False) | {"save_strategy": "steps"}
    trained = train(tmp_path / "out", **RECIPE | files | keys, validation_file=files["train_file"])
    assert run(PARTITA, "export", trained.folder / "checkpoint-10", tmp_path / "exported").returncode == 0
    for folder in (trained.folder, tmp_path / "exported"):
        oracle = Oracle(folder)
        assert oracle.model.lm_head.weight is oracle.model.transformer.wte.weight
        assert oracle.loss(rows) == pytest.approx(trained.metrics["eval_loss"], abs=1e-4)
        again = evaluate(tmp_path, model_name_or_path=folder, validation_file=files["train_file"])
        assert again.metrics["eval_loss"] == pytest.approx(trained.metrics["eval_loss"], abs=1e-6)


def test_a_grown_vocabulary_trains_resumes_and_exports(tmp_path):
    model = write_model(
        tmp_path / "model", FAMILIES["gpt2"] | {"vocab_size": 50257, "n_embd": 10, "eos_token_id": 50256}
    )
    tokenizer = AutoTokenizer.from_pretrained(model_folder(GPT2))
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    job = RECIPE | {"model_name_or_path": model, "tokenizer_name": tmp_path / "tokenizer", "train_file": DEMO_ROWS}
    job |= {"max_steps": 2, "max_source_length": 20, "save_strategy": "steps", "save_steps": 1}
    train(tmp_path / "one", **job, **split(1))
    train(tmp_path / "three", **job, **split(3), resume_from_checkpoint=tmp_path / "one" / "checkpoint-1")
    one, three = (Oracle(tmp_path / name).model.lm_head.weight for name in ("one", "three"))
    assert one.shape[0] == len(AutoTokenizer.from_pretrained(tmp_path / "three")) == 50258
    torch.testing.assert_close(one[-1], three[-1])
    torch.testing.assert_close(
        one[:-1], load_file(model / "model.safetensors")["transformer.wte.weight"], atol=3e-3, rtol=0
    )


def test_another_runs_checkpoints_are_neither_lost_nor_mixed_in(tmp_path, tiny_training):
    job = tiny_training[1] | {"save_strategy": "steps", "save_steps": 4}
    weights = read_state(train(tmp_path, **job).folder / "checkpoint-10", "weights")["shared.weight"]
    assert "--resume_from_checkpoint" in the_error(try_to_train(tmp_path, **job, num_ranks=2), 2)
    from_own = job | {"model_name_or_path": tmp_path / "checkpoint-10", "overwrite_output_dir": True}
    assert "is a checkpoint in output_dir" in the_error(try_to_train(tmp_path, **from_own), 2)
    assert torch.equal(read_state(tmp_path / "checkpoint-10", "weights")["shared.weight"], weights)
    again = train(tmp_path, **job | {"max_steps": 2}, overwrite_output_dir=True)
    assert again.checkpoints == [2]
    assert again.logged("step") == [1, 2]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"train_file": None}, "train_file"),
        ({"eval_strategy": "epoch"}, "no validation_file"),
        ({"resume_from_checkpoint": True}, "holds none"),
        ({"dataloader_drop_last": True, "per_device_train_batch_size": 26}, "there are 25 rows"),
        ({"deepspeed": {"train_batch_size": 7}, "num_ranks": 2}, "train_batch_size"),
    ],
)
def test_refusals(tmp_path, tiny_training, keys, words):
    assert words in the_error(try_to_train(tmp_path, **tiny_training[1] | keys), 2)
    assert not (tmp_path / "log.jsonl").exists()


def test_a_best_metric_that_evaluation_will_not_give(tmp_path, tiny, tiny_training):
    keys = evaluating(tiny, metric_for_best_model="rouge1") | tiny_training[1]
    assert "eval_gen_len" in the_error(try_to_train(tmp_path, **keys), 2)


def test_bench_times_a_training_job(tmp_path, tiny_training):
    rows, job = tiny_training
    (tmp_path / "job.json").write_text(json.dumps(job | split(2, batch=26), default=str))
    result = run(PARTITA, "bench", tmp_path / "job.json", "--steps", 2, "--warmup", 1)
    assert result.returncode == 0, result.stderr
    bench = json.loads(result.stdout)
    assert bench["rows"] == len(rows)
    assert bench["report"]["traces"] == {"train": {"recorded": 1, "replayed": 3, "invalidations": 0}}
