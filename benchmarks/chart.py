"""Turns the lines of gpu.py, on standard input, into the table and the chart of docs/performance.md."""

import json
import sys
from typing import Any

from timing import REPO

# On an H100: the bytes that decoding and the optimizer must move at 3.0 TB/s, plus the other products at 798 TFLOP/s.
LIMIT_MS = {"t0-eval": 130, "gptj-beam": 257, "bart-beam": 125, "t0-train": 82, "llama-train": 92}
LIMIT_MS |= {"qwen-sft": 130, "qwen-long": 980, "qwen8b-lora": 332}

LEFT, SPAN, TOP, BAR, PITCH = 100, 520, 56, 18, 52  # in pixels
SIDES = {"partita": ("Partita", "#1b6ca8"), "peer": ("Fastest peer", "#9aa5ad")}


def table_row(run: dict[str, Any]) -> str:
    ours, peer, limit = run["partita"], run["peer"], LIMIT_MS.get(run["workload"])
    cells = [
        f"`{run['workload']}`",
        f"{ours['median_ms']:,.0f} ms",
        f"{peer['median_ms']:,.0f} ms",
        f"{peer['median_ms'] / ours['median_ms']:.1f}",
        f"{limit} ms" if limit else "",
        f"{ours['peak_gib']:.1f} GiB",
    ]
    return f"| {' | '.join(cells)} |"


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" fill="{colour}"/>'


def chart(runs: list[dict[str, Any]]) -> str:
    width, bottom = LEFT + SPAN + 60, TOP + PITCH * len(runs)
    shapes = [box(0, 0, width, bottom + 24, "white"), text(LEFT, 20, "Speed on an H100, as a share of its limit")]
    for percent in range(0, 101, 25):
        x = LEFT + SPAN * percent / 100
        shapes += [box(x, TOP - 6, 1, bottom - TOP, "#ddd"), text(x, bottom + 10, f"{percent}%", "middle")]
    for row, run in enumerate(runs):
        shapes.append(text(LEFT - 8, TOP + PITCH * row + BAR + 4, run["workload"], "end"))
    for place, (side, (label, colour)) in enumerate(SIDES.items()):
        shapes += [box(LEFT + 90 * place, 30, 12, 12, colour), text(LEFT + 90 * place + 16, 41, label)]
        for row, run in enumerate(runs):
            milliseconds, y = run[side]["median_ms"], TOP + PITCH * row + BAR * place
            length = SPAN * LIMIT_MS[run["workload"]] / milliseconds
            shapes += [
                box(LEFT, y, length, BAR - 2, colour),
                text(LEFT + length + 6, y + 13, f"{milliseconds:,.0f} ms"),
            ]
    size = f'width="{width}" height="{bottom + 24}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, *shapes, "</svg>\n"])


def main() -> None:
    runs = [json.loads(line) for line in sys.stdin]
    print(*map(table_row, runs), sep="\n")
    (REPO / "docs" / "performance.svg").write_text(chart([run for run in runs if run["workload"] in LIMIT_MS]))


if __name__ == "__main__":
    main()
