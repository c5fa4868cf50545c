"""Seeing a run: report.html, trace.json, NVTX ranges and TensorBoard's events."""

import json
import os
import re
import shutil
from collections import defaultdict
from html.parser import HTMLParser
from itertools import pairwise

import pytest
from models import TINY, write_model
from rouge_score.rouge_scorer import RougeScorer
from script_support import needs_package, run_script
from support import BIN, DEMO_ROWS, FLAN, PARTITA, evaluate, flags, model_folder, read_rows, run, write_rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_support import split, train

PASSES = ["train: forward and backward", "generate: prefill", "generate: decode step", "forward: score"]
MARKUP = [
    "<script>document.title = 'run'</script>",
    '</div></td></table><img src="x" onerror="document.title = 1">',
    "&amp; &lt; <!-- \"quoted\" 'too' {0} 😀",
]


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def shown_rows(folder):
    return list(map(int, re.findall(r"<tr><td>(\d+)</td>", (folder / "report.html").read_text(encoding="utf-8"))))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny, tiny_training, device):
    """Two ranks that gather every unit as they need it."""
    keys = {"eval_strategy": "steps", "eval_steps": 5, "decode_strategy": "gather", "report_to": "tensorboard"}
    job = tiny.job | tiny_training[1] | split(2, max_live_parameters=40_000) | keys | {"device": device}
    return train(tmp_path_factory.mktemp("trained"), **job)


@pytest.fixture(scope="module")
def with_markup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("markup")
    rows = [{"text": text, "summary": [text, "another"]} for text in MARKUP] + [
        {"text": "é" * 3000, "summary": "x"}
    ] * 200
    model = write_model(folder / "<b>model", TINY | {"vocab_size": 32100})
    keys = {"model_name_or_path": model, "tokenizer_name": model_folder(FLAN), "max_source_length": 8, "device": "cpu"}
    rows = write_rows(folder / "rows.jsonl", rows)
    return folder, evaluate(folder, **keys, validation_file=rows, predict_with_generate=True, max_new_tokens=2)


def test_the_page_draws_the_run(trained):
    page = Page(trained.folder)
    figures = [each["aria-label"] for each in page.all("svg")]
    assert figures[0] == "loss" and "eval_loss" not in figures and sorted(figures[-4:]) == sorted(PASSES)
    assert figures.index("eval_gen_len") < figures.index("grad_norm")
    # Both losses are on one scale.
    heights = [float(point.split(",")[1]) for line in page.all("polyline")[:2] for point in line["points"].split()]
    losses = trained.logged("loss") + trained.logged("eval_loss")
    expected = [10 + 240 * (max(losses) - loss) / (max(losses) - min(losses)) for loss in losses]
    assert heights == pytest.approx(expected, abs=0.06)
    assert page.texts[page.texts.index("training.max_steps") + 1] == "10"
    assert not any(meta.get("http-equiv") == "refresh" for meta in page.all("meta"))
    assert {each["class"] for each in page.all("rect")} == {"compute", "gathers"}
    assert f"{trained.metrics['eval_loss']:.6g}" in page.texts

    memory = {kind: places["device"] for kind, places in trained.report["memory_bytes"].items()}
    assert memory.pop("reference_weights") == 0
    assert all(kind.replace("_", " ") in page.texts and size > 0 for kind, size in memory.items())
    # Adam keeps two fp32 values for each weight, and the shards are padded.
    assert 2 * trained.report["shard_bytes"] * 0.9 < memory["optimizer"] < 2 * memory["weights"] * 1.1


def test_the_worst_predictions_come_first(tmp_path):
    keys = {"model_name_or_path": model_folder(FLAN), "validation_file": DEMO_ROWS, "max_eval_samples": 6}
    outputs = evaluate(tmp_path, **keys, predict_with_generate=True, max_new_tokens=12, device="cpu")
    scorer = RougeScorer(["rougeL"], use_stemmer=True)
    scores = [scorer.score(row["reference"], row["prediction"])["rougeL"].fmeasure for row in outputs.predictions]
    assert shown_rows(tmp_path) == sorted(range(6), key=scores.__getitem__) != list(range(6))


def test_without_predictions_the_rows_of_highest_loss_are_shown(tmp_path, tiny):
    evaluate(tmp_path, **tiny.job | {"predict_with_generate": False, "logprobs": True})
    means = [sum(row["logprobs"]) / len(row["logprobs"]) for row in read_rows(tmp_path / "scores.jsonl")]
    assert shown_rows(tmp_path) == sorted(range(len(means)), key=means.__getitem__)


@needs_package
def test_the_page_is_written_while_training_runs_and_counts_offload(tmp_path, tiny_training):
    body = """
        class Copy(partita.TrainerCallback):
            def on_step_end(self, args, state, control, **kwargs):
                if state.global_step == 2 and state.is_world_process_zero:
                    assert not Path("out/metrics.json").exists()
                    Path("report.html").write_bytes(Path("out/report.html").read_bytes())
        trainer = partita.Trainer(**given, output_dir="out", callbacks=[Copy()])
        trainer.train()
        answer(trainer, trainer.report()["memory_bytes"])
    """
    offload = {"deepspeed": {"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}}}}
    memory = run_script(tmp_path, body, tiny_training[1] | offload, ranks=2)
    page = Page(tmp_path)
    assert "2 ranks on CPU, in fp32. Training had reached step 1 of 10 when this page was written." in page.texts
    assert {"http-equiv": "refresh", "content": "30"} in page.all("meta")
    widths = [float(bar["style"][6:-1]) for bar in page.all("div") if bar.get("class") == "bar host"]
    totals = [(sum(kind.values()), kind["host"]) for kind in memory.values() if any(kind.values())]
    assert widths == pytest.approx([100 * host / max(totals)[0] for _, host in totals], abs=0.06) and any(widths)


def test_users_text_stays_text(with_markup):
    page = Page(with_markup[0])
    assert not any(tag in ("script", "img", "link") or {"src", "href"} & set(more) for tag, more in page.tags)
    assert all(text in page.texts and f"{text}\n\nanother" in page.texts for text in MARKUP)
    assert str(with_markup[0] / "<b>model") in page.texts
    assert "é" * 2000 + "…" in page.texts
    assert any(text.startswith("The worst 200 of 203 rows") for text in page.texts)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 390])
def test_the_page_in_a_browser(with_markup, trained, width):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": width, "height": 800})
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        addresses = [(folder / "report.html").as_uri() for folder in (trained.folder, with_markup[0])]
        for address in addresses:
            page.goto(address)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert all(chart.bounding_box()["height"] > 40 for chart in page.locator("svg").all())
        assert page.title().startswith("Partita: ")
        assert page.locator(".predictions td:nth-child(2)").all_inner_texts()[:3] == MARKUP
        assert (requests, complaints) == (addresses, [])


def test_the_trace_has_each_ranks_first_passes_in_order(trained):
    events = json.loads((trained.folder / "trace.json").read_text())["traceEvents"]
    names = {(event["pid"], event.get("tid")): event["args"]["name"] for event in events if event["ph"] == "M"}
    lanes = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            lanes[names[event["pid"], None], names[event["pid"], event["tid"]]].append(event)
    assert set(lanes) == {(f"rank {rank}", lane) for rank in (0, 1) for lane in ("passes", "compute", "gathers")}
    for spans in lanes.values():
        assert all(one["ts"] >= 0 and one["ts"] + one["dur"] <= other["ts"] for one, other in pairwise(spans))
    assert sorted(span["name"] for span in lanes["rank 1", "passes"]) == sorted(PASSES * 3)
    # The first unit cannot run before it has come.
    use = lanes["rank 0", "compute"][0]
    gather = next(span for span in lanes["rank 0", "gathers"] if span["name"] == use["name"])
    assert gather["ts"] + gather["dur"] <= use["ts"] + 1


@pytest.mark.skipif(not (BIN / "libnvtx_probe.so").exists(), reason="the build has no CUDA toolkit")
def test_a_profiler_gets_nested_ranges(tmp_path, tiny):
    keys = tiny.job | {"deepspeed": {"zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}}}}
    environment = os.environ | {"NVTX_INJECTION64_PATH": str(BIN / "libnvtx_probe.so")}
    result = run(PARTITA, "evaluate", *flags(keys | {"output_dir": tmp_path}), env=environment)
    ranges = [line.split(" ", 2)[1:] for line in result.stderr.splitlines() if line.startswith("range ")]
    assert {name for depth, name in ranges if depth == "0" and not name.startswith("gather ")} == set(PASSES[1:])
    assert ["1", "encoder.block.0"] in ranges and {depth for depth, _ in ranges} == {"0", "1"}


def test_tensorboard_reads_the_log(trained):
    (folder,) = (trained.folder / "runs").iterdir()
    events = EventAccumulator(str(folder)).Reload()
    for tag, key in {"train/loss": "loss", "train/learning_rate": "learning_rate", "eval/loss": "eval_loss"}.items():
        expected = [(line["step"], pytest.approx(line[key])) for line in trained.log if key in line]
        assert [(event.step, event.value) for event in events.Scalars(tag)] == expected


def test_other_trackers_are_named(tmp_path, tiny):
    outputs = evaluate(tmp_path, **tiny.job, report_to=["comet_ml", "TensorBoard"], logging_dir=tmp_path / "events")
    assert len(outputs.notes) == 1 and outputs.notes[0].endswith("no effect here: comet_ml")
    (event,) = EventAccumulator(str(tmp_path / "events")).Reload().Scalars("eval/loss")
    assert event.value == pytest.approx(outputs.metrics["eval_loss"])
    assert evaluate(tmp_path, **tiny.job, report_to="comet_ml").notes[0].endswith("no effect here: report_to")
    assert not (tmp_path / "runs").exists()
