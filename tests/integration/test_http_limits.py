"""The HTTP gateway with bad requests, slow and vanishing clients, TLS, and a job that ends."""

import contextlib
import json
import os
import random
import signal
import socket
import ssl
import struct
import subprocess
import time

import pytest

from support import scripted
from support.jobs import only_error
from support.program import Job, Server, run, wait_until
from support.web import Web, await_idle, finish, is_closed, read_response

COMPLETIONS = "/v1/completions"
ENDLESS = {"prompt": "a", "max_tokens": scripted.CONTEXT - 2, "n": 4, "temperature": 0}
MIB = 1 << 20
CONNECTIONS = 40


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted.write(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="module")
def server(model):
    with Server(
        *(model, "--threads", 1, "--max-num-seqs", 16, "--max-queued-sequences", 100),
        *("--max-reply-backlog", "256K", "--max-connections", CONNECTIONS),
        *("--allowed-origins", '["https://a.example"]', "https://b.example", "--allow-credentials"),
        *("--allowed-methods", "POST", "--allowed-headers", "Authorization"),
    ) as server:
        yield server


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client
        await_idle(client)


@pytest.fixture
def web(server, client):
    return Web(server.url, "a key that nothing asks for")


def await_open(client, count):
    wait_until(lambda: client.call("status")["requests_open"] == count, f"{count} open requests")


def await_no_connections(web):
    """Well before --http-timeout would see to it."""
    wait_until(lambda: b"http_connections 1\n" in web("/metrics").content, "all to close", 20)


def test_bodies_that_cannot_be_read(web):
    for body, code, words in [
        (b'{"prompt": "a"', "invalid_json", "at byte 14"),
        (b'{"prompt": "\xff"}', "invalid_json", "UTF-8"),
        (b'{"prompt": "a", "prompt": "b"}', "invalid_json", "once"),
        (b'{"prompt": "a", "top_p": NaN}', "invalid_json", "JSON"),
        (b'{"seed": 99999999999999999999}', "invalid_json", "63 bits"),
        (b"[" * 100_000, "invalid_json", "deeply"),
        (b'{"user":' + b"[" * 200 + b"]" * 200 + b"}", "invalid_message", "128 levels"),
        (b"[" + b"[]," * 300_000 + b"[]]", "invalid_message", "262144 objects"),
        (b"[]", "invalid_message", "map"),
        (b"", "missing_required_parameter", "prompt"),
    ]:
        response = web(COMPLETIONS, body)
        assert response.refusal == (400, code) and words in response.json["error"]["message"]
    assert web.ok(COMPLETIONS, {"prompt": "1", "user": '"[' * 300_000})["choices"]
    assert web.ok(COMPLETIONS, '{"prompt": "1"}'.encode("utf-8-sig"))["choices"][0]["text"] == "p"


def test_limits_on_size(web):
    too_large = (413, "message_too_large")
    assert web(COMPLETIONS, b" " * (32 * MIB + 1)).refusal == too_large
    assert web(COMPLETIONS, iter([b" " * MIB] * 33)).refusal == too_large
    assert web("/health", b" " * MIB, "GET").refusal == too_large
    assert web.ok(COMPLETIONS, iter([b'{"prom', b'pt": "1"}']))["choices"][0]["text"] == "p"
    for headers in (
        f"Content-Length: {1 << 40}",
        f"Content-Length: {40 * MIB}\r\nExpect: 100-continue",
    ):
        with web.connect() as connection:
            connection.sendall(f"POST /tokenize HTTP/1.1\r\nHost: x\r\n{headers}\r\n\r\n".encode())
            assert read_response(connection).refusal == too_large
    assert web("/health", headers={"Cookie": "x" * 33_000}).status == 431


def test_a_full_queue(web, client):
    with contextlib.closing(web.send(COMPLETIONS, {**ENDLESS, "n": 100})):
        wait_until(lambda: client.call("status")["queued_sequences"] == 100, "a full queue")
        response = web(COMPLETIONS, {"prompt": "1", "stream": True})
        assert (response.refusal, response.headers["Retry-After"]) == ((429, "queue_full"), "1")
        assert web("/health").status == 200


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("reset", [False, True])
def test_a_disconnect_cancels(web, client, stream, reset):
    before = client.call("status")["requests_cancelled"]
    connections = [web.connect() for _ in range(6)]  # Four run, and two wait.
    for connection in connections:
        connection.sendall(web.post(COMPLETIONS, {**ENDLESS, "stream": stream}))
    wait_until(lambda: client.call("status")["waiting"] == 8, "sequences to wait")
    for left, connection in reversed(list(enumerate(connections))):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
        connection.close()
        await_open(client, left)
    await_idle(client)
    assert client.call("status")["requests_cancelled"] == before + 6


def test_clients_that_leave_at_any_point(web, client):
    generator = random.Random(2)
    for _ in range(100):
        body = {**ENDLESS, "max_tokens": generator.choice([1, 5, 16000])}
        body |= {"stream": generator.random() < 0.5, "user": "x" * generator.choice([0, 200_000])}
        request = web.post(COMPLETIONS, body)
        with web.connect() as connection:
            connection.sendall(request[: generator.choice([None, None, 20, len(request) - 1])])
            time.sleep(generator.choice([0, 0.001, 0.01]))
    await_no_connections(web)
    assert web.ok(COMPLETIONS, {"prompt": "1"})["choices"][0]["text"] == "p"


def test_a_client_that_does_not_read(web, client):
    body = {**ENDLESS, "n": 16, "logprobs": 20, "stream": True}
    with web.connect(receive_buffer=4096) as slow:
        slow.sendall(web.post(COMPLETIONS, body))
        before = client.call("status")["sampled_tokens"]
        wait_until(lambda: client.call("status")["sampled_tokens"] > before, "a token")
        await_open(client, 0)
        # A response past the limit is no fault of its client, nor of any other.
        large = web(COMPLETIONS, {**body, "n": 1, "max_tokens": 600, "stream": False})
        assert large.status == 200 and len(large.content) > 256 << 10
        *chunks, error, end = read_response(slow).events
    assert (error["error"]["code"], end) == ("slow_client", "[DONE]")
    text = "".join(c["choices"][0]["text"] for c in chunks if c["choices"][0]["index"] == 0)
    assert text and text == ("bcda" * 4096)[: len(text)]


def test_too_many_connections(web):
    await_no_connections(web)
    with contextlib.ExitStack() as stack:
        first, *_ = [stack.enter_context(web.connect()) for _ in range(CONNECTIONS)]
        for _ in range(50):  # More than there are spare ones.
            assert web("/v1/models").refusal == (429, "too_many_connections")
        assert web("/health").status == 200
        first.sendall(web.post(COMPLETIONS, {"prompt": "1"}))
        assert read_response(first).status == 200
    wait_until(lambda: web("/v1/models").status == 200, "room again")


def test_only_the_allowed_pages_may_call(web):
    def preflight(origin, method="POST", headers="authorization, content-type"):
        asks = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": headers}
        return web(COMPLETIONS, method="OPTIONS", headers={"Origin": origin, **asks})

    for origin in "https://a.example", "https://b.example":
        response = preflight(origin)
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, origin)
        assert response.headers["Access-Control-Allow-Credentials"] == "true"
        assert response.headers["Vary"] == "Origin"
    for response in [
        preflight("https://a.example.org"),
        preflight("https://a.example", method="DELETE"),
        preflight("https://a.example", headers="authorization, x-other"),
        web(COMPLETIONS, {"prompt": "1"}, headers={"Origin": "null"}),
    ]:
        assert response.refusal == (403, "cors_denied")
        assert "Access-Control-Allow-Methods" not in response.headers


def test_dawdlers_are_cut_off_but_not_those_who_wait(model):
    limit = ("prlimit", "--nofile=128:600")
    with Server(model, "--http-timeout", 1, "--threads", 1, prefix=limit) as server:
        assert "room for 268 HTTP connections" in server.stderr
        web = Web(server.url)
        waiting = web.send(COMPLETIONS, {**ENDLESS, "n": 256})
        silent = [web.connect() for _ in range(200)]  # Past the soft limit.
        for start in b"GET /health HTTP/1.1\r\nX: ", web.post(COMPLETIONS, {"a": "x" * 999})[:-900]:
            with web.connect() as connection, pytest.raises(ConnectionError):
                connection.sendall(start)
                for _ in range(600):
                    time.sleep(0.1)
                    connection.sendall(b"x")
        assert all(map(is_closed, silent))
        assert server.client().call("status")["requests_open"] == 1
        for connection in waiting, *silent:
            connection.close()


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """NAME.pem and NAME.key of an authority, a server, a client and a stranger."""
    folder = tmp_path_factory.mktemp("certificates")
    for name in "authority", "server", "client", "stranger":
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
        command += f" -subj /CN={name} -out {name}.pem -keyout {name}.key"
        if name == "authority":
            command += " -addext keyUsage=keyCertSign"
        if name in ("server", "client"):
            command += " -CA authority.pem -CAkey authority.key -addext subjectAltName=IP:127.0.0.1"
        if name == "stranger":  # Under the authority's name, or no client would show it.
            command = command.replace("/CN=stranger", "/CN=authority")
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("demand", [0, 1, 2])
def test_tls(model, certificates, demand):
    def visitor(name=None):
        context = ssl.create_default_context(cafile=certificates / "authority.pem")
        if name:
            context.load_cert_chain(certificates / f"{name}.pem", certificates / f"{name}.key")
        return Web(server.url, tls=context)

    def gets_in(web):
        try:
            return web("/health").status == 200
        except OSError:
            return False

    options = ["--ssl-certfile", "server.pem", "--ssl-keyfile", "server.key", "--threads", 1]
    if demand:
        options += ["--ssl-ca-certs", "authority.pem", "--ssl-cert-reqs", demand]
    with Server(model, *options, cwd=certificates) as server:
        assert server.url.startswith("https://127.0.0.1:")
        admitted = [gets_in(visitor(name)) for name in ("client", None, "stranger")]
        assert admitted == [True, demand < 2, demand < 1]
        web, client = visitor("client"), server.client()
        body = {"prompt": "a", "max_tokens": 300, "stream": True, "user": "x" * 100_000}
        events = web(COMPLETIONS, body).events[:-1]
        assert "".join(event["choices"][0]["text"] for event in events) == "bcda" * 75
        with contextlib.closing(web.send(COMPLETIONS, ENDLESS)):
            await_open(client, 1)
        await_idle(client)
        assert client.call("status")["requests_cancelled"] == 1


def test_bad_options_are_refused_before_the_weights(model, certificates, server, tmp_path):
    for file in model.glob("*.json"):
        (tmp_path / file.name).symlink_to(file)
    for options, words in [
        (f"--port {Web(server.url).address[1]}", "in use; choose another --port"),
        ("--ssl-keyfile server.key", "add --ssl-certfile"),
        ("--ssl-certfile none.pem", "none.pem"),
        ("--ssl-certfile server.pem --ssl-keyfile client.key", "with the key in client.key"),
        ("--ssl-certfile server.pem --ssl-keyfile server.key --ssl-cert-reqs 2", "--ssl-ca-certs"),
        ("--allowed-origins [*]", "JSON list"),
    ]:
        line = f"serve {tmp_path} --bind tcp://127.0.0.1:0 {options}"
        line += "" if "--port" in line else " --port 0"
        assert words in only_error(run(*line.split(), cwd=certificates, expect=2).stderr)


def test_launch_lines_that_differ_in_their_port_alone(model, tmp_path):
    files = [tmp_path / "first.json", tmp_path / "second.json"]
    line = ("serve", model, "--port", 0, "--max-num-seqs", 1, "--endpoint-file")
    with Job(*line, files[0]), Job(*line, files[1]):
        wait_until(lambda: all(file.exists() for file in files), "both servers")
        first, second = (json.loads(file.read_text()) for file in files)
        assert first["zmq"] != second["zmq"] and first["http"] != second["http"]


def test_health_while_loading_and_draining(model):
    with socket.socket() as placeholder:  # Keeps others off the port, without listening.
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        placeholder.bind(("127.0.0.1", 0))
        port = placeholder.getsockname()[1]
        web = Web(f"http://127.0.0.1:{port}")

        def state():
            with contextlib.suppress(ConnectionRefusedError):
                response = web("/health")
                return response.status, response.json["state"]

        line = f"serve {model} --port {port} --bind tcp://127.0.0.1:0 --drain-timeout 2 --threads 1"
        with Job(*line.split(), env={"LOCKSTEP_TEST_FAULT": "slow:0:loading:100"}) as job:
            assert wait_until(state, "the port") == (503, "loading")
            assert web("/v1/models").refusal == (503, "loading")
            assert web.ok(COMPLETIONS, {"prompt": "1"})["choices"][0]["text"] == "p"
            assert state() == (200, "ready")

            plain = web.send(COMPLETIONS, {**ENDLESS, "n": 16})
            streamed = web.send(COMPLETIONS, {**ENDLESS, "stream": True})
            stream = streamed.getresponse()
            job.process.send_signal(signal.SIGUSR1)
            wait_until(lambda: state() == (503, "stopping"), "the drain")
            assert web(COMPLETIONS, {"prompt": "1"}).refusal == (503, "shutting_down")
            assert finish(stream).events[-2]["error"]["code"] == "shutting_down"
            assert finish(plain.getresponse()).refusal == (503, "shutting_down")
            assert job.wait() == 0


def test_open_requests_learn_which_rank_failed(model):
    with Server(model, "--threads", 1, "--watchdog-timeout", 3, ranks=2) as server:
        web = Web(server.url)
        plain = web.send(COMPLETIONS, ENDLESS)
        streamed = web.send(COMPLETIONS, {**ENDLESS, "stream": True})
        stream = streamed.getresponse()
        os.kill(server.info["ranks"][1]["pid"], signal.SIGSTOP)
        response = finish(plain.getresponse())
        assert response.refusal == (500, "job_failed")
        assert "rank 1" in response.json["error"]["message"]
        assert finish(stream).events[-2:] == [response.json, "[DONE]"]
        with contextlib.suppress(ConnectionError):  # It may be gone already.
            assert web("/health")[::2] == (503, b'{"state":"failed"}')
        assert server.wait() != 0
