"""Runs on the workers: turns vectors of ranks into columns, or into each set's top rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pregel.algorithms.batching import split_distributions
from pregel.io.arrays import to_arrow_array
from pregel.layout.ids import build_table
from pregel.worker.graph_shard import GraphShard
from pregel.worker.result_tables import Arrays


def split_ranks(names: Sequence[str], shard: GraphShard, arrays: Arrays) -> Arrays:
    """A collective that returns a column of ranks for each name, scaled to sum to 1."""
    # Momentum can overshoot a rank that is below the tolerance, and make it negative.
    ranks = split_distributions(shard.context, arrays["rank"], len(names))
    return dict(zip(names, ranks, strict=True))


def select_top(names: Sequence[str], count: int, shard: GraphShard, arrays: Arrays) -> pa.Table:
    """A collective that returns the `count` highest ranks of each set, on every worker."""
    communicator, vertices = shard.context.communicator, shard.vertices

    def find_top_rows(ranks: np.ndarray) -> np.ndarray:
        """Return the rows in order. Equal ranks keep their order, which is that of their ids."""
        threshold = np.partition(ranks, -count)[-count] if count < len(ranks) else 0
        rows = np.flatnonzero(ranks >= threshold if threshold else ranks)
        return rows[np.argsort(-ranks[rows], kind="stable")[:count]]

    def select_candidates(ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = find_top_rows(ranks)
        return rows + vertices.first_index, ranks[rows]

    local = shard.context.thread_pool.map(
        select_candidates, split_ranks(names, shard, arrays).values()
    )
    selected = []
    for candidates in zip(*communicator.all_gather(local), strict=True):
        indices, ranks = map(np.concatenate, zip(*candidates, strict=True))
        rows = find_top_rows(ranks)
        selected.append((indices[rows], ranks[rows]))
    indices, ranks = map(np.concatenate, zip(*selected, strict=True))
    set_indices = np.repeat(np.arange(len(names)), [len(rows) for rows, _ in selected])
    return build_table(
        {"seed_set": pa.array(names, pa.large_string()).take(to_arrow_array(set_indices))}
        | vertices.format_id_columns("id", vertices.gather_ids(communicator, indices))
        | {"pagerank": to_arrow_array(ranks)}
    )


def get_local_rows(table: pa.Table, shard: GraphShard) -> pa.Table:
    return table.schema.empty_table() if shard.context.communicator.rank else table
