#!/usr/bin/env python3
"""Times requests that edit a given text, with and without n-gram drafts, and prints a table.

Two servers of a trained chat model answer each request in turn, greedily, and must give the same
tokens. A time is from sending the request to its reply, prompt included, and is the median over
the rounds. docs/speculation.md describes the method.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

STORY = """\
Martin kept the lighthuose on the northern cape for eleven years. Every evening he climbed the \
ninety steps, cleaned the great lens and wrote the weather in a green notebok. The fisherman of \
the village said that Martin could smell a storm two days before it came. One winter the supply \
boat was thre weeks late, and he lived on dried peas and the eggs of a single hen. When the boat \
arived at last, Martin asked first for lamp oil and only then for bread. His sister wrote to him \
each month, beging him to come and live in the city, but he always answered that somebody had to \
keep the light burning."""

LETTER = """\
Dear residents, the water in the bilding will be turned off on Tuesday between nine and three, \
while the plumers replace the main valve in the cellar. Please fill a few botles on the evening \
before, and do not run washing machines or dishwashers during those hours. When the water returns \
it may look brown for a few minuts, which is harmless. If you will be away on Tuesday, leave a \
key with the caretakr so that your taps can be checked. We are sorry for the trouble, and thank \
you for your pateince."""

CODE = """\
def summarize(items):
    if not items:
        raise ValueError("nothing to summarize")
    ordered = sorted(items)
    middle = len(ordered) // 2
    if len(ordered) % 2 == 1:
        median = ordered[middle]
    else:
        median = (ordered[middle - 1] + ordered[middle]) / 2
    mean = sum(items) / len(items)
    spread = ordered[-1] - ordered[0]
    return {"count": len(items), "mean": mean, "median": median, "spread": spread}"""

TASKS = {
    "Correct a story": f"{STORY}\n\nRepeat the text above, with its spelling corrected.",
    "Correct a letter": f"{LETTER}\n\nRepeat the text above, with its spelling corrected.",
    "Comment a function": f"```python\n{CODE}\n```\n\nRewrite this function with comments.",
    "No text to edit": "Explain how a lighthouse works.",
}


@dataclass(frozen=True)
class Answer:
    tokens: list[int]
    seconds: float
    drafts: int
    accepted: int


@dataclass(frozen=True)
class Server:
    url: str
    pid: int

    def get(self, path: str, body: object = None) -> bytes:
        data = None if body is None else json.dumps(body).encode()
        with urllib.request.urlopen(self.url + path, data, timeout=600) as reply:
            return bytes(reply.read())

    def counts(self) -> list[int]:
        lines = self.get("/metrics").decode().splitlines()
        names = [f"vllm:spec_decode_num_{kind}_tokens_total{{" for kind in ("draft", "accepted")]
        return [sum(int(it.split()[-1]) for it in lines if it.startswith(name)) for name in names]

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def answer(self, task: str, clock: str) -> Answer:
        body = {"messages": [{"role": "user", "content": task}], "max_tokens": 160}
        now = self.cpu_seconds if clock == "cpu" else time.perf_counter
        before, start = self.counts(), now()
        reply = self.get(
            "/v1/chat/completions", body | {"temperature": 0, "return_token_ids": True}
        )
        seconds = now() - start
        drafts, accepted = (new - old for new, old in zip(self.counts(), before, strict=True))
        return Answer(json.loads(reply)["choices"][0]["token_ids"], seconds, drafts, accepted)


@contextlib.contextmanager
def serve(command: list[str]) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        endpoint = Path(folder) / "endpoint.json"
        places = ["--bind", "tcp://127.0.0.1:0", "--port", "0", "--endpoint-file", str(endpoint)]
        with subprocess.Popen([*command, *places]) as process:
            try:
                while not endpoint.exists():
                    if process.poll() is not None:
                        sys.exit("the server did not start; see its message above")
                    time.sleep(0.05)
                yield Server(json.loads(endpoint.read_text())["http"], process.pid)
            finally:
                process.terminate()


def compare(plain: Server, drafting: Server, name: str, options: Any) -> str:
    rounds = [
        [server.answer(TASKS[name], options.clock) for server in (plain, drafting)]
        for _ in range(options.rounds)
    ]
    if any(a.tokens != b.tokens for a, b in rounds):
        sys.exit(f"{name}: the two answers differ; please report this bug")
    slow, fast = (statistics.median(pair[i].seconds for pair in rounds) for i in range(2))
    last = rounds[-1][1]
    return (
        f"|{name}|{len(last.tokens)}|{last.accepted} of {last.drafts}|{slow:.2f}|{fast:.2f}"
        f"|{slow / fast:.2f}|"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--lockstep", default="build/lockstep", help="default: %(default)s")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    add("--device", default="cpu", help="default: %(default)s")
    add("--threads", default="2", help="default: %(default)s")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    add("--drafts", default="8", help="--num-speculative-tokens; default: %(default)s")
    add("--clock", choices=["wall", "cpu"], default="wall", help="cpu suits a host that is busy")
    options = parser.parse_args()

    command = [options.lockstep, "serve", "--model", options.model, "--device", options.device]
    command += ["--threads", options.threads, "--max-model-len", "1024", "--max-num-seqs", "1"]
    command += ["--deterministic", "--no-enable-prefix-caching", "--log-level", "warning"]
    lookup = ["--speculative-method", "ngram", "--num-speculative-tokens", options.drafts]
    with serve(command) as plain, serve(command + lookup) as drafting:
        print("|Task|Tokens|Drafts accepted|Plain, s|With drafts, s|Ratio|\n|-|-|-|-|-|-|")
        for name in TASKS:
            print(compare(plain, drafting, name, options), flush=True)


if __name__ == "__main__":
    main()
