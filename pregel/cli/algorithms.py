"""One command per algorithm.

To add one, declare a function with `delegate_to`. Its name, keyword parameters and docstring become
the command, its flags and its --help. One whose flags differ from the algorithm's keywords has
`register_command` instead, and calls `run_algorithm` itself.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import pregel
from pregel.cli.options import (
    DEFAULT_INPUT,
    DEFAULT_JOB,
    File,
    Flag,
    GraphPath,
    Id,
    Ids,
    InputOptions,
    JobOptions,
    RunOptions,
    load_graph,
)
from pregel.cli.runner import (
    SummaryPrinter,
    print_first_rows,
    print_largest_groups,
    print_nearest_vertices,
    print_top_rows,
    run_algorithm,
)
from pregel.errors import InputError
from pregel.units import escape_control_characters

Sources = Annotated[Ids, Parameter(help="The id of a source vertex. Repeat the flag for several.")]
SearchTarget = Annotated[
    str | None,
    Parameter(metavar="ID", allow_leading_hyphen=True, help="Stop at the distance of this vertex."),
]
Predecessors = Annotated[
    Flag, Parameter(help="Add a column with the previous vertex on a shortest path.")
]
Direction = Annotated[
    Literal["out", "in", "both"], Parameter(help="Traverse out-edges, in-edges or both.")
]
MaxSupersteps = Annotated[
    int | None, Parameter(help="Fail if the run has not converged after this many supersteps.")
]

COMMANDS: list[Callable[..., None]] = []


def register_command[Command: Callable[..., None]](command: Command) -> Command:
    """Append `command` to `COMMANDS`, whose order is that of --help."""
    COMMANDS.append(command)
    return command


def delegate_to(
    name: str, print_summary: SummaryPrinter = print_top_rows
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a signature as a command that passes its flags to the algorithm `pregel.<name>`."""

    def register(declaration: Callable[..., None]) -> Callable[..., None]:
        @wraps(declaration)
        def command(graph: str, /, **flags: Any) -> None:
            flags = (declaration.__kwdefaults__ or {}) | flags
            run_algorithm(graph, flags.pop("job"), getattr(pregel, name), print_summary, **flags)

        return register_command(command)

    return register


@register_command
def pagerank(
    graph: GraphPath,
    /,
    *,
    tol: float = 1e-6,
    iterations: int | None = None,
    damping: float = 0.85,
    personalize: Ids | None = None,
    initial: File = None,
    method: Literal["auto", "anderson", "chebyshev", "power"] = "auto",
    max_supersteps: MaxSupersteps = None,
    job: JobOptions = DEFAULT_JOB,
) -> None:
    """Rank vertices by PageRank.

    Parameters
    ----------
    tol
        Stop when the L1 change of the ranks in one iteration is below this.
    iterations
        Run exactly this many iterations instead.
    damping
        The probability of following an edge instead of teleporting.
    personalize
        Teleport only to this id. Repeat the flag for several.
    initial
        An earlier result, from whose ranks to start.
    method
        How to accelerate convergence; power is plain power iteration.
    """
    run_algorithm(
        graph,
        job,
        pregel.pagerank,
        tol=tol,
        iterations=iterations,
        damping=damping,
        initial=initial,
        personalization=dict.fromkeys(personalize, 1.0) if personalize else None,
        method=method,
        max_supersteps=max_supersteps,
    )


@register_command
def components(
    graph: GraphPath,
    /,
    *,
    method: Literal["jump", "propagate"] = "jump",
    threshold: float | None = None,
    sizes: Flag = False,
    buckets: Flag = False,
    initial: File = None,
    max_supersteps: MaxSupersteps = None,
    job: JobOptions = DEFAULT_JOB,
) -> None:
    """Find connected components, each labeled with its smallest id.

    Parameters
    ----------
    method
        Pointer jumping takes few supersteps on any graph. Label propagation takes one per hop.
    threshold
        Use only edges whose weight is at least this.
    sizes
        Add a column with the size of each vertex's component.
    buckets
        Read rows as (item, bucket), and connect the items that share a bucket.
    initial
        The result for earlier edges, which the graph's edges then extend.
    """
    if buckets:
        job = replace(job, inputs=replace(job.inputs, bipartite=True))
    run_algorithm(
        graph,
        job,
        pregel.connected_components,
        print_largest_groups,
        method=method,
        threshold=threshold,
        sizes=sizes,
        buckets=buckets,
        initial=initial,
        max_supersteps=max_supersteps,
    )


@delegate_to("strongly_connected_components", print_largest_groups)
def strong_components(graph: GraphPath, /, *, job: JobOptions = DEFAULT_JOB) -> None:
    """Find strongly connected components, each labeled with its smallest id."""


@delegate_to("bfs", print_nearest_vertices)
def bfs(
    graph: GraphPath,
    /,
    *,
    source: Sources,
    direction: Direction = "out",
    max_depth: int | None = None,
    target: SearchTarget = None,
    predecessors: Predecessors = False,
    job: JobOptions = DEFAULT_JOB,
) -> None:
    """Compute hop distances from the nearest source vertex.

    Parameters
    ----------
    max_depth
        Stop at this distance.
    """


@delegate_to("shortest_paths", print_nearest_vertices)
def sssp(
    graph: GraphPath,
    /,
    *,
    source: Sources,
    direction: Direction = "out",
    max_distance: float | None = None,
    target: SearchTarget = None,
    predecessors: Predecessors = False,
    job: JobOptions = DEFAULT_JOB,
) -> None:
    """Compute weighted shortest-path distances from the nearest source vertex.

    Parameters
    ----------
    max_distance
        Stop at this distance.
    """


@register_command
def path(
    graph: GraphPath,
    /,
    *,
    source: Sources,
    target: Annotated[Id, Parameter(help="The id of the last vertex.")],
    direction: Direction = "out",
    run: RunOptions = DEFAULT_JOB.run,
    inputs: InputOptions = DEFAULT_INPUT,
) -> None:
    """Print a shortest path between two vertices, with an id on each line."""
    with load_graph(graph, inputs, run) as loaded:
        ids = pregel.find_path(loaded, source, target, direction=direction)
    if ids is None:
        raise InputError(f"no path leads from {' or '.join(source)} to {target}")
    for vertex in ids:
        fields = vertex if isinstance(vertex, tuple) else [vertex]
        print(escape_control_characters(",".join(map(str, fields))))


@delegate_to("landmark_distances", print_first_rows)
def landmarks(
    graph: GraphPath,
    /,
    *,
    landmarks: Annotated[Ids, Parameter(name="--landmark")],
    direction: Direction = "out",
    weighted: Flag = False,
    job: JobOptions = DEFAULT_JOB,
) -> None:
    """Compute distances from each of several source vertices.

    Parameters
    ----------
    landmarks
        The id of a source vertex. Repeat the flag for several.
    weighted
        Sum edge weights instead of counting hops.
    """


@delegate_to("label_propagation", partial(print_largest_groups, column="label"))
def label_propagation(
    graph: GraphPath, /, *, iterations: int | None = None, job: JobOptions = DEFAULT_JOB
) -> None:
    """Find communities: each vertex adopts the most frequent label of its neighbors.

    Parameters
    ----------
    iterations
        The number of iterations. By default, until the labels converge or oscillate.
    """


@delegate_to("triangles")
def triangles(graph: GraphPath, /, *, job: JobOptions = DEFAULT_JOB) -> None:
    """Count the triangles that contain each vertex."""


@delegate_to("clustering")
def clustering(graph: GraphPath, /, *, job: JobOptions = DEFAULT_JOB) -> None:
    """Compute each vertex's local clustering coefficient."""


@delegate_to("core_number")
def core_number(graph: GraphPath, /, *, job: JobOptions = DEFAULT_JOB) -> None:
    """Compute the largest k for which each vertex is in the k-core."""


@delegate_to("degrees")
def degrees(graph: GraphPath, /, *, job: JobOptions = DEFAULT_JOB) -> None:
    """Compute each vertex's in-degree and out-degree."""
