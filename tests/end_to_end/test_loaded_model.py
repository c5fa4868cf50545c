"""A script's calls on a model that stays loaded: within its capacity, they cost only their own work."""

import pytest
from models import FAMILIES, random_rows, write_model
from script_support import needs_package, run_script
from support import zero3

pytestmark = needs_package

CALLS = """
    import shutil

    def counts():
        report = trainer.report()
        return {key: report[key] for key in ("files_read", "plans", "device_allocations", "graphs")}

    def calls(rows):
        trainer.step(rows, learning_rate=1e-3)
        return [row["token_ids"] for row in trainer.generate(rows)]

    trainer = partita.Trainer(**given["job"])
    calls(given["first"])
    before = counts()
    trainer.save_model("saved")
    if trainer.rank == 0:
        shutil.move("model", "gone")
    saved = counts()
    tokens = [row["token_ids"] for row in trainer.generate(given["second"], seed=1)]
    calls(given["second"])
    within = counts()
    calls(given["larger"])
    larger = counts()
    fresh = partita.Trainer(**given["job"] | {"model_name_or_path": "saved", "output_dir": "other"})
    alone = [row["token_ids"] for row in fresh.generate(given["second"], seed=1)]
    answer(trainer, {"before": before, "saved": saved, "within": within, "larger": larger, "same": tokens == alone})
"""


@pytest.mark.parametrize(
    ("family", "ranks", "keys"),
    [
        ("llama", 1, {}),
        ("t5", 2, {"num_beams": 2, "deepspeed": zero3(max_live_parameters=0), "decode_strategy": "gather"}),
        ("llama", 3, {"do_sample": True, "deepspeed": zero3(max_live_parameters=0)}),
    ],
)
def test_new_rows_within_the_capacity(tmp_path, device, family, ranks, keys):
    config = FAMILIES[family]
    write_model(tmp_path / "model", config)
    job = {"model_name_or_path": "model", "output_dir": "out", "do_train": True, "device": device}
    rows = {
        "first": random_rows([(30, 9), (7, 5), (22, 3), (11, 8), (16, 2)], config),
        "second": random_rows([(4, 2), (35, 11), (9, 1), (18, 6), (2, 7)], config, seed=1),
        "larger": random_rows([(290, 20)] * 7, config, seed=2),
    }
    lengths = {"min_new_tokens": 6, "max_new_tokens": 6}
    found = run_script(tmp_path, CALLS, {"job": job | lengths | keys, **rows}, ranks)

    assert found["within"] == found["saved"]
    assert found["same"]
    assert found["saved"]["files_read"] > found["before"]["files_read"] > 0
    assert found["larger"]["plans"] == found["within"]["plans"] + 2
    assert found["larger"]["device_allocations"] > found["within"]["device_allocations"]
    assert found["larger"]["files_read"] == found["within"]["files_read"]
    assert (found["within"]["graphs"] > 0) == (device == "cuda")
