"""Draws docs/speed.png from the first table of docs/benchmarks.md."""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    table = re.search(r"(^\|.*\n)+", (DOCS / "benchmarks.md").read_text(), re.MULTILINE)
    rows = [line.strip("| ").split(" | ") for line in table[0].splitlines()[2:]]
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes, positions = figure.subplots(), np.arange(len(rows))
    for offset, column, label in ((-0.2, 3, "in process"), (0.2, 2, "two Ray actors")):
        ratios = [float(re.search(r"\(([\d.]+)x\)", row[column])[1]) for row in rows]
        axes.bar_label(
            axes.barh(positions + offset, ratios, 0.4, label=label), fmt="%gx", padding=3
        )
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(positions, [f"{row[0]}\nagainst {row[1].rpartition(',')[0]}" for row in rows])
    axes.set_xlabel("the fastest peer's time over ours, on 67 million edges and 2 cores")
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(DOCS / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
