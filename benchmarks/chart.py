"""Draws docs/speed.svg from the table in docs/speed.md."""

import math
from dataclasses import dataclass
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
COLOURS = {"GPU": "#1f6fb2", "CPU": "#d9822b"}
TICKS = (0.5, 1, 2, 4, 8, 16)
LEFT, OCTAVE, TOP, ROW = 260, 85, 50, 18


@dataclass(frozen=True)
class Result:
    workload: str
    device: str
    speedup: float


def read_results() -> list[Result]:
    lines = (DOCS / "speed.md").read_text().splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    column = next(row.index("Speed-up") for row in rows if "Speed-up" in row)
    return [
        Result(row[0], row[1], float(row[column].strip("*")))
        for row in rows
        if len(row) > column and row[1] in COLOURS
    ]


def place(speedup: float) -> float:
    return LEFT + OCTAVE * math.log2(speedup / TICKS[0])


def text(x: float, y: float, words: str, anchor: str, colour: str = "#222") -> str:
    return (
        f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'
    )


def draw(results: list[Result]) -> str:
    workloads = list(dict.fromkeys(result.workload for result in results))
    bottom = TOP + ROW * len(workloads)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{place(2 * TICKS[-1]):.0f}" '
        f'height="{bottom}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT - 12, 16, "Times as fast as the peer", "end"),
    ]
    for i, (device, colour) in enumerate(COLOURS.items()):
        parts.append(text(LEFT + 60 * i, 16, f"● {device}", "start", colour))
    for tick in TICKS:
        stroke = "#222" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{place(tick):.0f} {TOP - 10}V{bottom}" stroke="{stroke}"/>')
        parts.append(text(place(tick), TOP - 14, str(tick), "middle"))
    for i, workload in enumerate(workloads):
        parts.append(text(LEFT - 12, TOP + ROW * i + 4, workload, "end"))
    for result in results:
        x, y = place(result.speedup), TOP + ROW * workloads.index(result.workload)
        parts.append(f'<circle cx="{x:.1f}" cy="{y}" r="4" fill="{COLOURS[result.device]}"/>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw(read_results()))
