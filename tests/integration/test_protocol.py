"""The envelope, the limits, and clients that misbehave or vanish."""

import collections
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import msgpack
import pytest
import zmq

from support import scripted
from support.client import Client
from support.program import Server, run, wait_until

ENDLESS = {"prompt": "a", "max_tokens": scripted.CONTEXT - 2, "n": 4, "temperature": 0}
MIB = 1 << 20


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted.write(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="module")
def server(model):
    limits = ["--max-queued-sequences", 300, "--max-reply-backlog", "1M", "--max-num-seqs", 16]
    with Server(model, *limits, "--threads", 1) as server:
        yield server


def wait_until_idle(client):
    def idle():
        status = client.call("status")
        busy = ("requests_open", "queued_sequences", "queued_bytes", "running", "waiting")
        return not any(map(status.get, busy)) and status["blocks_free"] == status["blocks_total"]

    wait_until(idle, "every block to be free")


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client
        wait_until_idle(client)
        wait_until(lambda: client.call("status")["reply_backlog_bytes"] < 4096, "replies to go")


def memory_kib(server, field):
    status = Path(f"/proc/{server.info['ranks'][0]['pid']}/status").read_text()
    return int(status.partition(field + ":")[2].split()[0])


def request(**changes):
    fields = {"v": 1, "id": "x", "op": "completion", "body": {"prompt": "1"}} | changes
    return msgpack.packb({key: value for key, value in fields.items() if value is not ...})


def with_body(packed):
    return b"\x84" + request(body=...)[1:] + msgpack.packb("body") + packed


def error_for(client, *frames):
    client.socket.send_multipart(frames)
    reply = client.receive()
    assert (reply["v"], reply["event"]) == (1, "error")
    assert set(reply["body"]["error"]) == {"message", "type", "param", "code"}
    return reply["id"], reply["body"]["error"]["message"]


UNREADABLE = {
    "empty": (b"", "ends before"),
    "json": (b'{"v": 1}', "JSON"),
    "array of 2^32": (b"\xdd\xff\xff\xff\xff", "ends before"),
    "map of 2^32": (b"\xdf\xff\xff\xff\xff", "ends before"),
    "nested claims": (with_body(b"\xdd\x10\x00\x00\x00" * 30), "ends before"),
    "long string": (with_body(b"\xdb\xff\xff\xff\xffa"), "ends before"),
    "cut": (request()[:-1], "ends before"),
    "trailing": (request() + b"\xc0", "1 bytes follow"),
    "unused byte": (with_body(b"\xc1"), "0xc1"),
    "no id": (request(id=...), "id"),
    "long id": (request(id="x" * 1025), "1024"),
    "id not UTF-8": (request(id="xx").replace(b"xx", b"\xff\xff"), "id"),
}
READABLE = {
    "no version": (request(v=...), "version 1"),
    "version": (request(v=2), "version 1"),
    "no op": (request(op=...), "operation"),
    "op": (request(op="complete"), '"complete" is not an operation'),
    "stray": (request(prompt="a"), '"prompt" is unknown'),
    "key": (request(key=5), "key"),
    "body": (request(body=[1]), "map"),
    "not UTF-8": (with_body(b"\x81\xa6prompt\xa2\xc3\x28"), '"prompt" holds a string that is not'),
    "bin": (request(body={"prompt": b"a"}), "bin"),
    "ext": (request(body={"prompt": msgpack.ExtType(1, b"a")}), "ext"),
    "nan": (request(body={"top_p": float("nan")}), '"top_p" holds NaN'),
    "twice": (with_body(b"\x82\xa1n\x01\xa1n\x02"), "twice"),
    "deep": (with_body(b"\x91" * 100_000 + b"\xc0"), "128 levels"),
    "many maps": (request(body={"prompt": [{}] * 300_000}), "maps and arrays"),
    "cut character": (request(body={"é" * 200: 1, "x" + "é" * 200: 1}), "not a field"),
}


@pytest.mark.parametrize("name", UNREADABLE | READABLE)
def test_bad_messages(server, client, name):
    message, words = (UNREADABLE | READABLE)[name]
    reserved = memory_kib(server, "VmPeak")
    id, text = error_for(client, message)
    assert id == ("x" if name in READABLE else None)
    assert words in text
    assert memory_kib(server, "VmPeak") - reserved < MIB, "it reserved a gibibyte"


def test_several_frames_are_one_bad_message(client):
    assert error_for(client, b"", request())[0] is None
    assert "100 frames" in error_for(client, *[bytes(1000)] * 100)[1]


def test_nesting_past_msgpack_cs_32_levels_is_read(client):
    schema = {}
    for _ in range(50):
        schema = {"items": schema}
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    body = {"messages": [{"role": "user", "content": "1"}], "tools": [tool], "tool_choice": "none"}
    assert client.call("chat", body)["choices"][0]["message"]["content"] == "p"


def test_a_message_past_the_limit_is_told_so(client):
    error = client.refusal("completion", {"prompt": "a" * 33 * MIB})
    assert error["code"] == "message_too_large"


def test_a_frame_past_zeromqs_limit_ends_only_its_connection(server, client):
    before = client.call("status")["requests_cancelled"]
    with server.client() as sender:
        sender.send("completion", ENDLESS)
        sender.socket.send(bytes(128 * MIB + 1), copy=False)
        wait_until(lambda: client.call("status")["requests_cancelled"] > before, "the cut")


def test_prompts_count_once_for_each_choice(client):
    error = client.refusal("completion", {"prompt": "a" * 9000, "n": 4000})
    assert (error["code"], "n times over" in error["message"]) == ("request_too_large", True)


@pytest.mark.parametrize("letter", "a 7")
def test_a_huge_prompt_is_refused_beside_a_stream(client, letter):
    stream = client.send("completion", {"prompt": "a", "max_tokens": 100, "stream": True})
    error = client.refusal("completion", {"prompt": letter * MIB})
    assert error["code"] == "context_length_exceeded"
    assert len(client.replies(stream)) == 101


@pytest.mark.no_sanitizer
def test_short_requests_overtake_long_prompts(client):
    long = [client.send("tokenize", {"prompt": "ab " * MIB}) for _ in range(2)]
    short = client.send("completion", {"prompt": "1"})
    order = [client.receive()["id"] for _ in range(3)]
    assert order[0] == short
    assert set(order[1:]) == set(long)


def test_ids(server, client):
    for id in 7, -(2**63), "", "7", "é\0":
        assert client.result(client.send("completion", {"prompt": "1"}, id))["choices"]

    client.send("completion", ENDLESS, "same")
    id, message = error_for(client, request(id="same"))
    assert id is None
    assert '"same"' in message
    with server.client() as other:
        other.send("cancel", id="same")
        assert other.result(other.send("completion", {"prompt": "1"}, "same"))["choices"]
    assert client.call("status")["requests_open"] == 1
    client.send("cancel", id="same")
    assert client.result("same", "error")["error"]["code"] == "cancelled"


def test_a_cancelled_stream_ends_once(client):
    id = client.send("completion", {**ENDLESS, "stream": True})
    assert client.next_reply(id)["event"] == "chunk"
    for target in id, id, "unknown":
        client.send("cancel", id=target)
    assert client.result(id, "error")["error"]["code"] == "cancelled"
    wait_until_idle(client)
    assert not client.socket.poll(50)
    assert not any(client._unread.values())


def test_a_full_queue_refuses_and_recovers(client):
    assert client.refusal("completion", {"prompt": "a", "n": 301})["code"] == "request_too_large"
    first = client.send("completion", {**ENDLESS, "n": 298})
    error = client.refusal("completion", {"prompt": "1", "n": 3})
    assert (error["type"], error["code"]) == ("rate_limit_error", "queue_full")
    client.send("cancel", id=first)
    assert len(client.call("completion", {"prompt": "1", "n": 300})["choices"]) == 300


@pytest.mark.parametrize(
    ("body", "sign"),
    [
        ({**ENDLESS, "n": 100}, "waiting"),
        ({"prompt": "fresh" * 3000, "n": 100, "echo": True, "logprobs": 0}, "running"),
        (ENDLESS, "running"),
        ({**ENDLESS, "stream": True}, "running"),
    ],
    ids=["queued", "prefill", "decode", "stream"],
)
def test_a_client_that_leaves_frees_its_blocks(server, client, body, sign):
    before = client.call("status")["requests_cancelled"]
    with server.client() as leaver:
        leaver.send("completion", body)
        wait_until(lambda: client.call("status")[sign], "the request to start")
    wait_until_idle(client)
    assert client.call("status")["requests_cancelled"] == before + 1


def test_a_killed_client_is_noticed_without_a_send(server, client):
    script = f"""
import time, zmq
dealer = zmq.Context().socket(zmq.DEALER)
dealer.connect({server.endpoint!r})
dealer.send({request(body=ENDLESS)!r})
time.sleep(120)
"""
    before = client.call("status")["requests_cancelled"]
    with subprocess.Popen([sys.executable, "-c", script]) as child:
        try:
            wait_until(lambda: client.call("status")["running"], "the request to start")
        finally:
            child.kill()
    wait_until_idle(client)
    assert client.call("status")["requests_cancelled"] == before + 1


def test_reused_descriptors_and_identities_lose_no_request(server, client):
    for round in range(40):
        with Client(server.endpoint, options={zmq.LINGER: 1000}) as leaver:
            leaver.send("completion", ENDLESS)
            if round % 2:
                leaver.call("status")
        with Client(server.endpoint) as stayer:
            assert stayer.call("completion", {"prompt": "1"})["choices"][0]["text"] == "p"
    for _ in range(3):
        with Client(server.endpoint, options={zmq.ROUTING_ID: b"mine"}) as named:
            named.send("completion", ENDLESS, "same")
            assert named.call("status")["requests_open"] >= 1
        wait_until_idle(client)


def test_clients_with_heartbeats_that_leave_in_a_burst(server, client):
    """With ZeroMQ's usual limit on unread requests, these abort the server inside libzmq."""
    options = {zmq.HEARTBEAT_IVL: 1, zmq.HEARTBEAT_TIMEOUT: 10_000, zmq.SNDHWM: 0, zmq.RCVHWM: 10}
    message = request(op="models", body=...)
    for _ in range(15):
        leavers = [Client(server.endpoint, options=options) for _ in range(4)]
        for leaver in leavers:
            leaver.call("models")
        for leaver in leavers * 1500:
            leaver.socket.send(message)
        for leaver in leavers:
            leaver.socket.close()
        assert server.process.poll() is None
    assert client.call("status")["state"] == "ready"


SLOW = {zmq.RCVHWM: 1, zmq.RCVBUF: 4096}


def test_a_client_that_reads_late_loses_nothing(server, client):
    """ZeroMQ's default queue of 1,000 messages would drop the rest in silence."""
    with server.client(options=SLOW) as late:
        id = late.send("completion", {"prompt": "a", "n": 16, "max_tokens": 150, "stream": True})
        wait_until(lambda: late.socket.poll(0), "the first chunk")
        wait_until_idle(client)
        replies = late.replies(id)
    assert (len(replies), replies[-1]["event"]) == (16 * 150 + 1, "done")


def test_a_client_that_does_not_read_is_cut_off_alone(server, client):
    body = {**ENDLESS, "n": 8, "stream": True, "logprobs": 20}
    with server.client(options=SLOW) as slow:
        id = slow.send("completion", body)
        wait_until(lambda: slow.socket.poll(0), "the first chunk")
        wait_until_idle(client)
        assert MIB // 2 < client.call("status")["reply_backlog_bytes"] < MIB + 4096
        assert client.call("completion", {"prompt": "1"})["choices"]
        assert slow.result(id, "error")["error"]["code"] == "slow_client"
        assert slow.call("completion", {"prompt": "1"})["choices"]


@pytest.mark.no_sanitizer
def test_refusals_for_a_client_that_never_reads_are_bounded(server, client):
    with server.client(options=SLOW) as deaf:
        for _ in range(10_000):
            deaf.socket.send(request(id="x" * 1000, v=2))
        server.await_log("keeps sending")
        assert client.call("status")["reply_backlog_bytes"] < 3 * MIB


def soak(server, clients, requests, seed):
    """Clients that stream, cancel, err, dawdle and vanish. Returns how many requests ended."""
    rng = random.Random(seed)
    peers = {Client(server.endpoint): set() for _ in range(clients)}
    endings = collections.Counter()

    def read(peer, wait):
        while peers[peer] and (wait or peer.socket.poll(0)):
            reply = peer.receive()
            assert reply["id"] in peers[peer], "a reply after the ending"
            if reply["event"] != "chunk":
                peers[peer].remove(reply["id"])
                endings[reply["body"].get("error", {}).get("code", "done")] += 1

    for _ in range(requests):
        peer = rng.choice(list(peers))
        body = {
            "prompt": rng.choice("aS1UN?") * rng.randint(1, 40),
            "n": rng.choice([0, 1, 1, 1, 1, 2]),
            "max_tokens": rng.randint(0, 8),
            "stop": "<END>",
            "stream": rng.random() < 0.5,
        }
        id = peer.send("completion", body)
        peers[peer].add(id)
        if rng.random() < 0.1:
            peer.send("cancel", id=id)
        if rng.random() < 0.01:
            peer.socket.close()
            del peers[peer]
            peers[Client(server.endpoint)] = set()
        elif rng.random() < 0.5:
            read(peer, wait=rng.random() < 0.1)
    for peer in peers:
        with peer:
            read(peer, wait=True)
            probe = peer.send("status")
            assert peer.receive()["id"] == probe, "a reply after the ending"
    assert {"done", "cancelled", "invalid_value", "nan_logits"} <= set(endings)
    return endings.total()


def test_every_request_gets_one_ending(server, client):
    assert soak(server, clients=20, requests=1500, seed=1) > 1300


@pytest.mark.campaign
def test_memory_stays_flat_over_100000_requests(model):
    with Server(model, "--threads", 1, "--num-gpu-blocks-override", 2048) as server:
        sizes = []
        for round in range(10):
            assert soak(server, clients=200, requests=10_000, seed=round) > 9000
            wait_until_idle(server.client())
            sizes.append(memory_kib(server, "VmRSS"))
        print("resident KiB after each round:", sizes)
        assert sizes[-1] - sizes[2] < 8 * 1024


@pytest.mark.parametrize(
    ("endpoint", "words"),
    [
        ("tcp://127.0.0.1:70000", "65535"),
        ("127.0.0.1:5555", "tcp://HOST:PORT"),
        ("ipc://" + "x" * 200, "shorter"),
    ],
)
def test_bad_endpoints(model, endpoint, words):
    assert words in run("serve", "--model", model, "--bind", endpoint, expect=2).stderr


def test_a_port_in_use(server, model):
    result = run("serve", "--model", model, "--bind", server.endpoint, expect=2)
    assert "already in use" in result.stderr


def test_ipc_and_an_orderly_stop(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("ipc") / "s"
    serve = ["serve", "--model", model, "--bind", f"ipc://{path}"]
    path.write_text("a document")
    assert "not a socket" in run(*serve, expect=2).stderr
    assert path.read_text() == "a document"
    path.unlink()

    with Server(model, "--bind", f"ipc://{path}", "--drain-timeout", 2) as server:
        assert "in use" in run(*serve, expect=2).stderr
        client = server.client()
        with server.client() as leaver:
            leaver.send("completion", ENDLESS)
            wait_until(lambda: client.call("status")["running"], "the request to start")
        wait_until_idle(client)
        assert client.call("status")["requests_cancelled"] == 1

        endless = client.send("completion", {**ENDLESS, "n": 100})
        wait_until(lambda: client.call("status")["running"], "the request to start")
        os.kill(server.process.pid, signal.SIGUSR1)
        wait_until(lambda: client.call("status")["state"] == "stopping", "the drain")
        assert client.refusal("completion", {"prompt": "1"})["code"] == "shutting_down"
        assert client.result(endless, "error")["error"]["type"] == "unavailable_error"
        server.wait()
    assert not path.exists()
