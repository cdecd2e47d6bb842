"""Ranks that die, stop, stall or are cut off are named; nothing else raises an alarm."""

import contextlib
import os
import random
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zmq

from support.jobs import (
    NAN_TOKEN,
    SHORT,
    SMALL,
    TIMEOUT,
    WATCHED,
    TwoHosts,
    await_no_process,
    begin_decoding,
    errors,
    generate,
    only_error,
    write_small_model,
)
from support.program import Job, Server, run, wait_until

HOST = socket.gethostname()
SYMPTOMS = {
    "kill": "died",
    "stop": "fell silent",
    "stall": "has been stuck",
    "collective": "has been stuck",
    "kernel": "has been stuck",
    "error": "failed",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("model"))


def check_report(log, kind, rank, phase, ranks, host=HOST):
    place = r"in step \d+, layer \d+" if phase == "step" else f"while {phase}"
    pattern = rf"rank {rank} on {host} \[(CPU .*|no device yet)\] {SYMPTOMS[kind]} {place}.*; "
    assert re.match(pattern, only_error(log)), log
    rows = re.findall(r"error: ([ >]) +(\d+)  \S+ +\d+  \w+", log)
    assert rows == [(">" if i == rank else " ", str(i)) for i in range(ranks)], log
    assert phase != "step" or re.search(r"plan \d+: rows [12], tokens \d+", log), log


def check_end(job, kind):
    """Call it when the fault has just happened."""
    code = job.wait(5 if kind == "kill" else TIMEOUT + 5)
    assert code == 70 or (kind == "kill" and code == 128 + signal.SIGKILL), job.stderr
    await_no_process(job)


def inject(model, kind, rank, phase, chances, ranks):
    serve = ("serve", "--model", model, *SMALL, "--bind", "tcp://127.0.0.1:0")
    command = serve if phase == "idle" else generate(model, tokens=40)
    fault = f"{kind}:{rank}:{phase}:{chances}"
    with Job(*command, *WATCHED, ranks=ranks, env={"LOCKSTEP_TEST_FAULT": fault}) as job:
        wait_until(lambda: "test fault:" in job.stderr or errors(job.stderr), fault)
        check_end(job, kind)
        check_report(job.stderr, kind, rank, phase, ranks or 1)


def seeded_fault(seed):
    # How many chances each phase surely offers to a fault at a point, and to one in a collective.
    points = {"starting": 1, "downloading": 1, "connecting": 4, "loading": 3, "warming": 2}
    points |= {"idle": 5, "step": 200, "stopping": 1}
    collectives = {"connecting": 4, "step": 200}
    dice = random.Random(seed)
    kind = ["stop", "kill", "collective", "stall"][seed % 4]
    phases = collectives if kind == "collective" else points
    phase = dice.choice(list(phases))
    ranks = dice.randint(2, 4)
    return kind, dice.randrange(ranks), phase, dice.randrange(phases[phase]), ranks


def inject_all(model, faults):
    """These jobs mostly sleep, so a few run at once."""
    with ThreadPoolExecutor(3) as pool:
        outcomes = {fault: pool.submit(inject, model, *fault) for fault in faults}
    assert {fault: it.exception() for fault, it in outcomes.items() if it.exception()} == {}


def test_a_few_seeded_faults(model):
    inject_all(model, [seeded_fault(seed) for seed in range(6)])


@pytest.mark.campaign
@pytest.mark.timeout(900)
def test_a_hundred_seeded_faults(model):
    faults = list(dict.fromkeys(map(seeded_fault, range(200))))[:100]
    assert len(faults) == 100
    inject_all(model, faults)


def test_ranks_lost_while_loading(model):
    kinds = [(kind, rank) for kind in ("stop", "kill") for rank in (0, 1)]
    inject_all(model, [(kind, rank, "loading", 2, 2) for kind, rank in kinds])


def test_faults_of_a_device(model):
    faults = [("kernel", 1, "step", 3, 2), ("error", 2, "step", 3, 3)]
    inject_all(model, [*faults, ("kernel", 0, "step", 3, None)])


def lose_a_rank(model, kind, rank, phase):
    with Server(model, *SMALL, *WATCHED, ranks=3) as server:
        client = server.client()
        request = begin_decoding(client) if phase == "step" else None
        submit = ("submit", "--connect", server.endpoint, "--timeout", TIMEOUT, "--prompt", "a")
        with contextlib.ExitStack() as stack:
            if request:
                ours = stack.enter_context(Job(*submit, "--max-tokens", 60000, "--ignore-eos"))
                wait_until(lambda: client.call("status")["running"] == 2, "submit")
            time.sleep(0.5)  # For a heartbeat to tell the phase.
            os.kill(server.info["ranks"][rank]["pid"], getattr(signal, f"SIG{kind.upper()}"))
            check_end(server, kind)
            check_report(server.stderr, kind, rank, phase, 3)
            if request:
                assert ours.wait(10) != 0
                assert errors(ours.stderr)
        if rank != 0:
            assert not server.endpoint_file.exists()
        if rank != 0 and request:
            assert client.result(request, "error")["error"]["message"] == only_error(server.stderr)


@pytest.mark.parametrize("kind", ["stop", "kill"])
@pytest.mark.parametrize("phase", ["step", "idle"])
def test_a_server_loses_a_rank(model, kind, phase):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda rank: lose_a_rank(model, kind, rank, phase), (0, 2)))


@pytest.mark.parametrize("dies", [True, False])
def test_a_failure_awaits_news_of_a_silent_rank(model, dies):
    """A killed rank's driver can hold its link open for a while after NCCL has missed the rank.
    Here it is stopped first, and is of another replica, so that rank 0 still takes its step."""
    fault = {"LOCKSTEP_TEST_FAULT": "error:0:step:0"}
    with Server(model, *SMALL, "-dp", 2, ranks=2, env=fault) as server:
        client, pid = server.client(), server.info["ranks"][1]["pid"]
        os.kill(pid, signal.SIGSTOP)
        client.send("completion", SHORT)
        if dies:
            time.sleep(1)
            os.kill(pid, signal.SIGKILL)
        assert server.wait(10) in (70, 128 + signal.SIGKILL)
        await_no_process(server)
        failed = r"rank 0 on .* failed .*, perhaps because rank 1 on .* fell silent .*: a test's"
        assert re.match(r"rank 1 on .* died" if dies else failed, only_error(server.stderr))


def cpu_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


@pytest.mark.no_sanitizer
def test_an_idle_job_is_quiet_and_cheap(model):
    with Server(model, *SMALL, "--watchdog-timeout", 1, ranks=2) as server:
        answer = server.client().call("completion", SHORT)["choices"]
        pids = [rank["pid"] for rank in server.info["ranks"]]
        before = list(map(cpu_seconds, pids))
        time.sleep(10)
        shares = [(cpu_seconds(pid) - start) / 10 for pid, start in zip(pids, before, strict=True)]
        print(f"shares of a core: {shares}")
        assert max(shares) < 0.03
        assert server.client().call("completion", SHORT)["choices"] == answer
        assert not errors(server.stderr)


def test_a_slow_load_is_no_fault(model):
    start = time.monotonic()
    done = run(
        *generate(model, *WATCHED), ranks=2, env={"LOCKSTEP_TEST_FAULT": "slow:1:loading:150"}
    )
    assert time.monotonic() - start > 2 * TIMEOUT
    assert not errors(done.stderr)


def test_pauses_and_strangers_are_no_fault(model):
    with Server(model, *SMALL, *WATCHED, "--log-level", "debug", ranks=3) as server:
        client = server.client()
        request = begin_decoding(client)
        pids = [rank["pid"] for rank in server.info["ranks"]]
        for paused, seconds in ((pids, 2 * TIMEOUT), (pids[1:2], TIMEOUT / 3)):
            for number in (signal.SIGSTOP, signal.SIGCONT):
                for pid in paused:
                    os.kill(pid, number)
                time.sleep(seconds if number == signal.SIGSTOP else 0.3)

        # Unsigned messages of a heartbeat's form, from rank 1, and then a closed connection.
        endpoint = re.search(r"the watchdog listens on (tcp://127.0.0.1:\d+)", server.stderr)[1]
        with zmq.Context() as context, context.socket(zmq.DEALER) as stranger:
            stranger.connect(endpoint)
            head = bytes(32) + (1 << 40).to_bytes(8, "little") + (1).to_bytes(4, "little")
            for kind, size in ((0, 80), (2, 1028), (3, 1028)):
                stranger.send(head + kind.to_bytes(4, "little") + b"\x08".ljust(size, b"\0"))
            stranger.send_multipart([b"", b"in", b"parts"])
            assert not stranger.poll(500)
        time.sleep(0.5)

        client.send("cancel", id=request)
        assert client.result(request, "error")["error"]["code"] == "cancelled"
        assert client.call("completion", SHORT)["usage"]["completion_tokens"] == 8
        assert not errors(server.stderr)


def test_nan_fails_only_its_request(model):
    with Server(model, *SMALL, ranks=2) as server:
        client = server.client()
        alone = client.call("completion", SHORT)["choices"]
        prompts = (SHORT["prompt"], [5, NAN_TOKEN], SHORT["prompt"])
        before, bad, after = [client.send("completion", {**SHORT, "prompt": it}) for it in prompts]
        client.result(bad, "error")
        assert client.result(before)["choices"] == client.result(after)["choices"] == alone
        log = server.await_log("NaN logits")
        assert re.match(rf"rank 0 on {HOST} \[CPU.* NaN logits in step \d+", errors(log)[0])


@pytest.mark.parametrize(("kind", "finding"), [("p2p-hang", "hung"), ("p2p-corrupt", "delivered")])
def test_faulty_peer_access_is_left_out(model, kind, finding):
    fault = {"LOCKSTEP_TEST_FAULT": f"{kind}:1:connecting", "NCCL_P2P_DISABLE": None}
    with Server(model, *SMALL, *WATCHED, ranks=3, env=fault, timeout=20) as server:
        warnings = re.findall("warning: going on without peer-to-peer.*", server.stderr)
        assert len(warnings) == 1
        assert finding in warnings[0]
        assert len(server.processes()) == 4  # The probes are gone.
        text = server.client().call("completion", SHORT)["choices"][0]["text"]
    assert run(*generate(model)).stdout == text + "\n"


def test_a_link_that_corrupts_either_way_is_refused(model):
    fault = {"LOCKSTEP_TEST_FAULT": "corrupt:1:connecting"}
    done = run(*generate(model), ranks=2, env=fault, expect=70)
    assert "corrupts data" in only_error(done.stderr)
    assert f"[rank 1 on {HOST}]: error" in done.stderr
    assert "loaded" not in done.stderr


@pytest.mark.parametrize("kind", ["stop", "kill"])
def test_a_rank_lost_on_another_host(model, tmp_path, kind):
    fault = {"LOCKSTEP_TEST_FAULT": f"{kind}:2:step:20"}
    with (
        TwoHosts(tmp_path) as hosts,
        Job(*generate(model, *WATCHED), prefix=hosts.mpirun(1, 2), env=fault) as job,
    ):
        job.await_log("test fault:")
        check_end(job, kind)
        check_report(job.stderr, kind, 2, "step", 3, "hostb")
        wait_until(lambda: not hosts.processes(), "both hosts to be clear", 5)


def test_a_cut_link_names_both_ends(model, tmp_path):
    command = generate(model, *WATCHED, tokens=60000)
    with TwoHosts(tmp_path) as hosts, Job(*command, prefix=hosts.mpirun(1, 2)) as job:
        wait_until(lambda: job.stdout, "the first token")
        time.sleep(0.5)  # A report has the last heartbeat, which must be from a step.
        hosts.cut()
        wait_until(lambda: "lockstep" not in hosts.processes().values(), "the end", TIMEOUT + 5)
        assert re.match(
            r"rank [12] on hostb \[CPU.*\] was cut off from rank 0 on hosta \[CPU.*\] in step \d+",
            only_error(job.stderr),
        )
