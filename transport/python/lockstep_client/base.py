"""What the synchronous and the asynchronous client share: all that does not wait."""

import collections
import math
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from .bodies import Body, Reply, Usage
from .connection import Connection, Event, Sink
from .errors import RequestError, RequestTimeout
from .target import PathLike, Target, find_key

# Results that wait for a slower, earlier one, as a multiple of max_in_flight.
BACKLOG_FACTOR = 16

BulkResult = Reply | RequestError | RequestTimeout


class BaseClient:
    def __init__(
        self,
        endpoint: str | None = None,
        *,
        endpoint_file: PathLike | None = None,
        key: str | None = None,
        key_file: PathLike | None = None,
        curve_server_key: str | None = None,
        timeout: float = math.inf,
        patience: float = 10,
        wait: float = 0,
    ) -> None:
        """The server is at `endpoint`, or where `endpoint_file` says, or at tcp://127.0.0.1:5555.

        key       or the first of `key_file`, or LOCKSTEP_API_KEY, VLLM_API_KEY or APHRODITE_API_KEY
        timeout   seconds that a request may take in all, unless it has a timeout of its own
        patience  seconds of silence after which a server counts as stopped
        wait      seconds for which a server that is not there yet is waited for
        """
        if not (timeout > 0 and patience > 0 and wait >= 0):
            raise ValueError("timeout and patience must be above 0, and wait at least 0")
        target = Target(endpoint, endpoint_file, curve_server_key, find_key(key, key_file))
        self._timeout = timeout
        self._connection = Connection(target, patience, wait)
        self._close = weakref.finalize(self, self._connection.close)
        self._after_start()

    def _after_start(self) -> None:
        pass

    def _submit(self, op: str, body: Body | None, sink: Sink, timeout: float | None) -> int:
        return self._connection.submit(
            op, body, sink, self._timeout if timeout is None else timeout
        )

    def _submit_plain(self, op: str, body: Body | None, sink: Sink, timeout: float | None) -> int:
        if body and body.get("stream"):
            raise ValueError("this call gives whole replies; use stream_completion or stream_chat")
        return self._submit(op, body, sink, timeout)


class BaseStream:
    """`usage` is set once the last chunk has been read."""

    _over = True  # Until the request has been submitted.

    def __init__(
        self, client: BaseClient, op: str, body: Body, sink: Sink, timeout: float | None
    ) -> None:
        self.usage: Usage | None = None
        self._client = client
        self._id = client._submit(op, {**body, "stream": True}, sink, timeout)
        self._over = False

    def cancel(self) -> None:
        """Ends the iteration, and frees the request's place in the server. From any thread."""
        if not self._over:
            self._over = True
            self._client._connection.cancel(self._id)

    __del__ = cancel

    def _take(self, event: Event) -> Any:
        """The chunk, or None at the end."""
        if self._over:
            return None
        self._over = event.final
        body = event.result()
        if not event.final:
            return body
        self.usage = body and body.get("usage")
        return None


class Bulk:
    """Keeps requests in flight, and gives their results in the order of the input."""

    def __init__(
        self,
        client: BaseClient,
        bodies: Iterable[Body],
        sink: Sink,
        max_in_flight: int,
        timeout: float | None,
    ) -> None:
        if max_in_flight < 1:
            raise ValueError(f"max_in_flight is {max_in_flight}; give 1 or more")
        self._client, self._sink, self._timeout = client, sink, timeout
        self._bodies: Iterator[Body] = iter(bodies)
        self._most = max_in_flight
        self._order: collections.deque[int] = collections.deque()
        self._ended: dict[int, Event] = {}
        self._unsent = 0  # Those that were refused here have negative ids.
        self._failure: Exception | None = None

    def fill(self) -> bool:
        """Sends what there is room for. False once every result has been taken."""
        while (
            not self._failure
            and len(self._order) - len(self._ended) < self._most
            and len(self._order) < BACKLOG_FACTOR * self._most
        ):
            try:
                self._send(next(self._bodies))
            except StopIteration:
                break
            except Exception as failure:  # It is raised in its turn, after the earlier results.
                self._failure = failure
        if self._failure and not self._order:
            raise self._failure
        return bool(self._order)

    def _send(self, body: Body) -> None:
        op = "chat" if "messages" in body else "completion"
        try:
            id = self._client._submit_plain(op, body, self._sink, self._timeout)
        except RequestError as error:
            id = self._unsent = self._unsent - 1
            self._ended[id] = Event(id, True, error=error)
        self._order.append(id)

    def record(self, event: Event) -> None:
        self._ended[event.id] = event

    def has_next(self) -> bool:
        return self._order[0] in self._ended

    def take(self) -> BulkResult:
        event = self._ended.pop(self._order.popleft())
        if isinstance(event.error, RequestError | RequestTimeout):
            return event.error
        reply: Reply = event.result()
        return reply

    def close(self) -> None:
        for id in self._order:
            self._client._connection.cancel(id)
