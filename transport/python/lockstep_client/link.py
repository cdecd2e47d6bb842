"""A connected DEALER socket that notices the end of its connection. For one thread."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgpack
import zmq
from zmq.utils.monitor import parse_monitor_message

from .errors import ServerLost
from .target import NotYet

SLICE_SECONDS = 0.1
EVENTS = (
    zmq.EVENT_CONNECT_RETRIED
    | zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_DISCONNECTED
)


class Link:
    def __init__(self, endpoint: str, server_key: str | None, wakeup: int) -> None:
        """Data on the descriptor `wakeup` ends a wait early."""
        self.endpoint = endpoint
        self.silence = 0.0  # Time spent waiting since the last message.
        self._server_key = server_key
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        self._monitor = self._socket.get_monitor_socket(EVENTS)
        self._poller = zmq.Poller()
        for source in self._socket, self._monitor, wakeup:
            self._poller.register(source, zmq.POLLIN)

    def connect(self, patience: float, check: Callable[[], None]) -> None:
        """`check` is called between waits, and may raise."""
        socket = self._socket
        socket.sndhwm = socket.rcvhwm = 0  # The caller bounds both, by what it has in flight.
        socket.ipv6 = "[" in self.endpoint
        # Never reconnect in practice: a new server would run what is still queued, for nobody.
        socket.reconnect_ivl = 1 << 29
        if self._server_key is not None:
            self._encrypt(self._server_key)
        try:
            socket.connect(self.endpoint)
        except zmq.ZMQError as error:
            raise ValueError(f"cannot connect to {self.endpoint}: {error}; correct it") from None

        while (event := self._take_event()) is None:
            if self.silence >= patience:
                raise NotYet(
                    f"{self.endpoint} did not answer within {patience:g} s; check that the server "
                    "runs and is not stopped, and that no firewall is in the way"
                )
            check()
            self.wait(SLICE_SECONDS)
        self.silence = 0
        if event == zmq.EVENT_CONNECT_RETRIED:
            raise NotYet(
                f"no server listens at {self.endpoint}; start `lockstep serve`, check the "
                "endpoint, or pass wait=SECONDS"
            )
        if event != zmq.EVENT_HANDSHAKE_SUCCEEDED:
            raise ServerLost(
                f"the handshake with {self.endpoint} failed; check that it is lockstep's ZeroMQ "
                "endpoint, and that curve_server_key is its key if it encrypts, and None if not"
            )

    def _encrypt(self, server_key: str) -> None:
        with contextlib.suppress(zmq.ZMQError):
            if len(server_key.encode()) == 40:
                self._socket.curve_serverkey = server_key.encode()
                self._socket.curve_publickey, self._socket.curve_secretkey = zmq.curve_keypair()
                return
        raise ValueError(
            "curve_server_key is not 40 characters of Z85; copy it from the server's log or "
            "endpoint file"
        )

    def _take_event(self) -> int | None:
        if not self._monitor.poll(0):
            return None
        return int(parse_monitor_message(self._monitor.recv_multipart())["event"])

    def has_ended(self) -> bool:
        """True once, when the connection has closed. Replies may still wait to be read."""
        return self._take_event() is not None

    def wait(self, seconds: float) -> None:
        """Waits for at most a slice, and counts no more than that: if this process is suspended
        meanwhile, the server is not to blame."""
        start = time.monotonic()
        self._poller.poll(int(1000 * max(0, min(seconds, SLICE_SECONDS))) + 1)
        self.silence += min(time.monotonic() - start, SLICE_SECONDS)

    def send(self, frame: bytes) -> None:
        with contextlib.suppress(zmq.Again):  # The connection has ended, as has_ended will say.
            self._socket.send(frame, zmq.DONTWAIT)

    def receive(self, most: int) -> Iterator[dict[str, Any]]:
        """The replies that have arrived."""
        for _ in range(most):
            try:
                frame = self._socket.recv(zmq.DONTWAIT)
            except zmq.Again:
                return
            self.silence = 0
            reply = None
            with contextlib.suppress(ValueError, TypeError):
                reply = msgpack.unpackb(frame, strict_map_key=False)
            if not isinstance(reply, dict) or not {"id", "event", "body"} <= reply.keys():
                raise ServerLost(
                    f"{self.endpoint} sent something that is no reply; check that it is a "
                    "lockstep server"
                )
            yield reply

    def close(self) -> None:
        self._socket.disable_monitor()
        self._context.destroy(linger=0)
