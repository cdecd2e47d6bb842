"""A crowd of clients, some slow and some vanishing: every request ends once, and nothing leaks."""

import collections
import contextlib
import random
import re
import time
from pathlib import Path

import msgpack
import pytest
import zmq

from support.client import Client
from support.program import Server, wait_until

CLIENTS = 200
WINDOW = 3  # Requests that a client keeps open.
SILENCE_SECONDS = 120
OPENINGS = [
    "Once upon a time, there was a little girl named Lily. She loved to play ",
    "One day",
    "",
]
WORDS = ["Tom", "saw", "a", "big", "dog", "and", "ran", "home", "🙂", "\n"]


def random_request(rng):
    """Returns the operation, the body, and the event that must end it."""
    prompt = rng.choice(OPENINGS) + " ".join(rng.choices(WORDS, k=rng.randint(1, 6)))
    body = {"prompt": prompt, "max_tokens": rng.randint(1, 12), "stream": rng.random() < 0.5}
    if rng.random() < 0.1:
        body["max_tokens"] = 64
    return rng.choice(
        [
            *[("completion", body, "done")] * 4,
            ("completion", {**body, "n": 2, "top_p": 0.9, "repetition_penalty": 1.1}, "done"),
            ("completion", {**body, "stop": [".", " the"]}, "done"),
            ("completion", {**body, "logprobs": 2, "echo": True}, "done"),
            ("completion", {**body, "temperature": -1}, "error"),
            ("completion", {**body, "prompt": "dog " * 200}, "error"),
            ("tokenize", {"prompt": prompt}, "done"),
        ]
    )


class Visitor:
    """One client. A slow one has the least buffers and naps between reads. A vanishing one leaves
    with requests open as soon as it knows that the server has them all, and returns as new."""

    def __init__(self, crowd, manner):
        self.crowd, self.manner = crowd, manner
        self.wakes_at = 0
        self.connect()

    def connect(self):
        small = {zmq.RCVHWM: 1, zmq.RCVBUF: 4096} if self.manner == "slow" else {}
        self.client = Client(self.crowd.endpoint, options=small)
        self.open = {}  # The events that may end each request.
        self.newest = None

    def fill_window(self):
        crowd = self.crowd
        if self.manner == "vanishing" and self.open:
            return
        while len(self.open) < WINDOW and crowd.tally["sent"] < crowd.quota:
            op, body, ending = random_request(crowd.rng)
            self.newest = self.client.send(op, body)
            self.open[self.newest] = {ending}
            crowd.tally["sent"] += 1
            if crowd.rng.random() < 0.05:
                id = crowd.rng.choice(list(self.open))
                self.client.send("cancel", id=id)
                self.open[id].add("cancelled")

    def read(self):
        """Takes the replies that have come."""
        while True:
            try:
                reply = msgpack.unpackb(self.client.socket.recv(zmq.DONTWAIT))
            except zmq.Again:
                break
            self.take(reply)
            if self.manner == "vanishing" and reply["id"] == self.newest and self.open:
                self.crowd.tally["abandoned"] += len(self.open)
                self.close()
                self.connect()
        if self.manner == "slow":
            self.wakes_at = time.monotonic() + self.crowd.rng.uniform(0.05, 0.5)

    def take(self, reply):
        assert reply["id"] in self.open, f"after its ending, or another client's: {reply}"
        if reply["event"] == "chunk":
            return
        cancelled = reply["event"] == "error" and reply["body"]["error"]["code"] == "cancelled"
        ending = "cancelled" if cancelled else reply["event"]
        assert ending in self.open.pop(reply["id"]), reply
        self.crowd.tally[ending] += 1

    def close(self):
        self.client.socket.close()


class Crowd:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.rng = random.Random(5)
        self.tally = collections.Counter()
        self.quota = 0
        manners = ["slow", "vanishing", *["prompt"] * 8]
        self.visitors = [Visitor(self, manners[i % len(manners)]) for i in range(CLIENTS)]

    def warm_up(self):
        """ZeroMQ cycles through two 256-message chunks for each direction of each connection, and
        their pages become resident only as messages first pass, which would look like a leak."""
        for visitor in self.visitors:
            for _ in range(10):
                for id in [visitor.client.send("models") for _ in range(60)]:
                    assert visitor.client.receive()["id"] == id

    def run(self, count):
        """Sends so many more requests, and waits until none is open."""
        self.quota += count
        heard_at = time.monotonic()
        while True:
            for visitor in self.visitors:
                visitor.fill_window()
            if not any(visitor.open for visitor in self.visitors):
                return
            now = time.monotonic()
            assert now - heard_at < SILENCE_SECONDS, [visitor.open for visitor in self.visitors]
            awake = {each.client.socket: each for each in self.visitors if each.wakes_at <= now}
            for socket in zmq.select(list(awake), [], [], 0.05)[0]:
                awake[socket].read()
                heard_at = now

    def assert_nothing_follows(self):
        """Replies to one client keep their order, so a late one would come before this answer."""
        for visitor in self.visitors:
            id = visitor.client.send("tokenize", {"prompt": "x"})
            assert visitor.client.receive()["id"] == id

    def close(self):
        for visitor in self.visitors:
            visitor.close()


def footprint(server):
    """KiB of private memory, and the number of open descriptors."""
    folder = Path(f"/proc/{server.process.pid}")
    sizes = re.findall(r"(?:RssAnon|VmSwap):\s*(\d+)", (folder / "status").read_text())
    return sum(map(int, sizes)), len(list((folder / "fd").iterdir()))


def soak(model, rounds, requests_a_round, warm_up=False):
    """Returns the footprint after each round. The pool is small, so requests wait for blocks."""
    limits = ["--max-model-len", 128, "--num-gpu-blocks-override", 96, "--max-num-seqs", 64]
    with (
        Server(model, *limits, "--threads", 1) as server,
        contextlib.closing(Crowd(server.endpoint)) as crowd,
    ):
        observer = server.client()

        def idle_status():
            status = observer.call("status")
            held = [
                "requests_open",
                "queued_sequences",
                "queued_bytes",
                "reply_backlog_bytes",
                "running",
                "waiting",
            ]
            idle = not any(status[name] for name in held)
            return idle and status["blocks_free"] == status["blocks_total"] and status

        if warm_up:
            crowd.warm_up()
        footprints = []
        for _ in range(rounds):
            crowd.run(requests_a_round)
            wait_until(idle_status, "every block to be free")
            crowd.assert_nothing_follows()
            footprints.append(footprint(server))
        status = wait_until(idle_status, "every block to be free")

    tally = crowd.tally
    print(dict(tally), status, footprints)
    assert all(tally[kind] > 0 for kind in ["done", "error", "cancelled", "abandoned"])
    assert status["cached_tokens"] > 0
    # The server's own count covers the requests whose clients did not stay for the ending.
    endings = [status[f"requests_{kind}"] for kind in ["done", "failed", "cancelled"]]
    assert sum(endings) == tally["sent"] + rounds * CLIENTS
    return footprints


def test_a_crowd(stories):
    soak(stories, rounds=2, requests_a_round=1000)


@pytest.mark.campaign
@pytest.mark.no_sanitizer
@pytest.mark.timeout(3600)
def test_a_hundred_thousand_requests(stories):
    memory, descriptors = zip(
        *soak(stories, rounds=20, requests_a_round=5000, warm_up=True), strict=True
    )
    # Once the allocator has warmed up, a leak of the least block a request would add 2.3 MiB.
    assert memory[-1] - memory[4] < 2048
    assert descriptors[-1] <= descriptors[0]
