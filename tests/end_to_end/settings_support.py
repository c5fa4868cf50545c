"""Training settings as Partita reads them, and the parts of DeepSpeed that they are compared with."""

import ast
import dataclasses
import json
import logging
from types import SimpleNamespace

from support import BIN, REPO, run
from transformers import Seq2SeqTrainingArguments

DEEPSPEED = REPO / ".venv" / "deepspeed" / "deepspeed" / "runtime"
DEFAULTS = {
    field.name: field.default
    for field in dataclasses.fields(Seq2SeqTrainingArguments)
    if field.init and field.default is not dataclasses.MISSING
}


def ask(job, **request):
    """The reply of settings_probe, which holds `error` if the job is refused."""
    result = run(BIN / "settings_probe", input=json.dumps({"job": job} | request) + "\n")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def settings(job, **request):
    reply = ask(job, **request)
    assert "error" not in reply
    return reply


def deepspeed_module(path):
    """One of DeepSpeed's files, less its imports from DeepSpeed, which would need all of its dependencies."""
    tree = ast.parse((DEEPSPEED / path).read_text())
    tree.body = [node for node in tree.body if not getattr(node, "module", "").startswith("deepspeed")]
    names = {
        "__name__": __name__,
        "logger": logging.getLogger("deepspeed"),
        "dist": SimpleNamespace(get_rank=lambda: 0),
        "DeepSpeedConfigObject": object,
    }
    exec(compile(tree, path, "exec"), names)
    return SimpleNamespace(**names)


def declared_fields(path, class_name):
    """The fields of a class in a source file, and their aliases."""
    (found,) = (node for node in ast.parse(path.read_text()).body if getattr(node, "name", "") == class_name)
    fields = [node.target.id for node in found.body if isinstance(node, ast.AnnAssign)]
    return fields + [node.value.value for node in ast.walk(found) if getattr(node, "arg", "") == "alias"]
