"""Small models that read text, and what a Trainer makes of their rows."""

import json

from models import GPT2, LLAMA, TINY, write_model
from tokenizer_families import tokenizer_folder, write_family
from transformers import AutoTokenizer

import partita

SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "add_bos_token": True}


def write_llama(folder, config=None, family="llama2", closes=False):
    """With Llama 2's kind of tokenizer, whose end token is 2. With `closes`, that is put after every text."""
    folder.mkdir(parents=True, exist_ok=True)
    write_family(family, folder, **SPECIAL_TOKENS)
    if closes:
        tokenizer = AutoTokenizer.from_pretrained(folder)
        tokenizer.add_bos_token = tokenizer.add_eos_token = True
        tokenizer.save_pretrained(folder)
    return write_model(folder, LLAMA | {"vocab_size": 1500, "bos_token_id": 1, "eos_token_id": 2} | (config or {}))


def write_gpt2(folder):
    AutoTokenizer.from_pretrained(tokenizer_folder("openai-community/gpt2")).save_pretrained(folder)
    return write_model(folder, GPT2 | {"vocab_size": 50257, "n_embd": 10, "bos_token_id": 50256, "eos_token_id": 50256})


def write_t5(folder):
    return write_model(write_llama(folder), TINY | {"vocab_size": 1500})


def trainer_of(folder, **keys):
    return partita.Trainer(model_name_or_path=folder, device="cpu", disable_tqdm=True, **keys)


def loss_of(trainer, rows, **keys):
    return trainer.evaluate(rows, **keys)["eval_loss"]


def write_settings(path, **settings):
    path.write_text(json.dumps(settings))
    return path
