"""The time of the stages around the supersteps, and the rule for repartitioning."""

import math
from dataclasses import dataclass

from costmodel.constants import SystemCosts
from costmodel.supersteps import compute_cache_pressure

# What a worker exchanges with a vertex's owner: for each lookup, and for each replica.
_LOOKUP_BYTES, _REPLICA_BYTES = 32, 46
_VERTEX_LOAD_EDGES = 4  # a vertex's id and degrees take as long to load as this many edges
_ACTOR_START_FRACTION = 0.4  # of the time to start Ray, if each worker has a core


@dataclass(frozen=True, kw_only=True)
class JobSize:
    """A graph on a cluster."""

    edge_count: float
    vertex_count: float
    hot_vertex_count: float  # that compete for the cache
    locality: float = 0  # the fraction of the edges between nearby ids
    edge_bytes: float = 4  # in transit, with its values
    worker_count: int
    thread_count: int  # of each worker
    node_count: int
    cpu_count: float = math.inf  # that all workers share

    @property
    def parallelism(self) -> float:
        return min(self.worker_count * self.thread_count, self.cpu_count)

    @property
    def contention(self) -> float:
        """The slowdown of work that each worker does on one thread."""
        return max(1, self.worker_count / self.cpu_count)

    @property
    def scattered_vertex_count(self) -> float:
        """The vertices that a worker's edges touch for lack of locality, which may be most."""
        endpoint_count = 2 * self.edge_count / self.worker_count
        return min(self.vertex_count, endpoint_count) * (1 - self.locality)

    def get_byte_seconds(self, system: SystemCosts) -> float:
        """Return the cost of a byte whose destination is a random worker."""
        copy_seconds = system.copy_byte * self.contention * (1 - 1 / self.worker_count)
        return max(copy_seconds, system.link_byte * (1 - 1 / self.node_count))


@dataclass(frozen=True, kw_only=True)
class LayoutSize:
    partition_count: int
    thread_edge_count: float  # the most that one thread tiles
    worker_edge_count: float  # the most on one worker
    worker_replica_count: float
    worker_mirror_count: float
    partition_replica_count: float
    # The fraction of the edges that change worker, relative to a random assignment.
    movement: float = 1.0


def c_miss(job: JobSize, system: SystemCosts) -> float:
    """Return the extra time of a random access to the vertices, beyond the cache."""
    return float(system.build_miss * compute_cache_pressure(job.hot_vertex_count))


def c_start(job: JobSize, system: SystemCosts) -> float:
    """Return the time to start Ray, and the workers, which take turns on the cores."""
    return system.start * (1 + _ACTOR_START_FRACTION * (job.contention - 1))


def c_load(job: JobSize, system: SystemCosts) -> float:
    """Return the time to read the edges and to number the vertices."""
    work = system.load_edge * (job.edge_count + _VERTEX_LOAD_EDGES * job.vertex_count)
    work += c_miss(job, system) * job.edge_count / 2  # batches of lookups overlap their misses
    owned_count, scattered_count = job.vertex_count / job.worker_count, job.scattered_vertex_count
    return (
        work / job.parallelism
        + system.number_vertex * job.contention * (scattered_count + job.locality * owned_count)
        + job.get_byte_seconds(system) * _LOOKUP_BYTES * scattered_count
        + 3 * system.stage
    )


def c_tile(layout: LayoutSize, system: SystemCosts) -> float:
    """Return the time to sort each partition's edges."""
    return system.tile_edge * layout.thread_edge_count


def c_transfer(job: JobSize, layout: LayoutSize, system: SystemCosts) -> float:
    """Return the time in which the fullest worker receives its edges and vertices."""
    edge_bytes = layout.worker_edge_count * job.edge_bytes * layout.movement
    vertex_bytes = layout.worker_replica_count * _REPLICA_BYTES * layout.movement
    # A partitioner needs another lookup, for the degrees.
    vertex_bytes += job.scattered_vertex_count * _LOOKUP_BYTES * min(2, layout.partition_count)
    return (edge_bytes + vertex_bytes) * job.get_byte_seconds(system)


def c_partition(
    job: JobSize, layout: LayoutSize, assignment_cost: float, system: SystemCosts
) -> float:
    """Return the time to build a layout. The partitioner takes `assignment_cost` per edge."""
    seconds = c_tile(layout, system) + c_transfer(job, layout, system) + system.stage
    seconds += system.number_vertex * layout.worker_replica_count * job.contention
    # A mirror is also looked up by its master, and entered into both routing tables.
    access_count = 2 * (layout.worker_replica_count + 2 * layout.worker_mirror_count)
    threads = min(job.thread_count, math.ceil(layout.partition_count / job.worker_count))
    seconds += c_miss(job, system) * access_count * job.contention / threads
    if layout.partition_count > 1:
        edge = assignment_cost + system.shuffle_edge
        seconds += edge * job.edge_count / job.parallelism + system.stage
        # An owner gives the partitioner its vertices' degrees, and then chooses their masters.
        seconds += 2 * system.number_vertex * job.contention * job.vertex_count / job.worker_count
    return seconds


def c_migrate(job: JobSize, state_bytes: float, system: SystemCosts) -> float:
    """Return the time to carry each vertex's state to its owner, and then to its new master."""
    vertex = state_bytes * job.get_byte_seconds(system) + system.number_vertex / 4
    return 2 * vertex * job.vertex_count / job.worker_count


def c_write(job: JobSize, value_count: float, system: SystemCosts) -> float:
    """Return the time to write a result of `value_count` cells to one Parquet file."""
    return value_count * (system.write_value + 8 * job.get_byte_seconds(system)) + system.stage


@dataclass(frozen=True, kw_only=True)
class RepartitionCosts:
    """The terms of the repartitioning rule in the poster of Kumar, Abelló and Calders."""

    c_old: float  # the remaining work on the current layout
    c_new: float  # and on the new one
    c_r: float  # repartitioning
    error: float  # of the model, as a fraction of its prediction

    @property
    def epsilon(self) -> float:
        """The error of the two independent predictions. The current layout has been timed."""
        return self.error * math.hypot(self.c_new, self.c_r)

    @property
    def is_beneficial(self) -> bool:
        return bool(self.c_old - self.c_new > self.c_r + self.epsilon)
