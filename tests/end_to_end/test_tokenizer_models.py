"""The tokenizers of the multilingual families and of the later decoders, against AutoTokenizer."""

import json

import pytest
from support import slow
from tokenizer_families import sentencepiece_model, tokenizer_folder, training_texts, write_family, write_json
from tokenizer_support import (
    AWKWARD,
    assert_all_equal,
    assert_auto_tokenizer_agrees,
    assert_decodes_like,
    assert_encodes_like,
    auto_tokenizer,
    probe,
    random_id_rows,
    random_texts,
    run_probe,
)
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import SentencePieceExtractor
from translation_tokenizers import LAYOUTS, MARIAN_CODES, trained, update_json, write_tokenizer

QUICK = ["byt5", "marian-codes", "mbart", "m2m100", "nllb"]
MARKS = [
    *MARIAN_CODES,
    ">>xx<<",
    ">>",
    "<<",
    "<mask>",
    "<mask_1>",
    "<mask_2>",
    "<unk_7>",
    "<n>",
    "<s>",
    "<pad>",
    "<unk>",
]


def assert_both_sides_agree(folder, languages=None, count=300):
    keys = dict(zip(("src_lang", "tgt_lang"), languages, strict=True)) if languages else {}
    oracle = AutoTokenizer.from_pretrained(folder, **keys)
    texts = AWKWARD + training_texts()[:60] + random_texts(count, MARKS + list(oracle.get_added_vocab())[-9:])
    rows = []
    for side, argument in enumerate(("text", "text_target")):
        role = {"target": side == 1, "language": languages[side] if languages else ""}
        for limit in ({}, {"max_length": 7}):
            ours = [reply["ids"] for reply in probe(folder, [{"encode": text} | role | limit for text in texts])]
            assert_all_equal(texts, ours, oracle(**{argument: texts}, truncation=bool(limit), **limit).input_ids)
        rows += ours * side
    size = len(oracle.target_encoder) if getattr(oracle, "separate_vocabs", False) else len(oracle)
    rows += [[token for token in row if token < size] for row in random_id_rows(size, count // 3)]
    assert_decodes_like(oracle, folder, rows)
    (properties,) = probe(folder, [{"describe": True}])
    assert (properties["size"], properties["end_token"]) == (len(oracle), oracle.eos_token_id)


@pytest.mark.parametrize("name", [*QUICK, *slow(*(name for name in LAYOUTS if name not in QUICK))])
def test_published_files(name, tmp_path):
    assert_both_sides_agree(write_tokenizer(name, tmp_path), LAYOUTS[name][2], count=100)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_files_that_transformers_has_saved(name, tmp_path):
    folder = write_tokenizer(name, tmp_path, resaved=True, clean_up_tokenization_spaces=True)
    assert_both_sides_agree(folder, LAYOUTS[name][2], count=900)


@pytest.mark.slow
def test_byt5_named_by_the_models_config_alone(tmp_path):
    write_json(tmp_path, config={"model_type": "t5", "tokenizer_class": "ByT5Tokenizer"})
    assert_both_sides_agree(tmp_path)


def test_a_code_that_the_folders_list_leaves_out_is_not_decoded(tmp_path):
    oracle = AutoTokenizer.from_pretrained(write_tokenizer("mbart50", tmp_path), src_lang="de_DE")
    update_json(tmp_path / "tokenizer_config.json", additional_special_tokens=None)
    assert_decodes_like(oracle, tmp_path, [oracle("the work").input_ids])


@pytest.mark.slow
@pytest.mark.parametrize("byte_fallback", [False, True])
def test_umt5_runs_its_file_though_it_names_t5s_class(byte_fallback, tmp_path):
    (tmp_path / "spiece.model").write_bytes(
        trained(size=900, byte_fallback=True, pad_id=0, eos_id=1, bos_id=2, unk_id=3)
    )
    pieces = SentencePieceExtractor(tmp_path / "spiece.model").extract(None)["vocab"]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=3, byte_fallback=byte_fallback))
    tokenizer.normalizer = normalizers.Replace(Regex(" {2,}"), " ")
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()])
    tokenizer.add_special_tokens(["<pad>", "</s>", "<s>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    config = {"tokenizer_class": "T5Tokenizer", "eos_token": "</s>", "extra_ids": 300}
    write_json(tmp_path, config={"model_type": "umt5"}, tokenizer_config=config)
    assert_both_sides_agree(tmp_path)


# model_type: a family whose stages differ from those of the class, and the class that published folders name
DECODERS = {
    **dict.fromkeys(["gemma2", "gemma3", "gemma3_text"], ("mistral", "GemmaTokenizer")),
    **dict.fromkeys(["phi3", "mixtral"], ("llama2", "LlamaTokenizer")),
    **dict.fromkeys(["olmo2", "olmo3", "granite"], ("llama3", "GPT2Tokenizer")),
    **dict.fromkeys(["smollm3", "gpt_oss"], ("llama3", "PreTrainedTokenizerFast")),
    **dict.fromkeys(["gpt_neox", "olmoe"], ("llama3", "GPTNeoXTokenizer")),
    **dict.fromkeys(["qwen2_moe", "qwen3_moe"], ("llama3", "Qwen2Tokenizer")),
    "ministral": ("llama3", "LlamaTokenizer"),
}


@pytest.mark.parametrize("model_type", ["phi3", *slow(*(name for name in DECODERS if name != "phi3"))])
def test_the_class_of_a_model_type(model_type, tmp_path):
    family, published = DECODERS[model_type]
    for named in (published, None):
        write_family(family, tmp_path, tokenizer_class=named)
        write_json(tmp_path, config={"model_type": model_type})
        oracle = auto_tokenizer(tmp_path)
        assert_decodes_like(oracle, tmp_path, assert_encodes_like(oracle, tmp_path, AWKWARD))


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["gemma2", "phi3"])
def test_tokenizer_model_alone(model_type, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model())
    write_json(tmp_path, config={"model_type": model_type}, tokenizer_config={"add_bos_token": True})
    assert_auto_tokenizer_agrees(tmp_path, ["[INST]", "[REF]"])


@pytest.mark.slow
def test_the_word_pattern_of_gpt_oss_and_phi4_mini(tmp_path):
    lead, ending = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = [f"{lead}{upper}*{lower}+{ending}", f"{lead}{upper}+{lower}*{ending}", r"\p{N}{1,3}"]
    words += [r" ?[^\s\p{L}\p{N}]+[\r\n/]*", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"]
    stages = json.loads((write_family("llama3", tmp_path) / "tokenizer.json").read_text())
    stages["pre_tokenizer"]["pretokenizers"][0] |= {"pattern": {"Regex": "|".join(words)}}
    write_json(tmp_path, tokenizer=stages, config={"model_type": "gpt_oss"})
    assert_auto_tokenizer_agrees(tmp_path, ["camelCase", "'LL", "/"])


@pytest.mark.slow
def test_pythia():
    assert_auto_tokenizer_agrees(tokenizer_folder("EleutherAI/pythia-70m"))


@pytest.mark.parametrize(
    ("name", "file", "content", "words"),
    [
        ("marian", "target.spm", None, ["target.spm"]),
        ("marian", "vocab.json", '{"a": 0}', ["vocab.json", "<unk>"]),
        ("marian", "vocab.json", '{"<unk>": 2000000000}', ["vocab.json", "<unk> is 2000000000"]),
        ("marian", "config.json", '{"model_type": "bart"}', ["tokenizer_class", "MarianTokenizer"]),
        ("m2m100", "tokenizer_config.json", '{"language_codes": "all"}', ["language_codes", "wmt21"]),
        ("nllb", "added_tokens.json", None, ["language codes", "tokenizer.json"]),
        ("mbart", "config.json", '{"model_type": "olmo2"}', ["model_type", "tokenizer.json"]),
    ],
)
def test_refusals(name, file, content, words, tmp_path):
    path = write_tokenizer(name, tmp_path) / file
    path.write_text(content) if content else path.unlink()
    result = run_probe(tmp_path, [])
    assert result.returncode == 2
    assert all(word in result.stderr.decode() for word in words), result.stderr
