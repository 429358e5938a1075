"""High-degree replicated first (Petroni, Querzoni, Daudjee, Kamali and Iacoboni, CIKM 2015)."""

import numpy as np

from partitioners.protocol import Edges
from partitioners.streaming import StreamingPartitioner


class HighDegreeReplicatedFirst(StreamingPartitioner):
    """Like `Greedy`, but when an endpoint must gain a replica, prefers the one of higher degree.

    It uses exact degrees, where the paper uses the partial degrees of the stream so far.
    """

    name = "hdrf"

    def get_replication_weights(self, edges: Edges) -> np.ndarray:
        return edges.degree
