"""Running a user's script against the built Python package."""

import json
import os
import sys
import textwrap

import pytest
from support import BIN, MPIRUN, PARTITA, run

PACKAGES = BIN.parent / "python"
needs_package = pytest.mark.skipif(not PACKAGES.exists(), reason="the build has no Python module")
SCRIPT_ENVIRONMENT = os.environ | {
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": os.pathsep.join([str(PACKAGES), *filter(None, [os.environ.get("PYTHONPATH")])]),
    "PARTITA_PYTHON": sys.executable,
}
TIMED = ("_runtime", "_per_second")
PREAMBLE = """\
import json, os, sys
from pathlib import Path
{first}
import partita
given = json.loads(Path("given.json").read_text())
def answer(trainer, value):
    Path(f"answer-{{trainer.rank}}.json").write_text(json.dumps(value, default=lambda array: array.tolist()))
"""


def untimed(metrics):
    return {key: value for key, value in metrics.items() if not key.endswith(TIMED)}


def script_command(folder, body, given, ranks=1, starter="launch", first=""):
    """The script finds `given`, and may call answer(trainer, value). `first` comes before it imports partita."""
    (folder / "given.json").write_text(json.dumps(given, default=str))
    (folder / "script.py").write_text(PREAMBLE.format(first=first) + textwrap.dedent(body))
    starters = {
        "python": [sys.executable],
        "mpirun": [*MPIRUN, ranks, sys.executable],
        "launch": [PARTITA, "launch", "--num_ranks", ranks],
    }
    return [str(word) for word in (*starters[starter], "script.py")]


def try_script(folder, body, given, **options):
    return run(*script_command(folder, body, given, **options), cwd=folder, env=SCRIPT_ENVIRONMENT)


def run_script(folder, body, given, ranks=1, **options):
    """What the script answers, which must be the same on every rank."""
    result = try_script(folder, body, given, ranks=ranks, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    answers = [json.loads((folder / f"answer-{rank}.json").read_text()) for rank in range(ranks)]
    assert all(answer == answers[0] for answer in answers)
    return answers[0]
