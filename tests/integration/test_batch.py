"""`lockstep batch`: one record for each line, whatever the line holds."""

import fcntl
import gzip
import json
import os
import random
import signal
import subprocess

import pytest

from support.program import Job, Server, run, wait_until

GREEDY = {"temperature": 0, "max_tokens": 6}
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


def line(custom_id, url="/v1/completions", **body):
    body = body or {"prompt": "Once upon a time", **GREEDY}
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body})


def records_in(text):
    records = [json.loads(line) for line in text.splitlines()]
    by_id = {record["custom_id"]: record for record in records}
    assert len(by_id) == len({record["id"] for record in records}) == len(records)
    return by_id


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def batch(stories, tmp_path, output):
    def batch(content, *arguments, start=run, **options):
        source = tmp_path / "in.jsonl"
        source.write_bytes(content.encode() if isinstance(content, str) else content)
        return start("batch", "--model", stories, "-i", source, "-o", output, *arguments, **options)

    return batch


def test_results_are_those_of_the_server(batch, output, stories, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text(TEMPLATE)
    draw = random.Random(1)
    requests = {}
    for number in range(60):  # Many windows of two slots.
        words = " ".join(
            draw.choices(["Lily", "saw", "a", "big", "dog", "é"], k=draw.randint(1, 9))
        )
        settings = {"seed": number, "temperature": 0.8, "max_tokens": draw.randint(1, 12)}
        chat = {"messages": [{"role": "user", "content": words}]}
        requests[f"request {number}"] = (chat if number % 2 else {"prompt": words}) | settings
    lines = [
        line(name, "/v1/chat/completions" if "messages" in body else "/v1/completions", **body)
        for name, body in requests.items()
    ]
    log = batch("\n".join(lines), "--max-num-seqs", 2, "--chat-template", template).stderr
    records = records_in(output.read_text())
    assert records.keys() == requests.keys()

    tokens = 0
    with Server(stories, "--chat-template", template) as server:
        client = server.client()
        for name, body in requests.items():
            client.send("chat" if "messages" in body else "completion", body, name)
        for name in requests:
            expected = client.result(name)
            response = records[name]["response"]
            assert (records[name]["error"], response["status_code"]) == (None, 200)
            assert response["body"]["choices"] == expected["choices"]
            tokens += expected["usage"]["completion_tokens"]
    assert "60 succeeded, 0 failed" in log and f"{tokens} output tokens" in log


def test_bad_lines_become_error_records(batch, output):
    cases = [  # The line, its record's custom_id and status, and words of its message.
        (line("first"), "first", 200, None),
        ("{oops", "line-2", 400, "not JSON"),
        ("[1, 2]", "line-3", 400, "not a JSON object"),
        (line("first"), "line-4", 400, "line 1 has the same custom_id"),
        (line("url", "/v1/embeddings"), "url", 400, "url is not supported"),
        (line("get").replace("POST", "GET"), "get", 400, "POST"),
        ('{"custom_id": "empty", "url": "/v1/completions"}', "empty", 400, "no body"),
        ('{"custom_id": "extra", "body": {}, "max_tokens": 1}', "extra", 400, "max_tokens"),
        ('{"custom_id": [1], "prompt": "a"}', "line-9", 400, "custom_id"),
        (line("cold", prompt="a", temperature=-1), "cold", 400, "temperature"),
        (line("stream", prompt="a", stream=True), "stream", 400, "cannot stream"),
        (line("other", prompt="a", model="another"), "other", 404, "another"),
        ('{"prompt": "caf\udce9"}', "line-13", 400, "UTF-8"),
        ('{"prompt": "a", "prompt": "b"}', "line-14", 400, "duplicate"),
        ('{"prompt": "a", "stop": ' + "[" * 100 + "]" * 100 + "}", "line-15", 400, "stop"),
        (line("long", prompt="a" * (33 << 20)), "line-16", 400, "over 32 MiB"),
        ('{"prompt": "a\\u0000b", "max_tokens": 1}', "line-17", 200, None),
        ('{"custom_id": 18, "prompt": [1, 5], "max_tokens": 1}', 18, 200, None),
        (line("last")[:-5], "line-19", 400, "not JSON"),
    ]
    log = batch("\n".join(case[0] for case in cases).encode(errors="surrogateescape")).stderr
    records = records_in(output.read_text())
    assert len(records) == len(cases)
    for number, (_, custom_id, status, words) in enumerate(cases, 1):
        record = records[custom_id]
        assert record["response"]["status_code"] == status, record
        if words:
            assert record["error"].keys() == {"code", "message", "line"}
            assert record["error"]["line"] == number and words in record["error"]["message"]
        else:
            assert record["error"] is None
    assert "3 succeeded, 16 failed" in log


def test_file_as_windows_saves_it(batch, output):
    bare = json.dumps({"prompt": "Once upon a time", **GREEDY})
    batch(f"\ufeff{line('a')}\r\n\r\n \t\r\n{bare}\r\n\ufeff{line('b')}", ranks=2)
    records = records_in(output.read_text())
    assert records.keys() == {"a", "line-4", "b"}
    assert len({str(record["response"]["body"]["choices"]) for record in records.values()}) == 1


@pytest.mark.parametrize(
    ("content", "cure"),
    [
        (gzip.compress(line("a").encode()), "gunzip"),
        (line("a").encode("utf-16"), "iconv"),
        (line("a").encode("utf-16-be"), "iconv"),
        (f"[\n  {line('a')}\n]", "jq -c '.[]'"),
        (json.dumps(json.loads(line("a")), indent=2), "jq -c ."),
        (f"{line('a')}\r{line('b')}\r", "tr '\\r' '\\n'"),
    ],
    ids=["gzip", "utf-16", "utf-16 without a mark", "array", "indented", "cr"],
)
def test_other_format_is_refused_with_its_cure(batch, output, content, cure):
    assert cure in batch(content, expect=2).stderr
    assert not output.exists()


def test_empty_input_is_an_empty_output(batch, output):
    assert "0 succeeded, 0 failed" in batch("").stderr
    assert output.read_text() == ""


def test_results_are_never_overwritten(batch, output):
    with open(output, "w") as other_job:
        fcntl.flock(other_job, fcntl.LOCK_EX)
        assert "another job is writing" in batch(line("a"), expect=2).stderr
    output.write_text("precious\n")
    assert "is not empty" in batch(line("a"), expect=2).stderr
    assert output.read_text() == "precious\n"


def test_missing_input_and_unwritable_output(stories, tmp_path):
    command = ["batch", "--model", stories]
    assert "cannot open" in run(*command, "-i", tmp_path / "none", "-o", "-", expect=2).stderr
    assert "Is a directory" in run(*command, "-i", tmp_path, "-o", "-", expect=2).stderr
    assert "cannot write" in run(*command, "-i", "-", "-o", tmp_path / "a/b", expect=74).stderr


def test_full_disk_leaves_whole_records(batch, output):
    limited = ["bash", "-c", 'trap "" XFSZ; ulimit -f 64; exec "$@"', "bash"]
    lines = "\n".join(line(number) for number in range(1000))
    assert "free some space" in batch(lines, prefix=limited, expect=74).stderr
    assert 0 < len(records_in(output.read_text())) < 1000


def test_full_queue_delays_a_line_and_does_not_fail_it(batch, output):
    lines = [line(number, prompt="a", n=3, max_tokens=4) for number in range(30)]
    batch("\n".join([*lines, line("never", prompt="a", n=9)]), "--max-queued-sequences", 8)
    records = records_in(output.read_text())
    assert len(records) == 31
    assert [name for name, record in records.items() if record["error"]] == ["never"]


def test_results_come_while_a_pipe_is_open(stories):
    with Job("batch", "--model", stories, "-i", "-", "-o", "-", stdin=subprocess.PIPE) as job:
        pipe = job.process.stdin
        os.write(pipe.fileno(), f"{line('a')}\n{line('b')[:20]}".encode())
        wait_until(lambda: job.stdout.endswith("\n"), "the first result")
        os.write(pipe.fileno(), line("b")[20:].encode())
        pipe.close()
        assert job.wait() == 0
        assert [record["error"] for record in records_in(job.stdout).values()] == [None, None]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGUSR1], ids=lambda stop: stop.name)
def test_signal_leaves_only_finished_results(batch, output, stop):
    lines = [line(number, prompt="a", max_tokens=100, ignore_eos=True) for number in range(20_000)]
    with batch("\n".join(lines), "--max-num-seqs", 4, start=Job) as job:
        wait_until(lambda: output.exists() and output.stat().st_size, "the first result")
        job.process.send_signal(stop)
        assert job.wait() == 75
        records = records_in(output.read_text())
        assert f"batch stopped: {len(records)} succeeded, 0 failed" in job.stderr
    assert {r["response"]["body"]["usage"]["completion_tokens"] for r in records.values()} == {100}
