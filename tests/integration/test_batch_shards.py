"""`--shard` and `lockstep merge`."""

import json
import shutil

import pytest

from support.batches import Batch, answers_in, line, sampled_lines
from support.program import run

# The repeated id is in another shard than the first.
TEXT = sampled_lines(7).replace("\n", "\n\n") + line("r0") + "\n{oops\n" + sampled_lines(2, first=7)
IDS = [*(f"r{n}" for n in range(7)), "line-15", "line-16", "r7", "r8"]


def run_shard(batch, index, *arguments):
    batch("--seed", 3, "--shard", f"{index}/3", "-o", part(batch, index), *arguments)


def part(batch, index):
    return batch.input.parent / f"part{index}"


@pytest.fixture(scope="module")
def finished(stories, tmp_path_factory):
    batch = Batch(stories, tmp_path_factory.mktemp("shards"))
    batch.write(TEXT)
    for index in range(3):
        run_shard(batch, index)
    return batch


@pytest.fixture
def batch(finished, tmp_path):
    return Batch(finished.model, shutil.copytree(finished.input.parent, tmp_path / "job"))


def merge(batch, *arguments, expect=0):
    parts = sorted(batch.input.parent.glob("part*"), reverse=True)  # States and all.
    files = ("-i", batch.input, "-o", batch.output, "--results", *parts)
    return run("merge", *files, *arguments, expect=expect)


def test_merged_shards_are_one_run_in_input_order(batch):
    assert [len(part(batch, index).read_text().splitlines()) for index in range(3)] == [4, 4, 3]
    assert "11 requests has its record; 9 succeeded, 2 failed" in merge(batch).stderr
    merged = batch.output.read_text()
    assert list(batch.answers()) == IDS and batch.answers() == batch.unbroken()
    assert merge(batch, "-o", "-").stdout == merged
    merge(batch)
    assert "this run answered 0," in batch().stderr
    assert batch.output.read_text() == merged

    batch.output.write_text("precious\n")
    assert "never overwritten" in merge(batch, expect=2).stderr
    assert batch.output.read_text() == "precious\n"


def test_merge_names_the_shards_that_are_not_complete(batch):
    whole = answers_in(merge(batch, "-o", "-").stdout)
    part(batch, 0).unlink()
    part(batch, 2).write_bytes(part(batch, 2).read_bytes()[:-1])
    log = merge(batch, expect=75).stderr
    assert "5 of 11 requests have no record, the first on line 1" in log
    assert "0/3 (not begun, or not given), 2/3" in log and not batch.output.exists()
    shown = run("progress", "-i", batch.input, "-o", part(batch, 2), expect=75).stdout
    assert shown.startswith("shard 2/3, 3 requests: ") and shown.endswith(", 1 left\n")
    for index in (0, 2):
        run_shard(batch, index)
    merge(batch)
    assert batch.answers() == whole


def test_merge_refuses_what_is_not_one_job(batch):
    assert (
        "each shard of one job once" in merge(batch, "--results", part(batch, 1), expect=2).stderr
    )
    batch.write(TEXT.replace('"r4"', '"r44"'))
    assert "line 9 of" in merge(batch, expect=2).stderr
    batch.write(TEXT)
    own = part(batch, 1).read_text()
    part(batch, 1).write_text(own + part(batch, 0).read_text())
    assert "which is another's" in merge(batch, expect=2).stderr
    part(batch, 1).unlink()
    run_shard(batch, 1, "--dtype", "float16")
    assert "--dtype was" in merge(batch, expect=2).stderr
    assert not batch.output.exists()


def test_jobs_without_a_seed_sample_differently(stories, tmp_path):
    batch = Batch(stories, tmp_path)
    batch.write(sampled_lines(1, 20))
    first, second = (json.loads(batch("-o", "-").stdout)["response"]["body"] for _ in range(2))
    assert first["choices"] != second["choices"]
    again = json.loads(sampled_lines(1, 20))
    again["body"]["seed"] = first["seed"]
    batch.write(json.dumps(again))
    assert answers_in(batch("-o", "-").stdout) == {"r0": first["choices"]}
