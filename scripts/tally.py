"""usage: tally.py STATUS REPORT...

Ends a test run with `N passed, N failed`, from JUnit reports and the runners' exit status.
"""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def main(status: int, reports: list[Path]) -> int:
    counts = Counter(
        outcome(case)
        for report in reports
        if report.exists()
        for case in ElementTree.parse(report).iter("testcase")
    )
    # A runner that crashed, or a program that failed after its last case, reports no failed case.
    failed = counts["failed"] or int(status != 0)
    if counts["skipped"]:
        print(f"{counts['skipped']} skipped")
    print(f"{counts['passed']} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), [Path(name) for name in sys.argv[2:]]))
