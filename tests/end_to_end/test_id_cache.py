"""Training rows that ranks tokenize together, and whose ids later runs find in the cache."""

import gzip
import json
import os
import random
import shutil

import pyarrow
import pytest
from models import FAMILIES, write_model
from support import model_folder, the_error, write_rows
from training_oracle import train_in_torch
from training_support import ONE_THREAD, RECIPE, split, train, try_to_train
from transformers import AutoTokenizer

WORDS = ["tide", "ferry", "harbour", "Monday", "earlier", "naïve", "東京", "42", "leaves", "the"]


def text_rows(count, seed=0):
    """With a column that nothing reads, which makes the file large enough to cache."""
    draw = random.Random(seed)
    words = [" ".join(draw.choices(WORDS, k=draw.randint(2, 9))) for _ in range(2 * count)]
    return [{"prompt": words[2 * i], "completion": " " + words[2 * i + 1], "ids": [0] * 60} for i in range(count)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tokenizer = AutoTokenizer.from_pretrained(model_folder("openai-community/gpt2"))
    config = FAMILIES["gpt2"] | {"vocab_size": len(tokenizer), "n_embd": 8, "n_head": 2, "n_layer": 1}
    folder = write_model(
        tmp_path_factory.mktemp("model"), config | {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    )
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setitem(ONE_THREAD, "PARTITA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "ids"


@pytest.fixture
def job(tmp_path, model, cache):
    rows = write_rows(tmp_path / "rows.jsonl", text_rows(13001))
    keys = {"max_steps": 2, "save_strategy": "steps", "overwrite_output_dir": True}
    return RECIPE | keys | {"model_name_or_path": model, "train_file": rows} | split(1)


def outcome(folder, **job):
    """The steps, and the checksum of all the rows."""
    trained = train(folder / "out", **job)
    manifest = json.loads((trained.folder / "checkpoint-2" / "partita_checkpoint.json").read_text())
    return trained.logged("loss"), manifest["progress"]["identity"]["rows"]


def files_in(cache):
    return {path.name: path.stat().st_ino for path in cache.iterdir()}


def test_ranks_share_the_rows_and_later_runs_find_them(tmp_path, job, cache, model):
    losses, rows = outcome(tmp_path, **job | split(3))
    tokenizer, ids = AutoTokenizer.from_pretrained(model), []
    for row in text_rows(13001)[:12]:
        whole = tokenizer(row["prompt"] + row["completion"] + tokenizer.eos_token)["input_ids"]
        start = len(tokenizer(row["prompt"])["input_ids"])
        ids.append({"input_ids": whole, "labels": [-100] * start + whole[start:]})
    assert losses == pytest.approx(train_in_torch(model, ids, job).losses, rel=1e-4)

    first = files_in(cache)
    assert len(first) == 1 and cache.stat().st_mode & 0o077 == 0
    assert outcome(tmp_path, **job | split(2) | {"learning_rate": 1e-5})[1] == rows
    assert files_in(cache) == first
    assert outcome(tmp_path, **job, overwrite_cache=True)[1] == rows
    assert files_in(cache).keys() == first.keys() and files_in(cache) != first


def test_whatever_shapes_the_ids_is_noticed(tmp_path, job, model):
    job["model_name_or_path"] = shutil.copytree(model, tmp_path / "model")
    seen = [outcome(tmp_path, **job)[1], outcome(tmp_path, **job, source_prefix="Q: ")[1]]

    file = job["train_file"]
    stamp = file.stat()
    file.write_text(file.read_text()[::-1].replace("edit", "edir", 1)[::-1])  # the last "tide"
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    seen.append(outcome(tmp_path, **job)[1])

    config = tmp_path / "model" / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"add_prefix_space": True}))
    seen.append(outcome(tmp_path, **job)[1])
    assert len(set(seen)) == 4


def test_a_damaged_cache_is_made_again(tmp_path, job, cache):
    expected = outcome(tmp_path, **job)
    (file,) = cache.iterdir()
    whole = file.read_bytes()
    for damaged in (b"", whole[:-9], whole[:40] + bytes([whole[40] ^ 2]) + whole[41:]):
        file.write_bytes(damaged)
        assert outcome(tmp_path, **job) == expected
        assert file.read_bytes() == whole


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path, job, cache):
    expected = outcome(tmp_path, **job | split(2))
    shutil.rmtree(cache)
    cache.write_text("a file stands in the folder's place")
    assert outcome(tmp_path, **job | split(2)) == expected
    assert "not kept for later runs" in train(tmp_path / "out", **job).stderr


def test_packs_are_the_same_from_the_cache(tmp_path, job, cache):
    job |= {"command": "sft", "packing": True, "max_length": 32, "shuffle_dataset": True}
    made = outcome(tmp_path, **job | split(2))
    assert outcome(tmp_path, **job | split(2)) == made
    shutil.rmtree(cache)
    assert outcome(tmp_path, **job)[1] == made[1]


def test_the_first_bad_row_is_named_whichever_rank_has_it(tmp_path, job, cache):
    rows = text_rows(13001)
    rows[12500]["prompt"] = rows[12499]["prompt"] = "tide " * 5000
    rows[12600] = {"other": 1}
    write_rows(job["train_file"], rows)
    assert "line 12500: the row has" in the_error(try_to_train(tmp_path / "out", **job | split(3)), 2)
    assert files_in(cache) == {}


def zstd(data):
    return pyarrow.compress(data, "zstd", asbytes=True)


def test_several_files_and_packed_ones(tmp_path, job):
    rows = text_rows(31)
    expected = outcome(tmp_path, **job | {"train_file": write_rows(tmp_path / "all.jsonl", rows)})
    lines = [(json.dumps(row) + "\n").encode() for row in rows]
    (tmp_path / "part-0.jsonl").write_bytes(b"".join(lines[:4]))
    (tmp_path / "part-1.jsonl.GZ").write_bytes(gzip.compress(b"".join(lines[4:9])) + gzip.compress(lines[9]))
    (tmp_path / "part-2.jsonl.zst").write_bytes(zstd(lines[10]) + zstd(b"".join(lines[11:])))
    for named in (tmp_path / "part-*", json.dumps([str(tmp_path / "part-[01]*"), str(tmp_path / "part-2.jsonl.zst")])):
        assert outcome(tmp_path, **job | {"train_file": named}) == expected

    table = "prompt\tcompletion\n" + "".join(f'{row["prompt"]}\t"{row["completion"]}"\n' for row in rows)
    (tmp_path / "rows.tsv.gz").write_bytes(gzip.compress(table.encode()))
    assert outcome(tmp_path, **job | {"train_file": tmp_path / "rows.tsv.gz"}) == expected


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.jsonl.gz", gzip.compress(b'{"text": "a b"}\n' * 99)[:-6], "cut short"),
        ("a.jsonl.zst", zstd(b'{"text": "a b"}\n' * 99)[:-3], "cut short"),
        ("a.jsonl.gz", b'{"text": "a b"}\n', "cannot unpack"),
        ("a.txt", b"a b\n", "different forms"),
    ],
    ids=range(4),
)
def test_bad_files_are_refused(tmp_path, job, name, content, words):
    (tmp_path / name).write_bytes(content)
    write_rows(tmp_path / "a.0", [{"text": "a b"}])
    assert words in the_error(try_to_train(tmp_path / "out", **job | {"train_file": tmp_path / "a.*"}), 2)
