"""Fills in missing vertex features by diffusing the known ones along the edges.

Run it on a graph and a Parquet table of id and `features`, a fixed-size list of 16 floats:

    python examples/feature_propagation.py EDGES FEATURES OUTPUT.parquet
"""

import sys

import numpy as np

import pregel

FEATURES = np.float32, 16


def start(vertex, run):
    vertex.is_unknown = np.isnan(vertex.features)  # a vertex that the table lacks has only NaN
    vertex.features = np.where(vertex.is_unknown, 0, vertex.features)
    return True


def apply(vertex, neighbor_sum, run):
    """Set each unknown feature to the mean of the neighbors."""
    mean = neighbor_sum / max(vertex.degree, 1)
    features = np.where(vertex.is_unknown, mean, vertex.features)
    run.totals.change = max(run.totals.change, abs(features - vertex.features).max())
    vertex.features = features
    return True


PROPAGATION = pregel.Program(
    state={"features": FEATURES, "is_unknown": (np.uint8, 16)},
    parameters={"tol": float},
    aggregators={"change": (float, "max")},
    message=FEATURES,
    direction="both",
    start=start,
    send=lambda sender, receiver, edge, run: sender.features,
    merge="sum",
    default=0,
    apply=apply,
    halt=lambda run: run.superstep > 0 and run.previous.change < run.tol,
    output=["features"],
)

if __name__ == "__main__":
    edge_path, feature_path, output_path = sys.argv[1:]
    with pregel.load(edge_path, vertices=feature_path) as graph:
        graph.run(PROPAGATION, tol=1e-4).write(output_path)
