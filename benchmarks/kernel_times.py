"""Shows where the time of a workload's step goes on the GPU. It needs g++, and CUPTI from the CUDA toolkit."""

import argparse
import json
import os
import re
import subprocess
import tempfile
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from timing import partita

# A kernel is of the first kind that matches its name. The last takes cuBLASLt's, whose names change with its version.
KINDS = {
    "attention": "attention|gradient_mma|query_gradient|memory_gradient|bias_gradient",
    "search": "rank_kernel|advance_kernel",
    "optimizer": "adam|add_squares",
    "other": "partita(?!.*linear_[a-z_0-9]+_kernel)",
    "products": "",
}
# A longer pause between kernels is the host's, and a shorter one is part of starting the next kernel.
LONGEST_START_NS = 10_000
# The timeline of trace.json slows the first three passes of each kind.
WARMUP_STEPS = 3


def build_tracer(folder: Path) -> Path:
    cuda = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    library = folder / "libkernel_trace.so"
    words = ["g++", "-O2", "-shared", "-fPIC", str(Path(__file__).with_name("kernel_trace.cpp")), f"-o{library}"]
    for root in (cuda, cuda / "extras" / "CUPTI"):
        words += [f"-I{root}/include", f"-L{root}/lib64", f"-Wl,-rpath,{root}/lib64"]
    subprocess.run([*words, "-lcupti"], check=True)
    return library


def trace_step(tracer: Path, workload: str) -> list[tuple[int, int, str]]:
    """The end, start and name of each kernel of a step, in the order of their ends."""
    trace = tracer.with_name("trace")
    environment = {"CUDA_INJECTION64_PATH": str(tracer), "KERNEL_TRACE": str(trace)}
    partita("bench", workload, keys={"num_ranks": 1, "warmup": WARMUP_STEPS, "steps": 1}, environment=environment)
    lines = map(str.split, trace.read_text().splitlines())
    kernels = sorted((int(end), int(start), name) for start, end, _, name in lines)
    return kernels[-(len(kernels) // (WARMUP_STEPS + 1)) :]


def milliseconds_by_kind(kernels: list[tuple[int, int, str]], kinds: dict[str, str]) -> dict[str, float]:
    """Kernels overlap, so each gets the time from the previous one's end to its own."""
    kind_of = {
        name: next(kind for kind, pattern in kinds.items() if re.search(pattern, name))
        for name in {name for *_, name in kernels}
    }
    totals: dict[str, int] = defaultdict(int)
    for (previous_end, *_), (end, start, name) in pairwise(kernels):
        idle = start - previous_end if start - previous_end > LONGEST_START_NS else 0
        totals["idle"] += idle
        totals[kind_of[name]] += end - previous_end - idle
    return {kind: round(total / 1e6, 2) for kind, total in sorted(totals.items())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tracer = build_tracer(Path(folder))
        for name in options.workloads:
            print(json.dumps({"workload": name} | milliseconds_by_kind(trace_step(tracer, name), KINDS)), flush=True)


if __name__ == "__main__":
    main()
