"""Degree-based hashing (Xie, Yan, Li and Zhang, NIPS 2014)."""

from dataclasses import dataclass

import numpy as np

from partitioners.hashing import hash_to_partitions, mix, reduce_range
from partitioners.protocol import Edges
from pregel_jit import kernel

# Degrees are quantized to a one-byte class: exactly up to 16, then in steps of at most 1/8.
_CLASS_DEGREES = np.array([*range(8), *((8 + i % 8) << i // 8 for i in range(248))])
_HEAVY_FRACTION = 1 / 80  # of a partition's edges


@dataclass(frozen=True, kw_only=True)
class DegreeBasedHashing:
    """Assigns an edge by the hash of its lower-degree endpoint, so mostly hubs are replicated.

    Unlike in the paper, an endpoint whose degree would unbalance a partition spreads its edges
    over several partitions. That adds few replicas, since it is on most of them already.
    """

    name = "dbh"
    stateless = True
    seed: int = 0

    def assign(self, edges: Edges, partitions: int) -> np.ndarray:
        # An entry packs degree class | tie-break | partition, so that the table fits the cache.
        table = hash_to_partitions(edges.keys, partitions, self.seed)
        table = table if partitions <= 256 else table.astype(np.uint32)
        id_bits, class_shift = (partitions - 1).bit_length(), 8 * table.itemsize - 8
        _pack_classes(edges.out_degree, edges.in_degree, edges.keys, id_bits, class_shift, table)

        heavy_degree = max(edges.edge_count / partitions * _HEAVY_FRACTION, partitions + 8)
        fanouts = np.minimum(1 + (_CLASS_DEGREES / heavy_degree) ** 2, partitions).astype(np.uint64)
        assignment = np.empty(len(edges.src), np.uint16)
        packing = id_bits, class_shift, partitions
        _assign_edges(edges.src, edges.dst, edges.keys, table, packing, fanouts, assignment)
        return assignment


@kernel
def _pack_classes(
    out_degree: np.ndarray,
    in_degree: np.ndarray,
    keys: np.ndarray,
    id_bits: int,
    class_shift: int,
    table: np.ndarray,
) -> None:
    for vertex in range(len(table)):
        degree, exponent = out_degree[vertex] + in_degree[vertex], 0
        while degree >= 16:
            degree, exponent = degree >> 1, exponent + 1
        tie_break = (np.int64(mix(np.uint64(keys[vertex]))) << id_bits) & ((1 << class_shift) - 1)
        table[vertex] |= min(8 * exponent + degree, 255) << class_shift | tie_break


@kernel
def _assign_edges(
    src: np.ndarray,
    dst: np.ndarray,
    keys: np.ndarray,
    table: np.ndarray,
    packing: tuple[int, int, int],
    fanouts: np.ndarray,
    assignment: np.ndarray,
) -> None:
    id_bits, class_shift, partitions = packing
    id_mask = (1 << id_bits) - 1
    for edge in range(len(src)):
        source, target = np.int64(table[src[edge]]), np.int64(table[dst[edge]])
        # The partition id is masked out of the comparison, or ties would favor low ids.
        owner = source if source <= target | id_mask else target
        partition = owner & id_mask
        fanout = fanouts[np.uint8(owner >> (class_shift & 31))]
        if fanout > np.uint64(1):
            edge_hash = mix(np.uint64(keys[src[edge]])) + mix(np.uint64(keys[dst[edge]]))
            partition += np.int64(reduce_range(mix(edge_hash), fanout))
            partition -= partitions * (partition >= partitions)
        assignment[edge] = partition
