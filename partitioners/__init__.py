"""Vertex-cut partitioners, which assign a partition id to each edge of an edge list."""

from partitioners.assignment import assign, assign_shares
from partitioners.dbh import DegreeBasedHashing
from partitioners.errors import PartitionerError, PartitionerMemoryError
from partitioners.greedy import Greedy
from partitioners.hashing import hash_bytes
from partitioners.hdrf import HighDegreeReplicatedFirst
from partitioners.hybrid import Hybrid
from partitioners.metrics import Cut, measure
from partitioners.ne import NeighbourExpansion
from partitioners.protocol import (
    MAX_PARTITIONS,
    Cooperative,
    Edges,
    Partitioner,
    Team,
    is_stateless,
)
from partitioners.registry import PartitionerLike, get_built_in, names, resolve
from partitioners.rule import choose_by_rule, degree_shape

__all__ = [
    "MAX_PARTITIONS",
    "Cooperative",
    "Cut",
    "DegreeBasedHashing",
    "Edges",
    "Greedy",
    "HighDegreeReplicatedFirst",
    "Hybrid",
    "NeighbourExpansion",
    "Partitioner",
    "PartitionerError",
    "PartitionerLike",
    "PartitionerMemoryError",
    "Team",
    "assign",
    "assign_shares",
    "choose_by_rule",
    "degree_shape",
    "get_built_in",
    "hash_bytes",
    "is_stateless",
    "measure",
    "names",
    "resolve",
]
