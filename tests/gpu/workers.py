"""Processes that run checks side by side: a job's start takes longer than its work."""

import contextlib
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from support.models import ARCHITECTURES

WIDE_AT_ONCE = 3
SPINNING_AT_ONCE = 6


class Pools(NamedTuple):
    """Only the last may use the card through torch: no fork of a process that has asked about the
    card can, and importing transformers asks. The others keep their references on the CPU."""

    light: ProcessPoolExecutor
    wide: ProcessPoolExecutor  # For jobs that take much of the card's memory.
    spinning: ProcessPoolExecutor  # For jobs whose ranks wait for each other on the card.
    fresh: ProcessPoolExecutor


def cores():
    return min(len(os.sched_getaffinity(0)), 16)


def use_one_thread():
    """For references. The programs that a check starts keep their threads."""
    import torch

    torch.set_num_threads(1)


@contextlib.contextmanager
def start(host):
    sys.path.insert(0, str(host.inputs / "python"))
    os.environ.update(PYTHONPATH=os.pathsep.join(sys.path), OPENBLAS_NUM_THREADS="1")
    # A fork of this process would inherit torch's threads and its hold on the card.
    forks = multiprocessing.get_context("forkserver")
    kinds = {recipe.config["model_type"].removesuffix("_text") for recipe in ARCHITECTURES.values()}
    models = [f"transformers.models.{kind}.modeling_{kind}" for kind in kinds]
    forks.set_forkserver_preload(["gpu.format_cells", "gpu.lanes", "peft", *models])
    pools = Pools(
        *(
            ProcessPoolExecutor(min(cores(), most), forks, use_one_thread)
            for most in (cores(), WIDE_AT_ONCE, SPINNING_AT_ONCE)
        ),
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), use_one_thread),
    )
    try:
        yield pools
    finally:
        for pool in pools:
            pool.shutdown(cancel_futures=True)
