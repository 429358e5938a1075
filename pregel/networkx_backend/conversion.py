"""Converts NetworkX graphs. A vertex's id is its node's index, so nodes can be any hashables."""

import contextlib
import itertools
import numbers
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import networkx as nx
import numpy as np

import pregel

type Endpoints = tuple[np.ndarray, np.ndarray]  # the src and dst ids of each edge

_GRAPH_CLASSES = (nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph)


@dataclass(frozen=True, eq=False)
class Weights:
    """Edge weights as float64, and whether all of them were integers before the conversion."""

    values: np.ndarray
    are_integers: bool

    @classmethod
    def convert(cls, weights: Collection[Any]) -> Self:
        """Convert finite ints and floats. Raise NotImplementedError for any other weight."""
        types = set(map(type, weights))
        if all(issubclass(kind, numbers.Integral | float | np.floating) for kind in types):
            with contextlib.suppress(OverflowError):
                values = np.fromiter(weights, np.float64, len(weights))
                if np.isfinite(values).all():
                    return cls(values, all(issubclass(kind, numbers.Integral) for kind in types))
        raise NotImplementedError("the pregel backend needs weights that are finite ints or floats")


class ConvertedGraph:
    """A NetworkX graph and its loaded copies.

    NetworkX caches this object on the original until a node or edge is added or removed. It cannot
    detect a change to an edge attribute, so weights are read again on every call.
    """

    __networkx_backend__ = "pregel"

    def __init__(self, original: nx.Graph) -> None:
        self.original = original
        self._last_weighted: tuple[np.ndarray, pregel.Graph] | None = None

    def __reduce__(self) -> tuple[type, tuple[nx.Graph]]:
        """Omit the loaded graphs, which cannot be pickled or copied along with the original."""
        return ConvertedGraph, (self.original,)

    def is_directed(self) -> bool:
        return self.original.is_directed()

    def is_multigraph(self) -> bool:
        return self.original.is_multigraph()

    @cached_property
    def nodes(self) -> list[Any]:
        return list(self.original)

    @cached_property
    def id_by_node(self) -> dict[Any, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    @cached_property
    def endpoints(self) -> Endpoints:
        return self.convert_edges(self.original.edges())

    @cached_property
    def unweighted(self) -> pregel.Graph:
        return self.load_edges(self.endpoints, None, directed=self.is_directed())

    @cached_property
    def _edge_attributes(self) -> list[Mapping[Any, Any]]:
        """The original's live attribute dicts, in the order of `endpoints`."""
        return [attributes for _, _, attributes in self.original.edges(data=True)]

    def read_weights(self, key: Any) -> Weights:
        """Return the current value of the attribute `key` of each edge, or 1 where it is absent."""
        return Weights.convert([attributes.get(key, 1) for attributes in self._edge_attributes])

    def load_weighted(self, weights: np.ndarray) -> pregel.Graph:
        """Return the graph with `weights`, reusing the previous one if its weights are equal."""
        cached = self._last_weighted
        if cached is None or not np.array_equal(cached[0], weights):
            graph = self.load_edges(self.endpoints, weights, directed=self.is_directed())
            cached = self._last_weighted = weights, graph
        return cached[1]

    def get_graph(self, weight: Any) -> pregel.Graph:
        """Return the graph with the edge attribute `weight` as weights, or without any for None."""
        if weight is None:
            return self.unweighted
        return self.load_weighted(self.read_weights(weight).values)

    def load_edges(
        self, endpoints: Endpoints, weights: np.ndarray | None, *, directed: bool
    ) -> pregel.Graph:
        """Load a graph of all the nodes and the given edges, without caching it."""
        columns = {"src": endpoints[0], "dst": endpoints[1]}
        return pregel.load(
            columns if weights is None else columns | {"weight": weights},
            vertices=np.arange(len(self.nodes)),
            directed=directed,
            workers=0,  # a cached graph must not reserve CPUs in the user's Ray cluster
            progress=False,
        )

    def convert_edges(self, node_pairs: Iterable[tuple[Any, Any]]) -> Endpoints:
        nodes = itertools.chain.from_iterable(node_pairs)
        ids = np.fromiter(map(self.id_by_node.__getitem__, nodes), np.int64)
        return ids[::2], ids[1::2]

    def convert_keys(self, value_by_node: Mapping[Any, Any] | None) -> dict[int, Any] | None:
        """Replace each node with its id. Like NetworkX, ignore keys that are not nodes."""
        if value_by_node is None:
            return None
        ids = self.id_by_node
        return {ids[node]: value for node, value in value_by_node.items() if node in ids}

    def get_nodes(self, ids: np.ndarray) -> Iterable[Any]:
        return map(self.nodes.__getitem__, ids.tolist())

    def select_values(self, values: np.ndarray, nodes: Any = None) -> Any:
        """Return the value of one node, or a dict for several `nodes`, or by default for all."""
        if nodes is None:
            return dict(zip(self.nodes, values.tolist(), strict=True))
        ids = self.id_by_node
        if nodes in self.original:
            return values[ids[nodes]].item()
        return {node: values[ids[node]].item() for node in self.original.nbunch_iter(nodes)}


def convert_from_nx(graph: nx.Graph, **_: object) -> ConvertedGraph:
    """Wrap `graph`, whose edges are read on first use.

    A view changes with the graph behind it, and a subclass may change in any way, without clearing
    its cache. For those, this disables NetworkX's cache on `graph`.
    """
    if hasattr(graph, "_graph") or type(graph) not in _GRAPH_CLASSES:
        graph.__networkx_cache__ = None
    return ConvertedGraph(graph)


def convert_to_nx(value: Any, **_: object) -> Any:
    """Unwrap a `ConvertedGraph`, and return any other value unchanged."""
    return value.original if isinstance(value, ConvertedGraph) else value


def get_columns(result: pregel.Result) -> list[np.ndarray]:
    """Return the value columns of `result`, each indexed by id."""
    return [column.to_numpy() for column in result.to_arrow().columns[1:]]


@contextlib.contextmanager
def decline_invalid_input() -> Iterator[None]:
    """Convert an InputError into NotImplementedError, so NetworkX tries its next backend."""
    try:
        yield
    except pregel.InputError as error:
        raise NotImplementedError(f"the pregel backend does not support this: {error}") from error


@contextlib.contextmanager
def translate_convergence_errors(max_iter: int, tol: float) -> Iterator[None]:
    """Like `decline_invalid_input`, and raise NetworkX's error if an iteration cannot converge."""
    if tol <= 0 or max_iter <= 0:
        raise nx.PowerIterationFailedConvergence(max_iter)
    try:
        with decline_invalid_input():
            yield
    except pregel.ConvergenceError:
        raise nx.PowerIterationFailedConvergence(max_iter) from None
