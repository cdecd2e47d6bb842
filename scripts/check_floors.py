"""usage: check_floors.py SOURCE...

Checks that includes point down the floors, never up or sideways, that MPI and CUDA stay in their
folders, and that no two headers give a type the same name. Paths are relative to the repository's
root.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

FLOORS = {
    "common": 1,
    "checkpoint": 2,
    "kernels": 2,
    "transport": 2,
    "coordinator": 3,
    "rank": 3,
    "cli": 4,
}
# Headers, and the only folders that may include them.
CONFINED = {
    r"mpi(-ext)?\.h": ("transport/mpi/",),
    r"(cuda(?!_fp16)|cublas|nccl).*": ("kernels/cuda/",),
    # The conversions that both backends share use the card's instructions when nvcc compiles them.
    r"cuda_fp16\.h": ("kernels/cuda/", "common/dtype.h"),
    r"transport/mpi/.*": ("transport/", "rank/", "cli/"),
    r"kernels/.*": ("kernels/", "rank/", "cli/"),
}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])(.+?)[>"]')
TYPE = re.compile(r"^} (ls_\w+);", re.MULTILINE)


def fault(source: Path, header: str, quoted: bool) -> str | None:
    for pattern, folders in CONFINED.items():
        if re.fullmatch(pattern, header) and not source.as_posix().startswith(folders):
            return f"only {', '.join(folders)} may include {header}"
    own, other = source.parts[0], header.split("/")[0]
    if ".." in header.split("/") or (quoted and other not in FLOORS):
        return f"{header} is not a path from the root to a folder of the program"
    if other in FLOORS and other != own and FLOORS[other] >= FLOORS[own]:
        return f"{own}/ (floor {FLOORS[own]}) may not include {header} (floor {FLOORS[other]})"
    return None


def faults(source: Path) -> Iterator[str]:
    for number, line in enumerate(source.read_text().splitlines(), 1):
        include = INCLUDE.match(line)
        if include and (message := fault(source, include[2], include[1] == '"')):
            yield f"{source}:{number}: {message}"


def namesakes(sources: list[Path]) -> Iterator[str]:
    homes: dict[str, Path] = {}
    for header in (path for path in sources if path.suffix == ".h"):
        for name in TYPE.findall(header.read_text()):
            if homes.setdefault(name, header) != header:
                yield f"{header}: {name} is also a type of {homes[name]}; rename one"


if __name__ == "__main__":
    sources = [path for path in map(Path, sys.argv[1:]) if path.parts[0] in FLOORS]
    messages = [message for source in sources for message in faults(source)]
    sys.exit("\n".join([*messages, *namesakes(sources)]) or 0)
