#!/usr/bin/env python3
"""Runs `lockstep bench throughput` in FP8 at Llama-3-8B's shape, and prints a table.

The loads alternate, and each figure is the median of the rounds. It needs an H100, but no weights.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from shapes import LLAMA

FP8 = "--load-format dummy -q fp8 --kv-cache-dtype fp8 --fp8-activations"


@dataclass
class Load:
    options: str
    published: int  # TensorRT-LLM's output tokens/s.
    rates: list[float] = field(default_factory=list)


def measure(program: Path, model: str, length: int, load: Load) -> float:
    command = [str(program), "bench", "throughput", "--json", "--model", model, *FP8.split()]
    command += ["--input-len", str(length), "--output-len", str(length), *load.options.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-600:]}")
    return float(json.loads(done.stdout)["output_tokens_per_second"])


def main() -> None:
    loads = {
        128: Load("--num-prompts 4096 --max-num-seqs 2048", 28312),
        1000: Load("--num-prompts 510 -gmu 0.96", 15220),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/lockstep"))
    parser.add_argument("--rounds", type=int, default=5, help="of 50 s each (%(default)s)")
    parser.add_argument("--length", type=int, choices=loads, help="only this load")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.length:
        loads = {options.length: loads[options.length]}
    with tempfile.TemporaryDirectory() as model:
        Path(model, "config.json").write_text(json.dumps(LLAMA))
        for turn in range(options.rounds):
            for length, load in loads.items():
                load.rates.append(measure(options.program, model, length, load))
                print(f"round {turn + 1}, {length}: {load.rates[-1]:,.0f} tokens/s", flush=True)
    print("|Tokens in and out|Output tokens/s|Range|TensorRT-LLM, published|Ratio|\n|-|-|-|-|-|")
    for length, load in loads.items():
        rate = statistics.median(load.rates)
        spread = f"{min(load.rates):,.0f} to {max(load.rates):,.0f}"
        print(f"|{length:,}|{rate:,.0f}|{spread}|{load.published:,}|{rate / load.published:.3f}|")


if __name__ == "__main__":
    main()
