"""The default transport: ZeroMQ, over Unix sockets within a node and TCP between nodes.

Each worker has one listening PULL socket, and a PUSH socket to each peer. A worker therefore reads
only from connections that it has authenticated.
"""

import hmac
import shutil
import tempfile
import threading
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import zmq
from zmq.auth.thread import ThreadAuthenticator

from pregel.errors import WorkerLostError
from pregel.runtime.transport import POLL_SECONDS, Message, Transport

_USERNAME = "worker"
_MIN_ZERO_COPY_BYTES = 1 << 20  # waiting for a tracker takes as long as copying this much
_TCP_TIMEOUT_SECONDS = 60  # after which a connection with unacknowledged data is closed
_TCP_KEEPALIVE_SECONDS = 30  # keeps idle connections in the tables of firewalls


@dataclass(frozen=True)
class Credentials:
    """The secret that the workers of one pool share. It is a CURVE key, or a PLAIN password."""

    is_encrypted: bool
    public_key: bytes
    secret_key: bytes = field(repr=False)

    @classmethod
    def generate(cls, *, is_encrypted: bool) -> Self:
        """Return new random credentials."""
        return cls(is_encrypted, *zmq.curve_keypair())

    def configure_server(self, socket: zmq.Socket, authenticator: ThreadAuthenticator) -> None:
        """Make `socket` accept only clients that hold these credentials."""
        if self.is_encrypted:
            authenticator.configure_curve_callback(credentials_provider=self)
            socket.curve_secretkey, socket.curve_server = self.secret_key, True
        else:
            authenticator.configure_plain(passwords={_USERNAME: self.secret_key.decode()})
            socket.plain_server = True

    def configure_client(self, socket: zmq.Socket) -> None:
        """Make `socket` present these credentials."""
        if self.is_encrypted:
            socket.curve_serverkey = socket.curve_publickey = self.public_key
            socket.curve_secretkey = self.secret_key
        else:
            socket.plain_username, socket.plain_password = _USERNAME.encode(), self.secret_key

    def callback(self, domain: str, key: bytes) -> bool:
        """Return whether a CURVE client's public `key` is ours. pyzmq requires this method name."""
        return hmac.compare_digest(key, self.public_key)


class Endpoint(NamedTuple):
    """The addresses on which a worker listens, and its node."""

    node: str
    ipc_address: str | None
    tcp_address: str | None


class ZeroMqTransport(Transport):
    """A worker's sockets. Call `bind` on every worker, and then `connect`."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._context = zmq.Context()
        self._context.max_sockets = self._context.get(zmq.SOCKET_LIMIT)
        self._context.linger = 0
        # Queues are unbounded, since no worker is ever more than one collective ahead of another.
        self._context.sndhwm = self._context.rcvhwm = 0
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.start()
        self._receiver = self._context.socket(zmq.PULL)
        self._receiver.rcvtimeo = int(POLL_SECONDS * 1000)
        credentials.configure_server(self._receiver, self._authenticator)
        self._senders: dict[int, zmq.Socket] = {}
        self._senders_lock = threading.Lock()  # `check_connections` runs on another thread
        self._trackers: list[zmq.MessageTracker] = []
        self._socket_directory: str | None = None

    def bind(self, rank: int, nodes: tuple[str, ...], host: str, parent_directory: str) -> Endpoint:
        """Listen for the peers of worker `rank`, and return the addresses.

        Peers on its node get a Unix socket in a new mode-0700 directory under `parent_directory`.
        A TCP port on the IP address `host` is opened only if `nodes` has another node.
        """
        ipc_address = tcp_address = None
        if nodes.count(nodes[rank]) > 1:
            self._socket_directory = tempfile.mkdtemp(prefix="zmq-", dir=parent_directory)
            self._receiver.bind(ipc_address := f"ipc://{self._socket_directory}/socket")
        if len(set(nodes)) > 1:
            self._receiver.ipv6 = is_ipv6 = ":" in host
            self._receiver.backlog = max(len(nodes), self._receiver.backlog)
            self._receiver.bind(f"tcp://[{host}]:*" if is_ipv6 else f"tcp://{host}:*")
            tcp_address = self._receiver.get_string(zmq.LAST_ENDPOINT)
        return Endpoint(nodes[rank], ipc_address, tcp_address)

    def connect(self, rank: int, endpoints: list[Endpoint]) -> None:
        """Start connecting worker `rank` to every other worker's endpoint."""
        for peer, (node, ipc_address, tcp_address) in enumerate(endpoints):
            if peer == rank:
                continue
            address = str(ipc_address if node == endpoints[rank].node else tcp_address)
            self._senders[peer] = sender = self._context.socket(zmq.PUSH)
            self._credentials.configure_client(sender)
            # Reconnecting would hide lost messages, and could reach a port's next owner.
            sender.reconnect_ivl = -1
            sender.tcp_maxrt = _TCP_TIMEOUT_SECONDS * 1000
            sender.tcp_keepalive, sender.tcp_keepalive_idle = 1, _TCP_KEEPALIVE_SECONDS
            sender.ipv6 = address.startswith("tcp://[")
            sender.connect(address)

    def remove_socket_file(self) -> None:
        """Delete the Unix socket's directory. Established connections are unaffected."""
        if self._socket_directory:
            shutil.rmtree(self._socket_directory, ignore_errors=True)

    def send(self, rank: int, message: Message) -> None:
        stream, buffers = message
        sender = self._senders[rank]
        try:
            with self._senders_lock:
                sender.send(stream, _SEND_MORE if buffers else _SEND_LAST)
                for count, buffer in enumerate(buffers, 1):
                    flags = _SEND_MORE if count < len(buffers) else _SEND_LAST
                    if memoryview(buffer).nbytes < _MIN_ZERO_COPY_BYTES:
                        sender.send(buffer, flags)
                    else:
                        frame = zmq.Frame(buffer, track=True, copy=False)
                        self._trackers.append(sender.send(frame, flags, copy=False, track=True))
        except zmq.Again:
            raise _create_connection_error(rank) from None

    def receive(self) -> Message | None:
        try:
            frame = self._receiver.recv(copy=False)
        except zmq.Again:
            return None
        stream, buffers = frame.bytes, []
        while frame.more:
            frame = self._receiver.recv(copy=False)
            view = frame.buffer
            # Decryption leaves the data at an odd address, on which kernels would be recompiled.
            buffers.append(bytearray(view) if self._credentials.is_encrypted else view)
        return stream, buffers

    def flush(self) -> bool:
        try:
            while self._trackers:
                self._trackers[-1].wait(POLL_SECONDS)
                self._trackers.pop()
        except zmq.NotDone:
            return False
        return True

    def check_connections(self) -> None:
        with self._senders_lock:
            for rank, sender in self._senders.items():
                if not sender.poll(0, zmq.POLLOUT):  # only a disconnected socket is not writable
                    raise _create_connection_error(rank)

    def close(self) -> None:
        """Close every socket, and discard unsent messages."""
        self.remove_socket_file()
        self._authenticator.stop()
        self._context.destroy()


_SEND_LAST, _SEND_MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)


def _create_connection_error(rank: int) -> WorkerLostError:
    return WorkerLostError(f"a worker or its data was lost (worker {rank} is disconnected)")
