import networkx as nx
import numpy as np
import pyarrow as pa
import pytest

from pregel import generate
from pregel.errors import InputError
from pregel.io import open_source

GRAPH_FACTORIES = [
    lambda seed: generate.rmat(7, seed=seed, weights=True),
    lambda seed: generate.uniform(50, 999, seed=seed, weights=True),
    lambda seed: generate.grid(9, 13, shuffle=True, seed=seed, weights=True),
]


def read_splits(source, split_count):
    batches = (
        batch
        for split in open_source(source).get_edge_splits(split_count)
        for batch in split.read()
    )
    return pa.Table.from_batches(batches)


def get_endpoints(graph):
    table = graph.to_arrow()
    return table["src"].to_numpy(), table["dst"].to_numpy()


@pytest.mark.parametrize("make_graph", GRAPH_FACTORIES)
def test_edges_depend_only_on_the_seed(make_graph):
    table = make_graph(1).to_arrow()
    assert (
        read_splits(make_graph(1), 1)
        == read_splits(make_graph(1), 7)
        == pa.table(make_graph(1))
        == table
    )
    assert len(table) == len(make_graph(1))
    assert all(make_graph(2).to_arrow()[name] != table[name] for name in table.column_names)
    weights = table["weight"].to_numpy()
    assert 0 < weights.min() < 0.1 < 0.9 < weights.max() <= 1


@pytest.mark.parametrize("name", ["g.parquet", "g.csv", "g.txt"])
def test_written_file_has_the_same_edges(tmp_path, monkeypatch, name):
    monkeypatch.setattr("pregel.io.writing.ROW_GROUP_ROWS", 300)
    graph = generate.rmat(7, weights=True)
    graph.write(tmp_path / name)
    assert read_splits(tmp_path / name, 2) == graph.to_arrow()


@pytest.mark.parametrize("scale", [5, 14])
def test_rmat_quadrant_frequencies_match_the_probabilities_at_every_level(scale):
    edge_factor = 2**18 >> scale
    src, dst = get_endpoints(
        generate.rmat(scale, edge_factor=edge_factor, a=0.5, b=0.3, c=0.15, shuffle=False)
    )
    assert len(src) == 2**18 and max(src.max(), dst.max()) < 2**scale
    quadrants = np.array([2 * (src >> level & 1) + (dst >> level & 1) for level in range(scale)])
    for level in quadrants:
        assert np.bincount(level) / len(src) == pytest.approx([0.5, 0.3, 0.15, 0.05], abs=0.005)
    assert np.corrcoef(quadrants) == pytest.approx(np.eye(scale), abs=0.01)


@pytest.mark.parametrize(
    "make_graph",
    [
        lambda shuffle: generate.rmat(10, shuffle=shuffle),
        lambda shuffle: generate.grid(31, 37, shuffle=shuffle),
    ],
)
def test_shuffle_is_a_permutation_of_ids(make_graph):
    original, shuffled = (
        np.concatenate(get_endpoints(make_graph(shuffle))) for shuffle in (False, True)
    )
    mapping = dict(zip(original.tolist(), shuffled.tolist(), strict=True))
    assert [mapping[vertex] for vertex in original.tolist()] == shuffled.tolist()
    assert len(set(mapping.values())) == len(mapping) and shuffled.max() < 31 * 37
    assert abs(np.corrcoef(list(mapping), list(mapping.values()))[0, 1]) < 0.1


def test_uniform_endpoints_are_uniform_and_independent():
    src, dst = get_endpoints(generate.uniform(10, 200_000))
    assert np.bincount(10 * src + dst) == pytest.approx(np.full(100, 2000), rel=0.1)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 5), (5, 1), (4, 7)])
def test_grid_matches_networkx(rows, columns):
    grid_edges = nx.grid_2d_graph(rows, columns).edges
    expected = sorted(tuple(row * columns + column for row, column in edge) for edge in grid_edges)
    assert sorted(zip(*get_endpoints(generate.grid(rows, columns)), strict=True)) == expected


@pytest.mark.parametrize(
    "call",
    [
        lambda: generate.rmat(0),
        lambda: generate.rmat(99),
        lambda: generate.rmat(4.0),
        lambda: generate.rmat(4, a=0.9),
        lambda: generate.rmat(4, b=float("nan")),
        lambda: generate.rmat(4, seed=-1),
        lambda: generate.uniform(0, 1),
        lambda: generate.uniform(1, -1),
        lambda: generate.grid(2**40, 2**40),
        lambda: generate.grid(2, 2).write("grid.xlsx"),
    ],
)
def test_invalid_arguments_raise(call):
    with pytest.raises(InputError):
        call()
