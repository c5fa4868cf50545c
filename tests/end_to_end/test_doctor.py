"""partita doctor. The speeds that it measures are checked by benchmarks/plan_accuracy.py."""

import json
import os
import re
import sys

import jinja2
import pytest
from cluster import two_hosts
from support import MPIRUN, PARTITA, run

COLLECTIVES = ["all-gather", "reduce-scatter", "all-to-all", "exchange of activations"]
MODEL_CHECKS = ["training", "decoding on gathered weights", "decoding in place"]
# Open MPI's profiling interface lets this stand in for a link that damages large messages to rank 1.
FAULTY_LINK = """
#include <mpi.h>
int MPI_Isend(const void* values, int count, MPI_Datatype type, int to, int tag, MPI_Comm ranks, MPI_Request* request) {
  if (to == 1 && count > 20000) ((float*)values)[count / 8] += 1;
  return PMPI_Isend(values, count, type, to, tag, ranks, request);
}
"""


def doctor(*words, before=(), status=0, **environment):
    """Its report, as the lines of each section by their labels. The findings are under the key "findings"."""
    result = run(*before, PARTITA, "doctor", *words, env=os.environ | {"OMP_NUM_THREADS": "1"} | environment)
    assert result.returncode == status, result.stdout + result.stderr
    *parts, findings = result.stdout.replace("\r", "").split("\n\n")
    sections = {
        title: dict(re.split(r"  +", line.strip(), maxsplit=1) for line in lines)
        for title, *lines in map(str.splitlines, parts)
    }
    return sections | {"findings": findings}


@pytest.mark.parametrize(
    ("ranks", "before"),
    [(3, ()), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(1, ()), (2, [*MPIRUN, 2])])],
)
def test_a_healthy_host(tmp_path, device, ranks, before):
    report = doctor("--device", device, "--num_ranks", ranks, "--output_dir", tmp_path, before=before)
    host = report[f"Host {os.uname().nodename}"]
    assert host["Ranks"] == str(ranks) and int(host["Cores"]) <= len(os.sched_getaffinity(0))
    assert re.search(r"[\d.]+$", run("mpirun", "--version").stdout.splitlines()[0])[0] in host["Software"]
    assert f"jinja2 {jinja2.__version__}" in host["Packages"] and sys.version.split()[0] in host["Packages"]
    if ranks > 1:
        checked = COLLECTIVES + [f"{name} in a graph" for name in COLLECTIVES if device == "cuda"]
        assert report["Collectives among all ranks"] == dict.fromkeys(checked, "right")
    assert report["A small model, against one rank"] == dict.fromkeys(MODEL_CHECKS, "the same")
    assert "Problems: 0." in report["findings"]

    cluster = json.loads((tmp_path / "cluster.json").read_text())
    assert (cluster["device"], cluster["ranks"], "link_gb_per_second" in cluster) == (device, ranks, ranks > 1)
    planned = run(
        PARTITA, "plan", "bart-beam", "--cluster", tmp_path / "cluster.json", "--per_device_eval_batch_size", 1
    )
    assert cluster.items() <= json.loads(planned.stdout)["cluster"].items()


def test_a_link_that_damages_values_is_a_problem(tmp_path):
    (tmp_path / "link.c").write_text(FAULTY_LINK)
    assert run("mpicc", "-shared", "-fPIC", tmp_path / "link.c", "-o", tmp_path / "link.so").returncode == 0
    preload = ["-x", f"LD_PRELOAD={tmp_path / 'link.so'}", "-x", "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0"]
    report = doctor("--device", "cpu", before=[*MPIRUN, 2, *preload], status=1, PARTITA_PYTHON="/no/python")
    assert report["Collectives among all ranks"] == dict.fromkeys(COLLECTIVES, "WRONG")
    assert "Problem: the reduce-scatter among all ranks gives wrong values to rank 1;" in report["findings"]
    assert "Problem: training goes wrong: the loss of step 1" in report["findings"]
    assert re.search(r"Warning: .*/no/python.* set PARTITA_PYTHON", report["findings"])


def test_two_hosts(tmp_path):
    (tmp_path / "hostfile").write_text("worker-0 slots=2\nworker-1 slots=2\n")
    with two_hosts(tmp_path) as cluster:
        words = ["--hostfile", tmp_path / "hostfile", "--device", "cpu", "--output_dir", cluster.local / "out"]
        report = doctor(*words, before=cluster.enter)
    assert report["Host worker-0"]["Ranks"] == report["Host worker-1"]["Ranks"] == "2"
    assert report["Folders"]["working folder"].endswith("is shared by all hosts")
    assert f"Warning: the hosts do not share {cluster.local / 'out'};" in report["findings"]
    assert not any(cluster.local_of_second.iterdir())
    for where in ("among all ranks", "within each host", "between the hosts' replicas"):
        assert report[f"Collectives {where}"] == dict.fromkeys(COLLECTIVES, "right")
    assert report["A small model, against one rank"] == dict.fromkeys(MODEL_CHECKS, "the same")
    measured = json.loads((cluster.local / "out" / "cluster.json").read_text())
    assert (measured["ranks"], measured["ranks_per_host"]) == (4, 2) and "network_gb_per_second" in measured
