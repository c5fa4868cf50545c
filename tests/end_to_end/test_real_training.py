"""Fine-tuning the published FLAN-T5, against transformers' Seq2SeqTrainer."""

from statistics import mean

import pytest
from oracle import Oracle
from rouge_score.rouge_scorer import RougeScorer
from support import DATA, FLAN, REPO, model_folder, needs_data, read_rows
from training_support import train
from transformers import AutoTokenizer, DataCollatorForSeq2Seq, Seq2SeqTrainer, Seq2SeqTrainingArguments

PREFIX = "summarize: "
SOURCE, TARGET = 256, 48
RECIPE = {"learning_rate": 3e-4, "weight_decay": 0.01, "warmup_steps": 10, "num_train_epochs": 1, "save_strategy": "no"}


def encoded(tokenizer, rows, source=SOURCE):
    def ids(text, limit):
        return tokenizer(text, truncation=True, max_length=limit).input_ids

    return [{"input_ids": ids(PREFIX + row["text"], source), "labels": ids(row["summary"], TARGET)} for row in rows]


def summaries(model, tokenizer, rows, batch=20):
    texts = []
    for first in range(0, len(rows), batch):
        inputs = tokenizer.pad(
            [{"input_ids": row["input_ids"]} for row in rows[first : first + batch]], return_tensors="pt"
        )
        texts += tokenizer.batch_decode(model.eval().generate(**inputs, max_length=TARGET), skip_special_tokens=True)
    return texts


def test_the_example_job(tmp_path, monkeypatch):
    monkeypatch.chdir(REPO)
    keys = {"max_train_samples": 4, "max_eval_samples": 2, "max_source_length": 64, "max_target_length": TARGET}
    trained = train(tmp_path, "configs/finetune.yaml", **keys, num_ranks=2, device="cpu", eval_on_start=True)
    before, *_, after = trained.logged("eval_loss")
    assert after < before
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    rows = encoded(tokenizer, read_rows(REPO / "examples/demo/rows.jsonl")[:2], source=64)
    assert [row["prediction"] for row in trained.predictions] == summaries(Oracle(tmp_path).model, tokenizer, rows)


@needs_data
@pytest.mark.slow
def test_scitldr(tmp_path):
    files = {f"{split}_file": DATA / "scitldr" / f"{split}.jsonl" for split in ("train", "validation")}
    trained = train(
        tmp_path / "ours",
        model_name_or_path=model_folder(FLAN),
        **files | RECIPE,
        source_prefix=PREFIX,
        max_source_length=SOURCE,
        max_target_length=TARGET,
        num_ranks=2,
        per_device_train_batch_size=4,
        eval_on_start=True,
        predict_with_generate=True,
        device="cpu",
    )
    tokenizer = AutoTokenizer.from_pretrained(trained.folder)
    references = read_rows(files["validation_file"])
    rows = encoded(tokenizer, references)
    assert [row["prediction"] for row in trained.predictions] == summaries(
        Oracle(trained.folder).model, tokenizer, rows
    )

    model = Oracle(model_folder(FLAN)).model
    arguments = Seq2SeqTrainingArguments(tmp_path / "theirs", **RECIPE, use_cpu=True, disable_tqdm=True)
    data = encoded(tokenizer, read_rows(files["train_file"]))
    seconds = Seq2SeqTrainer(model, arguments, DataCollatorForSeq2Seq(tokenizer), data).train().metrics["train_runtime"]
    scorer = RougeScorer(["rouge1"], use_stemmer=True)
    pairs = zip(references, summaries(model, tokenizer, rows), strict=True)
    theirs = 100 * mean(scorer.score(row["summary"], text)["rouge1"].fmeasure for row, text in pairs)
    before, after = trained.logged("eval_rouge1")
    print(f"ROUGE-1 {before:.2f} before, {after:.2f} after, and {theirs:.2f} under transformers")
    print(f"eval_loss {trained.logged('eval_loss')}; {trained.metrics['train_runtime']:.0f} s, {seconds:.0f} s")
    assert after > before + 1.5
    assert after == pytest.approx(theirs, abs=1.5)
