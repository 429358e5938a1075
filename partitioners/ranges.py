"""Range partitioning by source id, as in Gemini (Zhu, Chen, Zheng and Ma, OSDI 2016)."""

import numpy as np

from partitioners.arrays import take_values
from partitioners.protocol import Edges


class Range:
    """Assigns each partition the out-edges of a contiguous id range.

    Edge counts are equal to within one vertex's out-degree. The cut is good where ids have
    locality, as in road networks and web crawls.
    """

    name = "range"
    stateless = True

    def assign(self, edges: Edges, partitions: int) -> np.ndarray:
        middle_edge = edges.degree_before + edges.out_degree // 2
        source_partition = middle_edge * partitions // max(edges.edge_count, 1)
        return take_values(source_partition.astype(np.uint16), edges.src)
