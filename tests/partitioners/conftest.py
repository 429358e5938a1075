import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cloudpickle
import numpy as np
import pytest

from partitioners import Edges, assign_shares


class ThreadTeam:
    """A communicator among threads. Received arrays are read-only."""

    def __init__(self, rank, mailboxes, barrier):
        self.rank, self.size = rank, len(mailboxes)
        self._mailboxes, self._barrier = mailboxes, barrier

    def exchange(self, outgoing):
        assert len(outgoing) == self.size
        self._mailboxes[self.rank] = [_round_trip(message) for message in outgoing]
        self._barrier.wait()
        received = [sent[self.rank] for sent in self._mailboxes]
        self._barrier.wait()
        return received


def _round_trip(message):
    buffers = []
    pickled = cloudpickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    return cloudpickle.loads(pickled, buffers=[bytes(buffer) for buffer in buffers])


@pytest.fixture(scope="session")
def run_on_workers():
    """Call assign_shares on one thread per list of edge chunks, and return the futures."""

    def run_collective(partitioner, workers, partitions, memory=None):
        mailboxes, barrier = [None] * len(workers), threading.Barrier(len(workers), timeout=60)
        limits = memory if isinstance(memory, list) else [memory] * len(workers)
        with ThreadPoolExecutor(len(workers)) as pool:
            return [
                pool.submit(
                    assign_shares,
                    partitioner,
                    shares,
                    partitions,
                    team=ThreadTeam(rank, mailboxes, barrier),
                    memory=limits[rank],
                )
                for rank, shares in enumerate(workers)
            ]

    return run_collective


@pytest.fixture(scope="session")
def load_public_graph(shared):
    @cache
    def load_graph(name):
        return Edges.from_ids(*np.loadtxt(shared / "graphs" / f"{name}.txt.gz", np.int64).T)

    return load_graph


@pytest.fixture(scope="session")
def grid_graph():
    """A 150 x 150 grid, sorted by source."""
    ids = np.arange(150 * 150).reshape(150, 150)
    src = np.concatenate([ids[:, :-1].ravel(), ids[:-1].ravel()])
    dst = np.concatenate([ids[:, 1:].ravel(), ids[1:].ravel()])
    order = np.argsort(src, kind="stable")
    return Edges.from_ids(src[order], dst[order])


@pytest.fixture(scope="session")
def power_law_graph():
    """100,000 edges in random order between vertices of power-law degree."""
    rng = np.random.default_rng(0)
    endpoints = (20_000 * rng.random((2, 100_000)) ** 4).astype(int)
    return Edges.from_ids(*rng.permutation(20_000)[endpoints])
