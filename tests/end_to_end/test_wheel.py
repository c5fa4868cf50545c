"""The wheel of scripts/wheel, in a Debian root that has only Python: no compiler, no MPI and no CUDA."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import REPO, read_rows, run, zero3

pytestmark = pytest.mark.slow

SCRIPT = "import partita; print(partita.Trainer('job.json', output_dir='script').evaluate())"


@pytest.fixture(scope="module")
def wheel():
    wheels = sorted((REPO / "dist").glob("partita-*-abi3-manylinux*.whl"))
    if not wheels:
        pytest.skip("scripts/wheel has not been run")
    return wheels[-1]


@pytest.fixture(scope="module")
def root(tmp_path_factory, wheel):
    """Debian 13, whose Python is later than the one that built the wheel. All that pip needs is in /wheels."""
    if os.geteuid() != 0 or not shutil.which("debootstrap"):
        pytest.skip("a Debian root needs debootstrap, and the root user")
    folder = tmp_path_factory.mktemp("root")
    result = run("debootstrap", "--variant=minbase", "--include=python3,python3-venv", "trixie", folder)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(17, 42)]
    options = ["--python-version=3.13", "--only-binary=:all:", *platforms, "--dest", folder / "wheels"]
    result = run(sys.executable, "-m", "pip", "download", *options, wheel)
    assert result.returncode == 0, result.stderr
    return folder


def inside(root, command):
    mounts = " && ".join(f"mount --rbind /{name} {root}/{name}" for name in ("proc", "dev", "sys"))
    enter = f'{mounts} && exec chroot {root} env -i HOME=/root PATH=/usr/bin:/bin sh -ec "$0"'
    result = run("unshare", "--mount", "sh", "-c", enter, command)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_it_installs_and_runs_on_two_ranks(root, tiny):
    assert not any(root.glob("usr/bin/*cc")) and not any(root.glob("usr/lib/*/libmpi*"))
    shutil.copytree(tiny.folder, root / "job" / "model")
    job = tiny.job | {"model_name_or_path": "model", "validation_file": "model/rows.jsonl", "deepspeed": zero3()}
    (root / "job" / "job.json").write_text(json.dumps(job))
    (root / "job" / "script.py").write_text(SCRIPT)
    inside(root, "python3 -m venv /env && /env/bin/pip install --no-index --find-links /wheels partita")
    # The environment is not activated, so the command must find its mpirun and its Python by itself.
    inside(root, "cd /job && /env/bin/partita evaluate job.json --num_ranks 2 --output_dir command")
    inside(root, "cd /job && /env/bin/partita launch --num_ranks 3 script.py")
    inside(root, "cd /job && /env/bin/partita train job.json --train_file model/rows.jsonl --num_ranks 2 --max_steps 2")
    for name in ("command", "script"):
        rows = read_rows(Path(root, "job", name, "predictions.jsonl"))
        assert [row["token_ids"] for row in rows] == tiny.expected.tokens
    report = inside(root, "/env/bin/partita doctor --num_ranks 2")
    assert "Open MPI v5" in report and "Python 3.13" in report and "jinja2" in report and "Problems: 0." in report
