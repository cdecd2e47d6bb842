"""Launchers, cards, ports, odd hosts, signals, and ranks that disagree."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import stat
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.jobs import (
    SHORT,
    SMALL,
    TwoHosts,
    await_no_process,
    begin_decoding,
    errors,
    generate,
    only_error,
    require,
    write_small_model,
)
from support.program import MPIRUN, PROGRAM, ROOT, Job, Server, run, wait_until

# After a rank has failed, mpirun would wait two seconds.
HASTY = {"OMPI_MCA_odls_base_sigkill_timeout": 0}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def answer(model):
    return run(*generate(model)).stdout


def refusal(*arguments, expect=2, env=None, **options):
    """The one error of a job that must end before it loads weights."""
    done = run(*arguments, expect=expect, env={**HASTY, **(env or {})}, **options)
    assert "loaded" not in done.stderr
    return only_error(done.stderr)


def each_rank(script):
    """A prefix that runs a shell script in each of two ranks, with the command as "$@"."""
    return [*MPIRUN, "-np", 2, "sh", "-c", script, "sh"]


def test_the_manual_is_current():
    assert run("--manual").stdout == (ROOT / "docs" / "options.md").read_text()


def test_help_lists_only_a_commands_own_options():
    assert "bench throughput" in run("--help").stdout
    text = run("serve", "--help").stdout
    assert "--bind ENDPOINT" in text
    assert "--prompt" not in text
    assert max(map(len, text.splitlines())) <= 100
    with open("/dev/full", "wb") as full:
        run("--help", stdout=full, expect=74)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--max-model-ln", 4], "did you mean --max-model-len?"),
        (["-tp", 2], "--tensor-parallel-size is 2, but the launcher started 3"),
        (["--hf-overrides", "{"], "--hf-overrides"),
        (["--device", "cuda"], "has no GPU"),
    ],
)
def test_a_mistake_on_every_rank_is_printed_once(model, arguments, words):
    assert words in refusal(*generate(model, *arguments), ranks=3, env={"CUDA_VISIBLE_DEVICES": ""})


def test_it_starts_mpirun_itself(model, answer):
    unprepared = dict.fromkeys(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_MCA_rmaps_base_oversubscribe"])
    done = run(*generate(model, "-tp", 3), env=unprepared)
    assert done.stdout == answer
    assert len(re.findall(r"rank \d: \S+, process \d+, CPU", done.stderr)) == 3
    assert "need mpirun" in refusal(*generate(model, "-tp", 2), env={"PATH": "/nonexistent"})
    assert "/nonexistent" in refusal(*generate("/nonexistent", "-tp", 2))


def test_a_slurm_step_without_pmix_is_refused(model, answer):
    step = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 4, "SLURM_STEP_ID": 0, "SLURM_PROCID": 0}
    assert "srun --mpi=pmix" in refusal(*generate(model), env={**step, "SLURM_STEP_NUM_TASKS": 4})
    assert run(*generate(model), env={**step, "SLURM_STEP_NUM_TASKS": 1}).stdout == answer
    in_script = run(*generate(model), env={"SLURM_JOB_ID": 7, "SLURM_NTASKS": 4})
    assert in_script.stdout == answer
    assert "one rank in an allocation of 4 tasks" in in_script.stderr


def test_another_mpis_launcher_is_refused(model):
    foreign = {"PMI_RANK": 0, "PMI_SIZE": 4, "OMPI_MCA_ess_singleton_isolated": 1}
    assert "4 tasks were launched, but MPI sees one" in refusal(*generate(model), env=foreign)


def test_a_rank_that_never_starts_meets_a_deadline(model):
    late = each_rank('[ "$PMIX_RANK" = 1 ] && exec sleep 60; exec "$@"')
    with Job(*generate(model, "--startup-timeout", 1), prefix=late) as job:
        assert job.wait(15) == 70
        assert "did not find each other in 1 s" in only_error(job.stderr)
        await_no_process(job)


def test_ranks_with_other_options_are_refused(model):
    message = refusal(*generate(model), prefix=each_rank('exec "$@" --seed "$PMIX_RANK"'))
    assert re.match(r"rank 1 on \S+ has other options", message)


def test_ranks_of_another_build_are_refused(model, tmp_path):
    # The linker's hash follows its note's header: name size, hash size, type 3, "GNU".
    image = bytearray(PROGRAM.read_bytes())
    image[re.search(rb"\x04\0\0\0.\0\0\0\x03\0\0\0GNU\0", image, re.DOTALL).end()] ^= 1
    other = tmp_path / "lockstep"
    other.write_bytes(image)
    other.chmod(0o755)
    swap = each_rank(f'[ "$PMIX_RANK" = 1 ] && shift && exec {other} "$@"; exec "$@"')
    assert re.match(r"rank 1 on \S+ runs another build", refusal(*generate(model), prefix=swap))


def test_two_hosts_must_see_the_same_model(model, answer, tmp_path):
    other = write_small_model(tmp_path / "other", seed=1)
    with TwoHosts(tmp_path) as hosts:
        assert run(*generate(model), prefix=hosts.mpirun(2, 1)).stdout == answer
        for mount, words in (
            (f"--bind {other}", "other files"),
            ("-t tmpfs none", "no config.json"),
        ):
            prefix = hosts.mpirun(1, 1, setup=f"mount {mount} {model}")
            done = run(*generate(model), prefix=prefix, env=HASTY, expect=2)
            assert words in only_error(done.stderr)
            assert "[rank 1 on hostb]: error" in done.stderr


def test_a_host_with_its_own_cache_resolves_for_itself(model, answer, tmp_path):
    for cache in (tmp_path / "first", tmp_path / ".cache" / "huggingface" / "hub"):
        repository = cache / "models--some--model"
        shutil.copytree(model, repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text("a" * 40)
    with TwoHosts(tmp_path) as hosts:
        setup = f"mount -t tmpfs none {tmp_path}/first; export HF_HUB_OFFLINE=1"
        offline = {"HF_HUB_CACHE": tmp_path / "first", "HF_HUB_OFFLINE": 1}
        done = run(*generate("some/model"), prefix=hosts.mpirun(1, 2, setup), env=offline)
    assert done.stdout == answer


@pytest.fixture
def fake_cards(tmp_path):
    """A copy of the program beside a plugin with fake cards."""
    plugin = PROGRAM.parent / "tests" / "tools" / "libfake_cards.so"
    if not plugin.exists():
        pytest.skip(f"{plugin} is not built")
    shutil.copy(plugin, tmp_path / "liblockstep-cuda13.so")
    return shutil.copy(PROGRAM, tmp_path)


def run_on_cards(program, model, visible, *more, expect=2):
    """`visible` is expanded by each rank's shell."""
    prefix = each_rank(f'CUDA_VISIBLE_DEVICES={visible} exec "$@"')
    command = generate(model, "--device", "auto", *more)
    return run(
        *command, program=program, prefix=prefix, env={**HASTY, "NCCL_HOSTID": None}, expect=expect
    )


@pytest.mark.parametrize(
    ("visible", "cards"),
    [
        ("0,1,2,3", ["cuda:0 Fake, GPU-0", "cuda:1 Fake, GPU-1"]),
        ("$PMIX_RANK", ["cuda:0 Fake, GPU-0", "cuda:0 Fake, GPU-1"]),
        ("GPU-b2,GPU-a1", ["cuda:0 Fake, GPU-b2", "cuda:1 Fake, GPU-a1"]),
    ],
)
def test_ranks_get_distinct_cards(model, fake_cards, visible, cards):
    done = run_on_cards(fake_cards, model, visible)
    assert re.findall(r"rank \d: \S+, process \d+, (.*);", done.stderr) == cards
    assert only_error(done.stderr) == "fake cards cannot connect"
    assert set(done.stdout.split()) == {"NCCL_HOSTID="}


@pytest.mark.parametrize(
    ("visible", "dtype", "notes"),
    [
        ("0,75", "auto", ["7.5 has no bfloat16, so --dtype auto is float16"]),
        ("61,0", "bfloat16", ["6.1 has no bfloat16, so it is emulated", "computes in fp32"]),
        ("0,1", "auto", []),
    ],
)
def test_older_cards_are_noted(model, fake_cards, visible, dtype, notes):
    log = run_on_cards(fake_cards, model, visible, "--dtype", dtype).stderr
    lines = [line for line in log.splitlines() if "compute capability" in line]
    assert all(note in line for note, line in zip(notes, lines, strict=True))


def test_too_few_cards(model, fake_cards, answer):
    message = only_error(run_on_cards(fake_cards, model, "3").stderr)
    assert "ranks 0 and 1 would share GPU-3" in message
    assert "--gpus-per-task=1" in message

    assert len(set(run_on_cards(fake_cards, model, "3", "--share-gpu").stdout.split())) == 2

    done = run_on_cards(fake_cards, model, '$([ "$PMIX_RANK" = 0 ] && echo 0)', expect=0)
    assert re.search(r"warning: running on the CPU, since rank 1 .* no fake card", done.stderr)
    assert done.stdout == answer


def test_eight_jobs_keep_to_their_own_clients(model):
    def start(number):
        return stack.enter_context(
            Server(model, *SMALL, "--served-model-name", number, ranks=2 if number % 2 else None)
        )

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        servers = list(pool.map(start, range(8)))
        names = [server.client().call("completion", SHORT)["model"] for server in servers]
        assert names == list("01234567")
        taken = servers[0].endpoint
        assert "in use" in refusal("serve", model, *SMALL, "--bind", taken, ranks=2)


@pytest.mark.parametrize(("ranks", "home"), [(1, None), (2, None), (2, "/proc")])
def test_an_unknown_user_with_a_long_tmpdir(model, answer, ranks, home):
    stranger = ("setpriv", "--reuid=54321", "--regid=54321", "--clear-groups")
    require(*stranger, "true")
    with tempfile.TemporaryDirectory(prefix="lockstep-") as name:
        top = Path(name)
        top.chmod(0o755)
        program = shutil.copy(PROGRAM, top)
        copy = shutil.copytree(model, top / "model")
        for path in (copy, *copy.iterdir()):
            path.chmod(0o555)
        scratch = top / ("t" * (199 - len(name)))
        scratch.mkdir()
        scratch.chmod(0o777)
        before = set(top.rglob("*"))
        # A sanitizer's files of suppressions may be out of this user's reach.
        quiet = {
            "ASAN_OPTIONS": "detect_leaks=0",
            "LSAN_OPTIONS": None,
            "TSAN_OPTIONS": "report_bugs=0",
        }
        env = {"HOME": home, "TMPDIR": scratch, **quiet}
        done = run(
            *generate(copy, "-tp", ranks), program=program, prefix=stranger, env=env, cwd=top
        )
        assert done.stdout == answer
        assert set(top.rglob("*")) == before


def threads_of(done):
    return [int(count) for count in re.findall(r"process \d+, CPU \(.*?(\d+) thread", done.stderr)]


def test_threads_fit_the_affinity_mask(model):
    mask = os.sched_getaffinity(0)
    (alone,) = threads_of(run(*generate(model)))
    assert 1 <= alone <= len(mask)
    assert threads_of(run(*generate(model), prefix=["taskset", "-c", min(mask)])) == [1]
    assert threads_of(run(*generate(model), ranks=2)) == [max(alone // 2, 1)] * 2
    assert threads_of(run(*generate(model, "--threads", 3))) == [3]
    # mpirun binds to one core unless it is told otherwise; only a binding on request is kept.
    assert threads_of(run(*generate(model), prefix=["mpirun", "-np", 1])) == [alone]
    bound = ["mpirun", "-np", 1, "--bind-to", "hwthread"]
    assert threads_of(run(*generate(model), prefix=bound)) == [1]


def test_threads_fit_a_quota(model):
    require("unshare", "--mount", "mount", "-t", "tmpfs", "none", "/sys/fs/cgroup")
    script = (
        "mount -t tmpfs none /sys/fs/cgroup && echo 150000 100000 > /sys/fs/cgroup/cpu.max && "
        'mkdir /sys/fs/cgroup/cpu && cp /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu && exec "$@"'
    )
    limited = ["unshare", "--mount", "sh", "-c", script, "sh"]
    assert threads_of(run(*generate(model), prefix=limited)) == [1]


@pytest.mark.parametrize("launch", [{"ranks": 2}, {}], ids=["mpirun", "lockstep"])
def test_no_process_outlives_a_killed_launcher(model, tmp_path, launch):
    segments = {"OMPI_MCA_btl_vader_backing_directory": tmp_path, "TMPDIR": tmp_path}
    with Server(model, *SMALL, "-tp", 2, env=segments, **launch) as server:
        begin_decoding(server.client())
        server.process.kill()
        await_no_process(server, 15)


def test_the_endpoint_file(model, tmp_path):
    with Server(model, *SMALL, ranks=2) as server:
        assert stat.S_IMODE(server.endpoint_file.stat().st_mode) == 0o600
        assert [*server.endpoint_file.parent.iterdir()] == [server.endpoint_file]
        assert re.fullmatch(r"tcp://127\.0\.0\.1:[1-9]\d*", server.endpoint)
        for number, rank in enumerate(server.info["ranks"]):
            assert (rank["rank"], rank["host"]) == (number, socket.gethostname())
            assert rank["pid"] in server.processes()
            assert rank["device"].startswith("CPU")

    path = tmp_path / "endpoint.json"
    serve = ("serve", "/nonexistent", "--bind", "tcp://127.0.0.1:0", "--endpoint-file")
    assert "cannot write" in refusal(*serve, tmp_path / "no" / "folder", expect=74)
    path.write_text("notes")
    assert "not an endpoint file" in refusal(*serve, path)
    assert path.read_text() == "notes"
    path.write_text(json.dumps(server.info))
    assert "/nonexistent" in refusal(*serve, path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("number", "ranks", "target"),
    [
        (signal.SIGTERM, 1, "lockstep"),
        (signal.SIGINT, 2, "lockstep"),
        (signal.SIGTERM, 2, "rank"),
    ],
)
def test_a_signal_stops_a_server_in_order(model, number, ranks, target):
    with Server(model, *SMALL, "-tp", ranks) as server:
        client = server.client()
        request = begin_decoding(client)
        pid = server.info["ranks"][1]["pid"] if target == "rank" else server.process.pid
        os.kill(pid, number)
        os.kill(pid, number)  # Slurm may send it twice.
        client.result(request, "error")
        assert server.wait(10) == 0
        assert not server.endpoint_file.exists()
        assert not errors(server.stderr)
        await_no_process(server)


def test_ranks_drain_even_if_our_mpirun_passes_no_signal_on(model, tmp_path):
    deaf = tmp_path / "mpirun"
    deaf.write_text(f'#!/bin/sh\ntrap "" USR1\nexec {shutil.which("mpirun")} "$@"\n')
    deaf.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "OMPI_MCA_ess_base_forward_signals": "none"}
    with Server(model, *SMALL, "-tp", 2, env=env) as server:
        server.process.send_signal(signal.SIGUSR1)
        assert server.wait(10) == 0 and "have 30 s to finish" in server.stderr


def test_sigusr1_lets_requests_finish_until_sigterm(model):
    with Server(model, *SMALL, ranks=2) as server:
        client = server.client()
        endless = begin_decoding(client)
        short = client.send("completion", {**SHORT, "max_tokens": 100})
        client.call("status")
        server.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: not server.endpoint_file.exists(), "the drain")
        assert client.result(short)["usage"]["completion_tokens"] == 100
        client.refusal("completion", SHORT)
        time.sleep(0.3)
        assert server.process.poll() is None
        os.kill(server.info["ranks"][0]["pid"], signal.SIGTERM)
        client.result(endless, "error")
        assert server.wait(10) == 0


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("phase", ["loading", "step"])
def test_a_signal_with_work_left_exits_with_75(model, ranks, phase):
    slow = {"LOCKSTEP_TEST_FAULT": "slow:0:loading:1000" if phase == "loading" else None}
    with Job(*generate(model, "-tp", ranks, tokens=60000), env=slow) as job:
        wait_until(lambda: job.stdout if phase == "step" else "rank 0: " in job.stderr, phase)
        job.process.terminate()
        assert job.wait(10) == 75
        only_error(job.stderr)
        await_no_process(job)
