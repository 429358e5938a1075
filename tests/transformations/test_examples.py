"""Runs the scripts in examples/ on generated data."""

import random
import runpy
from pathlib import Path

import networkx as nx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pregel.runtime.ray import session

EXAMPLES = Path(__file__).parents[2] / "examples"
HUB = ("web", 0)


def test_entity_resolution_over_two_nights(tmp_path):
    rng = random.Random(0)
    records = [(system, record) for system in ("crm", "web") for record in range(1, 150)]
    nights = [
        [(*rng.sample(records, 2), rng.choice([0.6, 0.7, 0.8, 0.95])) for _ in range(pair_count)]
        + [(HUB, rng.choice(records), 1.0) for _ in range(hub_pair_count)]
        for pair_count, hub_pair_count in ((200, 40), (40, 5))
    ]
    resolve_entities = runpy.run_path(str(EXAMPLES / "entity_resolution.py"))["resolve_entities"]
    for night, pairs in enumerate(nights):
        lines = [",".join(map(str, (*left, *right, score))) for left, right, score in pairs]
        path = tmp_path / "pairs.csv"
        path.write_text("\n".join(["system_l,record_l,system_r,record_r,score", *lines]))
        resolve_entities(path, tmp_path / str(night), tmp_path / "0" if night else None)
    for threshold in (0.7, 0.8, 0.9):
        oracle, pairs = nx.Graph(), nights[0] + nights[1]
        oracle.add_nodes_from(record for pair in pairs for record in pair[:2])
        oracle.add_edges_from(pair[:2] for pair in pairs if pair[2] >= threshold)
        oracle.remove_node(HUB)
        rows = pq.read_table(tmp_path / "1" / f"entities-{threshold}.parquet").to_pylist()
        assert {
            tuple(row["id"].values()): (tuple(row["component"].values()), row["size"])
            for row in rows
        } == {v: (min(c), len(c)) for c in nx.connected_components(oracle) for v in c}


@pytest.mark.slow
def test_deduplication_keeps_one_document_of_each_group():
    ray = session.connect()
    deduplicate = runpy.run_path(str(EXAMPLES / "deduplication.py"))["deduplicate"]
    rng = random.Random(0)
    texts = [" ".join(f"w{rng.randrange(5000)}" for _ in range(100)) for _ in range(50)]
    texts += [texts[3] + " reprinted", texts[3].upper(), "update: " + texts[20]]
    documents = ray.data.from_arrow(pa.table({"id": range(len(texts)), "text": texts}))
    rows = sorted(deduplicate(documents).take_all(), key=lambda row: row["id"])
    copies = {3: 3, 20: 2}
    assert rows == [{"id": i, "copies": copies.get(i, 1), "text": texts[i]} for i in range(50)]
