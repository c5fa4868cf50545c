"""The steps and rows of an epoch under dataloader_drop_last, against transformers' Trainer."""

import pytest
import torch
from accelerate.data_loader import BatchSamplerShard
from models import LLAMA, random_rows, write_model
from oracle import Oracle
from support import write_rows
from training_support import train
from transformers import Trainer, TrainingArguments

ROWS = random_rows([(5, 0)] * 17, LLAMA)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("llama"), LLAMA)


def trainers_log(model, folder, rows, ranks, keys):
    """One process takes, for each pass, the batches that accelerate would deal to all the ranks."""
    batches = torch.utils.data.BatchSampler(range(len(rows)), keys["per_device_train_batch_size"], drop_last=True)
    shards = [BatchSamplerShard(batches, ranks, rank) for rank in range(ranks)]
    passes = [[index for batch in each for index in batch] for each in zip(*shards, strict=True)]

    class Dealing(Trainer):
        def get_train_dataloader(self):
            if ranks == 1:
                return super().get_train_dataloader()
            return torch.utils.data.DataLoader(rows, batch_sampler=passes, collate_fn=self.data_collator)

    arguments = TrainingArguments(folder, use_cpu=True, disable_tqdm=True, report_to="none", **keys)
    trainer = Dealing(Oracle(model).model, arguments, train_dataset=rows)
    trainer.train()
    return [line for line in trainer.state.log_history if "loss" in line]


@pytest.mark.parametrize(
    ("rows", "batch", "accumulation", "ranks", "epochs"),
    [(9, 2, 3, 1, 2), (5, 2, 4, 1, 2), (17, 3, 2, 1, 1.5), (17, 2, 3, 2, 2), (11, 1, 2, 2, 1.4), (17, 1, 4, 3, 2)],
)
def test_only_rows_that_fill_no_pass_are_dropped(tmp_path, model, rows, batch, accumulation, ranks, epochs):
    keys = {
        "per_device_train_batch_size": batch,
        "gradient_accumulation_steps": accumulation,
        "num_train_epochs": epochs,
        "dataloader_drop_last": True,
        "train_sampling_strategy": "sequential",
        "learning_rate": 1e-4,
        "logging_steps": 1,
        "save_strategy": "no",
    }
    file = write_rows(tmp_path / "rows.jsonl", ROWS[:rows])
    trained = train(tmp_path / "ours", model_name_or_path=model, train_file=file, device="cpu", num_ranks=ranks, **keys)
    expected = trainers_log(model, tmp_path / "theirs", ROWS[:rows], ranks, keys)
    for key in ("step", "epoch", "learning_rate", "loss"):
        assert trained.logged(key) == pytest.approx([line[key] for line in expected], rel=1e-4), key
