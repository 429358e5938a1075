"""Joining a cluster, and moving between it, the private Ray and the user's own session."""

import os
import socket
from unittest import mock

import pytest
from oracles import EDGES, SMALL_EDGES, check_ranks, run_pagerank

import pregel
from pregel.runtime.ray import session, state


def test_an_unreachable_address_raises_and_keeps_the_session(cluster):
    session.connect(cluster.address)
    session_id = state.get_session_id()
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed_port.getsockname()[1]}"
        with pytest.raises(pregel.ClusterError, match=f"cannot reach a Ray cluster at {address}"):
            pregel.load(SMALL_EDGES, address=address)
        with pytest.raises(pregel.ClusterError, match="HOST:PORT"):
            pregel.load(SMALL_EDGES, address=f"ray://{address}")
    assert state.get_session_id() == session_id


def test_a_port_that_is_not_rays_raises(cluster):
    pregel.shutdown()  # first, since it restores the timeout variable
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        mock.patch.dict(os.environ, RAY_py_gcs_connect_timeout_s="1"),
        pytest.raises(pregel.ClusterError, match="no Ray cluster answers at"),
    ):
        pregel.load(SMALL_EDGES, address=f"127.0.0.1:{server.getsockname()[1]}")


def test_a_wrong_token_raises_and_the_right_one_then_works(cluster):
    pregel.shutdown()
    with (
        mock.patch.dict(os.environ, RAY_AUTH_TOKEN="0" * 64),
        pytest.raises(pregel.ClusterError, match="RAY_AUTH_TOKEN to the cluster's token"),
    ):
        cluster.load(SMALL_EDGES)
    assert session.connect(cluster.address).cluster_resources()["CPU"] == 2


def test_a_machine_that_is_not_a_node_raises(cluster):
    pregel.shutdown()
    with (
        mock.patch("psutil.process_iter", return_value=[]),
        pytest.raises(pregel.ClusterError, match="this machine is not a node"),
    ):
        cluster.load(SMALL_EDGES)


@pytest.mark.parametrize("is_dashboard_url", [False, True])
def test_auto_joins_if_ray_address_is_the_head_or_the_dashboard(cluster, is_dashboard_url):
    pregel.shutdown()
    configured = "http://127.0.0.1:8265" if is_dashboard_url else cluster.address
    with (
        mock.patch.dict(os.environ, RAY_ADDRESS=configured),
        # Ray searches all processes, among which may be other tests' clusters.
        mock.patch(
            "ray._private.services._cached_find_gcs_addresses", return_value={cluster.address}
        ),
    ):
        assert session.connect("auto").get_runtime_context().gcs_address == cluster.address
        pregel.shutdown()
        assert os.environ["RAY_ADDRESS"] == configured


def test_the_users_own_session_is_used_and_never_shut_down(cluster):
    ray = session.connect(cluster.address)
    ray.shutdown()
    ray.init(address=cluster.address)
    try:
        with pregel.load(SMALL_EDGES, workers=1) as graph:
            pregel.shutdown()
            check_ranks(run_pagerank(graph).to_arrow(), SMALL_EDGES)
        assert session.should_use_ray(None, None)
        with pytest.raises(pregel.ClusterError, match="this process is in the Ray cluster at"):
            pregel.load(SMALL_EDGES, address="local")
    finally:
        ray.shutdown()


def test_a_graph_whose_session_has_ended_raises(cluster):
    pregel.shutdown()
    graph = pregel.load(EDGES, workers=1)
    assert session.is_private()
    on_workers = run_pagerank(graph)
    with pregel.load(EDGES, workers=1) as closed_graph:
        in_object_store = run_pagerank(closed_graph)
    readers = on_workers.to_arrow, in_object_store.to_arrow, in_object_store.to_ray_dataset
    for end_session in (lambda: session.connect(cluster.address), pregel.shutdown):
        end_session()
        for read in readers:
            with pytest.raises(pregel.ClusterError, match="on a Ray session that has ended"):
                read()
        with pytest.raises(pregel.ClusterError, match="graph was on a Ray session that has ended"):
            run_pagerank(graph)
    graph.close()
    assert not state.is_connected()
