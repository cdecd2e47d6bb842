"""The same command resumes a batch, whatever ended it, and refuses to mix two jobs."""

import gzip
import hashlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.batches import Batch, line, sampled_lines
from support.jobs import require, write_small_model
from support.program import ROOT, Job, run, wait_until

VERSION_1 = ROOT / "tests" / "fixtures" / "batch_state_1"


@pytest.fixture
def batch(stories, tmp_path):
    return Batch(stories, tmp_path)


@pytest.fixture
def half_done(batch):
    """Lines 1 to 4 of 8 have results."""
    batch.write(sampled_lines(8))
    batch("--max-num-seqs", 1)
    batch.keep_lines(4)
    assert batch.records().keys() == {"r0", "r1", "r2", "r3"}
    return batch


def progress(batch, expect):
    files = ("-i", batch.input, "-o", batch.output)
    return json.loads(run("progress", *files, "--json", expect=expect).stdout)


def kill_and_resume(batch, kills, requests):
    """Two kills in three come at a random size of the output, and the third at a random time."""
    draw = random.Random(kills)
    batch.write(sampled_lines(requests))
    share = 500 * requests // (2 * kills)
    for number in range(kills):
        goal = batch.size() + draw.randint(1, share)
        with batch("--max-num-seqs", draw.choice([2, 5, 16]), start=Job) as job:
            if number % 3 == 2:
                time.sleep(draw.uniform(0, 0.1))
            else:
                while batch.size() < goal and job.process.poll() is None:
                    time.sleep(0.001)
            job.process.kill()
            assert job.wait() == -signal.SIGKILL
    assert 0 < progress(batch, 75)["left"] < requests
    batch()
    answers = batch.answers()
    assert len(answers) == requests and answers == batch.unbroken()
    assert len({str(choices) for choices in answers.values()}) > requests / 2


@pytest.mark.no_sanitizer
def test_kills_lose_and_repeat_nothing(batch):
    kill_and_resume(batch, 5, 1000)


@pytest.mark.campaign
def test_thirty_kills(batch):
    kill_and_resume(batch, 30, 12_000)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGUSR1], ids=lambda stop: stop.name)
def test_signal_leaves_only_finished_results(batch, stop):
    batch.write(sampled_lines(5000, 50))
    with batch("--max-num-seqs", 4, start=Job) as job:
        wait_until(batch.size, "the first result")
        job.process.send_signal(stop)
        assert job.wait() == 75
        records = batch.records()
        left = 5000 - len(records)
        assert f"batch stopped: {len(records)} succeeded, 0 failed, {left} left" in job.stderr
    assert {r["response"]["body"]["usage"]["completion_tokens"] for r in records.values()} == {50}
    assert progress(batch, 75)["left"] == left


def test_damaged_lines_are_run_again(batch):
    batch.write(sampled_lines(8))
    batch()
    expected = batch.answers()
    lines = batch.output.read_bytes().splitlines(True)
    zeros = lines[1][:200] + bytes(len(lines[1])) + lines[2][200:]
    batch.output.chmod(0o640)
    for damaged, kept in [
        ([*lines[:5], lines[5][:-1]], 5),
        ([lines[0][:7]], 0),
        ([lines[0], zeros, lines[3], lines[0], lines[4][:99] + b"\n", lines[5], bytes(99)], 3),
    ]:
        seed = json.loads(batch.state.read_text())["seed"]
        batch.output.write_bytes(b"".join(damaged))
        assert f"this run answered {8 - kept}," in batch("--seed", seed).stderr
        assert batch.answers() == expected
    assert batch.output.stat().st_mode & 0o777 == 0o640
    assert {file.name for file in batch.input.parent.iterdir()} == {
        file.name for file in (batch.input, batch.output, batch.state)
    }


def test_file_size_limit_leaves_whole_records(batch):
    batch.write(sampled_lines(200))
    limited = ["bash", "-c", 'ulimit -f 64; exec "$@"', "bash"]
    assert "free some space" in batch(prefix=limited, expect=74).stderr
    assert 0 < len(batch.records()) < 200
    batch()
    assert batch.answers() == batch.unbroken()


def test_full_disk(stories, tmp_path):
    """It fills while results are added, and is still full when they are to be rewritten."""
    require("unshare", "--mount", "mount", "-t", "tmpfs", "none", str(tmp_path))
    batch = Batch(stories, tmp_path)
    batch.write("{oops\n" + sampled_lines(200))
    (tmp_path / "disk").mkdir()
    script = """
        set -e; mount -t tmpfs -o size=64k none disk
        "$@" || [ $? = 74 ]; cp disk/out.jsonl first
        "$@" --retry-errors || [ $? = 74 ]; cmp disk/out.jsonl first
        mount -o remount,size=1m disk; "$@"; cp disk/* ."""
    prefix = ["unshare", "--mount", "bash", "-c", script, "bash"]
    log = batch("-o", "disk/out.jsonl", prefix=prefix, cwd=tmp_path).stderr
    assert log.count("No space left on device") == 2
    assert batch.answers() == batch.unbroken()


def test_appended_input_and_another_rank_count(half_done):
    kept = half_done.output.read_text()
    text = half_done.input.read_text() + sampled_lines(3, first=8)
    half_done.write(gzip.compress(text.replace("\n", "\r\n").encode()))
    speed = ("--max-num-seqs", 3, "--swap-space", 0.01, "--kv-offloading-size", 0.01)
    speed += ("--preemption-mode", "swap", "--disable-hybrid-kv-cache-manager")
    speed += ("--disable-custom-all-reduce",)
    assert "4 of 11 requests are done" in half_done(*speed, ranks=2).stderr
    assert half_done.output.read_text().startswith(kept)
    assert half_done.answers() == half_done.unbroken()

    whole = half_done.output.read_text()
    assert "this run answered 0," in half_done().stderr
    assert half_done.output.read_text() == whole and progress(half_done, 0)["succeeded"] == 11


def test_input_from_a_pipe_resumes(half_done):
    def through(command):
        return {"prefix": ["bash", "-c", f'{command} {half_done.input} | "$@"', "bash"]}

    assert "line 1 of standard input" in half_done.refusal("-i", "-", **through("tac"))
    half_done("-i", "-", **through("cat"))
    assert half_done.answers() == half_done.unbroken()


def test_changed_input_is_refused(half_done):
    lines = half_done.input.read_text().splitlines(True)
    other = [text.replace("She", "He") for text in lines]
    for changed, arguments, cause in [
        (lines[:2] + other[2:3] + lines[3:], ["--retry-errors"], "line 3 of"),
        (lines[1::-1] + lines[2:], [], "line 1 of"),
        (lines[:3], ["--retry-errors"], "has 3 requests"),
        (lines[:7], [], "no longer begins with the 8 requests"),
        (lines[:7] + other[7:], [], "no longer begins with the 8 requests"),
    ]:
        half_done.write("".join(changed))
        log = half_done.refusal(*arguments)
        assert "the input has changed" in log and cause in log
    half_done("--retry-errors")
    assert half_done.answers() == half_done.unbroken()


def test_changed_setting_is_refused(half_done, tmp_path):
    for arguments, cause in [
        (("--dtype", "float16"), '--dtype was its default, not "float16"'),
        (("--max-model-len", 100), "--max-model-len was its default, not 100"),
        (("--load-in-8bit",), "--load-in-8bit"),
        (("--seed", 5), "--seed was"),
        (("--shard", "0/2"), "is shard 0/1, not 0/2"),
    ]:
        assert cause in half_done.refusal(*arguments)

    template = tmp_path / "chat.jinja"
    template.write_text("a")
    half_done.output.unlink()
    half_done("--chat-template", template)
    assert "not its default" in half_done.refusal()
    half_done("--chat-template", shutil.copy(template, tmp_path / "moved.jinja"))
    template.write_text("b")
    assert "--chat-template was" in half_done.refusal("--chat-template", template)


def test_model_may_move_but_not_change(batch, stories, tmp_path):
    batch.write("".join(line(n, prompt="a", model=str(stories)) + "\n" for n in range(2)))
    batch()
    batch.keep_lines(1)
    batch.model = shutil.copytree(stories, tmp_path / "copy", copy_function=shutil.copyfile)
    for name in ("model.safetensors", "tokenizer.json", "config.json"):
        path = batch.model / name
        content = path.read_bytes()
        path.write_bytes(content[:-1] + b"\t")
        assert f"another model or tokenizer: {name} differs" in batch.refusal()
        path.write_bytes(content)
    batch()
    assert [r["response"]["body"]["model"] for r in batch.records().values()] == [str(stories)] * 2


def test_second_writer_is_refused(batch):
    """The first has replaced the file, and its lock has to go along."""
    batch.write("{oops\n" + sampled_lines(1))
    batch()
    batch.write(sampled_lines(1, first=5) + sampled_lines(5000, 50, first=10))
    batch.keep_lines(1)
    with batch("--retry-errors", start=Job) as first:
        wait_until(lambda: '"r5"' in batch.output.read_text(), "the first result")
        first.process.send_signal(signal.SIGSTOP)
        assert "another job is writing" in batch.refusal("--retry-errors")
        with open(batch.output, "a") as unlocked:
            unlocked.write("\n")
        first.process.send_signal(signal.SIGCONT)
        first.process.terminate()
        assert first.wait() == 74 and "written by another" in first.stderr


def test_other_files_are_never_overwritten(half_done):
    state, records = half_done.state.read_text(), half_done.output.read_text()
    for content in ("precious", "precious\n", records + '{"id": "vllm-1", "custom_id": "r4"}\n'):
        half_done.output.write_text(content)
        assert "is not a record that a batch wrote" in half_done.refusal()
    half_done.output.write_text(records)
    half_done.state.write_text(state.replace('"version": 1', '"version": 2'))
    assert "is of version 2" in half_done.refusal()
    half_done.state.write_text(state[:100])
    assert "is damaged" in half_done.refusal()
    half_done.state.unlink()
    assert "is not empty" in half_done(expect=2).stderr
    assert half_done.output.read_text() == records


def test_retry_errors(batch):
    long = line("long", prompt="a", max_tokens=100)
    lines = [line("a"), "{oops", line("a"), long, line("b", prompt="a", top_p=7), line("c")]
    batch.write("\n".join(lines))
    batch("--max-model-len", 50)
    good = {name: record for name, record in batch.records().items() if not record["error"]}
    assert good.keys() == {"a", "c"}
    assert "4 failed; this run answered 0," in batch("--max-model-len", 50).stderr

    batch.write("\n".join([lines[0], line("c"), *lines[2:]]))
    assert "--retry-errors" in batch.refusal("--max-model-len", 50)
    assert "now has the custom_id of line 6" in batch.refusal("--retry-errors")
    batch.write("\n".join([lines[0], line("mended"), line("a2"), *lines[3:]]))
    assert "5 succeeded, 1 failed; this run answered 4," in batch("--retry-errors").stderr
    records = batch.records()
    assert records.keys() == {"a", "mended", "a2", "long", "b", "c"}
    assert records["b"]["error"]["line"] == 5 and all(records[it] == good[it] for it in good)


def digest(data):
    return hashlib.blake2b(data, digest_size=16)


def seed_at(job_seed, place):
    """SplitMix64, as docs/batch-state.md has it."""
    bits = (job_seed + (place + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return (bits ^ bits >> 31) >> 11


def test_files_are_as_documented(tmp_path):
    batch = Batch(write_small_model(tmp_path / "model"), tmp_path)
    large = batch.model / "consolidated.safetensors"
    large.write_bytes(random.Random(1).randbytes(1_000_003) * 68)
    batch.write(" " + sampled_lines(3).replace("\n", " \r\n\n"))
    batch("--max-model-len", 64)
    state, records = json.loads(batch.state.read_text()), batch.records()

    digests = [digest(text.encode()) for text in sampled_lines(3).splitlines()]
    whole = digest(b"".join(it.digest() for it in digests))
    assert state["input"] == {"requests": 3, "digest": whole.hexdigest()}
    assert state["settings"] == {"max-model-len": 64}
    for place, it in enumerate(digests, 1):
        record = records[f"r{place - 1}"]
        assert record["id"] == f"batch_req_{place}_{it.hexdigest()[:16]}"
        assert record["response"]["body"]["seed"] == seed_at(int(state["seed"]), place)

    contents = {file.name: file.read_bytes() for file in batch.model.iterdir()}
    data = contents[large.name]
    ends = [len(data) * i // 128 for i in range(1, 129)]
    samples = [data[: 16 << 20], *(data[end - 4096 : end] for end in ends), b"%d" % len(data)]
    contents[large.name] = b"".join(samples)
    expected = {name: f"blake2b:{digest(data).hexdigest()}" for name, data in contents.items()}
    assert state["model"]["files"] == expected


def test_version_1_resumes(tmp_path):
    """The fixture is never made again: each release has to open it as it is."""
    folder = shutil.copytree(VERSION_1, tmp_path / "job")
    batch = Batch(folder / "model", folder)
    *kept, torn = batch.output.read_text().splitlines(True)
    assert len(kept) == 5 and not torn.endswith("\n")
    assert progress(batch, 75) == {
        "shard": "1/2",
        "requests": 7,
        "succeeded": 3,
        "failed": 2,
        "left": 2,
    }
    batch("--load-format", "dummy", "--max-model-len", 32, "--shard", "1/2")
    assert batch.output.read_text().startswith("".join(kept))
    records = batch.records()
    assert records.keys() == {"é", 4, "line-7", "line-9", "line-11", "torn", "last"}
    body = records["last"]["response"]["body"]
    assert (body["model"], body["seed"]) == ("model", seed_at(-(2**62) - 1, 14))


def measure(batch):
    """A run's CPU seconds, its peak of memory in MB and its log."""
    with batch("--load-format", "dummy", "--max-num-seqs", 256, start=Job) as job:
        # ru_maxrss would count what this process held when it forked.
        pid, peaks = job.process.pid, []
        while not (ended := os.wait4(pid, os.WNOHANG))[0]:
            peaks += re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
            time.sleep(0.005)
        _, status, usage = ended
        job.process.returncode = os.waitstatus_to_exitcode(status)
        assert job.wait() == 0
        return usage.ru_utime + usage.ru_stime, int(peaks[-1]) / 1000, job.stderr


def write_cheap_lines(batch, count):
    template = line("request-%d", prompt=[1, 2], max_tokens=1) + "\n"
    with open(batch.input, "w") as file:
        file.writelines(template % number for number in range(count))


@pytest.mark.no_sanitizer
def test_long_run_logs_plain_lines(batch):
    with batch("-i", "-", start=Job, stdin=subprocess.PIPE) as job:
        os.write(job.process.stdin.fileno(), sampled_lines(2).encode())
        job.await_log("batch running: 2 done, 0.2 requests/s")
        job.process.stdin.close()
        assert job.wait() == 0 and not re.search("[\r\033]", job.stderr)


@pytest.mark.no_sanitizer
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("count", [20_000, pytest.param(1_000_000, marks=pytest.mark.campaign)])
def test_many_lines(tmp_path, count):
    batch = Batch(VERSION_1 / "model", tmp_path)
    write_cheap_lines(batch, count // 10)
    tenth_seconds, _, _ = measure(batch)
    batch.output.unlink()
    write_cheap_lines(batch, count)
    seconds, memory, _ = measure(batch)

    os.truncate(batch.output, batch.size() - 5000)
    start = time.monotonic()
    resume_seconds, resume_memory, log = measure(batch)
    wall = time.monotonic() - start
    assert f"{count} succeeded, 0 failed" in log and not re.search("this run answered 0,", log)
    with open(batch.output) as file:
        numbers = sorted(int(re.search('"custom_id":"request-(\\d+)"', it)[1]) for it in file)
    assert numbers == list(range(count))
    batch.output.unlink()

    print(f"CPU seconds: {tenth_seconds:.1f} for a tenth, {seconds:.1f} for all; {memory:.0f} MB")
    print(f"resuming: {resume_seconds:.1f} CPU seconds, {wall:.1f} s; {resume_memory:.0f} MB")
    if count == 1_000_000:
        assert max(memory, resume_memory) < 300
        assert resume_seconds < 10 and seconds < 13 * tenth_seconds
