"""Rows of token ids: each key that transformers' Trainer or TRL acts on is applied or refused."""

import pytest
from models import FAMILIES, write_model
from oracle import Oracle
from row_support import loss_of, trainer_of

import partita

IDS = [20, 31, 42, 53, 64, 75]
LABELS = [-100, -100, -100, 53, 64, 75]
MASK = [0, 0, 0, 1, 1, 1]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: write_model(tmp_path_factory.mktemp(name), FAMILIES[name]) for name in ("llama", "gpt2", "t5")}


@pytest.fixture(scope="module")
def trainers(folders):
    return {name: trainer_of(folder) for name, folder in folders.items()}


def name_of(value):
    return "-".join(value) if isinstance(value, dict) else value if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("family", "keys", "labels"),
    [
        ("llama", {"completion_mask": MASK}, LABELS),
        ("llama", {"assistant_masks": MASK}, LABELS),
        ("llama", {"completion_mask": MASK, "assistant_masks": [1, 1, 1, 1, 0, 1]}, [*LABELS[:4], -100, 75]),
        ("llama", {"completion_mask": MASK, "attention_mask": [1, 1, 1, 1, 1, 0]}, [*LABELS[:5], -100]),
        ("llama", {"completion_mask": MASK, "labels": IDS}, IDS),  # as in TRL
        ("llama", {"label_ids": LABELS}, LABELS),
        ("llama", {"label": LABELS}, LABELS),
        ("llama", {"label": 1, "weight": 1.0, "token_type_ids": [0] * 6, "special_tokens_mask": MASK}, IDS),
        ("llama", {"position_ids": list(range(6)), "seq_lengths": [6], "loss_mask": [1] * 6}, IDS),
        ("t5", {"label_ids": [7, 8, -100], "decoder_input_ids": [0, 7, 8]}, [7, 8]),
    ],
    ids=name_of,
)
def test_keys_that_apply(folders, trainers, family, keys, labels):
    expected = Oracle(folders[family]).loss([{"input_ids": IDS, "labels": labels}])
    assert loss_of(trainers[family], [{"input_ids": IDS} | keys]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("llama", {"position_ids": [0, 1, 2, 0, 1, 2]}),
        ("llama", {"seq_lengths": [3, 3]}),
        ("llama", {"attention_mask": [1, 1, 0, 1, 1, 1]}),
        ("llama", {"shift_labels": [*IDS[1:], -100]}),
        ("llama", {"weight": 2}),
        ("llama", {"token_weights": [1, 1, 1, 0.5, 1, 1]}),
        ("llama", {"loss_mask": MASK}),
        ("llama", {"label_ids": LABELS}),
        ("llama", {"token_type_ids": MASK}),
        ("llama", {"decoder_input_ids": IDS}),
        ("llama", {"pixel_values": [[0.5]]}),
        ("llama", {"images": ["ferry.png"]}),
        ("gpt2", {"token_type_ids": [0] * 6}),
        ("t5", {"decoder_input_ids": IDS}),
        ("t5", {"decoder_attention_mask": [1, 0, 1, 1, 1, 1]}),
        ("t5", {"completion_mask": MASK}),
    ],
    ids=name_of,
)
def test_keys_that_are_refused(trainers, family, keys):
    with pytest.raises(partita.InputError, match=rf"rows\[1\]: {next(iter(keys))} is "):
        trainers[family].evaluate([{"input_ids": IDS, "labels": IDS}, {"input_ids": IDS, "labels": IDS} | keys])


def test_a_step_applies_masks_and_refuses_weights(tmp_path, folders):
    trainer = trainer_of(folders["llama"], output_dir=tmp_path)
    expected = Oracle(folders["llama"]).loss([{"input_ids": IDS, "labels": LABELS}])
    step = trainer.step([{"input_ids": IDS, "completion_mask": MASK}], learning_rate=0)
    assert step["loss"] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(partita.InputError, match=r"weight is 0\.5"):
        trainer.step([{"input_ids": IDS, "weight": 0.5}], learning_rate=0)


def test_generation_starts_after_the_prompt(folders, trainers):
    rows = [{"input_ids": IDS} | keys for keys in ({"labels": LABELS}, {"completion_mask": MASK}, {"labels": IDS})]
    oracle, trainer = Oracle(folders["llama"]), trainers["llama"]
    expected = oracle.generate([{"input_ids": IDS[:length]} for length in (3, 3, 6)], max_new_tokens=8)
    assert [row["token_ids"] for row in trainer.generate(rows, max_new_tokens=8)] == expected
    assert loss_of(trainer, rows[:1], predict_with_generate=True) == pytest.approx(oracle.loss(rows[:1]), abs=1e-4)
