"""Sums have the bits of rank order at every size, and plans arrive whole and in order."""

import pytest

from support import program

DRIVER = program.PROGRAM.parent / "tests" / "tools" / "mpi_driver"


@pytest.mark.parametrize("ranks", [3, 5])
def test_collectives_and_plans(monkeypatch, ranks):
    if not DRIVER.exists():
        pytest.skip(f"{DRIVER} is not built")
    monkeypatch.setattr(program, "PROGRAM", DRIVER)
    assert program.run(ranks=ranks).stdout.split() == ["right"] * ranks
