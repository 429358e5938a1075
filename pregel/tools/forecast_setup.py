"""Prepares a forecast: chooses the graph that trials run on, and a planner for the cluster."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial
from typing import Any, Literal, NamedTuple

from costmodel.stages import c_load
from partitioners import MAX_PARTITIONS
from pregel.algorithms.registry import ALGORITHMS, AlgorithmLike, run_algorithm
from pregel.driver.graph_handle import GraphHandle
from pregel.errors import InputError
from pregel.graph import Graph, get_executor
from pregel.io import ReadOptions, Source
from pregel.io.saved_graph import find_saved_graph
from pregel.loading import load
from pregel.planning.estimator import Estimator, GraphSampler
from pregel.planning.options import PlannerOptions
from pregel.planning.planner import Planner
from pregel.planning.profile import Profile, read_saved_profile
from pregel.program import Program, Vertex
from pregel.progress import Progress
from pregel.result import Result
from pregel.runtime.pool import ClusterConfig
from pregel.runtime.ray.datasets import is_dataset, open_dataset_source
from pregel.runtime.resources import get_cpu_count, get_free_memory
from pregel.runtime.storage import ArrayStorage
from pregel.tools import sampling
from pregel.tools.fitting import calibrate_once
from pregel.tools.job_forecast import JobForecaster
from pregel.units import parse_bytes
from pregel.validation import check_count
from pregel.worker.graph_shard import GraphShard

MAX_WORKER_COUNT = 4096
_ASSUMED_EDGES_PER_VERTEX = 16
_SAMPLE_UNCERTAINTY, _COUNTS_UNCERTAINTY = 1.05, 1.8
_READ_OPTION_NAMES = {field.name for field in fields(ReadOptions)}
_LOAD_OPTION_NAMES = _READ_OPTION_NAMES | inspect.signature(load).parameters.keys() - {"source"}

type Basis = Literal["loaded", "source", "sample", "counts"]


class ForecastSetup(NamedTuple):
    basis: Basis  # what is known of the graph
    planner: Planner  # for the cluster that the user has or describes
    forecaster: JobForecaster
    has_memory_option: bool
    storage: ArrayStorage
    ignored_options: list[str]  # that can shorten the job, but not its trial


@contextlib.contextmanager
def prepare_loaded(
    graph: Graph, algorithm: AlgorithmLike, options: dict[str, Any]
) -> Iterator[ForecastSetup]:
    """Yield the setup for a loaded graph, while holding its lock. It may calibrate first."""
    handle, planner = get_executor(graph).graph, get_executor(graph).planner
    cluster, edge_count = handle.cluster, handle.stats.edge_count
    forecaster = JobForecaster(
        trial_graph=graph,
        algorithm=_bind_options(algorithm, options),
        repartition=options.get("repartition"),
        start_seconds=planner.initial_stage_seconds["start"],
    )
    ignored: list[str] = []
    with cluster.lock, contextlib.ExitStack() as stack:
        if not planner.options.profile and calibrate_once(
            cluster.config, edge_count, cluster.progress
        ):
            cluster.run_with_recovery(
                lambda: planner.record_profile(read_saved_profile(cluster.config))
            )
        load_factor = _compare_loading(graph, _get_estimator(graph).profile)
        forecaster = replace(forecaster, load_factor=load_factor)
        if edge_count > sampling.SAMPLE_EDGE_COUNT:
            edges = cluster.run_with_recovery(lambda: _sample_for_job(handle, algorithm, options))
            options, ignored = _omit_vertex_options(algorithm, options)
            forecaster = replace(
                forecaster,
                trial_graph=stack.enter_context(edges.load(_count_trial_threads(cluster.config))),
                stand_in_ids=edges.find_hubs(),
                algorithm=_bind_options(algorithm, options),
            )
        directories = filter(
            None, (getattr(step, "spill_directory", None) for step in handle.lineage)
        )
        storage = ArrayStorage(next(directories, None))
        has_memory_option = any(getattr(step, "memory_limit", None) for step in handle.lineage)
        yield ForecastSetup("loaded", planner, forecaster, has_memory_option, storage, ignored)


@contextlib.contextmanager
def prepare_unloaded(
    source: Any,
    algorithm: AlgorithmLike,
    options: dict[str, Any],
    vertex_count: int | None,
    edge_count: int | None,
) -> Iterator[ForecastSetup]:
    """Yield the setup for a source or for counts. `options` include those of `pregel.load`."""
    settings = {name: options[name] for name in options.keys() & _LOAD_OPTION_NAMES}
    options = {name: value for name, value in options.items() if name not in settings}
    if source is not None and (
        settings.get("address") or is_dataset(source) or find_saved_graph(source)
    ):
        with load(source, **settings) as graph, prepare_loaded(graph, algorithm, options) as setup:
            yield setup
        return
    config, memory_limit, planner_options = _resolve_settings(settings)
    read_options = ReadOptions(**{n: settings[n] for n in settings.keys() & _READ_OPTION_NAMES})
    opened = None if source is None else open_dataset_source(source, read_options)
    has_counts, thread_count = bool(vertex_count or edge_count), _count_trial_threads(config)
    edge_count = edge_count or (opened.estimated_edge_count if opened else 0)
    if not edge_count and (opened is None or has_counts):
        raise InputError("explain needs a graph, a source with edges, or edge_count (--edge-count)")
    if planner_options.profile is None:
        local_config = ClusterConfig(1, thread_count, 1, on_ray=False)
        calibrate_once(local_config, edge_count, Progress(settings.get("progress")))
    profile = (planner_options.profile or read_saved_profile(config)).adapt_to(config)
    ignored: list[str] = []
    basis: Basis
    if opened and not has_counts and edge_count <= sampling.SAMPLE_EDGE_COUNT:
        graph = sampling.load_locally(
            opened, thread_count, simplify=settings.get("simplify", False)
        )
        basis, stats = "source", get_executor(graph).graph.stats
        details: dict[str, Any] = {"load_factor": _compare_loading(graph, profile)}
    else:
        if opened and opened.estimated_edge_count:
            basis, sample = "sample", sampling.sample_source(opened, edge_count, vertex_count)
            edges, vertex_count, id_bytes = sample.edges, sample.vertex_count, sample.id_bytes
            details = {"load_factor": _time_loading(opened, sample, thread_count, profile)}
            details["graph_uncertainty"] = _SAMPLE_UNCERTAINTY
        else:
            vertex_count = vertex_count or max(1, edge_count // _ASSUMED_EDGES_PER_VERTEX)
            edges = sampling.generate_stand_in(
                vertex_count, edge_count, read_options.directed is not False
            )
            basis, id_bytes, details = "counts", 8.0, {"graph_uncertainty": _COUNTS_UNCERTAINTY}
        options, ignored = _omit_vertex_options(algorithm, options)
        graph, details["stand_in_ids"] = edges.load(thread_count), edges.find_hubs()
        stats = replace(
            sampling.scale_stats(graph, vertex_count, edge_count), mean_id_bytes=id_bytes
        )
    with graph:
        handle = get_executor(graph).graph
        estimator = Estimator(
            sampler=GraphSampler(handle),
            stats=replace(stats, memory_limit=memory_limit),
            config=config,
            profile=profile,
        )
        yield ForecastSetup(
            basis,
            Planner(handle, planner_options).with_estimator(estimator),
            JobForecaster(
                trial_graph=graph, algorithm=_bind_options(algorithm, options), **details
            ),
            has_memory_option=settings.get("memory") is not None,
            storage=ArrayStorage(settings.get("spill_directory")),
            ignored_options=ignored,
        )


def _resolve_settings(settings: dict[str, Any]) -> tuple[ClusterConfig, int, PlannerOptions]:
    """Return the cluster, memory limit and planner options that `pregel.load` would have here."""
    workers = check_count("workers", settings.get("workers") or 0, 0, MAX_WORKER_COUNT)
    threads = check_count("threads", settings.get("threads"), 1)
    count, memory = max(1, workers), settings.get("memory")
    return (
        ClusterConfig(count, threads or max(1, get_cpu_count() // count), 1, on_ray=workers > 0),
        get_free_memory() // count if memory is None else parse_bytes(memory),
        PlannerOptions.build(
            settings.get("partitioner", "auto"),
            check_count("partitions", settings.get("partitions"), 1, MAX_PARTITIONS),
            settings.get("repartition"),
            settings.get("profile"),
        ),
    )


def _sample_for_job(
    graph: GraphHandle, algorithm: AlgorithmLike, options: dict[str, Any]
) -> sampling.EdgeList:
    """Return a stand-in for `graph`. Raises InputError for an id option that `graph` lacks."""
    declared = algorithm.parameters if isinstance(algorithm, Program) else {"source": Vertex}
    ids = [options.get(name) for name, declaration in declared.items() if declaration is Vertex]
    if ids := [vertex for vertex in ids if isinstance(vertex, int | str)]:
        graph.cluster.call(_check_ids, graph.get_shard(), ids)
    edges = sampling.sample_graph(graph, sampling.SAMPLE_EDGE_COUNT)
    if isinstance(after := options.get("after"), Result):  # its columns become vertex columns
        head = after.head(sampling.VERTEX_ROW_COUNT).drop_columns(["id"]).drop_null()
        columns = {name: head[name].combine_chunks() for name in head.column_names}
        edges = replace(edges, vertex_values=edges.vertex_values | columns)
    return edges


def _omit_vertex_options(
    algorithm: AlgorithmLike, options: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Remove the options that refer to vertices which a stand-in lacks.

    Return the others, and the names of the removed ones that can shorten a job.
    """
    names = [] if isinstance(algorithm, Program) else ["initial", "target"]
    kept = {name: value for name, value in options.items() if name not in ("after", *names)}
    return kept, [name for name in names if options.get(name) is not None]


def _check_ids(shard: GraphShard, ids: list[Any]) -> None:
    shard.vertices.find_global_indices(shard.context.communicator, ids)


def _get_estimator(graph: Graph) -> Estimator:
    planner = get_executor(graph).planner
    return planner.graph.cluster.run_with_recovery(lambda: planner.estimator)


def _compare_loading(graph: Graph, profile: Profile, extra_seconds: float = 0) -> float:
    """Return the time that `graph` took to load, plus `extra_seconds`, over the model's."""
    estimator, stages = _get_estimator(graph), get_executor(graph).planner.initial_stage_seconds
    predicted = c_load(estimator.job_size, profile.adapt_to(estimator.config).system)
    return (stages["load"] + extra_seconds) / max(predicted, 1e-12) or 1.0


def _time_loading(
    source: Source, sample: sampling.SourceSample, thread_count: int, profile: Profile
) -> float:
    """Return the time to decode and load the sampled rows, over the model's."""
    ratios, rows = [], sample.rows.select(["src", "dst"])
    for _ in range(2):  # the first may import modules
        with sampling.load_locally(rows, thread_count, bipartite=source.bipartite) as graph:
            ratios.append(_compare_loading(graph, profile, sample.decoding_seconds / thread_count))
    return min(ratios)


def _count_trial_threads(config: ClusterConfig) -> int:
    return min(get_cpu_count(), config.workers * config.threads)


def _bind_options(algorithm: AlgorithmLike, options: dict[str, Any]) -> Callable[[Graph], Result]:
    function = getattr(algorithm, "func", algorithm)
    if callable(algorithm) and all(function is not item.function for item in ALGORITHMS.values()):
        return partial(algorithm, **options)
    return partial(run_algorithm, algorithm=algorithm, options=options)
