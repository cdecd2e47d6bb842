#!/usr/bin/env python3
"""Injects faults into jobs on a GPU, and checks that each is named and that the job exits.

It needs only Python, mpirun and one card, which two ranks share with real NCCL between them.
With --device cpu it rehearses the same cases without one.
"""

import argparse
import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path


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


def check(case: Case, arguments: argparse.Namespace) -> list[str]:
    """Runs one job, prints its log and returns what was wrong with it."""
    command = [
        *(arguments.program, "generate", "--model", arguments.model, "--device", arguments.device),
        *("--prompt", "Once upon a time", "--temperature", "0", "--max-tokens", "48"),
        *("--ignore-eos", "--max-num-seqs", "2", "--max-model-len", "64"),
        *("--max-num-batched-tokens", "64", "--num-gpu-blocks-override", "16"),
        *("--tensor-parallel-size", str(case.ranks), "--share-gpu"),
        *("--watchdog-timeout", str(arguments.timeout), *case.options),
    ]
    fault = {"LOCKSTEP_TEST_FAULT": case.fault} if case.fault else {}
    print(f"\n== {case.name}: {case.fault}", flush=True)
    job = subprocess.Popen(
        ["timeout", "--foreground", "--kill-after=5", str(60 + 2 * arguments.timeout), *command],
        env={**os.environ, **fault},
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
    print(f"{log}exit code {code}, {seconds:.1f} s after the fault")

    reports = len(re.findall(r"error: rank \d+ on", log))
    demands = {
        f"exit code {case.code}": code == case.code,
        f"a line like {case.pattern!r}": bool(re.search(case.pattern, log)),
        "one report of a fault, and none without": reports == (1 if case.code else 0),
        "no warning in a healthy job": bool(case.fault) or "peer-to-peer" not in log,
        "an end within the timeout and 5 s": case.code == 0 or seconds <= arguments.timeout + 5,
        "no process left": not left,
    }
    return [f"{case.name}: expected {demand}" for demand, met in demands.items() if not met]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the lockstep program")
    parser.add_argument("model", help="the folder of a small model, with its tokenizer")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--timeout", type=int, default=5, help="the watchdog's, in seconds")
    parser.add_argument("--only", nargs="+", choices=[case.name for case in CASES])
    arguments = parser.parse_args()

    cases = [case for case in CASES if not arguments.only or case.name in arguments.only]
    problems = [problem for case in cases for problem in check(case, arguments)]
    print("", *problems, f"{len(cases)} cases, {len(problems)} problems", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
