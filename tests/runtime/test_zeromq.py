"""The ZeroMQ transport and its collectives, with a thread for each worker and no Ray."""

import contextlib
import socket
import stat
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest
import zmq
from cluster.nodes import wait_until

from pregel.errors import WorkerLostError
from pregel.runtime.thread_pool import CancelledError
from pregel.runtime.transport import TransportCommunicator
from pregel.runtime.zeromq import Credentials, ZeroMqTransport

HOST = "127.0.0.1"
with_and_without_encryption = pytest.mark.parametrize(
    "is_encrypted", [False, True], ids=["plain", "curve"]
)


class Workers:
    """A bound transport and a communicator for each entry of `nodes`."""

    def __init__(self, cleanup, nodes, is_encrypted=False):
        self.directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self.credentials = Credentials.generate(is_encrypted=is_encrypted)
        self.communicators, self.transports, self.endpoints = [], [], []
        for rank in range(len(nodes)):
            communicator = TransportCommunicator(rank, tuple(nodes))
            communicator.transport = transport = ZeroMqTransport(self.credentials)
            cleanup.callback(transport.close)
            self.communicators.append(communicator)
            self.transports.append(transport)
            self.endpoints.append(transport.bind(rank, tuple(nodes), HOST, self.directory))

    def connect(self):
        for rank, transport in enumerate(self.transports):
            transport.connect(rank, self.endpoints)
        return self

    def run(self, function):
        with ThreadPoolExecutor(len(self.communicators)) as executor:
            return list(executor.map(function, self.communicators))


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


def get_listeners():
    connections = psutil.Process().net_connections("tcp")
    return {tuple(c.laddr) for c in connections if c.status == psutil.CONN_LISTEN}


@with_and_without_encryption
def test_arrays_arrive_intact_although_senders_overwrite_them(cleanup, is_encrypted):
    workers = Workers(cleanup, "aab", is_encrypted).connect()
    lengths = [0, 1, 1001, 8191, 8192, 500_001]  # on both sides of the zero-copy threshold

    def exchange(communicator):
        rank, received = communicator.rank, []
        for length in lengths:
            arrays = [np.full(length, 10.0 * rank + peer) for peer in range(3)]
            outgoing = [(array, pa.array([f"from {rank}"] * length)) for array in arrays]
            received.append(communicator.all_to_all(outgoing))
            for peer in {0, 1, 2} - {rank}:
                arrays[peer][:] = -1
        return received

    for receiver, received in enumerate(workers.run(exchange)):
        for length, values in zip(lengths, received, strict=True):
            for sender, (array, strings) in enumerate(values):
                np.testing.assert_array_equal(array, np.full(length, 10.0 * sender + receiver))
                assert array.flags.aligned and array.flags.writeable
                assert strings == pa.array([f"from {sender}"] * length)
    first, second, third = (communicator.bytes_other_node for communicator in workers.communicators)
    assert 8 * sum(lengths) < first == second == third / 2  # only node b has two remote peers


def test_one_node_opens_no_tcp_port_and_keeps_its_sockets_private(cleanup):
    listeners = get_listeners()
    workers = Workers(cleanup, "aa").connect()
    assert get_listeners() == listeners
    assert [stat.S_IMODE(path.stat().st_mode) for path in workers.directory.iterdir()] == [
        0o700
    ] * 2
    assert workers.run(lambda communicator: communicator.all_gather(1)) == [[1, 1]] * 2
    for transport in workers.transports:
        transport.remove_socket_file()
    assert not any(workers.directory.iterdir())
    assert workers.run(lambda communicator: communicator.all_gather(2)) == [[2, 2]] * 2


def test_several_nodes_listen_only_on_the_given_address(cleanup):
    listeners = get_listeners()
    Workers(cleanup, "ab")
    assert [host for host, _ in get_listeners() - listeners] == [HOST] * 2


@with_and_without_encryption
@pytest.mark.parametrize("has_other_secret", [False, True], ids=["no secret", "other secret"])
def test_a_connection_without_the_secret_is_rejected(cleanup, is_encrypted, has_other_secret):
    workers = Workers(cleanup, "ab", is_encrypted).connect()
    context = zmq.Context()
    context.linger = 0
    cleanup.callback(context.destroy)
    client = context.socket(zmq.PUSH)
    if has_other_secret:
        Credentials.generate(is_encrypted=is_encrypted).configure_client(client)
    if has_other_secret and is_encrypted:  # the server's public key is not enough
        client.curve_serverkey = workers.credentials.public_key
    monitor = client.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    client.connect(workers.endpoints[0].tcp_address)
    client.send(b"unauthenticated")
    assert monitor.poll(30_000)
    assert workers.transports[0].receive() is None
    assert workers.run(lambda communicator: communicator.all_gather(1)) == [[1, 1]] * 2


@with_and_without_encryption
def test_only_unencrypted_data_is_readable_on_the_wire(cleanup, is_encrypted):
    workers, captured = Workers(cleanup, "ab", is_encrypted), bytearray()
    proxy = cleanup.enter_context(socket.create_server((HOST, 0)))
    port = int(workers.endpoints[0].tcp_address.rpartition(":")[2])
    proxy_address = f"tcp://{HOST}:{proxy.getsockname()[1]}"
    workers.endpoints[0] = workers.endpoints[0]._replace(tcp_address=proxy_address)
    workers.connect()

    def forward(source, destination):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                captured.extend(data)
                destination.sendall(data)

    client = cleanup.enter_context(proxy.accept()[0])
    server = cleanup.enter_context(socket.create_connection((HOST, port)))
    for pair in ((client, server), (server, client)):
        threading.Thread(target=forward, args=pair, daemon=True).start()
    workers.run(lambda communicator: communicator.all_gather(np.full(20_000, b"vertex id")))
    assert len(captured) > 180_000
    assert (b"vertex id" in captured) != is_encrypted


def test_a_cancelled_calls_messages_never_reach_a_later_call(cleanup):
    workers = Workers(cleanup, "aa").connect()
    first = workers.communicators[0]
    first.begin_call(1)
    threading.Timer(0.1, first.cancel_call, [1]).start()
    with pytest.raises(CancelledError):
        first.all_gather("stale")

    def run_next_call(communicator):
        communicator.begin_call(2)
        return communicator.all_gather("current")

    assert workers.run(run_next_call) == [["current"] * 2] * 2


@pytest.mark.parametrize("nodes", ["aa", "ab"])
def test_a_closed_peer_is_reported(cleanup, nodes):
    workers = Workers(cleanup, nodes).connect()
    workers.run(lambda communicator: communicator.all_gather(None))
    workers.transports[0].check_connections()
    workers.transports[1].close()

    def is_reported():
        try:
            workers.transports[0].check_connections()
        except WorkerLostError:
            return True

    wait_until(is_reported)
    with pytest.raises(WorkerLostError, match="worker 1 is disconnected"):
        workers.communicators[0].all_gather(None)
