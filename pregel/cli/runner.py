"""The steps of a command that computes a result: validate, load, run, then write or print."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pregel
from pregel.cli.display import print_arrow_table, print_notes, print_written_path
from pregel.cli.options import ClusterOptions, InputOptions, JobOptions, OutputOptions, load_graph
from pregel.units import format_count

type SummaryPrinter = Callable[[pregel.Result], None]


def print_first_rows(result: pregel.Result) -> None:
    """Print the first ten rows, in id order."""
    print_arrow_table(result.head())


def print_top_rows(result: pregel.Result) -> None:
    """Print the ten rows with the greatest values."""
    print_arrow_table(result.top())


def print_nearest_vertices(result: pregel.Result) -> None:
    """Print the number of reached vertices, and the ten with the smallest distances."""
    reached_count = result.count("distance")
    print(f"{reached_count:,} of {len(result):,} vertices reached; the nearest:")
    print_arrow_table(result.top(descending=False).slice(0, reached_count))


def print_largest_groups(
    result: pregel.Result, column: str = "component", plural: str | None = None
) -> None:
    """Print the number of distinct labels in `column`, and the ten most frequent."""
    groups = result.groups(column)
    print(f"{format_count(len(groups), column, plural)}; the largest:")
    print_arrow_table(groups.top(by="size"))


def print_graph_summary(graph: pregel.Graph) -> None:
    """Print the graph's size, and how its source was read, to standard error."""
    print_notes(
        f"read {format_count(graph.vertex_count, 'vertex', 'vertices')} and "
        f"{format_count(graph.edge_count, 'edge')}",
        f"  as {graph.description}",
    )


def run_algorithm(
    path: str,
    job: JobOptions,
    algorithm: Callable[..., pregel.Result],
    print_summary: SummaryPrinter = print_top_rows,
    /,
    **parameters: Any,
) -> None:
    """Call `run_job` with `algorithm(graph, **parameters)`."""
    if initial := parameters.get("initial"):
        job.outputs.check_paths([initial])
    run_job(path, job.inputs, job.run, job.outputs, partial(algorithm, **parameters), print_summary)


def run_job(
    path: str,
    inputs: InputOptions,
    cluster: ClusterOptions,
    outputs: OutputOptions,
    algorithm: Callable[[pregel.Graph], pregel.Result],
    print_summary: SummaryPrinter,
) -> None:
    """Load `path`, run `algorithm`, and write its result, or without --output print a summary.

    An invalid output raises before the algorithm runs, and if possible before the graph loads.
    """
    outputs.check_paths([path, *filter(None, [inputs.vertices])])
    with load_graph(path, inputs, cluster) as graph:
        outputs.check_paths(graph.paths)  # adds companion files and redirected standard input
        if outputs.output is not None:
            graph.check_output(outputs.output, csv_formulas=outputs.csv_formulas)
        print_graph_summary(graph)
        # No reference to the result survives, so closing the graph need not copy its rows.
        _emit_result(algorithm(graph), outputs, print_summary)


def _emit_result(
    result: pregel.Result, outputs: OutputOptions, print_summary: SummaryPrinter
) -> None:
    if outputs.output is None:
        print_summary(result)
    else:
        result.write(outputs.output, csv_formulas=outputs.csv_formulas)
    report = result.report
    print_notes(*report.notes, *str(report).splitlines())
    if outputs.report is not None:
        report.write(outputs.report)
    if outputs.plot is not None:
        pregel.plot_report(report, outputs.plot)
    for path in filter(None, (outputs.output, outputs.report, outputs.plot)):
        print_written_path(path)
