"""Converts a folder's pytorch_model.bin, or the files that its index names, into a new folder of safetensors."""

import fcntl
import json
import pickle
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file


def convert_file(source: Path, target: Path) -> list[str]:
    try:
        state = torch.load(source, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ValueError(f"{source.name} is damaged, or holds more than tensors; it was not loaded") from error
    except (EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"{source.name} is missing, incomplete or damaged; download it again ({error})") from error
    # A tied head is the embedding under a second name. Left out, it stays tied.
    head = state.pop("lm_head.weight", None)
    if head is not None and all(head.data_ptr() != tensor.data_ptr() for tensor in state.values()):
        state["lm_head.weight"] = head
    tensors = {name: state.pop(name).contiguous().clone() for name in list(state)}
    save_file(tensors, target)
    return list(tensors)


def main(source_folder: str, target_folder: str) -> bytes:
    source, target = Path(source_folder), Path(target_folder)
    index = target / "model.safetensors.index.json"
    target.mkdir(parents=True, exist_ok=True)
    # Every rank comes here, and the first does the work. The index is written last, and marks it done.
    with open(target / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if index.exists():
            return b""
        print(f"partita: note: converting the weights of {source} into {target}", file=sys.stderr)
        files = ["pytorch_model.bin"]
        if not (source / files[0]).exists():
            files = sorted(
                set(json.loads((source / "pytorch_model.bin.index.json").read_bytes())["weight_map"].values())
            )
        places: dict[str, str] = {}
        for number, file in enumerate(files):
            if Path(file).name != file:
                raise ValueError(f"the index names {file}, which is not in the model's folder")
            part = f"model-{number}.safetensors"
            places |= dict.fromkeys(convert_file(source / file, target / part), part)
        (target / "partial").write_text(json.dumps({"weight_map": places}))
        (target / "partial").rename(index)
    return b""
