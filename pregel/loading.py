"""Opens a source, starts the workers, and has them read it."""

from typing import Any, Literal

import numpy as np

from partitioners import MAX_PARTITIONS, PartitionerLike
from pregel.driver.cluster import Cluster
from pregel.driver.cost_ledger import CostLedger
from pregel.driver.graph_handle import GraphHandle
from pregel.driver.graph_operations import GraphOperation, LoadSource
from pregel.driver.saved_graph import OpenSavedGraph
from pregel.errors import InputError
from pregel.execution import GraphExecutor
from pregel.graph import Graph, free_shards_with
from pregel.io import ReadOptions, Source
from pregel.io.paths import AnyPath, get_absolute_path, get_display_path, is_local
from pregel.io.saved_graph import Manifest, find_saved_graph
from pregel.layout.build.simplification import EDGE_COMBINERS
from pregel.planning.options import PlannerOptions
from pregel.planning.planner import Planner
from pregel.planning.profile import Profile
from pregel.progress import Progress
from pregel.runtime.ray import session
from pregel.runtime.ray.datasets import is_dataset, open_dataset_source
from pregel.units import parse_bytes
from pregel.validation import check_count
from pregel.worker.graph_shard import GraphSchema


def load(
    source: Any,
    *,
    workers: int | None = None,
    threads: int | None = None,
    address: str | None = None,
    memory: int | str | None = None,
    spill_directory: AnyPath | None = None,
    partitioner: PartitionerLike | list[PartitionerLike] = "auto",
    partitions: int | None = None,
    repartition: bool | None = None,
    profile: Profile | AnyPath | None = None,
    checkpoint: AnyPath | None = None,
    simplify: bool | Literal["sum", "min", "max"] = False,
    progress: bool | None = None,
    **read_options: Any,
) -> Graph:
    """Load a graph, which then stays on its workers for any number of runs.

    Parameters
    ----------
    source
        A file, directory, glob or URI; a table, array, sparse matrix, NetworkX graph or Ray
        Dataset.
    workers
        The number of Ray actors. Without this, `address` or a running Ray session, one worker runs
        in this process on all cores. 0 requests that in any case.
    threads
        The number of threads of each worker. By default, the CPUs are divided among the workers.
    address
        The HOST:PORT of a Ray cluster, or "auto".
    memory
        What each worker may use for its data, such as "8GB". By default, what is available.
    spill_directory
        Where each worker keeps the edges if they do not fit `memory`. By default, the temporary
        directory.
    partitioner
        A name, a custom partitioner, or a list for the cost model to choose from. "auto" chooses
        among the built-in ones.
    partitions
        The partition count. By default the cost model chooses it or, with a named partitioner,
        there is one partition for each thread.
    repartition
        Whether to change the layout when that reduces the total time. By default, only if the cost
        model chose the layout.
    profile
        A cost profile from `fit`, or its file. By default, the one saved for this machine.
    checkpoint
        A directory in which long runs save their state, and from which they resume.
    simplify
        Drop self-loops and merge parallel edges. If edges have values, name their combiner.
        Integers are summed in 64 bits.
    progress
        Whether to show long work on standard error. By default, if that is a terminal.
    **read_options
        `src`, `dst`, `weight`, `vertices`, `directed` and the rest of `pregel.io.ReadOptions`.

    Examples
    --------
    >>> with pregel.load("edges.parquet", workers=2) as graph:  # doctest: +SKIP
    ...     pregel.pagerank(graph).write("ranks.parquet")
    """
    workers, threads = check_count("workers", workers, 0), check_count("threads", threads, 1)
    partitions = check_count("partitions", partitions, 1, MAX_PARTITIONS)
    memory_limit = None if memory is None else parse_bytes(memory)
    planner_options = PlannerOptions.build(partitioner, partitions, repartition, profile)
    options, ledger = ReadOptions(**read_options), CostLedger(Progress(progress))
    reads_dataset = is_dataset(source) or is_dataset(options.vertices)
    if workers == 0 and (address or reads_dataset):
        raise InputError("workers=0 runs without Ray, so it accepts no address and no Ray Dataset")
    session.start_in_background(workers, address)
    if reads_dataset:
        with ledger.time_stage("start", "connecting to Ray"):
            session.connect(address)
        workers = workers or (1 if session.is_private() else None)
        address = address or session.get_joined_address()
    if spill_directory is not None and not is_local(spill_directory):
        raise InputError(
            f"spill_directory must be a local path, not {get_display_path(spill_directory)}"
        )
    spill_path = None if spill_directory is None else get_absolute_path(spill_directory)
    with ledger.time_stage("load", "opening the input"):
        operation: GraphOperation
        if saved := find_saved_graph(source):
            keep_layout = _allows_layout(planner_options, partitioner, saved.manifest)
            operation = OpenSavedGraph(
                saved, options, simplify, memory_limit, spill_path, keep_layout
            )
        else:
            if not isinstance(source, Source):
                source = open_dataset_source(source, options, memory_limit)
            operation = LoadSource(
                source, _build_schema(source, simplify), memory_limit, spill_path
            )
    cluster = Cluster(ledger, workers=workers, threads=threads, address=address)
    try:
        graph = cluster.run_with_recovery(lambda: GraphHandle(cluster, operation))
        executor = GraphExecutor(graph, Planner(graph, planner_options), checkpoint)
        return free_shards_with(Graph(executor, options))
    except BaseException:
        cluster.close()
        raise


def _allows_layout(options: PlannerOptions, partitioner: object, manifest: Manifest) -> bool:
    """Return whether a saved layout is among those that the planner may choose."""
    if isinstance(partitioner, list | tuple) and "auto" not in partitioner:
        return False
    return options.partition_count in (None, len(manifest.partitions))


def _build_schema(source: Source, simplify: bool | str) -> GraphSchema:
    if simplify and source.edge_attributes:
        raise InputError(
            f"simplify cannot combine the edge columns {', '.join(source.edge_attributes)}, which "
            "are not numeric; omit them from edge_values"
        )
    combiner = _resolve_edge_combiner(simplify, list(source.edge_values))
    schema = GraphSchema.from_source(source, combiner)
    for name, dtype in schema.edge_types.items():
        if combiner == "sum" and dtype.kind in "iu" and dtype.itemsize < 8:  # which could overflow
            schema.edge_types[name] = np.dtype(np.int64)
    return schema


def _resolve_edge_combiner(simplify: bool | str, value_names: list[str]) -> str | None:
    if simplify is True and value_names:
        raise InputError(
            f"simplify=True does not say how the values of parallel edges "
            f"({', '.join(value_names)}) combine; set simplify (--combine) to sum, min or max"
        )
    if simplify not in (True, False, *EDGE_COMBINERS):
        raise InputError(f"simplify must be True, False, sum, min or max, not {simplify!r}")
    return "sum" if simplify is True else simplify or None
