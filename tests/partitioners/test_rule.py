import numpy as np
import pytest

from partitioners import choose_by_rule, degree_shape


def get_degree_histogram(edges):
    return np.unique(edges.degree, return_counts=True)


@pytest.mark.parametrize(
    ("graph", "expected"), [("roads-NY", "low-degree"), ("ego-twitter", "heavy-tailed")]
)
def test_classifies_public_graphs(load_public_graph, graph, expected):
    assert degree_shape(*get_degree_histogram(load_public_graph(graph))) == expected


def test_pagerank_gets_the_published_recommendation(grid_graph, power_law_graph):
    empty, grid, skewed = ([], []), *map(get_degree_histogram, (grid_graph, power_law_graph))
    choices = [choose_by_rule(*h, 4, one_way=True, long_job=False) for h in (empty, grid, skewed)]
    assert choices == ["greedy", "greedy", "hybrid"]
