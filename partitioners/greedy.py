"""PowerGraph's oblivious greedy cut (Gonzalez, Low, Gu, Bickson and Guestrin, OSDI 2012)."""

import numpy as np

from partitioners.protocol import Edges
from partitioners.streaming import StreamingPartitioner


class Greedy(StreamingPartitioner):
    """Assigns an edge to the least loaded of the partitions with the most of its endpoints."""

    name = "greedy"

    def get_replication_weights(self, edges: Edges) -> np.ndarray:
        return np.ones(len(edges.keys))
