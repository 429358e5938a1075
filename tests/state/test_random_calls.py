"""No sequence of runs, changes, failures, interrupts and threads gives a wrong answer or hangs."""

import pytest
from state.graph_model import GraphModel


@pytest.mark.slow
def test_graph_matches_its_model_after_every_step(workers):
    model = GraphModel(seed=13, workers=workers)
    with model.graph:
        while model.counts["interrupt"] < 10 or len(model.counts) < 7:
            model.run_step(interrupt_probability=0.5)
        assert model.graph.edge_count == len(model.edges) > 91
