"""Prints a hub model's cached folder, downloading what it lacks; on failure, prints the cause and exits with 1.

The program embeds this file and runs it as: python -c TEXT NAME settings|weights REVISION CACHE_DIR
"""

import logging
import sys

PATTERNS = {
    "settings": ["config.json", "generation_config.json", "*token*.json", "spiece.model"],
    "weights": ["model.safetensors", "model-*.safetensors", "model.safetensors.index.json"],
}


def fetch(name: str, files: str, revision: str, cache_dir: str) -> str:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if files == "settings" or not sys.stderr.isatty():
        disable_progress_bars()
    return snapshot_download(
        name, revision=revision or None, cache_dir=cache_dir or None, allow_patterns=PATTERNS[files]
    )


def main() -> int:
    try:
        print(fetch(*sys.argv[1:]), end="")
    except ImportError:
        print(f"{sys.executable} lacks huggingface_hub; install it, or set PARTITA_PYTHON to one that has it", end="")
    except Exception as error:
        print(" ".join(str(error).split())[:400], end="")
    else:
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())
