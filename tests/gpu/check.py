"""Checks a bundle on a GPU: its kernels against the CPU's and under compute-sanitizer, its
log-probabilities against transformers on 1 to 4 ranks and in every format, injected faults, and a
server of Llama-3-8B's size.

Prepare the bundle with `scripts/bundle --gpu-tests` and the inputs with scripts/gpu_inputs.py.
Each check prints a line, and a failure does not stop the others.
"""

import argparse
import math
import os
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gpu import (
    accuracy,
    adapter_serving,
    adapters,
    cards,
    determinism,
    faults,
    formats,
    kernels,
    large,
    replicas,
    speculation,
    stages,
    sums,
    swap,
)
from gpu.host import Failure, Host, Skipped

# The first two lanes run side by side, then all faults at once, and the last lane has the card to
# itself.
KERNEL_LANE = {
    "kernels/compare": kernels.compare,
    "sanitizer/memcheck-kernels": kernels.memcheck_kernels,
    "sanitizer/memcheck-program": kernels.memcheck_program,
    "sanitizer/racecheck": kernels.racecheck_kernels,
}
SMALL_LANE = {
    **{
        f"ranks{ranks}/{name}": partial(accuracy.check_small, name=name, ranks=ranks)
        for ranks in (1, 2, 3)
        for name in accuracy.SMALL_MODELS
    },
    "ranks1/smollm-cut-float16": partial(accuracy.check_small, name="smollm-cut", dtype="float16"),
    "ranks1/qwen3-general": partial(
        accuracy.check_small, name="qwen3", options=["--general-kernels"]
    ),
    "ranks1/mistral-chunked": partial(
        accuracy.check_small, name="mistral", options=["--max-num-batched-tokens", 50]
    ),
    "ranks1/smollm-cut-fp8": partial(accuracy.check_fp8, name="smollm-cut"),
    "ranks2/smollm-cut-fp8": partial(accuracy.check_fp8, name="smollm-cut", ranks=2),
    "replicas/2x1": partial(replicas.check, replicas=2),
    "replicas/2x2": partial(replicas.check, replicas=2, tensor_ranks=2),
    "stages/3-stories": partial(stages.check_accuracy, name="stories", stages=3),
    "stages/2-smollm-cut": partial(stages.check_accuracy, name="smollm-cut", stages=2),
    "stages/2-gemma3-eager": partial(
        stages.check_accuracy, name="gemma3", stages=2, options=["--enforce-eager"]
    ),
    "stages/2-mixtral": partial(stages.check_accuracy, name="mixtral", stages=2),
    "stages/2x2-by-memory": partial(
        stages.check_accuracy,
        name="stories",
        stages=2,
        tensor_ranks=2,
        options=["--shard-memory", "80G,40G,40G,40G"],
    ),
    "stages/3-bits": partial(stages.check_bits, stages=3),
    "sums/trial": partial(sums.check_trial, ranks=2),
    "sums/stories-on-2": partial(sums.check_bits, name="stories", ranks=2),
    "sums/smollm-cut-on-3": partial(sums.check_bits, name="smollm-cut", ranks=3),
    **{f"swap/{name}": partial(swap.check_pressure, name=name) for name in swap.MODELS},
    "swap/on-2-ranks": partial(swap.check_pressure, name="llama", layout=["-tp", 2]),
    "swap/on-2-stages": partial(swap.check_pressure, name="gemma3", layout=["-pp", 2]),
    **{
        f"deterministic/{name}": partial(determinism.check, case=case)
        for name, case in determinism.CASES.items()
    },
    "deterministic/control": determinism.check_control,
    "ranks1/smollm-cut-deterministic": partial(
        accuracy.check_small, name="smollm-cut", options=["--deterministic"]
    ),
    **{
        f"speculation/{name}": partial(speculation.check_bits, case=case)
        for name, case in speculation.CASES.items()
    },
    **{
        f"speculation/accuracy-{name}": partial(speculation.check_accuracy, name=name)
        for name in ("smollm-cut", "gemma3")
    },
    "adapters/500-take-turns": adapter_serving.check,
    **{
        f"adapters/{name}": partial(adapters.check_mix, name=name)
        for name in ("llama", "qwen2_moe", "gemma2", "cohere")
    },
    "adapters/gpt2-float16": partial(adapters.check_mix, name="gpt2", dtype="float16"),
    "adapters/on-3-ranks": partial(adapters.check_mix, name="llama", layout=["-tp", 3]),
    "adapters/on-2-stages": partial(adapters.check_mix, name="gemma2", layout=["-pp", 2]),
    "adapters/bits-llama": partial(adapters.check_bits, name="llama"),
    "adapters/bits-experts-4bit": partial(
        adapters.check_bits, name="qwen2_moe", options=["--load-in-4bit"]
    ),
    "adapters/bits-fp8": partial(
        adapters.check_bits, name="smollm-cut", options=["-q", "fp8", "--fp8-activations"]
    ),
    "large/write": large.write,
}
FAULT_LANE = {f"faults/{case.name}": partial(faults.check, case=case) for case in faults.CASES}
LARGE_LANE = {
    "swap/restore": swap.check_restore,
    "swap/overlap": swap.check_overlap,
    "adapters/qwen1.5-14b": adapters.check_qwen,
    "large/serve": large.serve,
    "large/accuracy": large.check_accuracy,
}


def run_check(host, name, check):
    """Returns "ok", "FAIL" or "skip"."""
    start = time.monotonic()
    try:
        verdict, text = "ok", check(host)
    except Skipped as reason:
        verdict, text = "skip", str(reason)
    except Failure as failure:
        verdict, text = "FAIL", str(failure)
    except Exception as error:
        verdict, text = "FAIL", f"{error!r:.300}\n{traceback.format_exc(limit=-2)[-800:]}"
    text = text.strip().replace("\n", "\n     | ")
    line = f"{verdict:4} {name:26} {time.monotonic() - start:3.0f} s  {text}\n"
    sys.stdout.write(line)
    with host.log.open("a") as log:
        log.write(line)
    return verdict


def run_lane(host, lane, names, deadline):
    def out_of_time(_host):
        raise Failure("not started: --deadline has passed")

    return [
        run_check(host, name, check if time.monotonic() < deadline else out_of_time)
        for name, check in lane.items()
        if name in names
    ]


def parse_arguments():
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    add = parser.add_argument
    add("filters", nargs="*", metavar="FILTER", help="run the checks whose names contain any")
    add("--skip", action="append", default=[], metavar="FILTER", help="leave such checks out")
    add("--cells", default="", metavar="REGEX", help="of formats/, only such cells: phi3-awq-on-1")
    add("--list", action="store_true", help="print the names")
    add("--bundle", type=Path, default="build-gpu/bundle", help="default: %(default)s")
    add("--inputs", type=Path, default="build-gpu/inputs", help="default: %(default)s")
    add("--log", type=Path, default=os.devnull, help="gets every command and its output")
    add("--scratch", default="/dev/shm", help="has room for 17 GB; default: %(default)s")
    add("--timeout", type=float, default=120, help="seconds for one command; default: %(default)s")
    add("--deadline", type=float, default=3600, help="seconds after which no check is started")
    add(
        "--device",
        choices=["cuda", "cpu"],
        default="cuda",
        help="cpu rehearses the checks, with a tiny model in place of the large one",
    )
    options = parser.parse_args()
    names = [*KERNEL_LANE, *SMALL_LANE, *FAULT_LANE, *formats.NAMES, *cards.LANE, *LARGE_LANE]
    for word in options.filters + options.skip:
        if not any(word in name for name in names):
            parser.error(f"no check has {word} in its name; see --list")
    options.names = [
        name
        for name in names
        if any(word in name for word in options.filters or [""])
        and not any(word in name for word in options.skip)
    ]
    needed = {
        options.bundle / "bin" / "compare_backends": "scripts/bundle --gpu-tests",
        options.inputs / "smollm-cut" / "tokenizer.json": "scripts/gpu_inputs.py",
        options.inputs / "python" / "gguf": "scripts/gpu_inputs.py",
    }
    for path, maker in needed.items():
        if not options.list and not path.exists():
            parser.error(f"{path} is missing; make it with {maker}")
    return options


def main():
    options = parse_arguments()
    if options.list:
        print("\n".join(options.names))
        return 0
    os.environ.update(
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_PROGRESS_BARS="1",
        TOKENIZERS_PARALLELISM="false",
        TRANSFORMERS_VERBOSITY="error",
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the scratch is removed.
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="lockstep-", dir=options.scratch) as scratch:
        host = Host(
            bundle=options.bundle.resolve(),
            inputs=options.inputs.resolve(),
            scratch=Path(scratch),
            log=options.log,
            device=options.device,
            timeout=options.timeout,
        )
        run = partial(run_lane, host, names=options.names, deadline=start + options.deadline)
        with ThreadPoolExecutor() as pool:
            beside = pool.submit(run, KERNEL_LANE)
            verdicts = run(SMALL_LANE) + beside.result()
            for found in pool.map(lambda pair: run(dict([pair])), FAULT_LANE.items()):
                verdicts += found
        with formats.lane(host, options.names, options.cells, start + options.deadline) as lane:
            verdicts += run(lane, deadline=math.inf)  # Its cells mind the deadline themselves.
        verdicts += run(cards.LANE) + run(LARGE_LANE)
    counts = [verdicts.count(verdict) for verdict in ("ok", "FAIL", "skip")]
    print("{} passed, {} failed, {} skipped, in {:.0f} s".format(*counts, time.monotonic() - start))
    return 1 if "FAIL" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
