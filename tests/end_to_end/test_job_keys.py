"""A key that changes the result elsewhere is applied or refused, and a slip in a job file changes no value."""

import json
import os
import re
import sys

import pytest
import torch
import yaml
from models import FAMILIES, random_rows, write_model
from oracle import Oracle
from settings_support import ask, settings
from support import PARTITA, REPO, evaluate, flags, run, the_error, write_rows
from training_oracle import summed_loss
from training_support import train
from transformers import Seq2SeqTrainingArguments

import partita

LLAMA = FAMILIES["llama"]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("llama"), LLAMA | {"torch_dtype": "bfloat16"}, torch.bfloat16)


@pytest.mark.parametrize(
    ("keys", "dtype"),
    [
        ({"dtype": "bfloat16"}, "bf16"),
        ({"torch_dtype": "torch.float16"}, "fp16"),
        ({"dtype": "auto"}, "bf16"),
        ({"dtype": "float32"}, "fp32"),
        ({"dtype": "bfloat16", "fp16": True}, "fp16"),
        ({"dtype": "bfloat16", "bf16": False}, "fp32"),
        ({"torch_dtype": "bfloat16", "deepspeed": {"bf16": {"enabled": "auto"}}}, "bf16"),
    ],
    ids=str,
)
def test_dtype(tmp_path, llama, keys, dtype):
    rows = write_rows(tmp_path / "rows.jsonl", random_rows([(9, 9)], LLAMA))
    outputs = evaluate(tmp_path / "out", model_name_or_path=llama, validation_file=rows, device="cpu", **keys)
    assert outputs.report["dtype"] == dtype
    assert outputs.notes == []


@pytest.mark.parametrize(
    ("job", "word"),
    [
        ({"dtype": "int8"}, "bfloat16"),
        ({"ignore_data_skip": True, "resume_from_checkpoint": True}, "ignore_data_skip"),
        ({"label_names": ["start_positions"]}, "label_names"),
        ({"tp_size": 2}, "tp_size"),
        ({"parallelism_config": {"cp_size": 2}}, "parallelism_config"),
        ({"accelerator_config": {"split_batches": True}}, "split_batches"),
        ({"accelerator_config": '{"gradient_accumulation_kwargs": {"num_steps": 4}}'}, "num_steps"),
        ({"deepspeed": {"progressive_layer_drop": {"enabled": True}}}, "progressive_layer_drop"),
        ({"deepspeed": {"curriculum_learning": {"enabled": True}}}, "curriculum_learning"),
        ({"deepspeed": {"data_efficiency": {"enabled": True}}}, "data_efficiency"),
        ({"deepspeed": {"quantize_training": {"enabled": True}}}, "quantize_training"),
        ({"deepspeed": {"tensor_parallel": {"autotp_size": 2}}}, "autotp_size"),
        ({"deepspeed": {"zero_optimization": {"stage": 2, "zenflow": {"topk_ratio": 0.1}}}}, "zenflow"),
        ({"deepspeed": {"bf16": {"enabled": True, "bf16_master_weights_and_grads": True}}}, "master_weights"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_value_that_would_train_otherwise_is_refused(job, word):
    assert word in ask(job)["error"]


def test_the_same_keys_are_listed_where_they_change_nothing():
    job = {"ignore_data_skip": True, "label_names": ["labels"], "tp_size": 1, "accelerator_config": {}}
    reply = settings(job | {"deepspeed": {"curriculum_learning": {"enabled": False}}})
    assert (reply["without_effect"], reply["unused"]) == (list(job), ["curriculum_learning"])


def test_dumped_arguments_of_transformers_4_and_5():
    script = "import transformers as t; print(t.TrainingArguments('out', use_cpu=True).to_json_string())"
    old = run(sys.executable, "-c", script, env=os.environ | {"PYTHONPATH": str(REPO / ".venv" / "transformers4")})
    for dump in (old.stdout, Seq2SeqTrainingArguments("out", use_cpu=True).to_json_string()):
        assert settings(json.loads(dump), ranks=2, steps=5)["rates"] == settings({}, steps=5)["rates"]


def losses_without_learning(tmp_path, llama, rows, **keys):
    job = {"learning_rate": 0, "logging_steps": 1, "save_strategy": "no", "num_train_epochs": 1, "device": "cpu"}
    files = {"model_name_or_path": llama, "train_file": write_rows(tmp_path / "rows.jsonl", rows)}
    return train(tmp_path / "out", **job | files | keys).steps


@pytest.mark.parametrize("ranks", [2, 3])
def test_each_ranks_own_mean(tmp_path, llama, ranks):
    rows = random_rows([(3 + 11 * row % 29, 1) for row in range(4 * ranks + 3)], LLAMA)
    keys = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "streaming": True}
    steps = losses_without_learning(tmp_path, llama, rows, **keys, num_ranks=ranks, average_tokens_across_devices=False)
    model = Oracle(llama).model
    for line, taken in zip(steps, (rows[: 4 * ranks], rows[4 * ranks :]), strict=True):
        shares = [[row for place, row in enumerate(taken) if place // 2 % ranks == rank] for rank in range(ranks)]
        means = [
            sum(summed_loss(model, row, 0) for row in share) / sum(len(row["labels"]) - 1 for row in share)
            for share in shares
            if share
        ]
        model.zero_grad()
        (loss := sum(means) / len(means)).backward()
        norm = torch.nn.utils.get_total_norm([each.grad for each in model.parameters()])
        assert (line["loss"], line["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-4)


@pytest.mark.parametrize("keys", [{"group_by_length": True}, {"train_sampling_strategy": "group_by_length"}], ids=str)
def test_grouping_by_length(tmp_path, llama, keys):
    """Of 24 rows, transformers sorts runs of 6, and moves the longest row to the front."""
    rows = random_rows([(length, 1) for length in range(3, 27)], LLAMA)
    oracle = Oracle(llama)
    lengths = {oracle.loss([row]): len(row["labels"]) for row in rows}
    steps = losses_without_learning(tmp_path, llama, rows, per_device_train_batch_size=1, **keys)
    order = [lengths[min(lengths, key=lambda loss: abs(loss - line["loss"]))] for line in steps]
    assert order[0] == 26 and sorted(order) == list(range(3, 27)) and order != sorted(order, reverse=True)
    assert all(order[first + 1 : first + 6] == sorted(order[first + 1 : first + 6])[::-1] for first in (0, 6, 12, 18))


def test_keys_that_shape_the_arrays_of_a_script(tiny):
    keys = {"model_name_or_path": tiny.folder, "device": "cpu", "predict_with_generate": True, "max_new_tokens": 20}
    assert partita.Trainer(**keys, pad_token_id=777).predict(tiny.rows).predictions[:, -1].tolist().count(777) > 0
    for key, value in {"include_for_metrics": ["inputs"], "eval_do_concat_batches": False}.items():
        partita.Trainer(**keys, **{key: value})
        with pytest.raises(partita.InputError, match=key):
            partita.Trainer(**keys, **{key: value}, compute_metrics=lambda arrays: {})


SLIPS = {
    "open quote": ('seed: 1\nsource_prefix: "summarize: \nmax_new_tokens: 3\n', 2),
    "open single quote": ("source_prefix: 'summarize: \nmax_new_tokens: 3", 1),
    "closed by a later value": ('source_prefix: "summarize: \nmax_new_tokens: 3\nrun_name: "\n', 1),
    "followed by a quoted value": ('source_prefix: "summarize: \nseed: 3\nrun_name: "a"\n', 1),
    "closed by a comment": ('source_prefix: "summarize: \n# for the 12"\nseed: 3\n', 1),
    "escaped quote": ('seed: 1\nrun_name: "C:\\"\nmax_new_tokens: 3\n', 2),
    "nested": ('deepspeed:\n  zero_optimization:\n    stage: "3\n    overlap_comm: true\n', 3),
    "open list": ("stop_strings: [a, b\nseed: 3\n", 1),
    "key in the value above": ("source_prefix: summarize\n  max_new_tokens:3\n", 2),
    "first key indented": ("  seed: 1\nmax_new_tokens: 3\n", 2),
    "keys after braces": ("{seed: 1}\nmax_new_tokens: 3\n", 2),
    "no colon": ("seed: 1\npredict_with_generate\n", 2),
    "tag": ("source_prefix: !summarize this\n", 1),
    "end of file": ("seed: 1\n\x04\nmax_new_tokens: 3\n", 2),
}


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_in_yaml_is_refused_with_its_line(tmp_path, tiny, name):
    text, line = SLIPS[name]
    (tmp_path / "job.yaml").write_text(text)
    result = run(PARTITA, "evaluate", tmp_path / "job.yaml", *flags(tiny.job | {"output_dir": tmp_path / "out"}))
    assert f"job.yaml, line {line}" in the_error(result, 2)


def test_yaml_as_programs_and_people_write_it(tmp_path, tiny):
    texts = ["it's 5\" #1: [a", "one\n\ntwo: 'x'\n", 'say "a ' * 30, "a\u00a0b\u0085", "- x {y} " * 30, "\\", "'"]
    keys = {"stop_strings": texts, "fsdp_config": {"list": [{"text": text, "next": 1} for text in texts]}}
    documents = [yaml.dump(keys, default_style=style, width=30) for style in (None, "'", '"', "|", ">")]
    documents += [yaml.dump(keys, default_flow_style=True, width=30, explicit_start=True, explicit_end=True)]
    documents += [
        json.dumps(keys, indent=0),
        "# it's\nfsdp: don't # \"\nprompt:\n  two\n  'lines\ndebug: [\na,\n]\n---\n",
    ]
    documents += ['prompt: "one\n  two: 2\n"\nfsdp: &a x\ndebug: *a\nproject: |\n  "open\n  a: [\nlang:\n- de\n']
    for text in documents:
        (tmp_path / "job.yaml").write_text(text)
        read = partita.Trainer(tmp_path / "job.yaml", model_name_or_path=tiny.folder, device="cpu").args.to_dict()
        expected = json.loads(json.dumps(next(yaml.safe_load_all(text))), parse_int=str)
        assert {key: read[key] for key in expected} == expected, text


def test_the_key_reference_is_current():
    assert (REPO / "docs" / "keys.md").read_text() == run(PARTITA, "keys").stdout


def test_every_declared_key_is_in_the_help_and_is_used():
    """Code reaches a key as job.GROUP.NAME, or as keys.NAME in a file that takes the group."""
    folder = REPO / "runtime" / "job"
    members = dict(re.findall(r"const (\w+Keys) (\w+)\{", (folder / "job.h").read_text()))
    sources = [path.read_text() for part in ("runtime", "launcher") for path in (REPO / part).rglob("*.cpp")]
    helped = set(re.findall(r"^  --(\w+)", run(PARTITA, "help", "keys").stdout, re.MULTILINE))
    headers = "".join(path.read_text() for path in (folder / "keys").glob("*.h"))
    declared = set()
    for group, body in re.findall(r"^struct (\w+) : KeyGroup \{(.*?)^\};", headers, re.MULTILINE | re.DOTALL):
        users = [text for text in sources if group in text or f".{members[group]}" in text]
        for member, name in re.findall(r'Key (\w+)\{\s*this,\s*"(\w+)', body):
            assert member == name
            if group == "GuardedKeys":
                continue
            declared.add(name)
            use = rf"\b({members[group]}|keys_?)\.{name}\b"
            in_method = re.search(
                rf"\) const \{{[^}}]*\b{name}\b", "".join([body, *(t for t in users if f"{group}::" in t)])
            )
            assert in_method or any(re.search(use, text) for text in users), f"nothing uses {name}"
    assert declared == helped
