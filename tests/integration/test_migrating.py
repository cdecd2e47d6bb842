"""What docs/migrating.md says of options and routes is so."""

import re

import pytest

from support.jobs import SMALL, write_small_model
from support.program import ROOT, Server, run
from support.web import Web

pytestmark = pytest.mark.no_sanitizer

GUIDE = (ROOT / "docs" / "migrating.md").read_text()
OPTION, ROUTE = r"`(--?[a-z][\w-]*)", r"`(/[\w/]*)`"


def in_table(heading, pattern, column):
    """The matches in a column of the first table after this text."""
    table = re.search(r"\|-\|-\|\n((?:\|.*\n)+)", GUIDE[GUIDE.index(heading) :])[1]
    rows = table.splitlines()
    found = [word for row in rows for word in re.findall(pattern, row.split("|")[1 + column])]
    assert found
    return found


def test_each_option_has_the_verdict_of_the_tables():
    manual = run("--manual").stdout.replace("[no-]", "")
    own, refused, noted = re.split(
        "## Other engines' values|## Options that change nothing", manual
    )
    for heading, column, part in [
        ("### Options that work", 1, own),
        ("### Options that change nothing", 0, noted),
        ("### Options that are refused", 0, refused),
    ]:
        known = re.findall(r"(?:`|, |Also )(--?[a-z][\w-]*)", part)
        assert set(in_table(heading, OPTION, column)) <= set(known)


def test_routes_are_served_or_not_as_listed(tmp_path):
    with Server(write_small_model(tmp_path), *SMALL) as server:
        web = Web(server.info["http"])
        for route in in_table("|From|Served|", ROUTE, 1):
            assert web(route).status in (200, 405), route
        for route in in_table("|Not served|", ROUTE, 0):
            assert web(route).status == 404, route
