"""Makes installs and packages of the build under test, and runs the main job from them."""

import json
import subprocess

import pytest

from support.jobs import SMALL
from support.program import PROGRAM, ROOT, run

BUILD = PROGRAM.parent


def output_of(*command, **options):
    done = subprocess.run(
        [str(word) for word in command], text=True, capture_output=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def package(kind, folder):
    """The path of a new deb, tar or wheel."""
    if not (BUILD / "build.ninja").exists():
        pytest.skip("the program under test is not in a build folder")
    script = ROOT / "scripts" / "package"
    return output_of(script, "-C", BUILD, "--no-build", "-o", folder, kind).strip()


def answer_batch(model, folder, **options):
    """The texts of a small batch, answered in `folder` by two ranks that lockstep starts."""
    folder.mkdir(exist_ok=True)
    body = {"temperature": 0, "max_tokens": 8, "ignore_eos": True}
    lines = [
        {
            "custom_id": it,
            "method": "POST",
            "url": "/v1/completions",
            "body": {"prompt": it, **body},
        }
        for it in ("Once", "Twice")
    ]
    (folder / "in.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    files = ("-i", folder / "in.jsonl", "-o", folder / "out.jsonl")
    run("batch", "--model", model, *SMALL, "-tp", 2, *files, cwd=folder, **options)
    records = map(json.loads, (folder / "out.jsonl").read_text().splitlines())
    return {it["custom_id"]: it["response"]["body"]["choices"][0]["text"] for it in records}
