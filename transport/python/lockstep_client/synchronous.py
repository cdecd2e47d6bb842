"""The client whose calls block."""

import contextlib
import queue
from collections.abc import Generator, Iterable, Sequence
from typing import Any, Generic, TypeVar, cast

from .base import BaseClient, BaseStream, Bulk, BulkResult
from .bodies import (
    Body,
    ChatChunk,
    ChatCompletion,
    Completion,
    Messages,
    Prompt,
    Reply,
    Tokens,
    adapter_body,
    prompt_body,
)
from .connection import Event
from .target import PathLike

Chunk = TypeVar("Chunk")


class Stream(BaseStream, Generic[Chunk]):
    """The chunks of one request. Leaving its `with`, or dropping it, cancels the request."""

    def __init__(self, client: BaseClient, op: str, body: Body, timeout: float | None) -> None:
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        super().__init__(client, op, body, self._events.put, timeout)

    def __iter__(self) -> "Stream[Chunk]":
        return self

    def __next__(self) -> Chunk:
        if self._over or (chunk := self._take(self._events.get())) is None:
            raise StopIteration
        return cast(Chunk, chunk)

    def __enter__(self) -> "Stream[Chunk]":
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


class Client(BaseClient):
    """Connected once it is made. Threads may share it. `fields` are those of the request's body."""

    def _after_start(self) -> None:
        try:
            self._connection.ready.result()
        except BaseException:
            self.close()
            raise

    def call(self, op: str, body: Body | None = None, *, timeout: float | None = None) -> Reply:
        """Any operation of the protocol. An interrupt cancels it."""
        events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        id = self._submit_plain(op, body, events.put, timeout)
        try:
            event = events.get()
        except BaseException:
            self._connection.cancel(id)
            raise
        return cast(Reply, event.result())

    def complete(
        self, prompt: Prompt, *, timeout: float | None = None, **fields: Any
    ) -> Completion:
        reply = self.call("completion", {"prompt": prompt, **fields}, timeout=timeout)
        return cast(Completion, reply)

    def chat(
        self, messages: Messages, *, timeout: float | None = None, **fields: Any
    ) -> ChatCompletion:
        reply = self.call("chat", {"messages": messages, **fields}, timeout=timeout)
        return cast(ChatCompletion, reply)

    def stream_completion(
        self, prompt: Prompt, *, timeout: float | None = None, **fields: Any
    ) -> Stream[Completion]:
        return Stream(self, "completion", {"prompt": prompt, **fields}, timeout)

    def stream_chat(
        self, messages: Messages, *, timeout: float | None = None, **fields: Any
    ) -> Stream[ChatChunk]:
        return Stream(self, "chat", {"messages": messages, **fields}, timeout)

    def bulk(
        self, bodies: Iterable[Body], *, max_in_flight: int = 256, timeout: float | None = None
    ) -> Generator[BulkResult, None, None]:
        """For each body in turn, its reply or the error that it alone ended in.

        A body with messages is a chat, and any other a completion. Bodies are read as there is room
        for them. Closing the generator cancels those in flight.
        """
        events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        with contextlib.closing(Bulk(self, bodies, events.put, max_in_flight, timeout)) as bulk:
            while bulk.fill():
                if bulk.has_next():
                    yield bulk.take()
                else:
                    bulk.record(events.get())

    def tokenize(
        self, prompt: str | Messages, *, timeout: float | None = None, **fields: Any
    ) -> Tokens:
        return cast(Tokens, self.call("tokenize", prompt_body(prompt, fields), timeout=timeout))

    def detokenize(
        self, tokens: Sequence[int], *, timeout: float | None = None, **fields: Any
    ) -> str:
        return str(self.call("detokenize", {"tokens": tokens, **fields}, timeout=timeout)["prompt"])

    def models(self) -> list[Reply]:
        return list(self.call("models")["data"])

    def status(self) -> Reply:
        return self.call("status")

    def load_adapter(self, name: str, path: PathLike, *, replace: bool = False) -> None:
        """The path is the server's, under its --lora-folder. Both of these take the admin key."""
        self.call("load_adapter", adapter_body(name, path, replace))

    def unload_adapter(self, name: str) -> None:
        self.call("unload_adapter", {"lora_name": name})

    def shutdown(self) -> None:
        """Stops the server. It takes the admin key."""
        self.call("shutdown")

    def close(self) -> None:
        """Cancels what is in flight."""
        self._close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
