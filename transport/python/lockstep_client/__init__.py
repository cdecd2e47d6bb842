"""A client of `lockstep serve`, over ZeroMQ. Requests and replies are those of OpenAI's API.

with Client(endpoint_file="endpoint.json") as client:
    for chunk in client.stream_chat([{"role": "user", "content": "Why is the sky blue?"}]):
        print(chunk["choices"][0]["delta"].get("content") or "", end="")
"""

from .asynchronous import AsyncClient, AsyncStream
from .bodies import ChatChunk, ChatCompletion, Completion, Tokens, Usage
from .errors import LockstepError, RequestError, RequestTimeout, ServerLost
from .synchronous import Client, Stream

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "ChatChunk",
    "ChatCompletion",
    "Client",
    "Completion",
    "LockstepError",
    "RequestError",
    "RequestTimeout",
    "ServerLost",
    "Stream",
    "Tokens",
    "Usage",
]
