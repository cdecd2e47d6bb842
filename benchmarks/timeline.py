#!/usr/bin/env python3
"""Runs a job of one rank, and says where the GPU's time went in its last steps.

Kernels overlap, so each is charged from the end of the one ahead to its own end, less any time in
which nothing ran. Products are told apart by the kernel ahead of them. It needs nvcc and CUPTI.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

Kernel = tuple[int, int, str]  # End, start and name.


def short_name(mangled: str) -> str:
    """The last of the nested names, each of which follows its length."""
    name, at = mangled[:40], 3
    while mangled.startswith("_ZN") and (length := re.match(r"\d+", mangled[at:])):
        at += length.end() + int(length[0])
        name = mangled[at - int(length[0]) : at]
    return name


def trace(command: list[str]) -> list[Kernel]:
    library = Path(tempfile.gettempdir()) / f"lockstep-timeline-{os.getuid()}.so"
    source = Path(__file__).with_suffix(".cu")
    if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
        build = ["nvcc", "-shared", "-Xcompiler=-fPIC", "-x", "c++", str(source), "-lcupti"]
        subprocess.run([*build, "-o", str(library)], check=True)
    with tempfile.NamedTemporaryFile("r") as lines:
        variables = {"CUDA_INJECTION64_PATH": str(library), "LOCKSTEP_TIMELINE": lines.name}
        subprocess.run(command, env=os.environ | variables, check=True)
        return sorted((int(end), int(start), name) for start, end, name in map(str.split, lines))


def report(kernels: list[Kernel], steps: int, skipped: int) -> str:
    names = {name: short_name(name) for name in {name for _, _, name in kernels}}
    starts = [i for i, (_, _, name) in enumerate(kernels) if names[name].startswith("embed")]
    starts = starts[: len(starts) - skipped][-steps - 1 :]
    if len(starts) < 2 or starts[0] == 0:
        sys.exit("too few steps were traced; run more, or lower --steps and --skip")
    times: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for i in range(starts[0], starts[-1]):
        (before, _, ahead), (end, start, name) = kernels[i - 1], kernels[i]
        label = names[name]
        if re.search("product|weights|multiply|nvjet", label):
            label += f", after {names[ahead]}"
        times["idle"] += max(start - before, 0)
        times[label] += end - max(start, before)
        counts[label] += 1
    steps, total = len(starts) - 1, times.total()
    lines = ["|Kernel|Launches a step|µs each|Share|", "|-|-|-|-|"]
    for label, time in times.most_common():
        each = (
            f"{counts[label] / steps:.1f}|{time / counts[label] / 1e3:.1f}"
            if counts[label]
            else "|"
        )
        if time >= total / 500 or label == "idle":
            lines.append(f"|{label}|{each}|{time / total:.1%}|")
    return "\n".join([*lines, f"{steps} steps of {total / steps / 1e6:.3f} ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20, help="how many (%(default)s)")
    parser.add_argument(
        "--skip", type=int, default=2, help="steps left out at the end (%(default)s)"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    print(report(trace(options.command), options.steps, options.skip))


if __name__ == "__main__":
    main()
