"""The flags that several commands share."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

import pregel
from pregel.io import ReadOptions
from pregel.runtime.ray import session

Flag = Annotated[bool, Parameter(negative="", show_default=False)]
Id = Annotated[str, Parameter(metavar="ID", allow_leading_hyphen=True)]
Ids = Annotated[list[str], Parameter(metavar="ID", negative="", allow_leading_hyphen=True)]
File = Annotated[str | None, Parameter(metavar="FILE")]
OutputFile = Annotated[str | None, Parameter(metavar="FILE", alias="-o")]
Column = Annotated[str | None, Parameter(metavar="COLUMN")]
Names = Annotated[list[str] | None, Parameter(metavar="NAME", consume_multiple=True, negative="")]
CsvFormulasFlag = Annotated[
    Literal["error", "escape", "keep"],
    Parameter(
        help="How to write text that a spreadsheet would evaluate to CSV: fail, prefix an "
        "apostrophe, or write it unchanged."
    ),
]
GraphPath = Annotated[
    str,
    Parameter(
        help="An edge list or other graph file, a saved graph, a directory, a glob, a URI, a "
        "dataset name such as snap:CollegeMsg, or - for standard input.",
        allow_leading_hyphen=True,
    ),
]
_EXECUTION_GROUP = Group("Execution", sort_key=0)
_OUTPUT_GROUP = Group("Output", sort_key=1)
_INPUT_GROUP = Group("Input", sort_key=2)


@Parameter(name="*", group=_INPUT_GROUP)
@dataclass(frozen=True, kw_only=True)
class InputOptions(ReadOptions):
    """`ReadOptions` with command-line types, and the flags that simplify the graph.

    Parameters
    ----------
    vertices
        A file of vertices, which adds isolated vertices.
    simplify
        Remove self-loops and merge parallel edges.
    combine
        Simplify, and combine the weights of parallel edges with this function.
    """

    src: Column = None
    dst: Column = None
    weight: Column = None
    unweighted: Flag = False
    edge_values: Annotated[tuple[str, ...], Parameter(parse=False)] = ()  # for custom programs
    directed: Annotated[bool | None, Parameter(negative=["--undirected", "--no-directed"])] = None
    vertices: File = None
    vertex_id: Column = None
    vertex_values: Annotated[tuple[str, ...] | None, Parameter(parse=False)] = None
    simplify: Flag = False
    combine: Literal["sum", "min", "max"] | None = None


@Parameter(name="*", group=_EXECUTION_GROUP)
@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """The workers and their resources.

    Parameters
    ----------
    workers
        The number of Ray actors. By default, the job runs in this process on all cores.
    threads
        The number of threads per worker. By default, the CPUs are divided among the workers.
    address
        The HOST:PORT of the Ray cluster to run on.
    memory
        The memory limit per worker, such as 8GB. By default, the available memory.
    """

    workers: int | None = None
    threads: int | None = None
    address: str | None = None
    memory: str | None = None


@Parameter(name="*", group=_EXECUTION_GROUP)
@dataclass(frozen=True, kw_only=True)
class ProfileOptions(ClusterOptions):
    """`ClusterOptions`, the spill directory and the cost profile.

    Parameters
    ----------
    spill_directory
        Where edges go if they exceed the memory limit. By default, the temporary directory.
    profile
        A cost profile from pregel fit. By default, the one saved for this machine.
    """

    spill_directory: Annotated[str | None, Parameter(metavar="DIRECTORY")] = None
    profile: File = None


@Parameter(name="*", group=_EXECUTION_GROUP)
@dataclass(frozen=True, kw_only=True)
class PartitioningOptions(ProfileOptions):
    """`ProfileOptions` and the partitioning of the graph.

    Parameters
    ----------
    partitioner
        random, canonical-random, 1d, 2d, dbh, hybrid, greedy, hdrf, ne, range, rule, or a
        name that a package registers. With auto, the cost model chooses.
    partitions
        The number of partitions. By default, chosen by the cost model, or one per thread for a
        named partitioner.
    """

    partitioner: Annotated[str, Parameter(metavar="NAME")] = "auto"
    partitions: int | None = None


@Parameter(name="*", group=_EXECUTION_GROUP)
@dataclass(frozen=True, kw_only=True)
class RunOptions(PartitioningOptions):
    """`PartitioningOptions` and the settings of a run.

    Parameters
    ----------
    repartition
        Repartition during a run if that reduces the total time. By default, only with auto.
    checkpoint
        A directory in which a long run saves its state, and from which it resumes.
    """

    repartition: bool | None = None
    checkpoint: Annotated[str | None, Parameter(metavar="DIRECTORY")] = None


@Parameter(name="*", group=_OUTPUT_GROUP)
@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """The output paths.

    Parameters
    ----------
    output
        A .csv or .parquet file, or a directory/ of Parquet parts. By default, the top rows are
        printed.
    report
        A .json file for the plan, and the times and counts of every superstep.
    plot
        A .png, .svg or .pdf file for a plot of the run's time breakdown.
    """

    output: OutputFile = None
    csv_formulas: CsvFormulasFlag = "error"
    report: File = None
    plot: File = None

    def check_paths(self, input_paths: Sequence[str]) -> None:
        """Call `check_output_path` on each path."""
        from pregel.io.writing import TABLE_SUFFIXES

        check_output_path(self.output, input_paths, TABLE_SUFFIXES)
        check_output_path(self.report, input_paths, (".json",))
        check_plot_path(self.plot, input_paths)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """The flags of every algorithm command."""

    run: RunOptions = RunOptions()
    outputs: OutputOptions = OutputOptions()
    inputs: InputOptions = InputOptions()


DEFAULT_INPUT, DEFAULT_OUTPUT, DEFAULT_JOB = InputOptions(), OutputOptions(), JobOptions()
DEFAULT_CLUSTER, DEFAULT_PROFILE = ClusterOptions(), ProfileOptions()
DEFAULT_PARTITIONING = PartitioningOptions()


def load_graph(
    path: str, inputs: InputOptions, cluster: ClusterOptions, **overrides: Any
) -> pregel.Graph:
    """Call `pregel.load` with these flags and keyword `overrides`, showing progress."""
    session.start_in_background(cluster.workers, cluster.address)  # before the engine's imports
    return pregel.load(path, **get_load_keywords(inputs, cluster) | overrides)


def get_load_keywords(inputs: InputOptions, cluster: ClusterOptions) -> dict[str, Any]:
    """Return the keywords of `pregel.load` for these flags."""
    keywords = asdict(inputs) | asdict(cluster) | {"progress": True}
    keywords["simplify"] = keywords.pop("combine") or keywords["simplify"]
    return keywords


def check_output_path(
    path: str | None, input_paths: Iterable[str], suffixes: Sequence[str]
) -> None:
    """Raise unless `path` is None, or is writable, has one of `suffixes` and overlaps no input."""
    from pregel.io.writing import check_output

    if path is not None:
        check_output(path, input_paths, suffixes=suffixes)


def check_plot_path(path: str | None, input_paths: Iterable[str]) -> None:
    """Call `check_output_path` with the suffixes of plots."""
    from pregel.io.writing import PLOT_SUFFIXES

    check_output_path(path, input_paths, PLOT_SUFFIXES)
