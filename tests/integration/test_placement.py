"""Ranks are bound near their cards. hwloc is given made-up hosts, whose CPUs are real ones."""

import os
import re

import pytest
from test_doctor import driver  # noqa: F401
from test_launch import HASTY, each_rank, fake_cards  # noqa: F401

from support.jobs import generate, write_small_model
from support.program import run

CPUS = sorted(os.sched_getaffinity(0))[:2]
pytestmark = pytest.mark.skipif(len(CPUS) < 2 or CPUS[1] > 31, reason="it needs two CPUs below 32")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("model"))


def sets(cpus, nodes):
    cpus, nodes = (hex(sum(1 << i for i in members)) for members in (cpus, nodes))
    return f'cpuset="{cpus}" complete_cpuset="{cpus}" nodeset="{nodes}" complete_nodeset="{nodes}"'


def two_sockets(folder, cards):
    """A CPU in each. cards[i] is the socket of card i. Node 0 is the second one's."""
    packages = ""
    for socket, cpu in enumerate(CPUS):
        where = sets([cpu], [1 - socket])
        devices = "".join(
            f'<object type="PCIDev" pci_busid="ffff:{card:02x}:00.0" '
            'pci_type="0302 [10de:2330] [10de:16c1] a1"/>'
            for card, its in enumerate(cards)
            if its == socket
        )
        packages += (
            f'<object type="Package" os_index="{socket}" {where}>\n'
            f'<object type="NUMANode" os_index="{1 - socket}" {where}/>\n'
            f'<object type="PU" os_index="{cpu}" {where}/>\n{devices}</object>\n'
        )
    (folder / "host.xml").write_text(
        '<?xml version="1.0" encoding="UTF-8"?>\n<topology version="2.0">\n'
        f'<object type="Machine" os_index="0" {sets(CPUS, [0, 1])}>\n{packages}</object>\n'
        "</topology>\n"
    )
    return f"HWLOC_XMLFILE={folder}/host.xml HWLOC_THISSYSTEM=1"


def bindings(log):
    """As the kernel has them: each rank prints the mask that it reads back."""
    return re.findall(r"rank \d: .*; (CPU.*)", log)


def cpus_of(log):
    return [re.match(r"CPUs? ([-,\d]*\d)", it)[1] for it in bindings(log)]


FIRST, SECOND = (str(cpu) for cpu in [*CPUS, 0][:2])
BOTH = f"{FIRST}{'-' if int(SECOND) == int(FIRST) + 1 else ','}{SECOND}"


@pytest.mark.parametrize(
    ("cards", "allowed", "options", "expected"),
    [
        ([1, 0], BOTH, [], [SECOND, FIRST]),
        ([1, 0], BOTH, ["--no-numa-bind"], [BOTH, BOTH]),
        ([1, 1], BOTH, [], [BOTH, BOTH]),  # Each would be left half a core.
        ([1, 0], FIRST, [], [FIRST, FIRST]),
    ],
    ids=["crossed", "off", "crowded", "confined"],
)
def test_cards(model, fake_cards, driver, tmp_path, cards, allowed, options, expected):  # noqa: F811
    host = f"{two_sockets(tmp_path, cards)} LD_LIBRARY_PATH={driver}:$LD_LIBRARY_PATH"
    prefix = each_rank(f'{host} CUDA_VISIBLE_DEVICES=0,1 exec taskset -c {allowed} "$@"')
    command = generate(model, "--device", "auto", *options)
    log = run(*command, program=fake_cards, prefix=prefix, env=HASTY, expect=2).stderr
    assert cpus_of(log) == expected
    assert ("memory of NUMA node 0" in bindings(log)[0]) == (not options)
    far = f"card is near CPU {SECOND}, but the launcher allows it only CPU {FIRST}"
    assert (far in log) == (allowed == FIRST)


def test_ranks_on_the_cpu_divide_the_nodes(model, tmp_path):
    prefix = each_rank(f'{two_sockets(tmp_path, [])} exec taskset -c {BOTH} "$@"')
    assert sorted(cpus_of(run(*generate(model), prefix=prefix).stderr)) == sorted([FIRST, SECOND])
