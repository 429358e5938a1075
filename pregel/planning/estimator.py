"""Estimates layouts, stage times and memory for one graph on one cluster."""

import math
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np

import partitioners
from costmodel import memory
from costmodel.fitting import TimedRun, measure_exchange_factors
from costmodel.frontiers import DegreeHistogram, RandomWalkStats
from costmodel.stages import JobSize, LayoutSize, c_migrate, c_partition
from costmodel.traits import ProgramTraits
from pregel.driver.graph_handle import GraphHandle
from pregel.errors import ProgramError
from pregel.layout.partition import compute_partition_offsets
from pregel.layout.statistics import GraphStats, LayoutStats, PartitioningSpec
from pregel.planning.convergence import ConvergenceModel
from pregel.planning.forecast import Forecast, Workload
from pregel.planning.graph_sample import (
    CutEstimate,
    GraphSample,
    estimate_locality,
    estimate_range_cut,
)
from pregel.planning.measurement import build_placement, get_layout_size
from pregel.planning.profile import Profile
from pregel.program import is_vertex_type
from pregel.runtime.pool import ClusterConfig
from pregel.runtime.resources import get_cpu_count
from pregel.worker.job import Job

# A "quick" cut is that of `range`, or else of `dbh`, without a pass over the edges. A "perfect" one
# has no mirrors.
type CutMethod = Literal["sampled", "quick", "perfect"]

_PRIOR_UNCERTAINTY = {"known count": 1.3, "built-in": 2.0, "custom": 5.0}

_get_cpu_count = cache(get_cpu_count)


class LayoutEstimate(NamedTuple):
    stats: LayoutStats
    size: LayoutSize
    assignment_cost: float  # the partitioner's seconds of one thread per edge


@dataclass
class GraphSampler:
    """Samples a graph at most once. Use it within `Cluster.run_with_recovery`."""

    graph: GraphHandle
    _cuts: dict[tuple[int, int], tuple[PartitioningSpec, CutEstimate]] = field(default_factory=dict)

    @cached_property
    def sample(self) -> GraphSample:
        return GraphSample.draw(self.graph)

    @property
    def has_sample(self) -> bool:
        return "sample" in vars(self)

    def estimate_cut(self, spec: PartitioningSpec) -> CutEstimate:
        key = id(spec.partitioner), spec.partition_count  # a custom partitioner may be unhashable
        if key not in self._cuts:
            histogram = get_histogram(self.graph.stats)
            try:
                self._cuts[key] = spec, self.sample.estimate_cut(spec, histogram)
            except partitioners.PartitionerError as error:
                raise ProgramError(str(error)) from error
        return self._cuts[key][1]


@dataclass(frozen=True, kw_only=True)
class Estimator:
    """`stats` and `config` may be hypothetical; the sampled graph is then a stand-in."""

    sampler: GraphSampler
    stats: GraphStats
    config: ClusterConfig
    profile: Profile

    @cached_property
    def histogram(self) -> DegreeHistogram:
        return get_histogram(self.stats)

    @cached_property
    def locality(self) -> float:
        return estimate_locality(self.sampler.graph.stats, self.histogram)

    @cached_property
    def job_size(self) -> JobSize:
        return get_job_size(
            self.stats.edge_count,
            self.stats.vertex_count,
            self.histogram.perplexity * (1 - self.locality),
            self.config,
            self.locality,
            self.sampler.graph.schema.edge_value_bytes,
        )

    @property
    def is_hypothetical(self) -> bool:
        graph = self.sampler.graph
        return self.stats is not graph.stats or self.config != graph.cluster.config

    def build_workload(self, job: Job, convergence: ConvergenceModel | None) -> Workload:
        """Return the prior for `job`, which no trial or run has measured."""
        traits = job.bound.traits
        count: float | None = job.superstep_limit
        is_search = traits.kind == "monotone" or any(
            map(is_vertex_type, job.program.parameters.values())
        )
        is_custom = job.profile_key == job.bound.digest
        uncertainty = _PRIOR_UNCERTAINTY["custom" if is_custom else "built-in"]
        if count is not None and traits.kind == "dense":
            uncertainty = _PRIOR_UNCERTAINTY["known count"]
        if convergence and (estimate := convergence.estimate_supersteps(self._get_walk_stats)):
            count = estimate[0]
        return Workload(
            traits=traits,
            costs=self.profile.get_program_costs(job.profile_key, traits),
            histogram=self.histogram,
            superstep_count=count,
            is_search=is_search and traits.kind != "dense",
            superstep_limit=job.superstep_limit,
            uncertainty_factor=uncertainty,
        )

    def build_typical_workload(self) -> Workload:
        """Return twenty dense supersteps, for when no job is known."""
        traits = ProgramTraits(
            kind="dense", forward=True, backward=not self.sampler.graph.schema.directed,
            reads_inactive=False, can_pull=False, update_bytes=8, message_bytes=8, replica_bytes=32,
            master_bytes=24, index_entries_per_edge=0,
        )  # fmt: skip
        costs = self.profile.get_program_costs("", traits)
        return Workload(traits=traits, costs=costs, histogram=self.histogram)

    def calibrate_exchange(self, run: TimedRun) -> Estimator:
        """Return an estimator whose exchanges take as long as those of `run`."""
        factors = measure_exchange_factors(run, self.profile.system)
        return replace(self, profile=self.profile.scale_system(**factors))

    def forecast(self, workload: Workload, layout: LayoutStats) -> Forecast:
        placement = build_placement(layout, self.job_size)
        return Forecast(workload, layout, placement, self.profile)

    def estimate_layout(
        self, spec: PartitioningSpec, method: CutMethod = "sampled"
    ) -> LayoutEstimate:
        """Return the graph's current layout if `spec` describes it, or else an estimate."""
        graph, count = self.sampler.graph, spec.partition_count
        if method != "perfect" and not self.is_hypothetical and graph.layout and spec == graph.spec:
            return self.describe_layout(graph.layout)
        if count == 1 or method == "perfect":
            cut = CutEstimate.build_balanced(count, 0)
        elif method == "sampled":
            cut = self.sampler.estimate_cut(spec)
        elif spec.partitioner.name == "range":
            cut = estimate_range_cut(graph.stats, self.histogram, count)
        else:
            cut = CutEstimate.build_balanced(count, self.histogram.estimate_hashed_mirrors(count))
        stats, size, cost = self.describe_layout(
            self.build_layout_stats(spec.partitioner.name, cut), cut.assignment_cost
        )
        if method == "perfect":
            return LayoutEstimate(stats, replace(size, movement=float(count == 1)), 0.0)
        # A quick cut knows where the edges were loaded, and a sampled one where they are.
        if not graph.layout or (method == "sampled" and graph.layout.partition_count > 1):
            movement, worker_count = cut.estimate_movement(self.config.workers), self.config.workers
            if min(count, worker_count) > 1 and not (graph.layout or self.is_hypothetical):
                # One worker reads a file that cannot be split, and must send on its excess.
                excess = self.stats.loading_imbalance - 1
                movement = max(movement, excess / (1 - 1 / worker_count))
            size = replace(size, movement=movement)
        return LayoutEstimate(stats, size, cost)

    def describe_layout(
        self, stats: LayoutStats, measured_cost: float | None = None
    ) -> LayoutEstimate:
        """Return the size of a layout. `measured_cost` serves for a partitioner with no profile."""
        costs = self.profile.placing
        assignment_cost = costs.get(stats.partitioner, measured_cost or costs["dbh"])
        return LayoutEstimate(stats, get_layout_size(stats, self.job_size), assignment_cost)

    def estimate_partition_seconds(
        self, layout: LayoutEstimate, state_bytes: float | None = None
    ) -> float:
        """Return the time to build `layout`, and to migrate a run's `state_bytes` per vertex."""
        system = self.profile.system
        seconds = c_partition(self.job_size, layout.size, layout.assignment_cost, system)
        return seconds + (c_migrate(self.job_size, state_bytes, system) if state_bytes else 0)

    def estimate_peak_bytes(self, layout: LayoutStats, traits: ProgramTraits) -> float:
        """Return the data of the fullest worker, from loading to the end of a run."""
        return memory.estimate_peak_bytes(self.estimate_footprint(layout, traits), traits)

    def estimate_footprint(
        self, layout: LayoutStats, traits: ProgramTraits
    ) -> memory.WorkerFootprint:
        """Return what the fullest worker holds, and whether a run with `traits` spills it."""
        stats, config = self.stats, self.config
        if self.is_hypothetical:
            chunk_count = config.workers * config.threads
            scattered = self.histogram.estimate_distinct_vertices(1 / chunk_count)
            locality = self.locality
            per_chunk = locality * stats.vertex_count / chunk_count + (1 - locality) * scattered
            stats = replace(stats, chunk_vertex_count=round(config.threads * per_chunk))
        footprint = self.sampler.graph.estimate_footprint(layout, stats, config)
        return memory.choose_storage(footprint, stats.memory_limit, traits)

    def _get_walk_stats(self) -> RandomWalkStats:
        """Return typical statistics, unless the graph has been sampled for another reason."""
        sampler = self.sampler
        return (
            sampler.sample.walk_stats if sampler.has_sample else self.histogram.typical_walk_stats
        )

    def build_layout_stats(
        self, partitioner: str, cut: CutEstimate, fractions: tuple[float, float] = (1, 1)
    ) -> LayoutStats:
        """Return the statistics of a layout with balanced masters and this cut.

        It has these `fractions` of the graph's vertices and edges.
        """
        count, config = len(cut.edge_fractions), self.config
        vertex_count, edge_count = (
            fractions[0] * self.stats.vertex_count,
            fractions[1] * self.stats.edge_count,
        )
        offsets = compute_partition_offsets(count, config.workers)
        workers = np.repeat(np.arange(config.workers), np.diff(offsets))
        nodes = workers * config.nodes // config.workers
        on_worker, on_node = np.bincount(workers)[workers], np.bincount(nodes)[nodes]
        peers = np.array([on_worker - 1, on_node - on_worker, count - on_node]).T
        mirrors = peers * (cut.mirrors_per_vertex * vertex_count / count / max(1, count - 1))
        replica_count = (1 + cut.mirrors_per_vertex) * vertex_count / count
        lines = self.histogram.estimate_lines_per_edge(
            replica_count, edge_count / count, self.locality
        )
        return LayoutStats(
            partitioner=partitioner,
            workers=workers,
            edge_counts=cut.edge_fractions * edge_count,
            master_counts=np.full(count, vertex_count / count),
            mirror_counts=mirrors,
            remote_mirror_counts=mirrors,
            peer_counts=np.full(count, count - 1),
            cache_use=np.full((count, 1), lines),
        )


def get_histogram(stats: GraphStats) -> DegreeHistogram:
    return DegreeHistogram(stats.degrees, stats.degree_counts)


def get_job_size(
    edge_count: float,
    vertex_count: float,
    hot_vertex_count: float,
    config: ClusterConfig,
    locality: float = 0,
    edge_value_bytes: int = 0,
) -> JobSize:
    """Return a job's size. Workers on one node are assumed to share this machine's CPUs."""
    return JobSize(
        edge_count=edge_count,
        vertex_count=vertex_count,
        hot_vertex_count=hot_vertex_count,
        locality=locality,
        edge_bytes=4 + edge_value_bytes,
        worker_count=config.workers,
        thread_count=config.threads,
        node_count=config.nodes,
        cpu_count=max(_get_cpu_count(), config.threads) if config.nodes == 1 else math.inf,
    )
