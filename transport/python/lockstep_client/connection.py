"""The thread that owns a client's socket: it sends requests, hands out replies and keeps time."""

import collections
import contextlib
import copy
import itertools
import math
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import msgpack

from .bodies import Body, Reply
from .errors import LockstepError, RequestError, RequestTimeout, ServerLost
from .link import SLICE_SECONDS, Link
from .target import NotYet, Target

MESSAGE_BYTES_MAX = 32 << 20
PROBE_ID = "probe"
REPLIES_AT_ONCE = 1024  # Between which requests are sent and deadlines are looked at.


class Event(NamedTuple):
    """A request's last event is `final`. With neither body nor error, it was cancelled."""

    id: int
    final: bool
    body: Reply | None = None
    error: BaseException | None = None

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.body


Sink = Callable[[Event], None]


class Request(NamedTuple):
    id: int
    frame: bytes
    sink: Sink
    timeout: float
    deadline: float


def plain(value: Any) -> Any:
    """For what msgpack does not know, such as numpy's and torch's arrays."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(f"a request cannot hold this {type(value).__name__}; give what JSON has")


class Connection:
    """Its methods take no lock, so any thread may call them, and so may a finalizer."""

    def __init__(self, target: Target, patience: float, wait: float) -> None:
        self.ready: Future[None] = Future()
        self.ready.set_running_or_notify_cancel()
        self._target, self._patience, self._wait = target, patience, wait
        self._pid = os.getpid()
        self._ids = itertools.count(1)
        self._orders: collections.deque[Request | int] = collections.deque()  # An id cancels.
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        self._ear.setblocking(False)
        self._closing = False
        self._failure: BaseException | None = None
        # These belong to the thread.
        self._open: dict[int, Request] = {}
        self._next_deadline = math.inf
        self._thread = threading.Thread(target=self._run, name="lockstep-client", daemon=True)
        self._thread.start()

    def submit(self, op: str, body: Body | None, sink: Sink, timeout: float) -> int:
        """Returns the request's id. The sink is called on the connection's thread."""
        if os.getpid() != self._pid:
            raise LockstepError("a client does not survive a fork; make one in each process")
        if not timeout > 0:
            raise ValueError(f"the timeout is {timeout}; give seconds above 0, or math.inf")
        id = next(self._ids)
        frame = self._pack(id, op, body)
        if len(frame) > MESSAGE_BYTES_MAX:
            raise RequestError(
                f"the request has {len(frame)} bytes, past the limit of {MESSAGE_BYTES_MAX}; "
                "split it",
                "invalid_request_error",
                "message_too_large",
                None,
            )
        self._orders.append(Request(id, frame, sink, timeout, time.monotonic() + timeout))
        self._ring()
        # Only now, since the thread sets this before its last look at the orders.
        if self._failure:
            raise copy.copy(self._failure)
        return id

    def cancel(self, id: int) -> None:
        self._orders.append(id)
        self._ring()

    def close(self) -> None:
        """Open requests end in an error, and the server cancels them."""
        self._closing = True
        self._ring()
        if os.getpid() == self._pid and threading.current_thread() is not self._thread:
            self._thread.join()

    def _pack(self, id: int | str, op: str, body: Body | None = None) -> bytes:
        message = {"v": 1, "id": id, "op": op, "body": body, "key": self._target.key}
        given = {name: value for name, value in message.items() if value is not None}
        return bytes(msgpack.packb(given, default=plain))

    def _ring(self) -> None:
        with contextlib.suppress(OSError):  # It has rung enough, or the thread has ended.
            self._bell.send(b".")

    def _listen(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._ear.recv(1 << 16)
        if self._closing:
            raise LockstepError("the client was closed; make another")

    def _run(self) -> None:
        try:
            with contextlib.closing(self._connect()) as link:
                self.ready.set_result(None)
                self._serve(link)
        except BaseException as failure:
            self._failure = failure
            if not self.ready.done():
                self.ready.set_exception(failure)
            while self._orders:
                if isinstance(order := self._orders.popleft(), Request):
                    self._open[order.id] = order
            for id in list(self._open):
                self._end(id, error=copy.copy(failure))
            self._bell.close()
            self._ear.close()

    def _connect(self) -> Link:
        end = time.monotonic() + self._wait
        while True:
            try:
                with contextlib.ExitStack() as undo:
                    link = Link(*self._target.locate(), self._ear.fileno())
                    undo.callback(link.close)
                    link.connect(self._patience, self._listen)
                    undo.pop_all()
                    return link
            except NotYet as absence:
                if time.monotonic() >= end:
                    raise ServerLost(str(absence)) from None
            time.sleep(SLICE_SECONDS)
            self._listen()

    def _serve(self, link: Link) -> None:
        probed = False
        while True:
            self._listen()
            self._obey(link)
            ended = link.has_ended()
            for reply in link.receive(sys.maxsize if ended else REPLIES_AT_ONCE):
                probed = False
                self._deliver(link, reply)
            if ended:
                raise ServerLost(
                    f"the server at {link.endpoint} closed the connection or died; see its log, "
                    "start it again, and make a new client"
                )
            self._expire(link)

            # A long request is silent too, so ask something that a live server answers at once.
            if not self._open:
                link.silence = 0
            elif link.silence >= self._patience and probed:
                raise ServerLost(
                    f"the server at {link.endpoint} has been silent for {self._patience:g} s; it "
                    "is stopped or cut off, so check its host, or raise patience"
                )
            elif link.silence >= self._patience / 4 and not probed:
                probed = True
                link.send(self._pack(PROBE_ID, "status"))
            link.wait(self._next_deadline - time.monotonic())

    def _obey(self, link: Link) -> None:
        for _ in range(len(self._orders)):
            order = self._orders.popleft()
            if isinstance(order, Request):
                link.send(order.frame)
                self._open[order.id] = order._replace(frame=b"")
                self._next_deadline = min(self._next_deadline, order.deadline)
            elif order in self._open:
                self._abandon(link, order, None)

    def _end(self, id: int, body: Reply | None = None, error: BaseException | None = None) -> None:
        self._open.pop(id).sink(Event(id, True, body, error))

    def _abandon(self, link: Link, id: int, error: BaseException | None) -> None:
        link.send(self._pack(id, "cancel"))
        self._end(id, error=error)

    def _deliver(self, link: Link, reply: Reply) -> None:
        id, event, body = reply["id"], reply["event"], reply["body"]
        if event == "error":
            error = RequestError(*map(body["error"].get, ("message", "type", "code", "param")))
            if id in self._open:
                self._end(id, error=error)
            # Without an id it may be any request's, and that one would wait for ever.
            for suspect in list(self._open) if id is None else []:
                self._abandon(link, suspect, copy.copy(error))
        elif id in self._open and event == "chunk":
            self._open[id].sink(Event(id, False, body))
        elif id in self._open:
            self._end(id, body)

    def _expire(self, link: Link) -> None:
        now = time.monotonic()
        if now < self._next_deadline:
            return
        for late in [request for request in self._open.values() if request.deadline <= now]:
            message = f"the request did not end within {late.timeout:g} s; raise its timeout"
            self._abandon(link, late.id, RequestTimeout(message))
        self._next_deadline = min((each.deadline for each in self._open.values()), default=math.inf)
