"""Drives one graph through random calls, and compares it with NumPy and NetworkX after each."""

import contextlib
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import numpy as np
import pytest
from oracles import compute_components, compute_distances, compute_ranks

import pregel

PARTITIONER_NAMES = ("random", "2d", "dbh", "range", "hdrf")
MAX_RETAINED_RESULTS = 4


def build_simple_graph(edges):
    graph = nx.Graph(edges.tolist())
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    return graph


def compute_rank_dict(edges):
    ids, ranks = compute_ranks(edges, 5)
    return pytest.approx(dict(zip(ids.tolist(), ranks, strict=True)), rel=1e-9)


# For each algorithm: its call, and its oracle. Together they use every cache of a collective.
ALGORITHMS = [
    (lambda graph: pregel.pagerank(graph, iterations=5), compute_rank_dict),
    (pregel.connected_components, compute_components),
    (
        lambda graph: pregel.bfs(graph, 0, direction="both"),
        lambda edges: compute_distances(edges, 0),
    ),
    (
        lambda graph: pregel.bfs(graph, 1, direction="both"),
        lambda edges: compute_distances(edges, 1),
    ),
    (pregel.core_number, lambda edges: nx.core_number(build_simple_graph(edges))),
    (pregel.triangles, lambda edges: nx.triangles(build_simple_graph(edges))),
]
FAILING_CALLS = [
    lambda graph: graph.add_edges([("a", "b")]),
    lambda graph: graph.add_edges({"src": [1, 2], "dst": [3, None]}),
    lambda graph: graph.repartition(lambda src, dst, count: src / count, 2),
    lambda graph: pregel.compare(
        graph, partitioners=["2d", lambda src, dst, count: src + count], partitions=2
    ),
    lambda graph: pregel.pagerank(graph, max_supersteps=1),
    lambda graph: pregel.bfs(graph, -5),
]


@contextlib.contextmanager
def interrupt_after(seconds):
    """Send this process SIGINT after `seconds`, unless the block has ended."""
    is_armed = True

    def raise_if_armed(*_):
        nonlocal is_armed
        if is_armed:
            is_armed = False
            raise KeyboardInterrupt

    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    previous_handler = signal.signal(signal.SIGINT, raise_if_armed)
    try:
        timer.start()
        yield
    finally:
        is_armed = False
        timer.cancel()
        with contextlib.suppress(RuntimeError):  # it may have been interrupted while starting
            timer.join()
        signal.signal(signal.SIGINT, previous_handler)


class GraphModel:
    """A graph, and the edges that it must have. `counts` tallies the steps by kind."""

    def __init__(self, seed, **load_options):
        self._random, self._generator = random.Random(seed), np.random.default_rng(seed)
        self.edges = np.concatenate([[[0, 1]], self._generator.integers(60, size=(90, 2))])
        self.graph = pregel.load(self.edges, partitioner="random", partitions=4, **load_options)
        self.counts = Counter()
        self._retained, self._durations = [], {}
        for run, _ in ALGORITHMS:  # so that no interrupt is spent on compiling
            run(self.graph)

    def run_step(self, interrupt_probability):
        """Make one random call, perhaps interrupted, and then check the graph and its results."""
        action = self._random.choice(
            [self._run_algorithm] * 4
            + [self._add_edges, self._repartition, self._compare, self._fail]
        )
        name, edges_before = action.__name__, self.edges
        if self._random.random() < 0.1:
            self._run_threads()
        elif name in self._durations and self._random.random() < interrupt_probability:
            try:
                with interrupt_after(self._random.uniform(0, self._durations[name])):
                    action()
            except KeyboardInterrupt:
                self.counts["interrupt"] += 1
        else:
            start_time = time.perf_counter()
            action()
            self._durations[name] = time.perf_counter() - start_time
        self.counts[name] += 1
        if self.graph.edge_count == len(edges_before):  # an addition is complete or absent
            self.edges = edges_before
        self._check()

    def _run_algorithm(self):
        run, compute_expected = self._random.choice(ALGORITHMS)
        self._retained = [(run(self.graph), compute_expected, self.edges), *self._retained]
        del self._retained[MAX_RETAINED_RESULTS:]

    def _add_edges(self):
        added = self._generator.integers(len(self.edges), size=(3, 2))
        self.edges = np.concatenate([self.edges, added])
        self.graph.add_edges(added)

    def _repartition(self):
        self.graph.repartition(self._random.choice(PARTITIONER_NAMES), self._random.randint(1, 5))

    def _compare(self):
        pregel.compare(
            self.graph, partitioners=self._random.sample(PARTITIONER_NAMES, 2), iterations=2
        )

    def _fail(self):
        with pytest.raises(pregel.PregelError):
            self._random.choice(FAILING_CALLS)(self.graph)

    def _run_threads(self):
        algorithms = self._random.choices(ALGORITHMS, k=4)
        with ThreadPoolExecutor(len(algorithms) + 1) as executor:
            repartition = executor.submit(self._repartition)
            results = executor.map(lambda pair: pair[0](self.graph).to_dict(), algorithms)
            assert list(results) == [
                compute_expected(self.edges) for _, compute_expected in algorithms
            ]
            repartition.result()
        self.counts["threads"] += 1

    def _check(self):
        assert self.graph.edge_count == len(self.edges)
        run, compute_expected = self._random.choice(ALGORITHMS)
        assert run(self.graph).to_dict() == compute_expected(self.edges)
        if self._retained:
            result, compute_expected, edges = self._random.choice(self._retained)
            assert result.to_dict() == compute_expected(edges)
