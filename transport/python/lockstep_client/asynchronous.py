"""The client for asyncio."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterable, Sequence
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


class Inbox:
    """A queue from the connection's thread to the running loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[Event] = asyncio.Queue()
        self.get = self._events.get

    def put(self, event: Event) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits.
            self._loop.call_soon_threadsafe(self._events.put_nowait, event)


class AsyncStream(BaseStream, Generic[Chunk]):
    """The chunks of one request. Leaving its `async with`, or dropping it, cancels the request."""

    def __init__(self, client: BaseClient, op: str, body: Body, timeout: float | None) -> None:
        self._events = Inbox()
        super().__init__(client, op, body, self._events.put, timeout)

    def __aiter__(self) -> "AsyncStream[Chunk]":
        return self

    async def __anext__(self) -> Chunk:
        try:
            chunk = None if self._over else self._take(await self._events.get())
        except asyncio.CancelledError:
            self.cancel()
            raise
        if chunk is None:
            raise StopAsyncIteration
        return cast(Chunk, chunk)

    async def __aenter__(self) -> "AsyncStream[Chunk]":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()


class AsyncClient(BaseClient):
    """As Client, but it connects in the background: `async with` waits for that, and raises if it
    fails, as does any request. Cancelling a task cancels the request that it waits for."""

    async def call(
        self, op: str, body: Body | None = None, *, timeout: float | None = None
    ) -> Reply:
        events = Inbox()
        id = self._submit_plain(op, body, events.put, timeout)
        try:
            event = await events.get()
        except BaseException:
            self._connection.cancel(id)
            raise
        return cast(Reply, event.result())

    async def complete(
        self, prompt: Prompt, *, timeout: float | None = None, **fields: Any
    ) -> Completion:
        reply = await self.call("completion", {"prompt": prompt, **fields}, timeout=timeout)
        return cast(Completion, reply)

    async def chat(
        self, messages: Messages, *, timeout: float | None = None, **fields: Any
    ) -> ChatCompletion:
        reply = await self.call("chat", {"messages": messages, **fields}, timeout=timeout)
        return cast(ChatCompletion, reply)

    def stream_completion(
        self, prompt: Prompt, *, timeout: float | None = None, **fields: Any
    ) -> AsyncStream[Completion]:
        return AsyncStream(self, "completion", {"prompt": prompt, **fields}, timeout)

    def stream_chat(
        self, messages: Messages, *, timeout: float | None = None, **fields: Any
    ) -> AsyncStream[ChatChunk]:
        return AsyncStream(self, "chat", {"messages": messages, **fields}, timeout)

    async def bulk(
        self, bodies: Iterable[Body], *, max_in_flight: int = 256, timeout: float | None = None
    ) -> AsyncGenerator[BulkResult, None]:
        events = Inbox()
        with contextlib.closing(Bulk(self, bodies, events.put, max_in_flight, timeout)) as bulk:
            while bulk.fill():
                if bulk.has_next():
                    yield bulk.take()
                else:
                    bulk.record(await events.get())

    async def tokenize(
        self, prompt: str | Messages, *, timeout: float | None = None, **fields: Any
    ) -> Tokens:
        reply = await self.call("tokenize", prompt_body(prompt, fields), timeout=timeout)
        return cast(Tokens, reply)

    async def detokenize(
        self, tokens: Sequence[int], *, timeout: float | None = None, **fields: Any
    ) -> str:
        reply = await self.call("detokenize", {"tokens": tokens, **fields}, timeout=timeout)
        return str(reply["prompt"])

    async def models(self) -> list[Reply]:
        return list((await self.call("models"))["data"])

    async def status(self) -> Reply:
        return await self.call("status")

    async def load_adapter(self, name: str, path: PathLike, *, replace: bool = False) -> None:
        await self.call("load_adapter", adapter_body(name, path, replace))

    async def unload_adapter(self, name: str) -> None:
        await self.call("unload_adapter", {"lora_name": name})

    async def shutdown(self) -> None:
        await self.call("shutdown")

    async def close(self) -> None:
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> "AsyncClient":
        try:
            await asyncio.wrap_future(self._connection.ready)
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
