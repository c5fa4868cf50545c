"""Job files, DeepSpeed configs, data and model folders: as people write them, and broken."""

import json
import shutil

import pytest
from models import TINY
from oracle import assert_matches
from support import (
    DEMO_ROWS,
    PARTITA,
    REAL_CONFIGS,
    T5,
    evaluate,
    flags,
    model_folder,
    run,
    the_error,
    with_usable_disk,
    zero3,
)


@pytest.fixture
def refusal(tmp_path, tiny):
    def message(*words, **keys):
        result = run(PARTITA, "evaluate", *words, *flags(tiny.job | {"output_dir": tmp_path / "out"} | keys))
        assert result.stdout == ""
        assert result.stderr.count("\n") == 1
        assert not (tmp_path / "out").exists()
        return the_error(result, 2)

    return message


@pytest.fixture
def model(tmp_path, tiny):
    return shutil.copytree(tiny.folder, tmp_path / "model")


def test_yaml_job_and_config_with_a_flag_on_top(tmp_path, tiny):
    (tmp_path / "zero.yml").write_text(
        "zero_optimization:\n  stage: 3\n  stage3_max_live_parameters: 6e4\n"
        "  stage3_prefetch_bucket_size: auto\n  stage3_param_persistence_threshold: auto\n"
    )
    keys = tiny.job | {"deepspeed": tmp_path / "zero.yml", "num_gpus": 2, "max_new_tokens": 3, "learning_rate": 1}
    text = "\ufeff# A job\r\n" + "".join(f"{key}: {value}\r\n" for key, value in keys.items())
    (tmp_path / "job.yaml").write_text(text, encoding="utf-8")
    outputs = evaluate(tmp_path, tmp_path / "job.yaml", max_new_tokens=20)
    assert_matches(outputs, tiny.expected)
    assert 0 < outputs.report["peak_live_parameter_bytes"] <= 4 * 6e4
    assert sum("no effect here: learning_rate" in note for note in outputs.notes) == 1


def test_json_job_with_an_inline_config_and_a_secret(tmp_path, tiny):
    keys = tiny.job | {"deepspeed": zero3(), "token": "hf_do_not_show"}
    (tmp_path / "job.json").write_text(json.dumps(keys, default=str))
    outputs = evaluate(tmp_path / "out", tmp_path / "job.json")
    assert_matches(outputs, tiny.expected)
    written = [path.read_text() for path in (tmp_path / "out").iterdir()]
    assert len(written) == 6
    assert "hf_do_not_show" not in "".join([outputs.stdout, outputs.stderr, *written])


def test_data_saved_on_windows(tmp_path, tiny):
    text = "\ufeff" + "\r\n\r\n".join(json.dumps(row) for row in tiny.rows)
    (tmp_path / "rows.json").write_text(text, encoding="utf-8")
    assert_matches(evaluate(tmp_path, **tiny.job | {"validation_file": tmp_path / "rows.json"}), tiny.expected)


@pytest.mark.parametrize("path", REAL_CONFIGS, ids=lambda path: path.stem)
def test_real_deepspeed_configs(tmp_path, tiny, path):
    config = json.loads(path.read_text())
    outputs = evaluate(tmp_path, **tiny.job, deepspeed=with_usable_disk(path, tmp_path), num_ranks=2)
    assert outputs.metrics["eval_loss"] == pytest.approx(tiny.expected.loss, rel=1e-2)
    enabled = [name for name in ("bf16", "fp16") if config.get(name, {}).get("enabled") is True]
    assert [outputs.report["dtype"]] == (enabled or ["fp32"])


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"validation_file": "absent.jsonl"}, ["absent.jsonl", "No such file"]),
        ({"validation_file": None}, ["validation_file is missing"]),
        ({"deepspeed": "absent.json"}, ["absent.json"]),
        ({"model_name_or_path": "./absent"}, ["./absent"]),
        ({"max_new_token": 5}, ["max_new_token", "max_new_tokens"]),
        ({"per_device_eval_batch_size": "many"}, ["per_device_eval_batch_size", "many"]),
        ({"max_new_tokens": 10**9}, ["max_new_tokens", "32768"]),
        ({"deepspeed": zero3(max_life_parameters=1)}, ["stage3_max_life_parameters", "stage3_max_live_parameters"]),
        ({"validation_file": DEMO_ROWS}, ["tokenizer_name"]),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_bad_keys(refusal, keys, words, ranks):
    message = refusal(**keys, num_ranks=ranks)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"text": "a", "summary": "b', ["not valid JSON"]),
        (b'{"text": "caf\xe9", "summary": "b"}', ["UTF-8"]),
        (b"text,summary", ["JSON Lines"]),
        (b'{"text": "a", "headline": "b"}', ['"summary"', "headline"]),
        (b'{"text": "a", "summary": null}', ["summary is null"]),
        (b'{"input_ids": [5, 40000], "labels": [1]}', ["input_ids", "40000"]),
        (b'{"input_ids": [], "labels": [1]}', ["no tokens"]),
        (b'{"input_ids": [5]}', ["labels"]),
    ],
)
def test_a_broken_line(tmp_path, refusal, line, words):
    (tmp_path / "rows.jsonl").write_bytes(b'{"text": "a", "summary": "b"}\n\n' + line + b"\n")
    message = refusal(model_name_or_path=model_folder(T5), validation_file=tmp_path / "rows.jsonl")
    assert all(word in message for word in ["rows.jsonl, line 3", *words]), message


def test_a_wrong_column(refusal):
    message = refusal(model_name_or_path=model_folder(T5), validation_file=DEMO_ROWS, text_column="article")
    assert all(word in message for word in ['"article"', "text_column", "text, summary"]), message


def test_a_broken_job_file(tmp_path, refusal):
    assert "job.yaml" in refusal(tmp_path / "job.yaml")
    (tmp_path / "job.yaml").write_text("bf16: true\nsource_prefix: summarize: this\n")
    assert "job.yaml, line 2" in refusal(tmp_path / "job.yaml")


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"model_type": "mamba"}, "mamba"),
        ({"feed_forward_proj": "gated-mish"}, "mish"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"d_ff": 72}, "wi_0.weight has shape [71,44]"),
        ({"num_layers": 4}, "encoder.block.3"),
        ({"guidance_scale": 2}, "guidance_scale"),
    ],
)
def test_an_unsupported_model(refusal, model, changes, word):
    (model / "config.json").write_text(json.dumps(TINY | changes))
    assert word in refusal(model_name_or_path=model)


def test_damaged_weights(refusal, model):
    weights = model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-10])
    assert "incomplete" in refusal(model_name_or_path=model)
    weights.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS" in refusal(model_name_or_path=model)
    weights.unlink()
    assert "model.safetensors" in refusal(model_name_or_path=model)
