"""Small models with real chat templates, and what TRL makes of conversations."""

import re
from pathlib import Path

import datasets
import trl
from models import LLAMA, write_model
from row_support import write_llama
from tokenizer_families import tokenizer_folder
from transformers import AutoModelForCausalLM, AutoTokenizer

TEMPLATES = Path(trl.__file__).with_name("chat_templates")


def turn(role, content, **others):
    return {"role": role, "content": content} | others


def write_chat_model(folder, template, pieces=False):
    """`template` is one of TRL's by name, or its text. With `pieces`, the tokenizer is like Llama 2's."""
    text = template if "{" in template else (TEMPLATES / f"{template}.jinja").read_text()
    tokenizer = AutoTokenizer.from_pretrained(
        write_llama(folder) if pieces else tokenizer_folder("openai-community/gpt2")
    )
    marks = re.findall(r"<\|\w+\|>|<\w+_of_turn>|</?think>|\[/?[A-Z_]+\]", text)
    tokenizer.add_special_tokens({"extra_special_tokens": sorted(set(marks))})
    tokenizer.chat_template = text
    tokenizer.save_pretrained(folder)
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 24, "num_hidden_layers": 1, "max_position_embeddings": 16384}
    named = {"architectures": ["LlamaForCausalLM"], "eos_token_id": tokenizer.eos_token_id}
    return write_model(folder, LLAMA | sizes | named)


def trls_trainer(folder, output_dir, rows, loaded=None, **keys):
    keys = {"max_length": None, "use_cpu": True, "bf16": False, "report_to": "none"} | keys
    return trl.SFTTrainer(
        loaded or AutoModelForCausalLM.from_pretrained(folder),
        trl.SFTConfig(output_dir, **keys),
        train_dataset=datasets.Dataset.from_list(rows, on_mixed_types="use_json"),
        processing_class=AutoTokenizer.from_pretrained(folder),
    )


def trls_rows(folder, output_dir, rows, **keys):
    prepared = trls_trainer(folder, output_dir, rows, **keys).train_dataset
    return [{"input_ids": row["input_ids"], "labels": row["labels"]} for row in prepared]


def assert_same_tokens(trainer, rows, expected, **keys):
    """A random model gives the same bits for each label only if the ids and the labels are the same."""
    for row, ours, theirs in zip(rows, trainer.logprobs(rows, **keys), trainer.logprobs(expected), strict=True):
        assert ours.tolist() == theirs.tolist(), row
