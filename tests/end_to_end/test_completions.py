"""A decoder-only model's prompts and completions, against TRL's SFTTrainer, and the token that ends them."""

import json

import datasets
import numpy
import pytest
import torch
from row_support import loss_of, trainer_of, write_gpt2, write_llama, write_settings
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from trl import SFTConfig, SFTTrainer

import partita

PAIRS = [
    ("reply:\n", "yes"),
    ("France is ", "Paris."),
    ("France is", " Paris."),
    ("The lic", "ense"),
    ("Say nothing.", ""),
    ("Count:", " one" * 200),
    ("Ends in a space", " and so does this "),
]
ROWS = [{"prompt": prompt, "completion": completion} for prompt, completion in PAIRS]
MODELS = {"gpt2": write_gpt2, "llama2": write_llama, "add_eos_token": lambda folder: write_llama(folder, closes=True)}


@pytest.fixture(scope="module", params=MODELS)
def folder(request, tmp_path_factory):
    return MODELS[request.param](tmp_path_factory.mktemp(request.param))


def trls_rows(folder, output_dir, rows, max_length=None):
    """The ids and labels that its collator gives the model, less the second of two end tokens."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    arguments = SFTConfig(output_dir, max_length=max_length, use_cpu=True, bf16=False, report_to="none")
    model = AutoModelForCausalLM.from_pretrained(folder)
    trainer = SFTTrainer(model, arguments, train_dataset=datasets.Dataset.from_list(rows), processing_class=tokenizer)
    result = []
    for row in trainer.train_dataset:
        batch = trainer.data_collator([row])
        ids, labels = (batch[key][0].tolist() for key in ("input_ids", "labels"))
        if ids[-2:] == [tokenizer.eos_token_id] * 2:
            ids, labels = ids[:-1], labels[:-2] + labels[-1:]
        result.append({"input_ids": ids, "labels": labels})
    return result


def assert_same_examples(trainer, rows, expected, **keys):
    """Equal logits after each token show equal ids."""
    ours, theirs = trainer.predict(rows, **keys), trainer.predict(expected)
    assert ours.label_ids.tolist() == theirs.label_ids.tolist()
    assert numpy.array_equal(ours.predictions, theirs.predictions)


def test_ids_and_labels_are_trls(tmp_path, folder):
    rows = [*ROWS, {"prompt": "Closed", "completion": " already" + AutoTokenizer.from_pretrained(folder).eos_token}]
    trainer = trainer_of(folder)
    for row, expected in zip(rows, trls_rows(folder, tmp_path, rows), strict=True):
        assert_same_examples(trainer, [row], [expected])


def test_a_cut_adds_no_end_token(tmp_path, folder):
    row = {"prompt": "Count:", "completion": " one two" * 20}
    (whole,) = trls_rows(folder, tmp_path, [row])
    prompt, trainer = whole["labels"].count(-100), trainer_of(folder)
    for kept in (5, len(whole["labels"]) - prompt - 1, len(whole["labels"]) - prompt):
        expected = {key: values[: prompt + kept] for key, values in whole.items()}
        assert_same_examples(trainer, [row], [expected], max_target_length=kept)

    start = AutoTokenizer.from_pretrained(folder)(row["prompt"]).input_ids[:2]
    expected = {"input_ids": start + whole["input_ids"][prompt:], "labels": [-100] * 2 + whole["labels"][prompt:]}
    assert_same_examples(trainer, [row | {"prompt": "Count: and go on:"}], [expected], max_source_length=2)


def test_the_models_positions_cut_a_completion_as_trls_max_length_does(tmp_path, capfd):
    folder, rows = write_gpt2(tmp_path / "gpt2"), [{"prompt": "Count:", "completion": " one" * 400}]
    trainer = trainer_of(folder)
    assert loss_of(trainer, rows) == loss_of(trainer, trls_rows(folder, tmp_path, rows, max_length=310))
    assert "1 to max_target_length or the model's positions" in capfd.readouterr().err
    with pytest.raises(partita.InputError, match="the limit is 310; set max_source_length"):
        trainer.evaluate([{"prompt": " one" * 310, "completion": " two"}])


def test_a_prompt_to_generate_from_has_no_end_token(tmp_path):
    closing, plain = (trainer_of(write_llama(tmp_path / str(closes), closes=closes)) for closes in (True, False))
    assert closing.encode("reply:") == [*plain.encode("reply:"), 2]
    assert closing.generate(["reply:"]) == plain.generate(["reply:"])
    assert loss_of(closing, ["reply:"]) == loss_of(plain, [closing.encode("reply:")])


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A model whose config ends rows at token 0 and whose tokenizer at 2, once it has learnt a row by heart."""
    folder = tmp_path_factory.mktemp("taught")
    model = write_llama(folder / "model", {"eos_token_id": 0, "repetition_penalty": 1.01})
    keys = {"learning_rate": 1e-2, "max_steps": 30, "save_strategy": "no", "output_dir": folder / "out"}
    trainer = trainer_of(model, train_dataset=ROWS[1:2], **keys)
    trainer.train()
    return trainer, folder / "out"


def test_generation_after_training_stops_at_the_taught_token(taught):
    (row,) = taught[0].generate(["France is"])
    assert (row["prediction"].strip(), row["token_ids"][-1], row["finish_reason"]) == ("Paris.", 2, "eos")
    assert len(taught[0].generate(["France is"], eos_token_id=0)[0]["token_ids"]) == 20


def test_the_last_word_may_begin_in_the_prompt(taught):
    rows = [ROWS[1], ROWS[1] | {"completion": "Rome."}]
    assert taught[0].evaluate(rows, metrics="last_word")["eval_last_word"] == 0.5


def test_the_trained_folder_stops_at_the_taught_token(taught):
    saved = json.loads((taught[1] / "generation_config.json").read_text())
    assert saved == {"bos_token_id": 1, "eos_token_id": [2, 0], "repetition_penalty": 1.01}
    prompt = AutoTokenizer.from_pretrained(taught[1])("France is").input_ids
    output = AutoModelForCausalLM.from_pretrained(taught[1]).generate(torch.tensor([prompt]), max_new_tokens=20)
    assert output[0, len(prompt) :].tolist() == taught[0].generate(["France is"])[0]["token_ids"]


def test_evaluating_completions_stops_at_the_token_that_closes_them(tmp_path, taught):
    trainer = trainer_of(taught[1], generation_config=write_settings(tmp_path / "stop.json", eos_token_id=0))
    metrics = trainer.evaluate(ROWS[2:3], predict_with_generate=True, metrics="exact_match")
    assert metrics["eval_exact_match"] == 1 and metrics["eval_gen_len"] < 20
    assert len(trainer.generate(["France is"])[0]["token_ids"]) == 20


def test_steps_save_the_jobs_generation_config_but_not_its_keys(tmp_path):
    chosen = write_settings(tmp_path / "chosen.json", do_sample=True, temperature=0.3, eos_token_id=[7])
    trainer = trainer_of(
        write_llama(tmp_path / "model"), generation_config=chosen, top_k=3, output_dir=tmp_path / "out"
    )
    trainer.step(ROWS[:1], learning_rate=0)
    trainer.save_model()
    saved = GenerationConfig.from_pretrained(tmp_path / "out")
    assert (saved.do_sample, saved.temperature, saved.eos_token_id, saved.top_k) == (True, 0.3, [2, 7], None)
