"""The time of a Pregel run, after Kumar, Abelló and Calders (ADBIS 2017).

Each partition's time in a phase is linear in the constants. The fit relies on that.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from costmodel.constants import ProgramCosts, SystemCosts
from costmodel.thresholds import VERTEX_WORK, should_use_threads

INDEX_BYTES = 4  # of the target that travels with a message or an update in a sparse batch
_CACHED_VERTEX_COUNT = 1 << 16  # whose state fits in the cache of one core
_MAX_CACHE_PRESSURE = 8.0  # from here on, every access goes to memory
_CALL_ITEMS = 2000  # the fixed time of a kernel call on batches, in the items that it handles
# Relative to reducing a batch: slicing one from a buffer, and waiting for the GIL on a thread.
_SLICE_FACTOR, _GIL_FACTOR = 0.3, 3
_FIRST_BYTE_COUNT = 1 << 18  # beyond which a message's sender and receiver work concurrently

type PhaseSeconds = dict[str, np.ndarray]


class Counts[T](NamedTuple):
    """What partitions do in supersteps."""

    started: T  # vertices that `start` runs on
    applied: T  # vertices that `apply` runs on
    dense_edges: T
    sparse_edges: T
    pulled_edges: T  # including the receivers that a pull scan visits
    contracted_edges: T  # including the work to link each replica
    swept_replicas: T  # that a dense or a pull scan passes over
    messages: T  # that `send` returns
    receivers: T  # replicas that have a message after local combining
    direct_messages: T
    updates_read: T
    messages_sent: T
    messages_read: T
    updates_sent: T
    indexed_messages: T  # of those sent
    indexed_updates: T
    gather_batches: T
    apply_batches: T


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where partitions run. Each array has a row for each partition."""

    workers: np.ndarray  # ascending
    worker_count: int
    thread_count: int  # of each worker
    cpu_count: float = math.inf  # that all workers share
    miss_rates: np.ndarray  # of a dense scan, from `compute_miss_rate`
    # The fractions of its traffic that go to another worker and to another node, as two columns.
    remote_fractions: np.ndarray

    @cached_property
    def _first_partitions(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.workers, prepend=-1))

    def sum_by_worker(self, partition_values: np.ndarray) -> np.ndarray:
        """Sum the last axis for each worker that has a partition."""
        return np.add.reduceat(partition_values, self._first_partitions, axis=-1)

    def compute_makespan(self, seconds: np.ndarray, is_threaded: np.ndarray | bool) -> np.ndarray:
        """Return when the last worker ends a phase, given each partition's `seconds`."""
        totals = self.sum_by_worker(seconds)
        makespan = totals.max(axis=-1)
        if self.thread_count > 1:
            sizes = self.sum_by_worker(np.ones(len(self.workers)))
            in_waves = (totals * (np.ceil(sizes / self.thread_count) / sizes)).max(axis=-1)
            makespan = np.where(is_threaded, np.maximum(in_waves, seconds.max(axis=-1)), makespan)
        return np.maximum(makespan, totals.sum(axis=-1) / self.cpu_count)


@dataclass(frozen=True, kw_only=True)
class Supersteps:
    """A run on one layout. Each row of `counts` stands for `repeats` identical supersteps."""

    counts: Counts[np.ndarray]  # with a column for each partition
    repeats: np.ndarray
    is_init: np.ndarray  # whether a row is superstep 0
    placement: Placement
    message_bytes: int
    update_bytes: int
    scanned_bytes: int  # that a dense scan accesses at both ends of an edge

    @cached_property
    def gather_bytes(self) -> np.ndarray:
        counts = self.counts
        return counts.messages_sent * self.message_bytes + counts.indexed_messages * INDEX_BYTES

    @cached_property
    def apply_bytes(self) -> np.ndarray:
        counts = self.counts
        return counts.updates_sent * self.update_bytes + counts.indexed_updates * INDEX_BYTES

    @cached_property
    def remote_bytes(self) -> np.ndarray:
        """The most that a worker sends to other workers and to other nodes, in each all-to-all."""
        sent_bytes = np.array([self.gather_bytes, self.apply_bytes])
        fractions = self.placement.remote_fractions.T[:, None, None]
        return self.placement.sum_by_worker(fractions * sent_bytes).max(axis=-1)

    @cached_property
    def is_threaded(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row's gather phase, and its reduce and apply phases, run on threads."""
        counts, placement = self.counts, self.placement
        if placement.thread_count == 1 or len(placement.workers) <= placement.worker_count:
            return (np.zeros(len(self.repeats), bool),) * 2

        def evaluate(work: np.ndarray, batches: np.ndarray) -> np.ndarray:
            work, batches = map(placement.sum_by_worker, (work, batches))
            return np.any(should_use_threads(work, batches, self.message_bytes), axis=1)

        edges = counts.dense_edges + counts.sparse_edges + counts.pulled_edges
        vertices = counts.started + counts.applied + counts.messages_read
        return (
            evaluate(
                edges + counts.contracted_edges + VERTEX_WORK * counts.receivers,
                counts.apply_batches,
            ),
            evaluate(VERTEX_WORK * vertices, counts.gather_batches),
        )


def compute_cache_pressure(vertex_count: np.ndarray | float) -> np.ndarray:
    """Return how often the vertices' state doubles beyond one core's cache."""
    return np.minimum(np.log2(1 + vertex_count / _CACHED_VERTEX_COUNT), _MAX_CACHE_PRESSURE)


def compute_miss_rate(lines_per_edge: np.ndarray, hot_vertex_count: float) -> np.ndarray:
    """Return how much a dense scan that loads these cache lines waits for them.

    Concurrent misses overlap, and each takes longer the more vertices compete for the cache.
    """
    return np.sqrt(lines_per_edge) * compute_cache_pressure(hot_vertex_count)


def _add_call(item_count: np.ndarray, batch_item_count: np.ndarray) -> np.ndarray:
    """Return the work of a kernel call on `item_count` items, which only nonempty batches need."""
    return (item_count + _CALL_ITEMS) * np.minimum(batch_item_count, 1)


def c_gather(run: Supersteps, system: SystemCosts, program: ProgramCosts) -> np.ndarray:
    """Return each partition's time to read updates, send, combine and write messages."""
    n = run.counts
    batch_factor = _SLICE_FACTOR + _GIL_FACTOR * run.is_threaded[0][:, None]
    misses = run.placement.miss_rates * run.scanned_bytes / 16  # rates are for 8 bytes at each end
    return (
        system.beta_r * run.update_bytes * n.updates_read
        + program.dense_send * n.dense_edges
        + program.sparse_send * n.sparse_edges
        + program.pull_send * n.pulled_edges
        + program.contract * n.contracted_edges
        + system.scan_miss * misses * n.dense_edges
        + program.sweep * n.swept_replicas
        + program.direct * n.direct_messages
        + program.merge * n.messages
        + program.receive * n.receivers
        + system.beta_w * run.gather_bytes
        + program.route_message * _add_call(n.receivers, n.indexed_messages)
        + system.indexed_item * n.indexed_messages
        + system.batch * batch_factor * (n.gather_batches + n.apply_batches)
        + system.alpha2 * ~run.is_init[:, None]
    )


def c_reduce(run: Supersteps, system: SystemCosts, program: ProgramCosts) -> np.ndarray:
    """Return each partition's time to combine the messages from other partitions."""
    n = run.counts
    return (
        system.gamma * n.messages_read
        + program.reduce * _add_call(n.messages_read, n.messages_read)
        + system.batch * (1 + _GIL_FACTOR * run.is_threaded[1][:, None]) * n.gather_batches
        + system.alpha3 * ~run.is_init[:, None]
    )


def c_apply(run: Supersteps, system: SystemCosts, program: ProgramCosts) -> np.ndarray:
    """Return each partition's time to run the vertex program and write updates."""
    n = run.counts
    return (
        program.start * n.started
        + program.apply * n.applied
        + system.beta_w * run.apply_bytes
        + program.route_update * _add_call(n.applied, n.indexed_updates)
        + system.indexed_item * n.indexed_updates
        + system.batch * _SLICE_FACTOR * n.apply_batches
        + system.alpha1
    )


PHASE_EQUATIONS = {"gather": c_gather, "reduce": c_reduce, "apply": c_apply}


def c_exchange(run: Supersteps, system: SystemCosts, phase_seconds: np.ndarray) -> np.ndarray:
    """Return each superstep's wall time outside its phases, which take `phase_seconds`."""
    placement = run.placement
    seconds = (
        system.call * run.is_init
        + system.dispatch * (2 + np.bincount(placement.workers).max())
        + system.thread_wakeup * np.add(*run.is_threaded, dtype=float)
    )
    if placement.worker_count == 1 or len(placement.workers) == 1:
        return seconds
    peer_count = placement.worker_count - 1
    to_workers, to_nodes = run.remote_bytes
    contention = max(1, placement.worker_count / placement.cpu_count)
    seconds = seconds + contention * (
        system.latency * peer_count * (2 - run.is_init)
        + system.first_byte * np.minimum(to_workers, peer_count * _FIRST_BYTE_COUNT).sum(axis=0)
    )
    # A token bucket refills while the link is idle. An unshaped link has a burst of zero.
    burst = np.minimum(system.link_burst, phase_seconds + seconds)
    return seconds + np.maximum(
        system.copy_byte * contention * to_workers.sum(axis=0),
        system.link_byte * to_nodes.sum(axis=0) - burst,
    )


def compute_makespans(run: Supersteps, partition_seconds: PhaseSeconds) -> PhaseSeconds:
    """Return the wall time of each phase of each superstep, from that of each partition."""
    return {
        phase: run.placement.compute_makespan(seconds, run.is_threaded[phase != "gather"])
        for phase, seconds in partition_seconds.items()
    }


def c_phases(run: Supersteps, system: SystemCosts, program: ProgramCosts) -> PhaseSeconds:
    """Return the wall time of each superstep's gather, reduce, apply and exchange."""
    seconds = {phase: c_phase(run, system, program) for phase, c_phase in PHASE_EQUATIONS.items()}
    makespans = compute_makespans(run, seconds)
    return makespans | {"exchange": c_exchange(run, system, np.sum([*makespans.values()], axis=0))}


def c_superstep(run: Supersteps, system: SystemCosts, program: ProgramCosts) -> np.ndarray:
    """Return the wall time of each row's superstep."""
    return np.sum(list(c_phases(run, system, program).values()), axis=0)


def c_pregel(run: Supersteps, system: SystemCosts, program: ProgramCosts) -> float:
    """Return cInit, which is the row of superstep 0, plus cSuperStep of every later superstep."""
    return float(c_superstep(run, system, program) @ run.repeats)
