"""Interrupts random calls on one graph, and checks every answer against NumPy and NetworkX.

usage: python benchmarks/interrupts.py [--interrupts 2000] [--workers 2] [--seed 0]
"""

import argparse
import faulthandler
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from state.graph_model import GraphModel

HANG_TIMEOUT_SECONDS = 120
INTERRUPTS_PER_GRAPH = 250  # the graph grows, and its oracles get slow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interrupts", type=int, default=2000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    totals: Counter[str] = Counter()
    while (remaining := options.interrupts - totals["interrupt"]) > 0:
        model = GraphModel(options.seed + totals["interrupt"], workers=options.workers)
        with model.graph:
            while model.counts["interrupt"] < min(remaining, INTERRUPTS_PER_GRAPH):
                faulthandler.dump_traceback_later(HANG_TIMEOUT_SECONDS, exit=True)
                model.run_step(interrupt_probability=0.9)
        totals += model.counts
        print(dict(totals), flush=True)


if __name__ == "__main__":
    main()
