"""`submit` and `status`, and how they notice a server that is absent, stopped or dead."""

import json
import os
import signal
import socket
import subprocess

import pytest

from support import scripted
from support.program import Job, Server, run, wait_until

ENDLESS = {"prompt": "a", "max_tokens": scripted.CONTEXT - 2, "n": 64}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted.write(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="module")
def server(model):
    with Server(model, "--threads", 1) as server:
        yield server


def submit(server, *arguments, **options):
    result = run("submit", "--connect", server.endpoint, *arguments, **options)
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def lines(*requests):
    return "".join(json.dumps(request) + "\n" for request in requests)


def test_a_prompt(server):
    (reply,), _ = submit(server, "--prompt", "S", "--stop", "<END>")
    assert (reply["event"], reply["body"]["choices"][0]["text"]) == ("done", "x")

    (*chunks, done), _ = submit(server, "--prompt", "a", "--chat", "--stream", "--max-tokens", 3)
    assert [chunk["body"]["choices"][0]["delta"]["content"] for chunk in chunks] == list("bcd")
    assert done["body"]["usage"]["completion_tokens"] == 3

    (reply,), log = submit(server, "--prompt", "a", "--max-tokens", 10**6, expect=2)
    assert reply["body"]["error"]["message"] in log


def test_every_token_can_be_a_key(server, model, tmp_path):
    """top_logprobs is keyed by text, NUL included. `batch` reads replies with the same client."""
    body = {"prompt": [0, *range(256)], "echo": True, "logprobs": 0, "max_tokens": 0}
    expected = server.client().call("completion", body)["choices"]
    assert any("\0" in top for top in expected[0]["logprobs"]["top_logprobs"][1:])
    (reply,), _ = submit(server, input=lines(body))
    assert reply["body"]["choices"] == expected

    run("batch", "--model", model, "-i", "-", "-o", tmp_path / "out", input=lines(body))
    (choice,) = json.loads((tmp_path / "out").read_text())["response"]["body"]["choices"]
    tops = choice["logprobs"]["top_logprobs"][1:]
    assert [list(top) for top in tops] == [[token] for token in choice["logprobs"]["tokens"][1:]]


def test_many_lines(server):
    bodies = [{"prompt": "a", "max_tokens": 1 + number % 5} for number in range(300)]
    replies, _ = submit(server, "--max-in-flight", 50, input=lines(*bodies))
    texts = {reply["id"]: reply["body"]["choices"][0]["text"] for reply in replies}
    assert len(replies) == 300
    assert texts == {f"line-{number + 1}": "bcdab"[: 1 + number % 5] for number in range(300)}


def test_bad_lines_stop_no_other(server):
    text = "\ufeff" + lines(
        {"v": 1, "id": "long", "op": "completion", "body": ENDLESS},
        {"id": "long", "body": {"prompt": "1"}},
        {"id": "long", "op": "cancel"},
        {"messages": [{"role": "user", "content": "1"}]},
        [1],
        {"custom_id": "x", "body": {}},
        {"prompt": "1", "top_p": 7},
    ).replace("\n", "\r\n")
    replies, log = submit(server, input=text + '\n{"prompt": \n{"op": "models"}', expect=2)
    assert {r["id"]: r["body"].get("error", {}).get("code") for r in replies} == {
        "long": "cancelled",
        None: "invalid_message",
        "line-4": None,
        "line-5": "invalid_message",
        "line-6": "invalid_message",
        "line-7": "invalid_value",
        "line-9": "invalid_message",
        "line-10": None,
    }
    assert "5 of 8 requests failed" in log


def test_replies_come_while_the_input_is_open(server):
    with Job("submit", "--connect", server.endpoint, stdin=subprocess.PIPE) as job:
        for count in 1, 2:
            job.process.stdin.write(lines({"prompt": "1"}).encode())
            job.process.stdin.flush()
            wait_until(lambda count=count: job.stdout.count("\n") == count, "a reply")
        job.process.stdin.close()
        assert job.wait() == 0


def test_options_that_would_do_nothing_are_refused(server):
    assert "--prompt" in submit(server, "--top-p", 0.5, expect=2)[1]
    assert "give one" in submit(server, "--endpoint-file", server.endpoint_file, expect=2)[1]


def test_a_full_disk(server):
    with open("/dev/full", "wb") as full:
        assert "cannot write" in submit(server, "--prompt", "1", stdout=full, expect=74)[1]


def test_status(server):
    status = json.loads(run("status", "--endpoint-file", server.endpoint_file, "--json").stdout)
    assert (status["state"], status["ranks"]) == ("ready", 1)
    assert status["context_tokens"] == scripted.CONTEXT
    table = run("status", "--connect", server.endpoint).stdout
    assert [line.split()[0] for line in table.splitlines()] == list(status)


def test_an_absent_server(tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        status = ["status", "--connect", f"tcp://127.0.0.1:{ours.getsockname()[1]}"]
        assert "no server listens" in run(*status, expect=2).stderr
        ours.listen()
        assert "did not answer" in run(*status, "--timeout", 0.3, expect=2).stderr

    assert "no server" in run("status", "--connect", f"ipc://{tmp_path}/s"[:100], expect=2).stderr
    file = tmp_path / "endpoint.json"
    assert "once it is ready" in run("status", "--endpoint-file", file, expect=2).stderr
    file.write_text("{}")
    assert '"zmq"' in run("status", "--endpoint-file", file, expect=2).stderr


@pytest.mark.parametrize(("fault", "words"), [(signal.SIGSTOP, "silent"), (signal.SIGKILL, "died")])
def test_a_lost_server(model, fault, words):
    with Server(model, "--threads", 1) as server:
        client = server.client()
        arguments = ["submit", "--connect", server.endpoint, "--timeout", 1.5]
        with Job(*arguments, input=lines(ENDLESS)) as job:
            wait_until(lambda: client.call("status")["running"], "the request to start")
            if fault == signal.SIGSTOP:
                # Neither a long answer nor the client's own suspension is the server's silence.
                job.process.send_signal(signal.SIGSTOP)
                with pytest.raises(subprocess.TimeoutExpired):
                    job.process.wait(1.6)
                job.process.send_signal(signal.SIGCONT)
                with pytest.raises(subprocess.TimeoutExpired):
                    job.process.wait(1.8)
            os.kill(server.process.pid, fault)
            try:
                assert job.wait(30) == 2
            finally:
                server.process.kill()
            assert words in job.stderr
