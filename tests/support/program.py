"""Runs the program under test, alone or under mpirun, and leaves no process behind."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from support.client import Client

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("LOCKSTEP", ROOT / "build" / "lockstep")).resolve()
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none"]
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|:\d+:\d+: runtime error: ")


def environment(changes=None):
    """Ours, with these changes; None unsets a variable."""
    merged = {
        **os.environ,
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMP_WAIT_POLICY": "passive",  # Spinning threads starve the others on a small machine.
        **(changes or {}),
    }
    return {name: str(value) for name, value in merged.items() if value is not None}


def wait_until(condition, what, timeout=60, interval=0.02):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(interval)
    return value


class Job:
    """`lockstep ARGUMENTS` in the background, as a context manager.

    With ranks=None there is no launcher. `prefix` goes before the whole command, `input` (text or
    bytes) is its standard input, and other keywords go to Popen. The job has a session of its own,
    whose processes are killed on leaving. A sanitizer's report fails the test.
    """

    def __init__(
        self, *arguments, ranks=None, env=None, input=b"", prefix=(), program=PROGRAM, **popen
    ):
        launcher = [*MPIRUN, "-np", ranks] if ranks else []
        self.command = [str(word) for word in (*prefix, *launcher, program, *arguments)]
        self._scratch = tempfile.TemporaryDirectory(prefix="lockstep-")
        self._folder = Path(self._scratch.name)
        (self._folder / "stdin").write_bytes(input.encode() if isinstance(input, str) else input)
        # One mpirun's end can remove the session folder that another is entering. A prefix or a
        # script may go on as another user, or after this folder is gone.
        if not prefix and program == PROGRAM:
            env = {"TMPDIR": self._folder, **(env or {})}
        with (
            open(self._folder / "stdin", "rb") as stdin,
            open(self._folder / "stdout", "wb") as stdout,
            open(self._folder / "stderr", "wb") as stderr,
        ):
            self.process = subprocess.Popen(
                self.command,
                env=environment(env),
                start_new_session=True,
                **{"stdin": stdin, "stdout": stdout, "stderr": stderr, **popen},
            )

    @property
    def stdout(self):
        """So far, with line ends as they were written."""
        return (self._folder / "stdout").read_bytes().decode(errors="replace")

    @property
    def stderr(self):
        return (self._folder / "stderr").read_bytes().decode(errors="replace")

    def await_log(self, text):
        """Returns stderr once a whole line has the text. A launcher forwards lines late."""
        wait_until(lambda: "\n" in self.stderr.partition(text)[2], f"{text!r} in the log")
        return self.stderr

    def wait(self, timeout=120):
        """Returns the exit code."""
        try:
            return self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running after {timeout} s:\n{self.stderr}") from None

    def processes(self):
        """The ids of the job's living processes."""
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, _parent, _group, session, *_ = stat.read_bytes().rpartition(b")")[2].split()
                if int(session) == self.process.pid and state != b"Z":
                    found.append(int(stat.parent.name))
        return found

    def close(self):
        # Politely at first: a killed mpirun leaves its shared memory behind.
        if self.process.poll() is None:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
        log = self.stderr
        self._scratch.cleanup()
        print(f"$ {self.command!a}\n{log}")  # pytest shows it if the test fails.
        assert not SANITIZER_REPORT.search(log), log

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def run(*arguments, expect=0, timeout=120, **options):
    """Runs a Job to its end, and returns a CompletedProcess with its text.

    The exit code must be `expect`, unless that is None.
    """
    with Job(*arguments, **options) as job:
        code = job.wait(timeout)
        assert expect in (None, code), f"exit code {code}, not {expect}:\n{job.stderr}"
        return subprocess.CompletedProcess(job.command, code, job.stdout, job.stderr)


class Server(Job):
    """`lockstep serve --model MODEL ARGUMENTS` on a free port, ready once constructed.

    `info` is the endpoint file's content, `endpoint` its ZeroMQ address and `url` its HTTP one.
    """

    def __init__(self, model, *arguments, timeout=120, **options):
        self._stack = contextlib.ExitStack()
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="lockstep-"))
        self.endpoint_file = Path(folder) / "endpoint.json"
        super().__init__(
            *("serve", "--model", model, "--bind", "tcp://127.0.0.1:0", "--port", 0),
            *("--endpoint-file", self.endpoint_file, *arguments),
            **options,
        )
        self._stack.callback(super().close)
        try:
            wait_until(self._is_ready, "the server", timeout)
            self.info = json.loads(self.endpoint_file.read_text())
        except BaseException:
            self.close()
            raise
        self.endpoint = self.info["zmq"]
        self.url = self.info["http"]

    def _is_ready(self):
        assert self.process.poll() is None, f"exit code {self.process.returncode}:\n{self.stderr}"
        # With that line, a launcher has forwarded all that rank 0 logged at start-up.
        return self.endpoint_file.exists() and ": serving " in self.stderr

    def client(self, **options):
        """A new Client, closed with the server at the latest."""
        return self._stack.enter_context(Client(self.endpoint, **options))

    def close(self):
        # The ranks stop in order on SIGUSR1, which mpirun forwards at once.
        if self.process.poll() is None and self.endpoint_file.exists():
            self.process.send_signal(signal.SIGUSR1)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
        self._stack.close()
