import shutil

import pytest
from models import FAMILIES, write_model
from safetensors.torch import load_file, save_file
from support import PARTITA, run, the_error


@pytest.mark.parametrize(
    ("name", "block", "ranks"),
    [
        pytest.param("bart", "model.decoder.layers.0", 1, marks=pytest.mark.slow),
        ("opt-350m", "model.decoder.layers.1", 2),
    ],
)
def test_verify_names_the_first_block_that_departs(tmp_path, device, name, block, ranks):
    model = write_model(tmp_path / "model", FAMILIES[name])
    command = [PARTITA, "verify", "--model_name_or_path", model, "--num_ranks", ranks, "--device", device]
    result = run(*command)
    assert result.returncode == 0, result.stderr
    assert block in result.stdout and "logits" in result.stdout

    other = shutil.copytree(model, tmp_path / "other")
    weights = load_file(other / "model.safetensors")
    weights[f"{block}.fc2.weight"] *= 1.01
    save_file(weights, other / "model.safetensors", metadata={"format": "pt"})
    assert f"{block} is the first to depart" in the_error(run(*command, "--reference_model", other), 1)


@pytest.mark.slow
def test_verify_on_a_users_rows_in_bf16(tiny):
    command = [PARTITA, "verify", "--model_name_or_path", tiny.folder, "--validation_file", tiny.job["validation_file"]]
    assert run(*command, "--bf16").returncode == 0
    assert "encoder.block.0 is the first" in the_error(run(*command, "--bf16", "--tolerance", "1e-4"), 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_passes(tmp_path, name):
    model = write_model(tmp_path, FAMILIES[name])
    result = run(PARTITA, "verify", "--model_name_or_path", model, "--device", "cpu")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "logits" in result.stdout
