"""Returns a hub model's cached folder, having downloaded its "settings" or its "weights"."""

import logging
import os
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

SETTINGS = ["config.json", "generation_config.json", "*token*.json", "vocab.json", "merges.txt"]
SETTINGS += ["spiece.model", "tokenizer.model", "chat_template.jinja"]
SAFETENSORS = ["model.safetensors", "model-*.safetensors", "model.safetensors.index.json"]
PICKLES = ["pytorch_model.bin", "pytorch_model*-of-*.bin", "pytorch_model.bin.index.json"]


def main(name: str, files: str, revision: str, cache_dir: str) -> bytes:
    def fetch(patterns: list[str]) -> str:
        return snapshot_download(name, revision=revision or None, cache_dir=cache_dir or None, allow_patterns=patterns)

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if files == "settings" or not sys.stderr.isatty():
        disable_progress_bars()
    folder = fetch(SETTINGS if files == "settings" else SAFETENSORS)
    if files == "weights" and not any(Path(folder).glob("model*.safetensors")):
        folder = fetch(PICKLES)
    return os.fsencode(folder)
