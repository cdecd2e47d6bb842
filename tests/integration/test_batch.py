"""`lockstep batch`: one record for each line, whatever the line holds."""

import contextlib
import gzip
import json
import lzma
import os
import pty
import random
import re
import subprocess

import pytest

from support.batches import GREEDY, Batch, answers_in, line, records_in, sampled_lines
from support.program import Job, Server, run, wait_until

TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


@pytest.fixture
def files(stories, tmp_path):
    return Batch(stories, tmp_path)


@pytest.fixture
def output(files):
    return files.output


@pytest.fixture
def batch(files):
    def batch(content, *arguments, **options):
        files.write(content)
        return files(*arguments, **options)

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


def test_bad_lines_become_error_records(batch, files, output):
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
        ('{"custom_id": "line-20", "prompt": "a", "max_tokens": 1}', "line-20", 200, None),
        ('{"prompt": "a"}', "line-20-2", 400, "line 19 has the same custom_id"),
        ('{"custom\\u005fid": "\\u0066irst", "prompt": "a"}', "line-21", 400, "line 1 has the"),
        ('{"custom_id": "latin", "prompt": "caf\udce9"}', "latin", 400, "UTF-8"),
        (line("last")[:-5], "line-23", 400, "not JSON"),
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
    assert "4 succeeded, 19 failed" in log

    report = json.loads(files("--dry-run", "--json", "--retry-errors", expect=2).stdout)
    assert (report["requests"], report["done"], report["bad"]) == (23, 4, 19)
    errors = sorted(filter(None, (r["error"] for r in records.values())), key=lambda e: e["line"])
    assert report["errors"] == errors


def test_file_as_windows_saves_it(batch, output):
    bare = json.dumps({"prompt": "Once upon a time", **GREEDY})
    batch(f"\ufeff{line('a')}\r\n\r\n \t\r\n{bare}\r\n\ufeff{line('b')}", ranks=2)
    records = records_in(output.read_text())
    assert records.keys() == {"a", "line-4", "b"}
    assert len({str(record["response"]["body"]["choices"]) for record in records.values()}) == 1


def test_every_form_of_a_file_gives_the_same_results(batch):
    bodies = [
        {"custom_id": f"é😀{n}", "prompt": 'She said "}]\\ 😀\u2028', "max_tokens": 4}
        for n in range(4)
    ]
    lines = "".join(json.dumps(body, ensure_ascii=False) + "\n" for body in bodies)
    array = json.dumps(bodies, indent=2, ensure_ascii=False)
    forms = {
        "bom, crlf, blanks": "\ufeff\r\n" + lines.replace("\n", "\r\n\r\n").rstrip(),
        "cr": lines.replace("\n", "\r"),
        "utf-16": lines.encode("utf-16"),
        "utf-16 without a mark": lines.encode("utf-16-be"),
        "array on one line": json.dumps(bodies),
        "gzipped array in utf-16": gzip.compress(array.encode("utf-16")),
        "gzip members": gzip.compress(lines.encode()[:70]) + gzip.compress(lines.encode()[70:]),
        "indented": "\n".join(json.dumps(body, indent=2) for body in bodies),
    }
    expected = answers_in(batch(lines, "--seed", 1, "-o", "-").stdout)
    assert len({str(choices) for choices in expected.values()}) > 1
    for name, content in forms.items():
        assert answers_in(batch(content, "--seed", 1, "-o", "-").stdout) == expected, name


def test_elements_of_an_array_are_numbered_by_place(batch, files):
    batch('[\n {"prompt": "a"},\n\n {"prompt":\n  nothing},\n 7, {"prompt": "b"}]')
    errors = {name: record["error"] for name, record in files.records().items()}
    assert errors["line-1"] is errors["line-4"] is None
    assert errors["line-2"]["line"] == 4 and "on line 5" in errors["line-2"]["message"]
    assert errors["line-3"]["line"] == 6


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(line("a").encode())[:-3], "cut short"),
        (gzip.compress(line("a").encode())[:-8] + b"12345678", "damaged gzip"),
        (lzma.compress(line("a").encode()), "unxz"),
        (f"[\n{line('a')},\n{line('b')[:-1]}", "open on line 3"),
        (f'[\n{line("a")},\n{{"prompt": "a}},\n{line("b")}]', "starts on line 3"),
    ],
    ids=["short gzip", "bad gzip", "xz", "short array", "stray quote"],
)
def test_file_that_cannot_be_followed_is_refused_whole(batch, files, content, cause):
    assert cause in batch(content, expect=2).stderr
    assert files.size() == 0


def test_empty_input_is_an_empty_output(batch, output):
    assert "0 succeeded, 0 failed" in batch("").stderr
    assert output.read_text() == ""


def test_missing_input_and_unwritable_output(stories, tmp_path):
    command = ["batch", "--model", stories]
    assert "cannot open" in run(*command, "-i", tmp_path / "none", "-o", "-", expect=2).stderr
    assert "Is a directory" in run(*command, "-i", tmp_path, "-o", "-", expect=2).stderr
    assert "cannot write" in run(*command, "-i", "-", "-o", tmp_path / "a/b", expect=74).stderr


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


def test_dry_run_counts_what_a_run_uses(files, stories, tmp_path):
    light = tmp_path / "without weights"
    light.mkdir()
    for file in stories.glob("*.json"):
        (light / file.name).symlink_to(file)
    prompts = ["Once", "Lily saw a big dog", "é", ["a", "a b c"]]
    bodies = [{"prompt": it, "max_tokens": 3, "n": 2, "ignore_eos": True} for it in prompts]
    files.write("\n".join(line(number, **body) for number, body in enumerate(bodies)))
    report = json.loads(files("--model", light, "--dry-run", "--json").stdout)
    assert not files.output.exists() and not files.state.exists()

    files()
    usage = [record["response"]["body"]["usage"] for record in files.records().values()]
    assert report["prompt_tokens"] == sum(it["prompt_tokens"] for it in usage)
    assert report["output_tokens_max"] == sum(it["completion_tokens"] for it in usage)

    short = run("batch", light, "-i", files.input, "--dry-run", "--max-model-len", 8, expect=2)
    assert "line 2: " in short.stderr and "3 good, 1 bad" in short.stdout

    files.write('{"question": "Why?"}\n' * 150 + '{"messages": [], "tokens": [1]}')
    log = run("batch", light, "-i", files.input, "--dry-run", expect=2).stderr.splitlines()
    assert 'line 1: "question" is not a field of a completion' in log[0]
    assert log[1].endswith("149 more, up to line 150")
    assert '"tokens" is not a field of a chat, but of a request to detokenize' in log[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "needs --output-file"),
        ("-o - --shard 4/4", "count from 0"),
        ("-o - --shard 1", "takes I/N"),
        ("-o - --shard /4", "takes I/N"),
        ("-o - --json", "is for --dry-run"),
        ("-o - --retry-errors", "needs the file"),
    ],
)
def test_bad_options(arguments, cause):
    assert cause in run("batch", "model", "-i", "-", *arguments.split(), expect=2).stderr


@pytest.mark.parametrize("ranks", [1, 2])
def test_bar_on_a_terminal(batch, ranks):
    """With two ranks, it has to pass through the mpirun that lockstep starts."""
    ours, theirs = pty.openpty()
    bar = re.compile(rb"\r\[#*-+\] \d+%, \d+ of 5000, \d+:\d\d:\d\d left, [\d.]+ requests/s")
    options = {"start": Job, "stderr": theirs, "env": {"TERM": "xterm"}}
    with batch(sampled_lines(5000, 50), "-tp", ranks, **options):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while not bar.search(shown):
                shown += os.read(ours, 4096)
    os.close(ours)
    assert bar.search(shown), shown
