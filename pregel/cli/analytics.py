"""Further commands like those of `algorithms`: centralities, communities and random walks."""

from functools import partial
from typing import Annotated, Literal

from cyclopts import Parameter

import pregel
from pregel.cli.algorithms import MaxSupersteps, delegate_to, register_command
from pregel.cli.options import DEFAULT_JOB, Flag, GraphPath, Ids, JobOptions
from pregel.cli.runner import print_first_rows, print_largest_groups, run_algorithm
from pregel.errors import InputError

Tolerance = Annotated[
    float, Parameter(help="Stop when the L1 change of the values in one iteration is below this.")
]
Seed = Annotated[int, Parameter(help="The seed of the random choices.")]


@register_command
def personalized_pagerank(
    graph: GraphPath,
    /,
    *,
    seed_set: Ids,
    top: int | None = None,
    damping: float = 0.85,
    tol: Tolerance = 1e-6,
    job: JobOptions = DEFAULT_JOB,
) -> None:
    """Compute a personalized PageRank for each of many seed sets.

    Parameters
    ----------
    seed_set
        An id, or NAME=ID to add the id to a named set. Repeat the flag for several.
    top
        List this many vertices for each set, instead of a column of all ranks.
    damping
        The probability of following an edge instead of teleporting.
    """
    seed_sets: dict[str, list[str]] = {}
    for argument in seed_set:
        name, separator, seed = argument.partition("=")
        seed_sets.setdefault(name, []).append(seed if separator else name)
    parameters = {"seed_sets": seed_sets, "top": top, "damping": damping, "tol": tol}
    run_algorithm(graph, job, pregel.personalized_pagerank, print_first_rows, **parameters)


@delegate_to("hits")
def hits(
    graph: GraphPath,
    /,
    *,
    tol: Tolerance = 1e-8,
    max_supersteps: MaxSupersteps = None,
    job: JobOptions = DEFAULT_JOB,
) -> None:
    """Score vertices as hubs and as authorities."""


@delegate_to("katz_centrality")
def katz(
    graph: GraphPath,
    /,
    *,
    alpha: float = 0.1,
    beta: float = 1.0,
    tol: Tolerance = 1e-6,
    max_supersteps: MaxSupersteps = None,
    job: JobOptions = DEFAULT_JOB,
) -> None:
    """Rank vertices by Katz centrality.

    Parameters
    ----------
    alpha
        The attenuation for each edge of a walk, which must be below 1 over the largest eigenvalue.
    beta
        The value that each vertex has of its own.
    """


@delegate_to("eigenvector_centrality")
def eigenvector(
    graph: GraphPath,
    /,
    *,
    tol: Tolerance = 1e-6,
    max_supersteps: MaxSupersteps = None,
    job: JobOptions = DEFAULT_JOB,
) -> None:
    """Rank vertices by eigenvector centrality."""


@delegate_to("betweenness_centrality")
def betweenness(
    graph: GraphPath,
    /,
    *,
    k: Annotated[int | None, Parameter(name="--samples", alias="-k")] = None,
    seed: Seed = 0,
    endpoints: Flag = False,
    weighted: Flag = False,
    job: JobOptions = DEFAULT_JOB,
) -> None:
    """Rank vertices by the fraction of shortest paths that pass through them.

    Parameters
    ----------
    k
        Estimate from this many random sources. By default, search from every vertex.
    endpoints
        Count a path for its endpoints too.
    weighted
        Sum edge weights instead of counting hops.
    """


@delegate_to("leiden", partial(print_largest_groups, column="community", plural="communities"))
def leiden(
    graph: GraphPath,
    /,
    *,
    resolution: float = 1.0,
    seed: Seed = 0,
    iterations: int = 2,
    objective: Literal["modularity", "cpm"] = "modularity",
    job: JobOptions = DEFAULT_JOB,
) -> None:
    """Find connected communities of high modularity, each labeled with its smallest id.

    Parameters
    ----------
    resolution
        Higher values give smaller communities.
    iterations
        How often to run, each time from the communities of the run before.
    objective
        Maximize modularity, or the constant Potts model.
    """


@register_command
def random_walks(
    graph: GraphPath,
    /,
    *,
    length: int = 80,
    walks_per_vertex: int = 1,
    seed: Seed = 0,
    job: JobOptions = DEFAULT_JOB,
) -> None:
    """Sample random walks from every vertex. They are lists, so write them as Parquet.

    Parameters
    ----------
    length
        The number of vertices in a walk, unless it reaches one without out-edges.
    walks_per_vertex
        The number of walks from each vertex.
    """
    from pregel.io import is_directory_output

    output = job.outputs.output
    if output and not (output.lower().endswith(".parquet") or is_directory_output(output)):
        raise InputError(f"walks are lists, which --output {output} cannot hold; write .parquet")
    parameters = {"length": length, "walks_per_vertex": walks_per_vertex, "seed": seed}
    run_algorithm(graph, job, pregel.random_walks, print_first_rows, **parameters)
