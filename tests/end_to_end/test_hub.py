"""Hub names, against a hub that the tests serve on this machine, and the Python that fetches them."""

import hashlib
import json
import os
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

import huggingface_hub
import pytest
from support import PARTITA, flags, run, the_error
from translation_tokenizers import update_json, write_tokenizer

NAME, COMMIT = "someone/model", "c0ffee" * 6 + "abcd"
SHARD = "model_00001-of-00072.safetensors"


class Hub(BaseHTTPRequestHandler):
    """The files of `server.folder`, as one commit of one model."""

    def do_GET(self):
        if self.server.is_closed:
            return self.send_error(403)
        folder, path = self.server.folder, unquote(urlparse(self.path).path)
        files = {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
        if "/tree/" in path:
            listed = [{"type": "file", "path": name, "size": len(files[name]), "oid": name} for name in files]
            body = json.dumps(listed).encode()
        elif path.startswith("/api/"):
            body = json.dumps({"id": NAME, "sha": COMMIT}).encode()
        else:
            body = files.get(path.split("/", 5)[5])
        self.send_response(404 if body is None else 200)
        self.send_header("X-Error-Code", "EntryNotFound" if body is None else "")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, tiny):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder = folder = shutil.copytree(tiny.folder, tmp_path / "repository")
    server.is_closed = False
    server.address = f"127.0.0.1:{server.server_port}"
    for name in ("onnx/tokenizer.json", "chat_template.jinja", "additional_chat_templates/tools.jinja"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}")
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def attempt(tmp_path, tiny, hub):
    def evaluate(*words, **environment):
        keys = tiny.job | {"model_name_or_path": NAME, "predict_with_generate": False, "cache_dir": tmp_path / "cache"}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        local = {"HF_ENDPOINT": f"http://{hub.address}", "HF_HOME": str(tmp_path / "home"), "no_proxy": "127.0.0.1"}
        local |= {"HF_HUB_DISABLE_TELEMETRY": "1", "PARTITA_PYTHON": sys.executable}
        return run(PARTITA, "evaluate", *flags(keys), *words, env=inherited | local | environment, cwd=tmp_path)

    return evaluate


@pytest.fixture
def loads(attempt, tiny):
    def check(*words, **environment):
        result = attempt(*words, **environment)
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)["eval_loss"] == pytest.approx(tiny.expected.loss, rel=1e-5)

    return check


@pytest.fixture
def snapshot(tmp_path):
    return tmp_path / "cache" / "models--someone--model" / "snapshots" / COMMIT


@pytest.mark.parametrize("shard", [SHARD, "parts/w[1].safetensors"])
def test_the_files_that_an_index_names_and_no_other_weights(hub, loads, snapshot, shard):
    (hub.folder / shard).parent.mkdir(exist_ok=True)
    (hub.folder / "model.safetensors").rename(hub.folder / shard)
    (hub.folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"shared.weight": shard}}))
    for spare in ("pytorch_model.bin", "model-old.safetensors"):
        (hub.folder / spare).write_text("spare")
    loads()
    fetched = {str(file.relative_to(snapshot)) for file in snapshot.rglob("*") if file.is_file()}
    templates = {"chat_template.jinja", "additional_chat_templates/tools.jinja"}
    assert fetched == {"config.json", "model.safetensors.index.json", shard} | templates


@pytest.mark.slow
@pytest.mark.parametrize("name", ["marian-separate", "m2m100"])
def test_the_files_of_a_tokenizer_for_translation_and_of_a_processor(tmp_path, hub, loads, snapshot, name):
    files = write_tokenizer(name, tmp_path / "tokenizer")
    (files / "config.json").unlink()
    update_json(
        files / "tokenizer_config.json", tokenizer_class="M2M100Tokenizer" if name == "m2m100" else "MarianTokenizer"
    )
    for file in ("preprocessor_config.json", "processor_config.json", "chat_template.json"):
        (files / file).write_text("{}")
    shutil.copytree(files, hub.folder, dirs_exist_ok=True)
    loads()
    assert {file.name for file in files.iterdir()} < {file.name for file in snapshot.iterdir()}


@pytest.mark.parametrize("revision", ["main", "v1", COMMIT])
def test_offline_with_only_what_from_pretrained_cached(tmp_path, hub, attempt, loads, revision):
    """It fetches file by file. A snapshot of some files also leaves a list of all, which the cache then lacks."""
    place = {"revision": revision, "cache_dir": tmp_path / "cache", "endpoint": f"http://{hub.address}", "token": False}
    offline = {"HF_HUB_OFFLINE": "1"}
    huggingface_hub.hf_hub_download(NAME, "config.json", **place)
    assert "the cache lacks its weights" in the_error(attempt("--model_revision", revision, **offline), 2)
    huggingface_hub.hf_hub_download(NAME, "model.safetensors", **place)
    loads("--model_revision", revision, **offline)
    huggingface_hub.snapshot_download(NAME, allow_patterns=["model.safetensors"], **place)
    loads("--model_revision", revision, **offline)


def test_a_hub_that_has_gone(hub, loads):
    loads()
    hub.shutdown()
    hub.server_close()
    loads()


def test_an_adapter_on_the_hub(hub, tiny, attempt):
    from lora_support import PeftOracle, write_adapter

    shutil.rmtree(hub.folder)
    write_adapter(hub.folder, tiny.folder)
    for environment in ({}, {"HF_HUB_OFFLINE": "1"}):
        result = attempt(**environment)
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)["eval_loss"] == pytest.approx(PeftOracle(hub.folder).loss(tiny.rows), rel=1e-5)


def test_the_clients_errors_show_no_secret(hub, attempt):
    hub.is_closed = True
    for result in (
        attempt("--token", "open\x0bsesame"),
        attempt(HF_ENDPOINT=f"http://me:sesame@{hub.address}"),
    ):
        assert "hub" in the_error(result, 2) and "sesame" not in result.stderr


@pytest.mark.parametrize("way", ["PYTHONPATH", "PYTHONUSERBASE"])
def test_packages_are_found_where_python_looks_but_not_in_the_working_directory(tmp_path, loads, way):
    packages = Path(huggingface_hub.__file__).parents[1]
    user = tmp_path / "user" / packages.relative_to(sys.prefix)
    user.parent.mkdir(parents=True)
    user.symlink_to(packages)
    for module in ("huggingface_hub", "json", "contextlib", "sitecustomize"):
        (tmp_path / f"{module}.py").write_text("open('ran', 'w')")
    places = {"PYTHONPATH": f":.:{tmp_path}:{packages}", "PYTHONUSERBASE": str(tmp_path / "user")}
    loads(PARTITA_PYTHON=os.path.realpath(sys.executable), **{way: places[way]})
    assert not (tmp_path / "ran").exists()


def test_another_model_type_is_refused_before_the_weights_come(hub, attempt, snapshot):
    update_json(hub.folder / "config.json", model_type="mamba")
    message = the_error(attempt(), 2)
    assert all(word in message for word in ("mamba", "bart, bloom", "qwen3_moe", "umt5"))
    assert (snapshot / "config.json").exists() and not (snapshot / "model.safetensors").exists()
