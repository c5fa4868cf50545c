"""The tokenizers of the BPE families: three from the hub, and the others' stages over small trained vocabularies."""

import io
import json
from functools import cache
from pathlib import Path

import sentencepiece
from huggingface_hub import snapshot_download
from tokenizer_support import AWKWARD, random_texts
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Metaspace, Punctuation, Sequence, Split
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX as QWEN2_WORDS
from transformers.tokenization_utils_base import generate_merges

GALACTICA_MARK = "SPL1T-TH1S-Pl3A5E"
GALACTICA_SYMBOLS = r"""[\(\)\[\]\{\}]|([!"\#\$%\&'\*\+,\-\./:;<=>\?\\\^_`\|\~])\1*"""


@cache
def tokenizer_folder(name):
    return Path(snapshot_download(name, allow_patterns=["config.json", "*token*.json", "vocab.json", "merges.txt"]))


def write_json(folder, **documents):
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))


@cache
def training_texts():
    prose = (Path(__file__).resolve().parents[2] / "LICENSE").read_text().splitlines(keepends=True)
    return prose + AWKWARD * 3 + random_texts(300)


@cache
def unsplit_byte_model():
    """Its merges cross every kind of word boundary, so a wrong split shows in the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(vocab_size=3000, initial_alphabet=ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(training_texts(), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], list(map(tuple, model["merges"]))


@cache
def sentencepiece_model():
    """A tokenizer.model trained with Llama's options."""
    output = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(training_texts()),
        model_writer=output,
        model_type="bpe",
        vocab_size=1500,
        character_coverage=0.98,
        byte_fallback=True,
        split_digits=True,
        allow_whitespace_only_pieces=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        control_symbols=["[INST]"],
        user_defined_symbols=["[REF]"],
        minloglevel=2,
    )
    return output.getvalue()


def byte_level(steps, normalizer=None, **options):
    tokenizer = Tokenizer(models.BPE(*unsplit_byte_model(), **options))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = Sequence(steps)
    tokenizer.post_processor = processors.ByteLevel()
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>", "<|endoftext|>"])
    return tokenizer


def to_bytes(use_regex=False):
    return ByteLevel(add_prefix_space=False, use_regex=use_regex)


def isolate(pattern):
    return Split(Regex(pattern), "isolated")


def open_with_bos(tokenizer):
    return processors.TemplateProcessing("<s> $A", None, [("<s>", tokenizer.token_to_id("<s>"))])


def bloom():
    return byte_level([isolate(r" ?[^(\s|[.,!?…。，、।۔،])]+"), to_bytes()])


def falcon():
    return byte_level([Punctuation("contiguous"), to_bytes(True), Digits(False), isolate("[0-9][0-9][0-9]")])


def galactica():
    steps = [Split(GALACTICA_MARK, "removed"), Digits(True), isolate(GALACTICA_SYMBOLS), Split("\n", "isolated")]
    return byte_level([*steps, to_bytes(True)], normalizers.NFKC())


def qwen():
    tokenizer = byte_level([isolate(QWEN2_WORDS), to_bytes()], normalizers.NFC())
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    return tokenizer


def llama3():
    tokenizer = byte_level([isolate(QWEN2_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")), to_bytes()])
    # Without its later merges, many pieces are reached only as whole words.
    vocabulary, merges = unsplit_byte_model()
    tokenizer.model = models.BPE(vocabulary, merges[:500], ignore_merges=True)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), open_with_bos(tokenizer)])
    return tokenizer


def llama2(normalized_specials=False):
    processor = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model())
    vocabulary = {processor.id_to_piece(index): index for index in range(len(processor))}
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    tokenizer = Tokenizer(models.BPE(vocabulary, generate_merges(vocabulary), **options))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(steps)
    specials = ["<unk>", "<s>", "</s>"]
    tokenizer.add_tokens([AddedToken(text, special=True, normalized=normalized_specials) for text in specials])
    tokenizer.post_processor = open_with_bos(tokenizer)
    return tokenizer


def llama1():
    return llama2(normalized_specials=True)


def mistral():
    tokenizer = llama2()
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = Metaspace(prepend_scheme="first", split=False)
    return tokenizer


# name: how to build it, its model_type and its tokenizer_class
BUILT = {
    "bloom": (bloom, "bloom", "BloomTokenizerFast"),
    "falcon": (falcon, "falcon", "PreTrainedTokenizerFast"),
    "galactica": (galactica, "opt", "PreTrainedTokenizerFast"),
    "llama1": (llama1, "llama", "LlamaTokenizer"),
    "llama2": (llama2, "llama", "LlamaTokenizer"),
    "llama3": (llama3, "llama", "PreTrainedTokenizerFast"),
    "mistral": (mistral, "mistral", "LlamaTokenizer"),
    "qwen": (qwen, "qwen3", "Qwen2Tokenizer"),
}


def write_family(name, folder, **config):
    build, model_type, tokenizer_class = BUILT[name]
    build().save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": tokenizer_class, "clean_up_tokenization_spaces": True} | config
    write_json(folder, config={"model_type": model_type}, tokenizer_config=config)
    return folder
