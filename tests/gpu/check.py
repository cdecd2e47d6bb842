"""Checks a bundle on a GPU: its kernels against the CPU's and under compute-sanitizer, its
log-probabilities against transformers on 1 to 4 ranks and in every format, injected faults, and a
server of Llama-3-8B's size.

Prepare the bundle with `scripts/bundle --gpu-tests` and the inputs with scripts/gpu_inputs.py.
Each check prints a line, and a failure does not stop the others.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpu import formats, lanes, workers
from gpu.host import Failure, Host, Skipped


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


def run_apart(host, name, check):
    with tempfile.TemporaryDirectory(dir=host.scratch) as scratch:
        return run_check(replace(host, scratch=Path(scratch)), name, partial(in_time, check))


def in_time(check, host):
    host.mind_deadline()
    return check(host)


def run_all(host, names, cells):
    def chosen(lane):
        return [(name, check) for name, check in lane.items() if name in names]

    verdicts = []
    # Ranks that spin on the card would slow every check beside them, so they come second.
    for lane, several in (lanes.ONE_RANK, False), (lanes.SEVERAL_RANKS, True):
        with workers.start(host) as pools:
            pool = pools.spinning if several else pools.light
            running = [pool.submit(run_apart, host, *pair) for pair in chosen(lane)]
            groups = chosen(formats.SEVERAL_RANKS if several else formats.ONE_RANK)
            waiting = [(name, formats.start(host, pools, it, cells)) for name, it in groups]
            if not several:
                verdicts += run_here(host, chosen(lanes.MEANWHILE))
            verdicts += [run_check(host, *pair) for pair in waiting]
            verdicts += [future.result() for future in running]
    for lane in lanes.SURVIVED_FAULTS, lanes.FATAL_FAULTS:
        with ThreadPoolExecutor(len(lane)) as pool:
            verdicts += pool.map(lambda pair: run_apart(host, *pair), chosen(lane))
    return verdicts + run_here(host, chosen(lanes.ALONE))


def run_here(host, checks):
    return [run_check(host, name, partial(in_time, check)) for name, check in checks]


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
    add("--timeout", type=float, default=400, help="seconds for one command; default: %(default)s")
    add("--deadline", type=float, default=3600, help="seconds after which no check is started")
    add(
        "--device",
        choices=["cuda", "cpu"],
        default="cuda",
        help="cpu rehearses the checks, with a tiny model in place of the large one",
    )
    options = parser.parse_args()
    names = [*lanes.ONE_RANK, *formats.ONE_RANK, *lanes.MEANWHILE, *lanes.SEVERAL_RANKS]
    names += [*formats.SEVERAL_RANKS, *lanes.SURVIVED_FAULTS, *lanes.FATAL_FAULTS, *lanes.ALONE]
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
            deadline=start + options.deadline,
        )
        verdicts = run_all(host, options.names, options.cells)
    counts = [verdicts.count(verdict) for verdict in ("ok", "FAIL", "skip")]
    print("{} passed, {} failed, {} skipped, in {:.0f} s".format(*counts, time.monotonic() - start))
    return 1 if "FAIL" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
