"""Returns a hub model's cached folder, having downloaded its "settings" or its "weights"."""

import glob
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from huggingface_hub import constants, model_info, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import RevisionNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars

# A * matches across folders, so each pattern starts with a name.
SETTINGS = ["config.json", "tokenizer_config.json", "generation_config.json", "adapter_config.json"]
SETTINGS += ["tokenizer.json", "tokenizer.*.json", "special_tokens_map.json", "added_tokens.json", "vocab.json"]
SETTINGS += ["merges.txt", "spiece.model", "tokenizer.model", "sentencepiece.bpe.model"]
SETTINGS += ["source.spm", "target.spm", "target_vocab.json", "preprocessor_config.json", "processor_config.json"]
SETTINGS += ["chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja"]
# In from_pretrained's order.
WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"]


def offline_folder(name: str, revision: str | None, cache_dir: str | None) -> Path | None:
    """What the cache holds, if the hub does not answer. from_pretrained leaves only the files that it needed there."""
    for file in ("config.json", "tokenizer_config.json", "adapter_config.json"):
        if isinstance(cached := try_to_load_from_cache(name, file, cache_dir, revision), str):
            break
    else:
        return None
    try:
        model_info(name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except RevisionNotFoundError:
        raise
    except Exception:
        return Path(cached).parent
    return None


def main(name: str, files: str, revision: str, cache_dir: str) -> bytes:
    cache = os.path.expanduser(cache_dir) or None
    offline = offline_folder(name, revision or None, cache)

    def fetch(patterns: Iterable[str]) -> Path:
        return offline or Path(
            snapshot_download(name, revision=revision or None, cache_dir=cache, allow_patterns=list(patterns))
        )

    if files == "settings" or not sys.stderr.isatty():
        disable_progress_bars()
    folder = fetch(SETTINGS if files == "settings" else ["config.json", "adapter_model.safetensors"])
    if files == "settings" or (folder / "adapter_config.json").exists():
        return os.fsencode(folder)
    named = json.loads((folder / "config.json").read_bytes()).get("transformers_weights")
    for file in [named] if named else WEIGHTS:
        if (path := fetch([glob.escape(file)]) / file).exists():
            parts = json.loads(path.read_bytes())["weight_map"].values() if file.endswith(".json") else [file]
            return os.fsencode(fetch(map(glob.escape, set(parts))))
    raise FileNotFoundError(
        "the hub is out of reach, and the cache lacks its weights" if offline else "it has no weights"
    )
