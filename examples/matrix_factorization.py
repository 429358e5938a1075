"""Factorizes ratings by gradient descent: the model of SVD++, without implicit feedback.

A rating is predicted as mean + the user's bias + the item's bias + the product of their factors.
Run it on rows of user, item and rating:

    python examples/matrix_factorization.py RATINGS OUTPUT.parquet
"""

import sys

import numpy as np

import pregel

RANK = 8
FACTORS = float, RANK


def start(vertex, run):
    """Break the symmetry of the factors, with a hash that any layout computes alike."""
    vertex.factors = (np.sin(np.arange(RANK) + RANK * vertex.number) * 1e4 % 1 - 0.5) / 2
    return True


def send_gradient(sender, receiver, edge, run):
    error = edge.weight - run.mean - sender.bias - receiver.bias - sender.factors @ receiver.factors
    return error * sender.factors, error, error**2


def take_step(vertex, gradient, run):
    factor_gradient, bias_gradient, squared_error = gradient
    rate = run.learning_rate / vertex.degree
    decay = 1 - run.learning_rate * run.regularization
    vertex.factors = decay * vertex.factors + rate * factor_gradient
    vertex.bias = decay * vertex.bias + rate * bias_gradient
    run.totals.squared_error += squared_error / 2  # both endpoints see each rating
    return True


FACTORIZATION = pregel.Program(
    state={"factors": FACTORS, "bias": float},
    parameters={"mean": float, "learning_rate": float, "regularization": float},
    aggregators={"squared_error": (float, "sum")},
    message=(FACTORS, float, float),
    direction="both",
    start=start,
    send=send_gradient,
    merge="sum",
    apply=take_step,
)


def factorize(graph, iterations=200, learning_rate=0.3, regularization=0.02):
    """Return the factors and bias of each user and item, and the mean rating."""
    mean = graph.get_edges().to_numpy("weight").mean()
    parameters = {"mean": mean, "learning_rate": learning_rate, "regularization": regularization}
    return graph.run(FACTORIZATION, supersteps=iterations, **parameters), mean


if __name__ == "__main__":
    rating_path, output_path = sys.argv[1:]
    with pregel.load(rating_path, weight=3, bipartite=True) as graph:
        model, mean = factorize(graph)
        model.write(output_path)
        error = (model.aggregates["squared_error"] / graph.edge_count) ** 0.5
        print(f"mean rating {mean:.3f}; training RMSE {error:.3f}")
