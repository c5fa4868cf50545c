"""Model folders made to do harm. Each is refused by name, within a cap on memory and on processor time."""

import json
import os
import resource
import shutil
import struct

import pytest
import torch
from models import TINY
from safetensors.torch import load_file, save_file
from support import DEMO_ROWS, PARTITA, T5, evaluate, flags, model_folder, run, the_error

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def set_caps():
    # The address sanitizer maps terabytes, and is many times slower.
    if "ASAN_OPTIONS" not in os.environ:
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.fixture
def model(tmp_path, tiny):
    return shutil.copytree(tiny.folder, tmp_path / "model")


@pytest.fixture
def refusal(tmp_path, tiny, model):
    def message(capped=True, **keys):
        keys = tiny.job | {"model_name_or_path": model, "output_dir": tmp_path / "out"} | keys
        environment = os.environ | {"PARTITA_CACHE": str(tmp_path / "cache")}
        result = run(PARTITA, "evaluate", *flags(keys), preexec_fn=set_caps if capped else None, env=environment)
        return the_error(result, 2)

    return message


def rewrite_header(path, change):
    content = path.read_bytes()
    end = 8 + struct.unpack("<Q", content[:8])[0]
    header = json.loads(content[8:end])
    text = (change(header) or json.dumps(header)).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + content[end:])


def with_entry(**fields):
    return lambda header: header["shared.weight"].update(fields)


HEADERS = {
    "past the end": (with_entry(data_offsets=[0, 2**62]), "past the end"),
    "negative": (with_entry(data_offsets=[-8, 8]), "data_offsets"),
    "backwards": (with_entry(data_offsets=[8, 0]), "data_offsets"),
    "beyond 64 bits": (with_entry(data_offsets=[0, 2**64 + 8]), "data_offsets"),
    "shape overflows": (with_entry(shape=[2**32, 2**32], data_offsets=[0, 0]), "shape"),
    "shape too large": (with_entry(shape=[1004, 44]), "shape"),
    "shape as text": (with_entry(shape="wide"), "shape"),
    "other type": (with_entry(dtype="I32"), "I32"),
    "overlap": (lambda header: header.update(twin=header["shared.weight"]), "overlap"),
    "repeated": (lambda header: json.dumps(header)[:-1] + ', "shared.weight": {}}', "twice"),
    "not an object": (lambda header: "[1]", "keys and values"),
    "deep": (lambda header: '{"a":' * 10**6, "64 deep"),
    "many keys": (lambda header: json.dumps({f"k{number}": 0 for number in range(10**6)}), "k0"),
    "many values": (lambda header: '{"a": [' + "{}," * 2 * 10**7 + "{}]}", "8000000 values"),
}


@pytest.mark.parametrize("name", HEADERS)
def test_a_header(model, refusal, name):
    change, words = HEADERS[name]
    rewrite_header(model / "model.safetensors", change)
    message = refusal()
    assert "model.safetensors" in message and words in message, message


@pytest.mark.parametrize("content", [b"", b"\0" * 99, b"\xff" * 99, b"<!DOCTYPE html><title>404</title>", 100])
def test_a_download_that_failed(model, refusal, content):
    weights = model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:content] if isinstance(content, int) else content)
    assert "incomplete; download it again" in refusal()


def write_index(model, file_of):
    (model / "model.safetensors").rename(model / "part.safetensors")
    weight_map = {name: file_of(name) for name in load_file(model / "part.safetensors")}
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


@pytest.mark.parametrize("name", ["../part.safetensors", "/etc/passwd", "..", "", "part.safetensors\0x", "a" * 300, 5])
def test_a_name_in_the_index(model, refusal, name):
    write_index(model, lambda tensor: name)
    assert "must name a file in the model's folder" in refusal()


def test_a_part_that_is_missing(model, refusal):
    write_index(model, lambda tensor: "other.safetensors" if tensor == "shared.weight" else "part.safetensors")
    assert "other.safetensors is missing, so the model is incomplete" in refusal()


def test_the_index_decides_between_two_files(tmp_path, tiny, model):
    write_index(model, lambda tensor: "stale.safetensors" if tensor == "lm_head.weight" else "part.safetensors")
    stale = {
        name: tensor * (name == "lm_head.weight") for name, tensor in load_file(model / "part.safetensors").items()
    }
    save_file(stale, model / "stale.safetensors")
    assert evaluate(tmp_path, **tiny.job | {"model_name_or_path": model}).tokens == tiny.expected.tokens


FILES = ["model.safetensors", "config.json", "generation_config.json", "tokenizer.json", "spiece.model"]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (os.mkfifo, "no ordinary file"),
        (lambda path: path.symlink_to("/dev/zero"), "no ordinary file"),
        (lambda path: path.write_text(POINTER), "Git LFS pointer"),
        (lambda path: path.touch() or os.truncate(path, 2**34), "limit|not a safetensors file"),
    ],
    ids=["pipe", "device", "pointer", "huge"],
)
def test_what_is_not_the_file(model, refusal, name, make, words):
    (model / name).unlink(missing_ok=True)
    make(model / name)
    message = refusal()
    assert name in message and any(each in message for each in words.split("|")), message


def test_pickled_weights_that_are_not_whole(model, refusal):
    torch.save(load_file(model / "model.safetensors"), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    os.truncate(model / "pytorch_model.bin", 10**5)
    assert "incomplete" in refusal(capped=False)
    (model / "pytorch_model.bin").write_text(POINTER)
    assert "Git LFS pointer" in refusal()


@pytest.mark.parametrize(
    "changes",
    [
        {"num_layers": 10**9},
        {"num_layers": 4096, "num_decoder_layers": 4096},
        {"vocab_size": 2**24, "d_model": 2**24, "d_ff": 2**24},
        {"relative_attention_max_distance": 2**24, "d_model": 45},
        {"model_type": "bart", "encoder_layers": 4096, "d_model": 64, "max_position_embeddings": 2**24},
        {f"key {number}": [] for number in range(10**6)} | {"d_ff": 72},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_config_of_absurd_sizes(model, refusal, changes):
    (model / "config.json").write_text(json.dumps(TINY | changes))
    assert "config.json" in refusal()


def test_a_tokenizer_of_absurd_sizes(model, refusal):
    (model / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    stages = json.loads((model_folder(T5) / "tokenizer.json").read_text())
    far = stages | {"added_tokens": [{"id": 2**31 - 2, "content": "<far>", "special": True}] * 10**5, "decoder": 5}
    (model / "tokenizer.json").write_text(json.dumps(far))
    assert "tokenizer.json" in refusal(validation_file=DEMO_ROWS)
    slow = {"type": "Split", "pattern": {"Regex": r"(\w+\s?)*\d{6}"}, "behavior": "Isolated", "invert": False}
    swelling = {
        "type": "Sequence",
        "normalizers": [{"type": "Replace", "pattern": {"String": "e"}, "content": "e" * 9}] * 20,
    }
    for change in ({"pre_tokenizer": slow}, {"normalizer": swelling}):
        (model / "tokenizer.json").write_text(json.dumps(stages | change))
        assert "tokenizer" in refusal(validation_file=DEMO_ROWS)
