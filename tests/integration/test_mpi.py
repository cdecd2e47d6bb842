"""Sums have the bits of rank order at every size, and plans arrive whole and in order."""

import pytest

from support.program import PROGRAM, run

DRIVER = PROGRAM.parent / "tests" / "tools" / "mpi_driver"


@pytest.mark.parametrize("ranks", [3, 5])
def test_collectives_and_plans(ranks):
    if not DRIVER.exists():
        pytest.skip(f"{DRIVER} is not built")
    assert run(program=DRIVER, ranks=ranks).stdout.split() == ["right"] * ranks
