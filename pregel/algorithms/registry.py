"""The table of built-in algorithms, by which tools find one from its name or its function."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from pregel.algorithms import (
    betweenness,
    components,
    cores,
    degrees,
    label_propagation,
    landmarks,
    pagerank,
    paths,
    random_walks,
)
from pregel.algorithms.leiden import algorithm as leiden
from pregel.algorithms.personalized_pagerank import algorithm as personalized_pagerank
from pregel.algorithms.spectral import eigenvector, hits, katz
from pregel.algorithms.strong_components import algorithm as strong_components
from pregel.algorithms.triangles import counting
from pregel.errors import InputError
from pregel.graph import Graph, run_request
from pregel.program import Program
from pregel.request import RunRequest
from pregel.result import Result

type AlgorithmLike = str | Program | Callable[..., Result]


class Algorithm(NamedTuple):
    name: str  # of its command
    function: Callable[..., Result]
    # Returns the request for its vertex program, given the arguments of `function` that it names.
    build_request: Callable[..., RunRequest] | None = None


ALGORITHMS = {
    algorithm.name: algorithm
    for algorithm in (
        Algorithm("pagerank", pagerank.pagerank, pagerank.build_request),
        Algorithm("components", components.connected_components, components.build_request),
        Algorithm(
            "strong-components",
            strong_components.strongly_connected_components,
            strong_components.build_request,
        ),
        Algorithm("bfs", paths.bfs, paths.build_bfs_request),
        Algorithm("sssp", paths.shortest_paths, paths.build_shortest_paths_request),
        Algorithm(
            "label-propagation",
            label_propagation.label_propagation,
            label_propagation.build_request,
        ),
        Algorithm("core-number", cores.core_number, cores.build_request),
        Algorithm("landmarks", landmarks.landmark_distances),
        Algorithm("personalized-pagerank", personalized_pagerank.personalized_pagerank),
        Algorithm("hits", hits.hits, hits.build_request),
        Algorithm("katz", katz.katz_centrality, katz.build_request),
        Algorithm("eigenvector", eigenvector.eigenvector_centrality, eigenvector.build_request),
        Algorithm("betweenness", betweenness.betweenness_centrality),
        Algorithm("leiden", leiden.leiden),
        Algorithm("random-walks", random_walks.random_walks),
        Algorithm("triangles", counting.triangles),
        Algorithm("clustering", counting.clustering),
        Algorithm("degrees", degrees.degrees),
    )
}


def build_algorithm_request(
    graph: Graph, algorithm: AlgorithmLike, options: Mapping[str, Any]
) -> RunRequest:
    """Return the vertex program that `run_algorithm` would run, without running it."""
    if isinstance(algorithm, Program):
        return RunRequest(program=algorithm).with_options(options)
    built_in, arguments = _bind_algorithm(graph, algorithm, options)
    if built_in.build_request is None:
        raise InputError(
            f"{built_in.name} is not a single vertex program, so no partitioner affects it"
        )
    arguments.apply_defaults()
    names = inspect.signature(built_in.build_request).parameters
    request = built_in.build_request(**{name: arguments.arguments[name] for name in names})
    return request.with_options(arguments.arguments["options"])


def run_algorithm(graph: Graph, algorithm: AlgorithmLike, options: Mapping[str, Any]) -> Result:
    """Run a `Program`, or a built-in algorithm given by name or by function, with `options`."""
    if isinstance(algorithm, Program):
        return run_request(graph, build_algorithm_request(graph, algorithm, options))
    built_in, arguments = _bind_algorithm(graph, algorithm, options)
    return built_in.function(*arguments.args, **arguments.kwargs)


def _bind_algorithm(
    graph: Graph, algorithm: AlgorithmLike, options: Mapping[str, Any]
) -> tuple[Algorithm, inspect.BoundArguments]:
    if isinstance(algorithm, partial) and not algorithm.args:
        options = {**algorithm.keywords, **options}
        algorithm = algorithm.func
    for built_in in ALGORITHMS.values():
        if algorithm in (built_in.name, built_in.function, built_in.function.__name__):
            try:
                return built_in, inspect.signature(built_in.function).bind(graph, **options)
            except TypeError as error:
                raise InputError(f"the options do not fit {built_in.name}: {error}") from None
    raise InputError(
        f"algorithm must be a Program, or the name or function of one of "
        f"{', '.join(ALGORITHMS)}; not {algorithm!r}"
    )
