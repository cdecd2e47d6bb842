"""Runs a bundle's programs with the standard library alone: a GPU host has no pyzmq or pytest."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMP_WAIT_POLICY": "passive",  # Checks run side by side.
}


class Failure(Exception):
    """A check's own verdict: its first line gives the figures, and any others the evidence."""


class Skipped(Exception):
    """A check cannot run here, for this reason."""


def last_lines(text, count=8):
    return "\n".join(line[:300] for line in text.strip().splitlines()[-count:])


def json_lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


@dataclass(frozen=True)
class Host:
    bundle: Path
    inputs: Path
    scratch: Path
    log: Path
    device: str
    timeout: float
    deadline: float  # On the monotonic clock.
    environment: tuple = ()  # Pairs of a name and a value.

    def mind_deadline(self):
        if time.monotonic() > self.deadline:
            raise Failure("not started: --deadline has passed")

    def program(self, name):
        return self.bundle / "bin" / name

    def turns(self):
        """The two turns of each MT-Bench question."""
        lines = (self.inputs / "mt-bench-questions.jsonl").read_text().splitlines()
        return [json.loads(line)["turns"] for line in lines]

    @contextlib.contextmanager
    def start(self, *command, input=""):
        """Yields a Popen with `texts()`, its output and its errors so far. On leaving, the process
        and its group are ended and both texts go to the log."""
        command = [str(word) for word in command]
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            stdin, *outputs = (Path(folder) / name for name in ("stdin", "stdout", "stderr"))
            stdin.write_text(input)
            with stdin.open() as a, outputs[0].open("w") as b, outputs[1].open("w") as c:
                process = subprocess.Popen(
                    command,
                    stdin=a,
                    stdout=b,
                    stderr=c,
                    # One mpirun's end can remove the session folder that another is entering.
                    env=ENVIRONMENT | dict(os.environ, TMPDIR=folder, **dict(self.environment)),
                    start_new_session=True,
                )
            process.texts = lambda: [path.read_text(errors="replace") for path in outputs]
            try:
                yield process
            finally:
                for ending in signal.SIGTERM, signal.SIGKILL:
                    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                        os.killpg(process.pid, ending)
                        process.wait(5)
                output, errors = process.texts()
                with self.log.open("a") as log:
                    log.write(f"$ {' '.join(command)}\n{output[:50000]}\n{errors[-50000:]}\n")

    def wait(self, process, codes=(0,)):
        """Returns the standard output of a process that ends in time with one of these codes."""
        try:
            code = process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            code = None
        output, errors = process.texts()
        if code not in codes:
            verdict = f"no end in {self.timeout:g} s" if code is None else f"exit code {code}"
            raise Failure(f"{verdict}\n{last_lines(errors or output)}")
        return output

    def run(self, *command, input="", codes=(0,)):
        with self.start(*command, input=input) as process:
            return self.wait(process, codes)

    def batch(self, model, requests, *options, prefix=()):
        """The replies to completion requests, in their order."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            questions, answers = Path(folder) / "in.jsonl", Path(folder) / "out.jsonl"
            questions.write_text(
                json_lines(
                    {"custom_id": str(i), "method": "POST", "url": "/v1/completions", "body": body}
                    for i, body in enumerate(requests)
                )
            )
            self.run(
                *(*prefix, self.program("lockstep"), "batch", "-i", questions, "-o", answers),
                *("--model", model, "--device", self.device, *options),
            )
            records = [json.loads(line) for line in answers.read_bytes().splitlines()]
        for record in records:
            if record["error"]:
                raise Failure(f"request {record['custom_id']}: {record['error']['message']}")
        bodies = {int(record["custom_id"]): record["response"]["body"] for record in records}
        return [bodies[i] for i in range(len(requests))]

    @contextlib.contextmanager
    def serve(self, model, *options):
        """Yields the endpoint file of a server that is ready, and then stops it in order."""
        endpoint = self.scratch / "endpoint.json"
        endpoint.unlink(missing_ok=True)
        with self.start(
            *(self.program("lockstep"), "serve", "--model", model, "--device", self.device),
            *("--bind", "tcp://127.0.0.1:0", "--port", "0", "--endpoint-file", endpoint),
            *options,
        ) as process:
            deadline = time.monotonic() + self.timeout
            while not endpoint.exists():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failure(f"the server did not start\n{last_lines(process.texts()[1])}")
                time.sleep(0.005)
            try:
                yield endpoint
            except Failure as failure:
                raise Failure(f"{failure}\n{last_lines(process.texts()[1])}") from None
            process.send_signal(signal.SIGUSR1)
            self.wait(process)

    def submit(self, endpoint, requests):
        """For each request, the bodies of its chunks and then of its `done`."""
        output = self.run(
            *(self.program("lockstep"), "submit", "--endpoint-file", endpoint),
            input=json_lines({"id": str(i), "body": body} for i, body in enumerate(requests)),
        )
        replies = [[] for _ in requests]
        for line in output.split("\n")[:-1]:
            reply = json.loads(line)
            replies[int(reply["id"])].append(reply["body"])
        return replies
