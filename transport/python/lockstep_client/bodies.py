"""The shapes of requests and replies, which are plain dicts and lists."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

Body = Mapping[str, Any]
Reply = dict[str, Any]
Prompt = str | Sequence[int] | Sequence[str] | Sequence[Sequence[int]]
Messages = Sequence[Mapping[str, Any]]


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: dict[str, int]


class _OptionalInChoice(TypedDict, total=False):
    token_ids: list[int]
    prompt_token_ids: list[int]
    prompt_logprobs: list[dict[Any, Any] | None]
    stop_reason: str | int | None


class _Choice(_OptionalInChoice):
    index: int
    finish_reason: str | None
    logprobs: dict[str, Any] | None


class Message(TypedDict, total=False):
    role: str
    content: str | None
    reasoning_content: str | None
    tool_calls: list[dict[str, Any]]


class CompletionChoice(_Choice):
    text: str


class ChatChoice(_Choice):
    message: Message


class ChatChunkChoice(_Choice):
    delta: Message


class _OptionalInResponse(TypedDict, total=False):
    usage: Usage
    seed: int


class _Response(_OptionalInResponse):
    id: str
    object: str
    created: int
    model: str


class Completion(_Response):
    """A whole completion, or a chunk of one."""

    choices: list[CompletionChoice]


class ChatCompletion(_Response):
    choices: list[ChatChoice]


class ChatChunk(_Response):
    choices: list[ChatChunkChoice]


class Tokens(TypedDict, total=False):
    tokens: list[int]
    count: int
    max_model_len: int
    token_strs: list[str] | None


def prompt_body(prompt: str | Messages, fields: Body) -> Body:
    return {"prompt" if isinstance(prompt, str) else "messages": prompt, **fields}


def adapter_body(name: str, path: str | os.PathLike[str], replace: bool) -> Body:
    return {"lora_name": name, "lora_path": os.fspath(path), "load_inplace": replace}
