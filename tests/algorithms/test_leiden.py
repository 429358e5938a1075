"""Leiden communities and modularity, against NetworkX and igraph."""

import random

import igraph
import networkx as nx
import numpy as np
import pytest

import pregel
from pregel.algorithms.leiden import levels


def load_graph(oracle, **options):
    edges = np.array([(src, dst, weight) for src, dst, weight in oracle.edges(data="weight")])
    columns = {
        "src": edges[:, 0].astype(int),
        "dst": edges[:, 1].astype(int),
        "weight": edges[:, 2],
    }
    return pregel.load(columns, vertices=np.array(oracle), directed=oracle.is_directed(), **options)


def build_multigraph(seed, directed):
    """Return a sparse graph with self-loops, parallel edges, zero weights and isolated vertices."""
    generator = np.random.default_rng(seed)
    oracle = nx.empty_graph(200, nx.MultiDiGraph if directed else nx.MultiGraph)
    sources = generator.integers(180, size=500)
    targets = (sources + generator.geometric(0.2, 500) - 1) % 180
    weights = generator.random(500) * (generator.random(500) > 0.1)
    oracle.add_weighted_edges_from(zip(sources.tolist(), targets.tolist(), weights, strict=True))
    return oracle


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("resolution", [0.3, 1, 8])
def test_communities_are_connected_and_as_good_as_louvain(directed, resolution):
    oracle = build_multigraph(0, directed)
    with load_graph(oracle) as graph:
        result = pregel.leiden(graph, resolution=resolution)
        modularity = pregel.modularity(graph, result, resolution=resolution)
    groups = nx.utils.groups(result.to_dict())
    for label, members in groups.items():
        assert label == min(members)
        assert nx.is_connected(oracle.subgraph(members).to_undirected())
    assert modularity == pytest.approx(
        nx.community.modularity(oracle, groups.values(), resolution=resolution)
    )
    louvain = nx.community.louvain_communities(oracle, resolution=resolution, seed=0)
    assert modularity > nx.community.modularity(oracle, louvain, resolution=resolution) - 0.005


def test_karate_club_reaches_the_known_optimum():
    with load_graph(nx.karate_club_graph()) as graph:
        result = pregel.leiden(graph, weighted=False, iterations=4)
        # Brandes et al., On Modularity Clustering, 2008
        assert pregel.modularity(graph, result, weighted=False) == pytest.approx(0.4198, abs=1e-4)


@pytest.mark.parametrize(("weighted", "seed"), [(True, 3), (False, 170)])
def test_constant_potts_model_scores_above_the_optima_that_networkx_expects(weighted, seed):
    oracle, options = nx.karate_club_graph(), {"weight": "weight" if weighted else None}
    with load_graph(oracle) as graph:
        result = pregel.leiden(graph, objective="cpm", resolution=0.2, weighted=weighted)
    ours, theirs = (
        nx.community.constant_potts_model(oracle, communities, resolution=0.2, **options)
        for communities in (
            list(nx.utils.groups(result.to_dict()).values()),
            nx.community.leiden_communities(oracle, resolution=0.2, seed=seed, **options),
        )
    )
    assert ours > theirs


def test_constant_potts_model_has_no_resolution_limit():
    oracle = nx.ring_of_cliques(60, 4)
    with pregel.load(list(oracle.edges), directed=False) as graph:
        cliques = pregel.leiden(graph, objective="cpm", resolution=0.5).to_dict()
        assert cliques == {vertex: vertex // 4 * 4 for vertex in oracle}
        assert len(set(pregel.leiden(graph).to_dict().values())) < 60


@pytest.mark.slow
def test_result_depends_only_on_the_seed():
    generator = np.random.default_rng(0)
    edge_count = levels._MAX_REPLICATED_EDGES  # so that the first two levels are distributed
    src = generator.integers(40_000, size=edge_count)
    dst = (src + generator.zipf(1.1, edge_count) % 40_000) % 40_000
    edges = {"src": src, "dst": dst, "weight": generator.random(edge_count)}
    order = generator.permutation(edge_count)
    with pregel.load(edges, threads=1) as graph:
        expected = pregel.leiden(graph, seed=3).to_arrow()
        assert not pregel.leiden(graph, seed=4).to_arrow().equals(expected)
    for options in ({"threads": 2}, {"workers": 2}):
        with pregel.load(
            {name: column[order] for name, column in edges.items()}, **options
        ) as graph:
            graph.repartition("2d", 4)
            assert pregel.leiden(graph, seed=3).to_arrow().equals(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["facebook_combined.txt.gz", "wiki-Vote.txt.gz"])
def test_modularity_is_close_to_that_of_igraph(shared, name):
    with pregel.load(shared / "graphs" / name, directed=False, simplify=True) as graph:
        scores = [pregel.modularity(graph, pregel.leiden(graph, seed=seed)) for seed in range(20)]
        edges = graph.get_edges()
        oracle = igraph.Graph(np.stack([edges.to_numpy("src"), edges.to_numpy("dst")], 1).tolist())
    random.seed(0)
    expected = [oracle.community_leiden("modularity").modularity for _ in scores]
    assert np.mean(scores) > 0.995 * np.mean(expected)  # single runs vary by 1%


def test_modularity_of_any_labeling():
    oracle = build_multigraph(1, directed=True)
    labels = {vertex: f"group {vertex // 30}" for vertex in oracle}
    expected = nx.community.modularity(oracle, nx.utils.groups(labels).values(), weight=None)
    with load_graph(oracle) as graph:
        assert pregel.modularity(graph, labels, weighted=False) == pytest.approx(expected)
        labeled = graph.join_vertices({"id": list(labels), "group": list(labels.values())})
        assert pregel.modularity(labeled, "group", weighted=False) == pytest.approx(expected)
        with pytest.raises(pregel.InputError, match="vertex 1;"):
            pregel.modularity(graph, {0: 0})


def test_modularity_at_the_limits_of_ids_and_weights():
    src, dst = np.array([[1, 2**63], [2, 2**63 + 1]], np.uint64)
    labels = {1: "a", 2: "a", 2**63: "b", 2**63 + 1: "b"}
    with pregel.load({"src": src, "dst": dst, "weight": [1e308] * 2}) as graph:
        assert pregel.modularity(graph, labels, weighted=False) == 0.5
        with pytest.raises(pregel.InputError, match="rescale"):
            pregel.modularity(graph, labels)


def test_graph_without_edges():
    with pregel.load({"src": np.empty(0, int), "dst": np.empty(0, int)}, vertices=[4, 5]) as graph:
        result = pregel.leiden(graph)
        assert (result.to_dict(), pregel.modularity(graph, result)) == ({4: 4, 5: 5}, 0)
