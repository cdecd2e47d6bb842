"""The table of architectures and formats on one rank, some of it on several, and published models
at their true widths. A start takes longer than its work, so processes run many cells at once.
"""

import contextlib
import multiprocessing
import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from gpu.host import Failure, Skipped
from support.models import ARCHITECTURES

# The slowest come first.
GROUPS = ["true-widths", "cases", "several-ranks", "exllamav2", "alone", "variants"]
NAMES = [f"formats/{name}" for name in [*GROUPS, *(f"table/{name}" for name in ARCHITECTURES)]]
# Of the jobs that take much of the card's memory, and of those that spin on it in collectives.
WIDE_AT_ONCE = 3
SPINNING_AT_ONCE = 6


def run_cell(host, check, cell, deadline):
    start = time.monotonic()
    if start > deadline:
        raise Failure("not started: --deadline has passed")
    ratio = check(host, cell)
    with host.log.open("a") as log:
        log.write(f"cell {cell.name}: rms ratio {ratio}, {time.monotonic() - start:.1f} s\n")
    return ratio


def collect(futures, _host):
    if not futures:
        raise Skipped("--cells leaves none")
    figures, failures = [], []
    for name, future in futures.items():
        try:
            figures.append(future.result())
        except Exception as error:
            failures.append(f"{name}: {error if isinstance(error, Failure) else repr(error)}"[:900])
    summary = f"{len(figures)} of {len(futures)} passed"
    if any(figures):
        summary += f", with at most {max(figures):.2f}x the error of transformers"
    if failures:
        rest = [failure.partition("\n")[0][:100] for failure in failures[2:]]
        raise Failure("\n".join([summary, *failures[:2], *rest]))
    return summary


@contextlib.contextmanager
def lane(host, names, pattern, deadline):
    """Starts the named groups' cells that match, and yields the checks that wait for them."""
    names = [name for name in NAMES if name in names]
    if not names:
        yield {}
        return
    sys.path.insert(0, str(host.inputs / "python"))
    os.environ.update(PYTHONPATH=os.pathsep.join(sys.path), OMP_NUM_THREADS="1")
    from gpu import format_cells

    # A fork of this process would inherit torch's threads and its hold on the card.
    context = multiprocessing.get_context("forkserver")
    kinds = {recipe.config["model_type"].removesuffix("_text") for recipe in ARCHITECTURES.values()}
    models = [f"transformers.models.{kind}.modeling_{kind}" for kind in kinds]
    context.set_forkserver_preload([format_cells.__name__, *models])
    cores = min(len(os.sched_getaffinity(0)), 16)
    light, wide, spinning = (
        ProcessPoolExecutor(min(cores, most), context)
        for most in (cores, WIDE_AT_ONCE, SPINNING_AT_ONCE)
    )
    # These use the card through torch, which no fork of a process that has asked about it can.
    fresh = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))

    def pool_for(check, cell):
        special = {format_cells.check_widths: wide, format_cells.check_exllamav2: fresh}
        return special.get(check, spinning if cell.ranks > 1 else light)

    def start(name):
        check, cells = format_cells.GROUPS[name.removeprefix("formats/")]
        return {
            cell.name: pool_for(check, cell).submit(run_cell, host, check, cell, deadline)
            for cell in cells
            if re.search(pattern, cell.name)
        }

    try:
        yield {name: partial(collect, start(name)) for name in names}
    finally:
        for pool in light, wide, spinning, fresh:
            pool.shutdown(cancel_futures=True)
        del os.environ["OMP_NUM_THREADS"]
