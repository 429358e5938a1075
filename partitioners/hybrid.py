"""PowerLyra's hybrid cut (Chen, Shi, Chen and Chen, EuroSys 2015)."""

from dataclasses import dataclass

import numpy as np

from partitioners.hashing import hash_to_partitions
from partitioners.protocol import Edges
from pregel_jit import kernel


@dataclass(frozen=True, kw_only=True)
class Hybrid:
    """Hashes an edge's target, or its source if the target's in-degree exceeds `threshold`."""

    name = "hybrid"
    stateless = True
    threshold: int = 100
    seed: int = 0

    def assign(self, edges: Edges, partitions: int) -> np.ndarray:
        # An entry packs partition | is_hub in the narrowest type, so that the table fits the cache.
        table = hash_to_partitions(edges.keys, partitions, self.seed)
        is_hub = edges.in_degree > self.threshold
        table = table.astype(np.min_scalar_type(2 * partitions)) << 1 | is_hub
        assignment = np.empty(len(edges.src), np.uint16)
        _assign_edges(edges.src, edges.dst, table, assignment)
        return assignment


@kernel
def _assign_edges(
    src: np.ndarray, dst: np.ndarray, table: np.ndarray, assignment: np.ndarray
) -> None:
    for edge in range(len(src)):
        source, target = np.int64(table[src[edge]]), np.int64(table[dst[edge]])
        # A branchless select, since the branch would be mispredicted half of the time.
        assignment[edge] = (target ^ ((source ^ target) & -(target & 1))) >> 1
