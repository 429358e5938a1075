"""The NetworkX backend "pregel". NetworkX imports it on the first call that selects it.

NetworkX looks these functions up by name. They keep its signatures, results and exceptions.
"""

from pregel.networkx_backend.centrality import (
    betweenness_centrality,
    eigenvector_centrality,
    hits,
    katz_centrality,
)
from pregel.networkx_backend.communities import leiden_communities, modularity, random_walk
from pregel.networkx_backend.components import (
    connected_components,
    is_connected,
    is_strongly_connected,
    is_weakly_connected,
    node_connected_component,
    number_connected_components,
    number_strongly_connected_components,
    number_weakly_connected_components,
    strongly_connected_components,
    weakly_connected_components,
)
from pregel.networkx_backend.conversion import convert_from_nx, convert_to_nx
from pregel.networkx_backend.measures import (
    average_clustering,
    clustering,
    core_number,
    k_core,
    k_crust,
    k_shell,
    pagerank,
    transitivity,
    triangles,
)
from pregel.networkx_backend.paths import (
    ancestors,
    descendants,
    dijkstra_path_length,
    has_path,
    shortest_path_length,
    single_source_dijkstra_path_length,
    single_source_shortest_path_length,
    single_target_shortest_path_length,
)

__all__ = [
    "ancestors", "average_clustering", "betweenness_centrality", "clustering",
    "connected_components", "convert_from_nx", "convert_to_nx", "core_number", "descendants",
    "dijkstra_path_length", "eigenvector_centrality", "has_path", "hits", "is_connected",
    "is_strongly_connected", "is_weakly_connected", "k_core", "k_crust", "k_shell",
    "katz_centrality", "leiden_communities", "modularity",
    "node_connected_component", "number_connected_components",
    "number_strongly_connected_components", "number_weakly_connected_components", "pagerank",
    "random_walk", "shortest_path_length", "single_source_dijkstra_path_length",
    "single_source_shortest_path_length", "single_target_shortest_path_length",
    "strongly_connected_components", "transitivity", "triangles", "weakly_connected_components",
]  # fmt: skip
