"""Times two runs of one training step on many rows, on two CPU ranks. The second finds the first one's ids."""

import argparse
import json
import os
import re
import subprocess
import tempfile
from contextlib import suppress
from multiprocessing import Process
from pathlib import Path
from time import perf_counter, sleep

from scale import save_model, write_rows
from timing import PARTITA


def own_mib(process: int) -> float:
    """The most of any process in its tree, without the files that they map."""
    with suppress(OSError):
        found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
        children = " ".join(path.read_text() for path in Path(f"/proc/{process}/task").glob("*/children")).split()
        return max([int(found[1]) / 1024 if found else 0, *(own_mib(int(child)) for child in children)])
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--words", type=int, default=18, help="of a source")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        saver = Process(target=save_model, args=[folder / "model"])
        saver.start()
        saver.join()
        rows = write_rows(folder / "rows.jsonl", options.rows, options.words)
        keys = {"model_name_or_path": folder / "model", "train_file": rows, "max_steps": 1, "device": "cpu"}
        for run in ("first", "second"):
            flags = [f"--{key}={value}" for key, value in (keys | {"output_dir": folder / run}).items()]
            start, peak = perf_counter(), 0.0
            environment = os.environ | {"PARTITA_CACHE": str(folder / "cache")}
            job = subprocess.Popen(
                [PARTITA, "train", "--num_ranks=2", *flags], stdout=subprocess.DEVNULL, env=environment
            )
            while job.poll() is None:
                peak = max(peak, own_mib(job.pid))
                sleep(0.02)
            if job.returncode != 0:
                raise SystemExit("the job failed")
            figures = {"run": run, "seconds": round(perf_counter() - start, 1), "own_mib": round(peak)}
            sizes = {"rows_mib": rows.stat().st_size >> 20}
            sizes["cache_mib"] = sum(path.stat().st_size for path in folder.glob("cache/ids/*")) >> 20
            print(json.dumps(figures | sizes), flush=True)


if __name__ == "__main__":
    main()
