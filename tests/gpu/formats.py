"""The table of architectures and formats on one rank, some of it on several, and published models
at their true widths. A check is a group of cells, which run side by side."""

import re
import time
from functools import partial

from gpu.host import Failure, Skipped
from support.models import ARCHITECTURES

# The slowest come first.
ONE_RANK = {
    f"formats/{group}": group
    for group in ["exllamav2", "alone", "variants", *(f"table/{name}" for name in ARCHITECTURES)]
}
SEVERAL_RANKS = {f"formats/{group}": group for group in ["true-widths", "cases", "several-ranks"]}


def run_cell(host, check, cell):
    host.mind_deadline()
    start = time.monotonic()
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


def start(host, pools, group, pattern):
    """Starts the group's cells that match, and returns the check that waits for them."""
    from gpu import format_cells

    check, cells = format_cells.GROUPS[group]
    special = {"true-widths": pools.wide, "exllamav2": pools.fresh}
    futures = {
        cell.name: special.get(group, pools.spinning if cell.ranks > 1 else pools.light).submit(
            run_cell, host, check, cell
        )
        for cell in cells
        if re.search(pattern, cell.name)
    }
    return partial(collect, futures)
