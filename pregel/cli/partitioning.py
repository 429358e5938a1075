"""The commands about partitioners."""

import csv as csv_format
import json as json_format
import sys
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import pregel
from pregel.cli.costs import NO_OPTIONS, AlgorithmOptions
from pregel.cli.display import print_notes, print_table, print_written_path
from pregel.cli.options import (
    DEFAULT_INPUT,
    DEFAULT_OUTPUT,
    DEFAULT_PARTITIONING,
    DEFAULT_PROFILE,
    File,
    Flag,
    GraphPath,
    InputOptions,
    Names,
    OutputOptions,
    PartitioningOptions,
    ProfileOptions,
    check_plot_path,
    load_graph,
)
from pregel.cli.runner import print_first_rows, print_graph_summary, run_job
from pregel.errors import InputError
from pregel.units import format_bytes, format_count, format_seconds

if TYPE_CHECKING:
    from pregel.graph import Graph
    from pregel.result import Result

type Row = dict[str, Any]

_MEASURED_PARTS = ("measured", "gather", "reduce", "apply", "exchange")


def compare(
    graph: GraphPath,
    /,
    *,
    algorithm: str = "pagerank",
    partitioners: Annotated[Names, Parameter(alias="--partitioner")] = None,
    partitions: int | None = None,
    run: Flag = False,
    repeats: int = 3,
    json: Flag = False,
    csv: Flag = False,
    plot: File = None,
    options: AlgorithmOptions = NO_OPTIONS,
    cluster: ProfileOptions = DEFAULT_PROFILE,
    inputs: InputOptions = DEFAULT_INPUT,
) -> None:
    """Compare the cut, the cost and the benefit of each partitioner on a graph.

    Parameters
    ----------
    algorithm
        The command whose time is compared.
    partitioners
        Only these, delimited by spaces or commas. By default, all that are built in or registered.
    partitions
        The partition count. By default, one for each thread of each worker, and at least 2.
    run
        Also run the job on each layout, and measure its phases.
    repeats
        The number of runs on each layout, with --run.
    json
        Print JSON.
    csv
        Print CSV.
    plot
        Draw the comparison to this .png, .svg or .pdf file.
    """
    from pregel.graph import get_executor
    from pregel.tools.explanation_text import ROUGH_NOTE

    if json and csv:
        raise InputError("--json and --csv are mutually exclusive; pass one")
    check_plot_path(plot, [graph])
    names = partitioners and [name for item in partitioners for name in item.split(",") if name]
    with load_graph(graph, inputs, cluster, partitions=partitions) as loaded:
        rows = pregel.compare(
            loaded, algorithm, partitioners=names, run=run, repeats=repeats, **options.to_keywords()
        )
        is_rough = get_executor(loaded).planner.estimator.profile.is_rough
    if json:
        print(json_format.dumps(rows, indent=1))
    elif csv:
        writer = csv_format.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    else:
        _print_cuts(rows)
        _print_times(rows, algorithm, run)
    if is_rough:
        print_notes(ROUGH_NOTE)
    if plot:
        pregel.plot_comparison(rows, plot)
        print_written_path(plot)


def partition(
    graph: GraphPath,
    /,
    *,
    partitioning: PartitioningOptions = DEFAULT_PARTITIONING,
    outputs: OutputOptions = DEFAULT_OUTPUT,
    inputs: InputOptions = DEFAULT_INPUT,
) -> None:
    """List the partition of each edge."""

    def list_partitions(loaded: Graph) -> Result:
        result = pregel.partition(loaded)
        layout = result.report.layout
        if partitioning.partitions is None and layout and layout.partition_count == 1:
            print_notes("the cost model chose one partition; set --partitions for more")
        return result

    run_job(graph, inputs, partitioning, outputs, list_partitions, print_first_rows)


def save(
    graph: GraphPath,
    /,
    *,
    output: Annotated[str, Parameter(metavar="DIRECTORY", alias="-o")],
    partitioning: PartitioningOptions = DEFAULT_PARTITIONING,
    inputs: InputOptions = DEFAULT_INPUT,
) -> None:
    """Save the partitioned graph, which every command then opens at once.

    Parameters
    ----------
    output
        A local directory, or a URI such as s3://bucket/graph. An earlier saved graph is replaced.
    """
    from pregel.io.saved_graph import SAVED_GRAPH_FORMAT
    from pregel.io.writing import check_output

    input_paths = [graph, *filter(None, [inputs.vertices])]
    check_output(output, input_paths, directory_format=SAVED_GRAPH_FORMAT)
    with load_graph(graph, inputs, partitioning) as loaded:
        print_graph_summary(loaded)
        loaded.save(output)
    print_written_path(output)


def _print_cuts(rows: list[Row]) -> None:
    def format_row(row: Row) -> list[str]:
        return [
            row["partitioner"],
            f"{row['replication_factor']:.2f}",
            f"{row['largest_partition']:,}",
            f"{row['edge_balance']:.2f}",
            f"{row['master_balance']:.2f}",
            format_bytes(row["bytes_per_superstep"]),
        ]

    print(f"Cuts into {format_count(rows[0]['partitions'], 'partition')}\n")
    headings = "partitioner", "r", "q", "edge balance", "master balance", "bytes per superstep"
    print_table(headings, map(format_row, rows), left_column_count=1)
    print("\nr: replicas of a vertex. q: edges in the largest partition.")
    print("balance: the largest partition over the mean.")


def _print_times(rows: list[Row], algorithm: str, run: bool) -> None:
    parts = _MEASURED_PARTS if run else ()

    def format_row(row: Row) -> list[str]:
        break_even = {None: "never", 0: "-"}.get(row["pays_after"]) or f"{row['pays_after']:,}"
        times = [format_seconds(row[f"{part}_seconds"]) for part in ("partition", "predicted")]
        return [
            row["partitioner"],
            *times,
            *(_format_with_spread(row, part) for part in parts),
            break_even,
        ]

    run_key = "measured_seconds" if run else "predicted_seconds"
    best = min(rows, key=lambda row: row["partition_seconds"] + row[run_key])
    print(f"\nTimes for {algorithm}\n")
    headings = "partitioner", "partitioning", "predicted", *parts, "break-even"
    print_table(headings, map(format_row, rows), left_column_count=1)
    print("\nbreak-even: supersteps after which a partitioner is ahead of the one marked -.")
    if run:
        print("Measured times are medians, with half the range of the repeats.")
    print(
        f"Fastest to partition and run{'' if run else ', as predicted'}: {best['partitioner']} "
        f"({format_count(best['supersteps'], 'superstep')})."
    )


def _format_with_spread(row: Row, part: str) -> str:
    median, spread = row[f"{part}_seconds"], row[f"{part}_spread"]
    return f"{format_seconds(median)} {f'±{spread / 2 / (median or 1):.0%}':>5}"
