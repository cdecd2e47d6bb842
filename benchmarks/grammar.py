#!/usr/bin/env python3
"""Times the compilation of JSON schemas, and the masks along valid outputs, in CPU time.

Each file holds a schema, or MaskBench's {"schema", "tests": [{"valid", "data"}]}. Without tests,
the outputs are random ones. Every grammar starts cold, and a token's time is its mask and its step.
"""

import argparse
import json
import statistics
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any


class Driver:
    def __init__(self, build: Path, tokenizer: Path) -> None:
        command = [build / "tests" / "tools" / "grammar_driver", tokenizer]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, **request: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())


def fitting(digits: str) -> float:
    """Requests carry integers of 64 bits."""
    return int(digits) if abs(int(digits)) < 2**63 else float(digits)


def print_row(name: str, values: list[float]) -> None:
    cuts = statistics.quantiles(values, n=100, method="inclusive")
    figures = [cuts[49], statistics.mean(values), cuts[89], cuts[98], max(values)]
    print(f"|{name}|{len(values):,}|" + "|".join(f"{figure:,.1f}" for figure in figures) + "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path, help="a model's folder")
    parser.add_argument("schemas", type=Path, help="a folder of JSON files")
    parser.add_argument("--build", type=Path, default=Path("build"), help="built with the tests")
    options = parser.parse_args()

    # Outputs are written in a process of their own, so that they warm no cache.
    timed, writer = (Driver(options.build, options.tokenizer) for _ in range(2))
    indexing = timed.ask(compile={"kind": "text", "text": ""})["micros"]
    compiles: list[float] = []
    masks: list[float] = []
    counts: Counter[str] = Counter()
    for path in sorted(options.schemas.glob("*.json")):
        case = json.loads(path.read_text(), parse_int=fitting)
        spec = {"kind": "schema", "schema": case.get("schema", case)}
        compiled = timed.ask(compile=spec)
        counts["schemas compiled" if "micros" in compiled else "schemas refused"] += 1
        if "micros" not in compiled:
            continue
        compiles.append(compiled["micros"] / 1000)
        tests = case.get("tests", [])
        texts = [(json.dumps(test["data"], ensure_ascii=False), test["valid"]) for test in tests]
        if "schema" not in case:
            writer.ask(compile=spec)
            outputs = [writer.ask(write=seed, limit=1000) for seed in range(3)]
            texts = [(output["text"], True) for output in outputs if output.get("finished")]
        for text, valid in sorted(texts, key=lambda test: not test[1]):
            answer = timed.ask(follow=text)
            verdict = "accepted" if answer.get("matches") else "rejected"
            counts[f"{'valid' if valid else 'invalid'} texts {verdict}"] += 1
            masks += answer.get("micros", []) if valid else []

    print("||Count|Median|Mean|90%|99%|Most|\n|-|-|-|-|-|-|-|")
    print_row("Compiling, ms", compiles)
    print_row("A token, µs", masks)
    print(f"\nIndexing the vocabulary: {indexing / 1000:.0f} ms")
    for name, count in sorted(counts.items()):
        print(f"{name}: {count:,}")


if __name__ == "__main__":
    main()
