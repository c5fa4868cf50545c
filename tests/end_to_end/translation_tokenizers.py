"""The published tokenizer folders of the multilingual encoder-decoder families, over small vocabularies."""

import io
import json
from functools import cache

import sentencepiece
from tokenizer_families import training_texts, write_json
from transformers import AutoTokenizer
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES as M2M_CODES
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB_CODES

MARIAN_CODES = [">>fr<<", ">>es<<", ">>pt_BR<<"]
T5_IDS = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}


@cache
def trained(skipped=0, size=600, **options):
    """A SentencePiece model without the first `skipped` texts and most of the random ones."""
    output = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(training_texts()[skipped:-290]),
        model_writer=output,
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=0.995,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return output.getvalue()


def pieces_of(model):
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    return [processor.id_to_piece(index) for index in range(3, len(processor))]


def numbered(specials, pieces, last=()):
    """As in the real files, some pieces have no id, and some ids belong to no piece of the model."""
    kept = sorted({piece for index, piece in enumerate(pieces) if index % 20 != 19} | {"☃", "▁unheard"})
    return {piece: index for index, piece in enumerate([*specials, *kept, *last])}


def mt5(folder):
    (folder / "spiece.model").write_bytes(trained(size=900, byte_fallback=True, **T5_IDS))
    return "mt5", {"extra_ids": 0, "additional_special_tokens": None}


def byt5(folder):
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": True, "__type": "AddedToken"}
    named = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
    config = {key: {"content": text} | flags for key, text in named.items()}
    sentinels = [f"<extra_id_{index}>" for index in range(125)]
    return "t5", config | {"tokenizer_class": "ByT5Tokenizer", "extra_ids": 125, "additional_special_tokens": sentinels}


def marian(folder, codes=(), separate=False, **options):
    source, target = trained(**options), trained(90, **options)
    (folder / "source.spm").write_bytes(source)
    (folder / "target.spm").write_bytes(target)
    write_json(folder, vocab=numbered(["</s>", "<unk>", *codes], pieces_of(source) + pieces_of(target), ["<pad>"]))
    if separate:
        specials = ["</s>", "<unk>", "<pad>"]
        write_json(
            folder,
            vocab=numbered(specials, pieces_of(source)[:400]),
            target_vocab=numbered(specials, pieces_of(target)[:400]),
        )
    return "marian", {"source_lang": "en", "target_lang": "ROMANCE" if codes else "de", "separate_vocabs": separate}


def mbart(folder):
    (folder / "sentencepiece.bpe.model").write_bytes(trained())
    return "mbart", {}


def mbart50(folder):
    return mbart(folder)[0], {"tokenizer_class": "MBart50Tokenizer"}


def m2m100(folder, codes="m2m100", **options):
    model = trained(model_type="bpe", **options)
    (folder / "sentencepiece.bpe.model").write_bytes(model)
    tokens = {"additional_special_tokens": [f"__{code}__" for code in M2M_CODES[codes]]}
    write_json(folder, vocab=numbered(["<s>", "<pad>", "</s>", "<unk>"], pieces_of(model)), special_tokens_map=tokens)
    return "m2m_100", {"src_lang": None, "tgt_lang": None, "language_codes": codes}


def nllb(folder, **config):
    model = trained(model_type="bpe")
    (folder / "sentencepiece.bpe.model").write_bytes(model)
    first = len(pieces_of(model)) + 4
    write_json(folder, added_tokens={text: first + index for index, text in enumerate([*NLLB_CODES, "<mask>"])})
    return "m2m_100", {"tokenizer_class": "NllbTokenizer", "additional_special_tokens": NLLB_CODES} | config


def pegasus(folder):
    (folder / "spiece.model").write_bytes(trained(user_defined_symbols="<n>", **T5_IDS))
    write_json(folder, special_tokens_map={"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"})
    return "pegasus", {}


# name: what writes its files, with its options, and two languages if it has codes for them
LAYOUTS = {
    "mt5": (mt5, {}, None),
    "byt5": (byt5, {}, None),
    "marian": (marian, {}, None),
    "marian-codes": (marian, {"codes": MARIAN_CODES}, None),
    "marian-separate": (marian, {"separate": True}, None),
    "marian-bytes": (marian, {"size": 900, "byte_fallback": True, "user_defined_symbols": "<n>,ing"}, None),
    "marian-spaces": (marian, {"add_dummy_prefix": False, "remove_extra_whitespaces": False}, None),
    "mbart": (mbart, {}, ("fr_XX", "ro_RO")),
    "mbart50": (mbart50, {}, ("fr_XX", "sl_SI")),
    "m2m100": (m2m100, {}, ("fr", "zu")),
    "m2m100-wmt21": (m2m100, {"codes": "wmt21", "user_defined_symbols": "<n>,ing"}, ("is", "de")),
    "nllb": (nllb, {}, ("fra_Latn", "zho_Hant")),
    "nllb-legacy": (nllb, {"legacy_behaviour": True}, ("fra_Latn", "zho_Hant")),
    "pegasus": (pegasus, {}, None),
}


def write_tokenizer(name, folder, resaved=False, **keys):
    """With `resaved`, the files are those that transformers then saves, with a tokenizer.json if the class has one."""
    folder.mkdir(parents=True, exist_ok=True)
    write, options, _ = LAYOUTS[name]
    model_type, config = write(folder, **options)
    write_json(folder, config={"model_type": model_type}, tokenizer_config=config | keys)
    if resaved:
        AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    return folder


def update_json(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))
