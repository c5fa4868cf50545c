"""For `partita doctor`: the versions of Python and of the packages that Partita may call on, as JSON."""

import json
import platform
from importlib import metadata

PACKAGES = ("huggingface_hub", "jinja2", "numpy", "datasets", "math-verify", "torch", "transformers")


def version_of(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def main() -> bytes:
    return json.dumps({"Python": platform.python_version()} | {name: version_of(name) for name in PACKAGES}).encode()
