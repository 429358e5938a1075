"""Jobs whose checkpoint identities v1/identities.json records, as commit 884d0de computed them."""

import pregel

EDGES = {"src": [0, 1, 2, 2, 4], "dst": [1, 2, 0, 3, 3], "weight": [1.0, 2.0, 0.5, 4.0, 1.5]}
GRAPHS = {
    "weighted": {},
    "undirected": {"directed": False},
    "complete vertex table": {"vertices": {"id": [0, 1, 2, 3, 4], "age": [5, 6, 7, 8, 9]}},
    "partial vertex table": {"vertices": {"id": [0, 1], "age": [5, 6], "flag": [True, False]}},
    "null in vertex table": {"vertices": {"id": [0, 1, 2, 3, 4], "age": [5, None, 7, 8, 9]}},
}


def send_weight(sender, receiver, edge, run):
    return edge.weight


JOBS = {
    "pagerank": pregel.pagerank,
    "pagerank unweighted": lambda graph: pregel.pagerank(graph, weighted=False, iterations=7),
    "pagerank personalized": lambda graph: pregel.pagerank(
        graph, personalization={1: 3, 2: 1}, initial={0: 1}, damping=0.5
    ),
    "components": pregel.connected_components,
    "components threshold": lambda graph: pregel.connected_components(graph, threshold=1.2),
    "components propagate": lambda graph: pregel.connected_components(graph, method="propagate"),
    "strong components": pregel.strongly_connected_components,
    "bfs": lambda graph: pregel.bfs(graph, 1, direction="in"),
    "bfs limited": lambda graph: pregel.bfs(graph, 1, supersteps=2),
    "sssp": lambda graph: pregel.shortest_paths(graph, 0),
    "landmarks": lambda graph: pregel.landmark_distances(graph, [0, 4]),
    "label propagation": pregel.label_propagation,
    "label propagation limited": lambda graph: pregel.label_propagation(graph, iterations=3),
    "core number": pregel.core_number,
    "degrees": pregel.degrees,
    "triangles": pregel.triangles,
    "clustering": pregel.clustering,
    "aggregate messages": lambda graph: pregel.aggregate_messages(graph, send_weight),
    "aggregate triangles": lambda graph: pregel.aggregate_triangles(graph, lambda a, b, c: a + c),
}
