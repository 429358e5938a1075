"""The commands for grouped joins and matrix products."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import pregel
from pregel.cli.display import print_arrow_table, print_notes, print_written_path
from pregel.cli.options import (
    CsvFormulasFlag,
    File,
    Flag,
    Names,
    OutputFile,
    check_output_path,
    check_plot_path,
)
from pregel.errors import InputError
from pregel.progress import Progress
from pregel.units import format_bytes, format_count, format_seconds, parse_bytes

if TYPE_CHECKING:
    from costmodel.mapreduce.plans import Cost, Plan
    from pregel.mapreduce import JoinJob, MatmulJob, Product, Rows, SimilarityJob
    from pregel.mapreduce.explanation import Explanation

_PREVIEW_ROWS, _PREVIEW_COLUMNS = 10, 8


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options:
    """The options common to the three commands.

    Parameters
    ----------
    output
        The output file: .parquet or .csv, and for a product also .npy or .mtx.
    memory
        The memory limit per reducer, such as 500MB.
    workers
        Run on Ray, with this many concurrent tasks.
    address
        Run on the Ray cluster at this address.
    explain
        Print the plan and its cost, without running the job.
    bandwidth
        Bytes per second, for the transfer time of --explain. 125MB is 1 Gbit/s.
    plot
        Plot replication rate against reducer size to this .png, .svg or .pdf file.
    """

    output: OutputFile = None
    csv_formulas: CsvFormulasFlag = "error"
    memory: str | None = None
    workers: int | None = None
    address: str | None = None
    explain: Flag = False
    bandwidth: str = "125MB"
    plot: File = None

    @property
    def resources(self) -> dict[str, Any]:
        return {"workers": self.workers, "memory": self.memory}


_DEFAULTS = Options()


def join(
    left: str | None = None,
    right: str | None = None,
    /,
    *,
    on: Names = None,
    right_on: Names = None,
    rows: Annotated[tuple[int, int] | None, Parameter(negative="")] = None,
    keys: int = 1,
    item_size: str = "100B",
    options: Options = _DEFAULTS,
) -> None:
    """Join two tables on a key.

    Parameters
    ----------
    left
        A .parquet, .npy or .mtx file.
    right
        The second table. A self-join with --on dst --right-on src gives two-hop paths.
    on
        The key columns.
    right_on
        Their names in RIGHT, if they differ.
    rows
        For --explain without files: the row count of each table.
    keys
        With --rows: the number of distinct keys.
    item_size
        With --rows: the size of a row.
    """
    _check_arguments([left, right], options, rows, "--rows")
    if rows is not None:
        explanation = pregel.mapreduce.explain_join(
            *rows, item_size, keys=keys, memory=options.memory
        )
        _print_explanation(explanation, options)
    elif on is None:
        raise InputError("--on is required: the key column")
    else:
        job = pregel.mapreduce.JoinJob(
            left, right, on, right_on=right_on, address=options.address, **options.resources
        )
        _run_job(job, options)


def similarity_join(
    vectors: str | None = None,
    /,
    *,
    threshold: Annotated[float | None, Parameter(allow_leading_hyphen=True)] = None,
    metric: Literal["cosine", "dot", "euclidean"] = "cosine",
    groups: int | None = None,
    ids: str | None = None,
    columns: Names = None,
    items: int | None = None,
    item_size: str = "512B",
    options: Options = _DEFAULTS,
) -> None:
    """Find every pair of similar vectors, as edges src, dst, weight.

    Parameters
    ----------
    vectors
        A .parquet, .npy or .mtx file with a vector in each row.
    threshold
        The minimum score of a pair. For euclidean, the maximum distance.
    metric
        The similarity or distance function.
    groups
        The number of groups. By default, the fewest that fit in --memory and occupy all cores.
    ids
        The column of ids. By default "id" if there is one, else the row indices.
    columns
        The vector column or coordinate columns, if they cannot be inferred.
    items
        For --explain without a file: the number of items.
    item_size
        With --items: the size of an item.
    """
    _check_arguments([vectors], options, items, "--items")
    if items is not None:
        explanation = pregel.mapreduce.explain_similarity_join(
            items, item_size, groups=groups, **options.resources
        )
        _print_explanation(explanation, options)
    elif threshold is None and not options.explain:
        raise InputError("--threshold is required: the minimum score of a pair")
    else:
        job = pregel.mapreduce.SimilarityJob(
            vectors,
            threshold or 0.0,  # the plan does not depend on it
            metric=metric,
            groups=groups,
            ids=ids,
            columns=columns,
            address=options.address,
            **options.resources,
        )
        _run_job(job, options)


def matmul(
    a: str | None = None,
    b: str | None = None,
    /,
    *,
    method: Literal["1d", "2d"] | None = None,
    groups: int | None = None,
    shape: Annotated[tuple[int, int, int] | None, Parameter(negative="")] = None,
    item_size: str = "8B",
    options: Options = _DEFAULTS,
) -> None:
    """Multiply two dense or sparse matrices.

    Parameters
    ----------
    a
        A .npy, .mtx or .parquet file.
    b
        A second file, with a row for each column of A.
    method
        One stage or two. By default, the one with less communication.
    groups
        The group count per dimension. By default, the fewest that fit and occupy all cores.
    shape
        For --explain without files: M K N, for an M x K matrix by a K x N one.
    item_size
        With --shape: the size of a cell.
    """
    _check_arguments([a, b], options, shape, "--shape", is_product=True)
    if shape is not None:
        explanation = pregel.mapreduce.explain_matmul(
            shape, item_size, method=method, groups=groups, **options.resources
        )
        _print_explanation(explanation, options)
    else:
        job = pregel.mapreduce.MatmulJob(
            a, b, method=method, groups=groups, address=options.address, **options.resources
        )
        _run_job(job, options)


def _check_arguments(
    files: list[str | None], options: Options, sizes: object, flag: str, *, is_product: bool = False
) -> None:
    """Validate the outputs, and that either `files` or `sizes`, the value of `flag`, is given."""
    from pregel.io.writing import TABLE_SUFFIXES
    from pregel.mapreduce.results import MATRIX_SUFFIXES

    inputs = [file for file in files if file is not None]
    if (inputs or not options.explain) if sizes is not None else len(inputs) < len(files):
        raise InputError(
            f"pass either {format_count(len(files), 'file')}, or --explain with {flag}"
        )
    parse_bytes(options.bandwidth)
    check_output_path(options.output, inputs, MATRIX_SUFFIXES if is_product else TABLE_SUFFIXES)
    check_plot_path(options.plot, inputs)


def _run_job(job: JoinJob | SimilarityJob | MatmulJob, options: Options) -> None:
    _print_explanation(job.explanation, options)
    if options.explain:
        return
    output = options.output
    if output is not None and not isinstance(job, pregel.mapreduce.MatmulJob):
        job.check_csv_output(output, options.csv_formulas)
    activity = f"running {format_count(job.explanation.plan.reducers, 'reducer')}"
    with Progress(enabled=True).track_activity(activity):
        result = job.run()
        if output is not None:
            result.write(output, csv_formulas=options.csv_formulas)
    _print_result(result, output)


def _print_explanation(explanation: Explanation, options: Options) -> None:
    """Write the plot under --plot, and print the plan under --explain."""
    if options.plot is not None:
        explanation.plot(options.plot)
        print_written_path(options.plot)
    if not options.explain:
        return
    plan, bandwidth = explanation.plan, parse_bytes(options.bandwidth)
    rows = {
        "plan": _format_plan(plan),
        "replication rate r": f"{round(plan.replication_rate, 3):,.15g}",
        "reducer size q": f"{plan.reducer_size:,}",
        "reducers": f"{plan.reducers:,}",
        "memory per reducer": format_bytes(plan.reducer_bytes),
        "communication cost": _format_traffic(plan),
        f"time at {format_bytes(bandwidth)}/s": format_seconds(plan.seconds(bandwidth)),
    }
    for label, value in rows.items():
        print(f"{label:<22}{value}")


def _print_result(result: Rows | Product, output: str | None) -> None:
    from pregel.mapreduce.inputs import format_shape

    cost = result.cost
    summary = (
        f"a {format_shape(result)} product"
        if isinstance(result, pregel.mapreduce.Product)
        else format_count(len(result), "row"),
        f"{_format_plan(result.plan)}: r = {round(cost.replication_rate, 3):,.15g}, "
        f"q = {cost.reducer_size:,}, {format_count(cost.reducers, 'reducer')}; "
        f"moved {_format_traffic(cost)}",
    )
    if output is None:
        print(*summary, sep="\n")
        print_arrow_table(result.head(_PREVIEW_ROWS, _PREVIEW_COLUMNS))
    else:
        print_notes(*summary)
        print_written_path(output)


def _format_plan(plan: Plan) -> str:
    return f"{plan.method}, g = {plan.groups:,}"


def _format_traffic(cost: Cost) -> str:
    return f"{cost.communication_cost:,} items, {format_bytes(cost.bytes_moved)}"
