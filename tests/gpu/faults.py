"""Injects faults into jobs whose two ranks share a card, with real NCCL between them, and checks
that each is named and that the job exits."""

import contextlib
import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from gpu.host import ENVIRONMENT, Failure, last_lines

TIMEOUT = 8  # The watchdog's, in seconds.


@dataclass
class Case:
    name: str
    fault: str
    pattern: str  # Of the report; or of the warning, in a job that must still answer.
    code: int = 70
    ranks: int = 2
    options: tuple[str, ...] = ()


ABSENT = r"error: rank 1 on .* stuck in step \d+, layer \d+ .* never joined the collective"
RETRY = r"warning: going on without peer-to-peer access.*"
CASES = [
    Case("healthy", "", r"rank 1: ", code=0),
    Case("absent", "collective:1:step:25", ABSENT, options=("--enforce-eager",)),
    Case("absent-from-graph", "collective:1:step:25", ABSENT),
    Case("endless-kernel", "kernel:1:step:3", r"error: rank 1 on .* stuck in step 4"),
    Case(
        "endless-kernel-alone", "kernel:0:step:3", r"error: rank 0 on .* stuck in step 4", ranks=1
    ),
    Case(
        "stage-endless-kernel",
        "kernel:1:step:3",
        r"error: rank 1 on .*stage 1.* stuck in step 4",
        ranks=1,
        options=("-pp", "3"),
    ),
    Case("killed", "kill:1:step:25", r"error: rank 1 on .* died in step"),
    Case("p2p-hang", "p2p-hang:1:connecting", RETRY + "hung", code=0),
    Case("p2p-corrupt", "p2p-corrupt:1:connecting", RETRY + "delivered", code=0),
]


def processes_in(session: int) -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _parent, _group, its, *_ = stat.read_bytes().rpartition(b")")[2].split()
            if int(its) == session and state != b"Z":
                found.append(int(stat.parent.name))
    return found


def end_session(session: int) -> list[int]:
    """Gives its processes a few seconds, then kills and returns those that are left."""
    deadline = time.monotonic() + 5
    while (left := processes_in(session)) and time.monotonic() < deadline:
        time.sleep(0.1)
    for pid in left:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return left


def check(host, case):
    command = [
        *(host.program("lockstep"), "generate", "--model", host.inputs / "stories"),
        *("--device", host.device),
        *("--prompt", "Once upon a time", "--temperature", "0", "--max-tokens", "48"),
        *("--ignore-eos", "--max-num-seqs", "2", "--max-model-len", "64"),
        *("--max-num-batched-tokens", "64", "--num-gpu-blocks-override", "16"),
        *("--tensor-parallel-size", str(case.ranks), "--share-gpu"),
        *("--watchdog-timeout", str(TIMEOUT), *case.options),
    ]
    fault = {"LOCKSTEP_TEST_FAULT": case.fault} if case.fault else {}
    job = subprocess.Popen(
        ["timeout", "--foreground", "--kill-after=5", str(60 + 2 * TIMEOUT), *command],
        env={**ENVIRONMENT, **os.environ, **fault},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    assert job.stdout
    log, injected = "", None
    for line in job.stdout:
        log += line
        if "test fault:" in line:
            injected = time.monotonic()
    code = job.wait()
    seconds = time.monotonic() - injected if injected else 0
    left = end_session(job.pid)
    with host.log.open("a") as file:
        file.write(f"$ {case.fault}\n{log}\n")

    reports = len(re.findall(r"error: rank \d+ on", log))
    demands = {
        f"exit code {case.code}": code == case.code,
        f"a line like {case.pattern!r}": bool(re.search(case.pattern, log)),
        "one report of a fault, and none without": reports == (1 if case.code else 0),
        "no warning in a healthy job": bool(case.fault) or "peer-to-peer" not in log,
        "an end within the timeout and 5 s": case.code == 0 or seconds <= TIMEOUT + 5,
        "no process left": not left,
    }
    if unmet := [demand for demand, met in demands.items() if not met]:
        raise Failure(f"expected {'; '.join(unmet)}\n{last_lines(log)}")
    return f"exit code {code}" + f", {seconds:.1f} s after the fault" * bool(case.fault)
