"""Prints the summaries, metrics and trace report in an evaluation's output folder."""

import json
import sys
import textwrap
from pathlib import Path

SHOWN_ROWS = 5
LABELS = {"input": "text", "reference": "reference", "prediction": "summary"}


def print_figure(name: str, value: object, indent: str = "  ") -> None:
    if isinstance(value, dict) and any(isinstance(part, dict) for part in value.values()):
        print(indent + name)
        for key, part in value.items():
            print_figure(key, part, indent + "  ")
        return
    if isinstance(value, dict):
        value = ", ".join(f"{key} {part}" for key, part in value.items())
    print(f"{indent + name:<30}{round(value, 4) if isinstance(value, float) else value}")


def main(folder: Path) -> None:
    lines = (folder / "predictions.jsonl").read_bytes().splitlines()
    print(f"Summaries ({SHOWN_ROWS} of {len(lines)}; all are in {folder / 'predictions.jsonl'})")
    for row in map(json.loads, lines[:SHOWN_ROWS]):
        for key, label in LABELS.items():
            print(textwrap.fill(row[key], 110, initial_indent=f"  {label:<11}", subsequent_indent=" " * 13))
        print()
    for title, name in (("Metrics", "metrics.json"), ("Trace report", "report.json")):
        print(f"{title} ({folder / name})")
        for key, value in json.loads((folder / name).read_bytes()).items():
            print_figure(key, value)
        print()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
