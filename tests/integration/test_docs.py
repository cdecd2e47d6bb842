"""The manual's links lead somewhere, and its commands and options are ones that lockstep takes."""

import re
import shlex
import subprocess

import pytest

from support.program import PROGRAM, ROOT, run

pytestmark = pytest.mark.no_sanitizer

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
OPTION = r"(?<![\w-])--[a-z][\w-]*\w"
COMMAND = re.compile(r"(?:^|[\s/$])(?:lockstep|LOCKSTEP) ([a-z].*)")
# Of Slurm, mpirun, containers and pip; and one that is cut short on purpose.
OTHERS = """--array --batch --bind-to --cpu-bind --cpu-set --cpus-per-task --dependency --gpus
    --gpus-per-task --kill-on-bad-exit --map-by --mpi --nv --allow-run-as-root --oversubscribe
    --tensor-parallel --build-arg --ipc --read-only --shm-size --stop-signal --user"""


def prose(text):
    return BLOCK.sub("", text)


def spans():
    for path, text in PAGES.items():
        for span in re.findall(r"`([^`\n]+)`", prose(text)):
            yield path.name, span


def anchors(text):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken, reached = [], {ROOT / "README.md"}
    for path, text in PAGES.items():
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub("`[^`]*`", "", prose(text))):
            name, _, anchor = link.partition("#")
            target = (path.parent / name).resolve() if name else path
            if target != path:
                reached.add(target)
            if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
                broken.append((path.name, link))
    assert not broken
    assert not PAGES.keys() - reached


def test_files_that_are_named_exist():
    folders = "|".join(path.name for path in ROOT.iterdir() if not path.name.startswith("build"))
    # An example's first comment names the file that the reader is to make.
    plain = re.compile(rf"(?<![\w/.-])(?<!/\* )(?:{folders})/[a-z_][a-z0-9_./-]*(?![\w*{{./-])")
    named = {(path.name, name) for path, text in PAGES.items() for name in plain.findall(text)}
    assert named
    assert not [it for it in named if not (ROOT / it[1].rstrip(".")).exists()]


def commands():
    """The arguments of each lockstep command in a block, with numbers and words for variables."""
    for path, text in PAGES.items():
        for language, block in BLOCK.findall(text):
            for line in block.replace("\\\n", " ").splitlines():
                typed = language in ("sh", "console") or line.startswith("$ ")
                if typed and (found := COMMAND.search(line.partition(" # ")[0])):
                    words = shlex.split(found[1].replace("$I", "0").replace("$transport", "zmq"))
                    ends = [i for i, word in enumerate(words) if word in ("|", "&", "<", ">", "&&")]
                    if not line.startswith("#"):
                        yield path.name, words[: min(ends, default=len(words))]


def test_commands_are_taken():
    driver = PROGRAM.parent / "tests" / "tools" / "options_driver"
    results = [
        (page, words, subprocess.run([driver, *words], capture_output=True, text=True))
        for page, words in commands()
    ]
    assert len(results) > 40
    assert not [(page, words, done.stderr) for page, words, done in results if done.returncode]


def test_options_that_are_named_exist():
    manual = run("--manual").stdout
    scripts = [*ROOT.glob("scripts/*"), *ROOT.glob("slurm/*"), *ROOT.glob("benchmarks/*.py")]
    scripts += [ROOT / "tests" / "gpu" / name for name in ("check.py", "compare_backends.c")]
    sources = [manual.replace("[no-]", ""), manual.replace("[no-]", "no-"), OTHERS]
    sources.append(run("--help").stdout)
    sources += [path.read_text() for path in scripts if path.is_file()]
    known = set(re.findall(OPTION, " ".join(sources)))
    named = {
        (page, option)
        for page, span in spans()
        if span.startswith(("-", "lockstep ")) and page != "options.md"
        for option in re.findall(OPTION, span)
    }
    assert named
    assert not [it for it in named if not {it[1], it[1].replace("--no-", "--")} & known]


def test_plans_are_as_shown(data):
    shown = [
        block.splitlines()
        for text in PAGES.values()
        for _, block in BLOCK.findall(text)
        if block.startswith("$ lockstep plan --model ")
    ]
    assert shown
    for command, *lines in shown:
        model, *options = command.split()[4:]
        printed = run("plan", data / "configs" / f"{model}.json", *options, expect=None).stdout
        assert [line for line in lines if line not in ("...", *printed.splitlines())] == []
