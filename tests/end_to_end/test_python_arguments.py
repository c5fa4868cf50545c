"""A Trainer that is made as transformers' and TRL's are."""

import pytest
from transformers import AutoModelForSeq2SeqLM, Seq2SeqTrainingArguments

import partita


def test_a_model_and_an_argument_object(tmp_path, tiny, tiny_training):
    rows, _ = tiny_training
    keys = {"learning_rate": 1e-3, "max_steps": 2, "per_device_train_batch_size": 3, "lr_scheduler_type": "cosine"}
    keys |= {"use_cpu": True, "save_strategy": "no", "disable_tqdm": True, "gradient_checkpointing": True}
    expected = partita.Trainer(model_name_or_path=tiny.folder, train_dataset=rows, output_dir=tmp_path / "a", **keys)
    args = Seq2SeqTrainingArguments(tmp_path / "b", **keys)
    named = partita.Trainer(model=tiny.folder, args=args, train_dataset=rows, data_collator=None)
    assert named.train().training_loss == expected.train().training_loss
    assert named.args.gradient_checkpointing and (tmp_path / "b" / "model.safetensors").exists()

    by_position = partita.Trainer(str(tiny.folder), args, train_dataset=rows, max_steps=7).args
    assert (by_position.max_steps, by_position.learning_rate) == (7, 1e-3)


def test_what_only_torch_could_use_is_refused(tiny):
    cases = {
        "save_pretrained": {"model": AutoModelForSeq2SeqLM.from_pretrained(tiny.folder)},
        "keep one": {"model": tiny.folder, "model_name_or_path": "other"},
        "TrainingArguments": {"model": tiny.folder, "args": {"seed": 1}},
        "tokenizer_name": {"model": tiny.folder, "processing_class": object()},
    }
    for word, keys in cases.items():
        with pytest.raises(partita.InputError, match=word):
            partita.Trainer(**keys)
