"""Nightly entity resolution over scored pairs of records, each keyed by (system, record).

Usage: python examples/entity_resolution.py PAIRS TODAY [YESTERDAY]

Writes the entities at three thresholds to the directory TODAY. With YESTERDAY, the directory of the
previous night, PAIRS holds only the pairs since then.
"""

import sys
from pathlib import Path

import pyarrow.compute as pc

import pregel

THRESHOLDS = (0.7, 0.8, 0.9)
MAX_PAIRS = 20  # of one record; more indicate a placeholder that would merge unrelated entities


def resolve_entities(pairs: Path, today: Path, yesterday: Path | None = None) -> None:
    today.mkdir(exist_ok=True)
    keys = {"src": ["system_l", "record_l"], "dst": ["system_r", "record_r"]}
    with pregel.load(pairs, **keys, weight="score", directed=False) as graph:
        # A hub has few pairs on a quiet night, so the first night's list stays in force.
        hubs = today.parent / "hubs.parquet"
        if yesterday is None:
            degrees = pregel.degrees(graph).select(pair_count="out_degree")
            degrees.filter(pc.field("pair_count") > MAX_PAIRS).write(hubs)
        records = graph.join_vertices(hubs).filter_vertices(pc.field("pair_count").is_null())
        for threshold in THRESHOLDS:
            name = f"entities-{threshold}.parquet"
            entities = pregel.connected_components(
                records, threshold=threshold, sizes=True, initial=yesterday and yesterday / name
            )
            entities.write(today / name)
            print(f"{threshold}: {len(entities.groups('component'))} entities")


if __name__ == "__main__":
    resolve_entities(*map(Path, sys.argv[1:]))
