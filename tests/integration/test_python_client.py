"""The client of transport/python, against real servers. Replies are compared with those that a bare
socket gets."""

import array
import asyncio
import math
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from lockstep_client import (
    AsyncClient,
    Client,
    LockstepError,
    RequestError,
    RequestTimeout,
    ServerLost,
)

from support.program import ROOT, Server, wait_until

TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
MESSAGES = [{"role": "user", "content": "Once upon a time"}]
GREEDY = {"temperature": 0, "max_tokens": 12}
ENDLESS = {"max_tokens": 30000, "ignore_eos": True}
SMALL = ["--threads", 1, "--max-num-seqs", 16, "--num-gpu-blocks-override", 2100]
LONG = [*SMALL, "--hf-overrides.max_position_embeddings", 32768]


@pytest.fixture(scope="module")
def server(stories):
    with Server(stories, *LONG, "--chat-template", TEMPLATE) as server:
        yield server


@pytest.fixture
def client(server):
    with Client(endpoint_file=server.endpoint_file) as client:
        yield client


@pytest.fixture(scope="module")
def bare(server):
    return server.client()


@pytest.fixture(scope="module")
def expected(bare):
    return text_of(bare.call("completion", {"prompt": "Once upon a time", **GREEDY}))


def text_of(reply):
    return reply["choices"][0]["text"]


@pytest.fixture
def cancels(bare):
    """Waits until the server has cancelled so many requests in this test, and has none open."""
    before = bare.call("status")["requests_cancelled"]

    def has_cancelled(count):
        status = bare.call("status")
        return (status["requests_cancelled"] - before, status["requests_open"]) == (count, 0)

    return lambda count: wait_until(lambda: has_cancelled(count), f"{count} cancellations", 20)


def test_every_operation(client, bare, expected):
    assert text_of(client.complete("Once upon a time", **GREEDY)) == expected
    stream = client.stream_completion("Once upon a time", **GREEDY)
    assert "".join(map(text_of, stream)) == expected
    assert stream.usage["completion_tokens"] == 12 and list(stream) == []

    answer = bare.call("chat", {"messages": MESSAGES, **GREEDY})["choices"][0]["message"]["content"]
    assert client.chat(MESSAGES, **GREEDY)["choices"][0]["message"]["content"] == answer
    deltas = [chunk["choices"][0]["delta"] for chunk in client.stream_chat(MESSAGES, **GREEDY)]
    assert "".join(delta.get("content") or "" for delta in deltas) == answer

    tokens = client.tokenize("Once upon a time")["tokens"]
    assert client.detokenize(tokens, skip_special_tokens=True) == "Once upon a time"
    assert text_of(client.complete(array.array("i", tokens), **GREEDY)) == expected
    assert client.tokenize(MESSAGES)["count"] > 0
    assert client.models()[0]["id"] == client.status()["model"]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"temprature": 1}, "unknown_parameter"),
        ({"max_tokens": 1 << 20}, "context_length_exceeded"),
        ({"temperature": math.nan}, "invalid_message"),
        ({"stop": b"bytes"}, "invalid_message"),
        ({"stop": "x" * (32 << 20)}, "message_too_large"),
    ],
    ids=["unknown", "long", "nan", "bytes", "large"],
)
def test_a_refusal_disturbs_no_other_request(client, fields, code):
    with client.stream_completion("Once", **ENDLESS) as other:
        with pytest.raises(RequestError) as caught:
            client.complete("Once", **fields)
        assert client.status()["requests_open"] == 1 and next(other)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, str(copy)) == (code, caught.value.message)


def test_each_way_of_leaving_cancels(server, client, cancels):
    with client.stream_completion("Once", **ENDLESS) as stream:
        next(stream)
    assert list(stream) == []
    cancels(1)
    for _ in client.stream_completion("Once", **ENDLESS):
        break
    cancels(2)
    stream = client.stream_completion("Once", **ENDLESS)
    next(stream)
    threading.Timer(0.02, stream.cancel).start()
    assert all(chunk["choices"][0]["finish_reason"] is None for chunk in stream)
    cancels(3)
    with pytest.raises(RequestTimeout, match="within 0.05 s"):
        client.complete("Once", timeout=0.05, **ENDLESS)
    cancels(4)

    stream = client.stream_completion("Once", **ENDLESS)
    next(stream)
    client.close()
    with pytest.raises(LockstepError, match="was closed"):
        list(stream)
    with pytest.raises(LockstepError, match="was closed"):
        client.status()
    cancels(5)


def shuffled_lengths():
    return random.Random(7).choices(range(1, 30), k=60)


def bodies_of(lengths):
    for length in lengths:
        yield {"prompt": "Once", "max_tokens": length, "ignore_eos": True}


def test_bulk_keeps_the_order_and_each_error_in_its_place(client, cancels):
    lengths = shuffled_lengths()
    lengths[20] = -1
    results = list(client.bulk(bodies_of(lengths), max_in_flight=8))
    assert results.pop(20).param == "max_tokens"
    assert [result["usage"]["completion_tokens"] for result in results] == [
        length for length in lengths if length > 0
    ]

    def then_fails():
        yield {"messages": MESSAGES, **GREEDY}
        raise KeyError("the input is broken")

    results = client.bulk(then_fails())
    assert next(results)["object"] == "chat.completion"
    with pytest.raises(KeyError):
        next(results)

    lengths = iter([1, *[30000] * 100])
    results = client.bulk(bodies_of(lengths), max_in_flight=3)
    next(results)
    results.close()
    assert len(list(lengths)) == 97
    cancels(3)


def test_threads_share_a_client_but_processes_do_not(client):
    def tokens(length):
        reply = client.complete("Once", max_tokens=length, ignore_eos=True)
        return reply["usage"]["completion_tokens"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(tokens, shuffled_lengths())) == shuffled_lengths()
    if (child := os.fork()) == 0:
        signal.alarm(20)
        try:
            client.status()
        except LockstepError as error:
            os._exit("fork" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_asyncio(server, expected, cancels):
    async def use():
        async with AsyncClient(server.endpoint) as client:
            plain, chat, tokens, models = await asyncio.gather(
                client.complete("Once upon a time", **GREEDY),
                client.chat(MESSAGES, **GREEDY),
                client.tokenize("Once"),
                client.models(),
            )
            assert text_of(plain) == expected and chat["object"] == "chat.completion"
            assert await client.detokenize(tokens["tokens"][1:]) == "Once" and len(models) == 1
            stream = client.stream_completion("Once upon a time", **GREEDY)
            assert "".join([text_of(chunk) async for chunk in stream]) == expected
            results = client.bulk(bodies_of(shuffled_lengths()), max_in_flight=8)
            lengths = [result["usage"]["completion_tokens"] async for result in results]
            assert lengths == shuffled_lengths()

            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(client.complete("Once", **ENDLESS), 0.05)
            with pytest.raises(RequestTimeout):
                await client.complete("Once", timeout=0.05, **ENDLESS)
            async with client.stream_chat(MESSAGES, **ENDLESS) as stream:
                await anext(stream)
            await asyncio.to_thread(cancels, 3)

    asyncio.run(use())


def test_keys_and_encryption(stories, tmp_path, monkeypatch):
    (tmp_path / "key").write_text("user\r\nother\r\n")
    keys = ["--curve", "--api-key", "user", "--admin-key", "admin"]
    with Server(stories, *SMALL, *keys) as server:
        with (
            Client(endpoint_file=server.endpoint_file) as client,
            pytest.raises(RequestError) as no,
        ):
            client.status()
        assert no.value.code == "invalid_api_key"
        with pytest.raises(ServerLost, match="handshake"):
            Client(server.endpoint)
        with pytest.raises(ValueError, match="Z85"):
            Client(server.endpoint, curve_server_key="short")
        public = server.info["curve_server_key"]
        with Client(server.endpoint, curve_server_key=public, key_file=tmp_path / "key") as client:
            assert client.status()["state"] == "ready"
        monkeypatch.setenv("LOCKSTEP_API_KEY", "admin")
        with Client(endpoint_file=server.endpoint_file) as client:
            stream = client.stream_completion("Once", max_tokens=500, n=200, ignore_eos=True)
            client.shutdown()
            with pytest.raises(RequestError, match="shutting down"):
                list(stream)
        assert server.wait() == 0


def test_a_server_that_is_late_is_waited_for_on_request(server, tmp_path):
    late = tmp_path / "endpoint.json"
    with pytest.raises(ServerLost, match="is not there"):
        Client(endpoint_file=late)
    shutil.copy(server.endpoint_file, tmp_path / "draft")
    threading.Timer(0.2, (tmp_path / "draft").rename, [late]).start()
    with Client(endpoint_file=late, wait=30) as client:
        assert client.status()["state"] == "ready"
    late.write_text("[]")
    with pytest.raises(ValueError, match="is not JSON with"):
        Client(endpoint_file=late)


def test_a_silent_request_is_no_loss_but_a_stopped_or_killed_server_is(stories, tmp_path):
    with Server(stories, *LONG, "--bind", f"ipc://{tmp_path}/socket") as server:
        with Client(server.endpoint, patience=1) as client:
            with pytest.raises(RequestTimeout):
                client.complete("Once", timeout=1.3, **ENDLESS)
            stream = client.stream_completion("Once", **ENDLESS)
            next(stream)
            patient = Client(server.endpoint, patience=600)
            server.process.send_signal(signal.SIGSTOP)
            with pytest.raises(ServerLost, match="silent for 1 s"):
                list(stream)
            with pytest.raises(ServerLost, match="did not answer"):
                Client(server.endpoint, patience=0.2)

        threading.Timer(0.1, server.process.kill).start()
        start = time.monotonic()
        with pytest.raises(ServerLost, match="closed the connection or died"):
            list(patient.bulk(bodies_of([1, 2, 3])))
        assert time.monotonic() - start < 20
        server.wait()

        async def connect():
            await AsyncClient(server.endpoint).status()

        with pytest.raises(ServerLost, match="no server listens"):
            asyncio.run(connect())


@pytest.mark.campaign  # pip fetches its build tools.
def test_pip_installs_it_and_the_manuals_examples_run(server, tmp_path):
    source = shutil.copytree(ROOT / "transport" / "python", tmp_path / "source")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([*pip, source], check=True)
    assert (tmp_path / "site" / "lockstep_client" / "py.typed").exists()
    shutil.copy(server.endpoint_file, tmp_path / "endpoint.json")
    manual = (ROOT / "docs" / "python.md").read_text()
    examples = [part.partition("```")[0] for part in manual.split("```python\n")[1:]]
    assert examples
    for example in examples:
        subprocess.run(
            [sys.executable, "-c", example],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(tmp_path / "site")},
            check=True,
            timeout=60,
        )
