"""source_lang, target_lang and forced_bos_token, against what transformers' translation example does with them."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from models import FAMILIES, write_model
from oracle import Oracle, assert_matches
from row_support import loss_of, trainer_of
from support import PARTITA, evaluate, flags, generate, run, slow, the_error, write_rows
from training_support import train
from transformers import AutoTokenizer
from translation_tokenizers import LAYOUTS, update_json, write_tokenizer

import partita

PAIRS = [("The Work is yours.", "You may copy it."), ("No warranty", "Crème brûlée, or any other form")]
# The layout of the model under a tokenizer, where their names differ.
MODELS = {"mbart50": "mbart", "m2m100": "m2m-100", "nllb-legacy": "nllb", "marian-codes": "marian"}
MODELS["marian-separate"] = "marian-unshared"
CODED = ["mbart", "mbart50", "m2m100", "nllb", "nllb-legacy"]
NEW_TOKENS = {"max_new_tokens": 6}


@dataclass
class Translator:
    name: str
    folder: Path
    source: str
    target: str

    @property
    def keys(self):
        return {"source_lang": self.source, "target_lang": self.target}

    @property
    def job(self):
        return {"model_name_or_path": self.folder, "device": "cpu"} | NEW_TOKENS

    def tokenizer(self):
        languages = {"src_lang": self.source, "tgt_lang": self.target} if self.name in CODED else {}
        return AutoTokenizer.from_pretrained(self.folder, **languages)

    def ids(self, prefix=""):
        return [dict(self.tokenizer()(prefix + source, text_target=target)) for source, target in PAIRS]

    def expected(self, prefix=""):
        settings = {}
        if self.name in CODED:
            code = self.tokenizer().convert_tokens_to_ids(
                f"__{self.target}__" if self.name == "m2m100" else self.target
            )
            settings = {"decoder_start_token_id" if self.name == "mbart" else "forced_bos_token_id": code}
        return Oracle(self.folder).evaluate(self.ids(prefix), **NEW_TOKENS, **settings)

    def rows(self):
        names = [code.split("_")[0] for code in (self.source, self.target)]
        return [{"translation": dict(zip(names, pair, strict=True))} for pair in PAIRS]


def write_translator(name, folder, **tokenizer_config):
    tokenizer = AutoTokenizer.from_pretrained(write_tokenizer(name, folder, **tokenizer_config))
    update_json(folder / "tokenizer_config.json", tokenizer_class=type(tokenizer).__name__)
    config = FAMILIES[MODELS.get(name, name)] | {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    if config["model_type"] == "marian":
        config["decoder_start_token_id"] = tokenizer.pad_token_id
    write_model(folder, config)
    return Translator(name, folder, *(LAYOUTS[name][2] or ("en", "de")))


def columns(source="source", target="target"):
    return [{source: one, target: other} for one, other in PAIRS]


def tokens_of(predictions):
    return [row["token_ids"] for row in predictions]


@pytest.fixture(scope="module")
def nllb(tmp_path_factory):
    return write_translator("nllb", tmp_path_factory.mktemp("nllb"))


@pytest.mark.parametrize("name", ["mbart", *slow(*CODED[1:], "marian", "marian-separate", "pegasus", "byt5", "mt5")])
def test_evaluation(name, tmp_path):
    model = write_translator(name, tmp_path / "model")
    rows = write_rows(tmp_path / "rows.jsonl", model.rows())
    outputs = evaluate(tmp_path, **model.job, **model.keys, validation_file=rows, predict_with_generate=True)
    assert_matches(outputs, model.expected())
    texts = model.tokenizer().batch_decode(outputs.tokens, skip_special_tokens=True)
    assert [row["prediction"] for row in outputs.predictions] == texts


def test_a_prompt_and_other_columns(nllb, tmp_path):
    expected = nllb.expected()
    outputs = generate(tmp_path, **nllb.job, **nllb.keys, prompt=PAIRS[0][0])
    assert outputs.tokens == expected.tokens[:1]
    assert not any("_lang" in note for note in outputs.notes)

    trainer = trainer_of(nllb.folder, **nllb.keys, **NEW_TOKENS)
    assert trainer.encode(PAIRS[0][0]) == nllb.ids()[0]["input_ids"]
    nested = [{"translation": row} for row in columns("fr", "zh")]
    named = {"text_column": "translation.fr", "target_column": "translation.zh"}
    for rows, keys in ((columns(), {}), (columns("fra_Latn", "zho"), {}), (nested, named)):
        assert loss_of(trainer, rows, **keys) == pytest.approx(expected.loss, abs=1e-4)
        assert tokens_of(trainer.generate(rows, **keys)) == expected.tokens


def test_what_chooses_the_first_token(nllb):
    trainer = trainer_of(nllb.folder, source_lang="fra", **NEW_TOKENS)
    id_of = nllb.tokenizer().convert_tokens_to_ids
    for keys, token in [
        ({"target_lang": "deu_Latn"}, "deu_Latn"),
        ({"forced_bos_token": "ita_Latn"}, "ita_Latn"),
        ({"target_lang": "deu_Latn", "forced_bos_token": "▁the"}, "▁the"),
        ({"target_lang": "deu_Latn", "forced_bos_token_id": id_of("ita_Latn")}, "ita_Latn"),
    ]:
        assert trainer.generate("Work", **keys)[0]["token_ids"][0] == id_of(token)


def test_a_language_that_is_in_doubt_is_refused(nllb):
    trainer = trainer_of(nllb.folder)
    both = {"source_lang": "eng_Latn", "target_lang": "deu_Latn"}
    for rows, keys, message in [
        ("a", {"target_lang": "deu_Latn"}, "needs source_lang"),
        ("a", {"source_lang": "eng_Latn"}, "needs target_lang"),
        ("a", both | {"source_lang": "en"}, 'source_lang is "en", but .* eng_Latn'),
        ("a", both | {"target_lang": "zho"}, 'target_lang is "zho", but .* zho_Hans, zho_Hant'),
        ("a", both | {"forced_bos_token": "German"}, 'forced_bos_token is "German"'),
        ("a", both | {"forced_bos_token": "deu_Latn", "forced_bos_token_id": 5}, "forced_bos_token_id gives another"),
        (columns("de", "en"), both, "text_column and target_column"),
        (columns("fra", "deu"), both, "source_lang"),
        ([{"translation": row} for row in columns("en", "de")], both, "source_lang .* text_column"),
    ]:
        with pytest.raises(partita.InputError, match=message):
            trainer.generate(rows, **keys)
    with pytest.raises(partita.InputError, match="needs target_lang"):
        trainer.evaluate(columns(), source_lang="eng_Latn")
    with pytest.raises(partita.InputError, match="needs source_lang"):
        trainer.encode("a")


@pytest.mark.slow
def test_the_folders_own_languages(tmp_path):
    model = write_translator("mbart50", tmp_path, src_lang="fr_XX", tgt_lang="sl_SI")
    expected = model.expected()
    trainer = trainer_of(tmp_path, **NEW_TOKENS)
    assert loss_of(trainer, model.rows()) == pytest.approx(expected.loss, abs=1e-4)
    assert tokens_of(trainer.generate(model.rows())) == expected.tokens

    update_json(tmp_path / "tokenizer_config.json", tgt_lang=None)
    update_json(tmp_path / "config.json", forced_bos_token_id=expected.tokens[0][0])
    trainer = trainer_of(tmp_path, **NEW_TOKENS)
    assert tokens_of(trainer.generate([source for source, _ in PAIRS])) == expected.tokens
    german = model.tokenizer().convert_tokens_to_ids("de_DE")
    assert trainer.generate("a", target_lang="de")[0]["token_ids"][0] == german


@pytest.mark.slow
def test_marians_target_codes(tmp_path):
    model = write_translator("marian-codes", tmp_path / "many")
    expected = model.expected(">>fr<< ")
    trainer = trainer_of(model.folder, **NEW_TOKENS)
    for keys in (
        {"target_lang": "fr"},
        {"source_prefix": ">>fr<< "},
        {"source_prefix": ">>fr<< ", "target_lang": "fr"},
    ):
        assert loss_of(trainer, columns(), **keys) == pytest.approx(expected.loss, abs=1e-4)
        assert tokens_of(trainer.generate(columns(), **keys)) == expected.tokens
    for text, keys in (("a", {}), ("a", {"target_lang": "de"}), (">>de<< a", {})):
        with pytest.raises(partita.InputError, match="target_lang.* es, fr, pt_BR"):
            trainer.generate(text, **keys)

    single = write_translator("marian", tmp_path / "one")
    for language, is_noted in (("de", False), ("fr", True)):
        notes = generate(tmp_path, **single.job, prompt="a", target_lang=language).notes
        assert any("target_lang" in note for note in notes) == is_noted


@pytest.mark.parametrize("name", ["m2m100", *slow("mbart", "mbart50", "nllb", "marian-separate", "byt5", "pegasus")])
def test_a_trained_folder_keeps_the_tokenizer_and_the_languages(name, tmp_path):
    model = write_translator(name, tmp_path / "model")
    for file in ("preprocessor_config.json", "processor_config.json", "chat_template.json"):
        (model.folder / file).write_text("{}")
    rows = write_rows(tmp_path / "rows.jsonl", model.rows())
    update_json(model.folder / "config.json", dropout=0.0, attention_dropout=0.0, dropout_rate=0.0)
    job = {"model_name_or_path": model.folder, "device": "cpu", "max_steps": 1, "save_steps": 1, "logging_steps": 1}
    out = tmp_path / "out"
    trained = train(out, **job, **model.keys, train_file=rows)
    assert trained.logged("loss") == pytest.approx([model.expected().loss], abs=1e-4)

    for folder in (out, out / "checkpoint-1"):
        assert {path.name for path in model.folder.iterdir()} - {"model.safetensors"} < {
            path.name for path in folder.iterdir()
        }
        tokenizer = AutoTokenizer.from_pretrained(folder)
        assert [dict(tokenizer(source, text_target=target)) for source, target in PAIRS] == model.ids()
    tokens = Oracle(out).generate(model.ids(), **NEW_TOKENS)
    assert tokens == Translator(name, out, model.source, model.target).expected().tokens
    assert tokens_of(trainer_of(out, **NEW_TOKENS).generate([source for source, _ in PAIRS])) == tokens


@pytest.mark.slow
def test_an_adapter_keeps_the_languages(nllb, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", columns())
    job = {"model_name_or_path": nllb.folder, "device": "cpu", "max_steps": 1, "learning_rate": 0, "use_peft": True}
    train(tmp_path / "out", **job, **nllb.keys, train_file=rows)
    assert tokens_of(trainer_of(tmp_path / "out", **NEW_TOKENS).generate(columns())) == nllb.expected().tokens


@pytest.mark.slow
def test_dpo_and_grpo_take_the_languages(nllb, tmp_path):
    job = {"model_name_or_path": nllb.folder, "device": "cpu", "bf16": False, "max_steps": 1, "logging_steps": 1}
    job |= nllb.keys
    tokenizer = nllb.tokenizer()
    (source, chosen), (_, rejected) = PAIRS
    texts = {"prompt": source, "chosen": chosen, "rejected": rejected}
    ids = {"prompt": tokenizer(source).input_ids}
    ids |= {key: tokenizer(text_target=texts[key]).input_ids for key in ("chosen", "rejected")}
    logs = [
        train(tmp_path / name, command="dpo", **job, train_file=write_rows(tmp_path / f"{name}.jsonl", [row]))
        for name, row in (("texts", texts), ("ids", ids))
    ]
    assert logs[0].logged("logps/chosen") == logs[1].logged("logps/chosen") != []

    first = []

    def reward(completion_ids, **_):
        first.extend(tokens[0] for tokens in completion_ids)
        return [0.0] * len(completion_ids)

    keys = {"num_generations": 2, "per_device_train_batch_size": 2, "max_completion_length": 3}
    rows = [{"prompt": source}]
    partita.GRPOTrainer(**job, **keys, output_dir=tmp_path / "grpo", train_dataset=rows, reward_funcs=reward).train()
    assert first == [tokenizer.convert_tokens_to_ids(nllb.target)] * 2


def test_an_unknown_language_is_refused_before_training(nllb, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", columns())
    keys = nllb.keys | {"model_name_or_path": nllb.folder, "train_file": rows, "output_dir": tmp_path / "out"}
    assert "target_lang" in the_error(run(PARTITA, "train", *flags(keys | {"target_lang": "de_DE"})), 2)
