"""Replicas behind one endpoint answer as one rank does, share the work, and fail by name."""

import json
import os
import random
import re
import signal
import socket
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_batching import idle_status, random_ids, random_requests, request, tight_server

from support.batches import Batch, sampled_lines
from support.jobs import (
    ENDLESS,
    SHORT,
    SMALL,
    TIMEOUT,
    WATCHED,
    TwoHosts,
    begin_decoding,
    errors,
    only_error,
    write_small_model,
)
from support.program import Server, run, wait_until

HOST = socket.gethostname()


@pytest.fixture(scope="module")
def server(stories):
    with tight_server(stories, "-dp", 3) as started:
        yield started


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("model"))


def by_replica(client, figure):
    return [it[figure] for it in client.call("status")["by_replica"]]


def test_a_crowd_gets_the_answers_of_one_rank(stories, server):
    bodies = [request([1, 10 + i], 70, temperature=1, seed=i, n=1 + i % 4) for i in range(12)]
    bodies += random_requests(30)
    with tight_server(stories) as single:
        client = single.client()
        expected = [client.call("completion", body)["choices"] for body in bodies]

    client = server.client()
    ids = [client.send("completion", body) for body in bodies]
    left = client.send("completion", request([1, 99], 120, stream=True, n=6))
    client.next_reply(left)
    client.send("cancel", id=left)
    assert client.result(left, "error")["error"]["code"] == "cancelled"
    assert [client.result(id)["choices"] for id in ids] == expected

    status = idle_status(client)
    assert (status["replicas"], status["slots"], status["blocks_total"]) == (3, 96, 72)
    assert all(it["preemptions"] > 0 for it in status["by_replica"])
    shares = [it["sampled_tokens"] for it in status["by_replica"]]
    assert sum(shares) == status["sampled_tokens"]
    with urllib.request.urlopen(f"{server.url}/metrics") as response:
        found = re.findall(
            r'generation_tokens_total{engine="(\d)",.*} (\d+)', response.read().decode()
        )
    assert found == [(str(engine), str(share)) for engine, share in enumerate(shares)]
    table = run("status", "--endpoint-file", server.endpoint_file).stdout
    assert re.search(rf"^sampled_tokens +{sum(shares)}  \({shares[0]}, ", table, re.M), table


def test_a_conversation_returns_to_its_cache(server):
    client, rng = server.client(), random.Random(3)
    # Four of them, so that to take turns would send each to another replica.
    prompts = [random_ids(rng, 40) for _ in range(4)]
    for cached in 0, 32, 48:
        for prompt in prompts:
            usage = client.call("completion", request(prompt, 1))["usage"]
            assert usage["prompt_tokens_details"]["cached_tokens"] == cached
            prompt += random_ids(rng, 16)


def test_a_second_key_gets_its_turn_and_a_drain_waits_for_all(small):
    with Server(small, *SMALL, "-dp", 2, "--api-key", "a", "b") as server:
        greedy, modest = server.client(key="a"), server.client(key="b")
        flood = greedy.send("completion", {**ENDLESS, "stream": False, "n": 40})
        wait_until(lambda: by_replica(modest, "running") == [4, 4], "every slot to be taken")
        assert by_replica(modest, "waiting") == [16, 16]
        modest.call("completion", SHORT)
        greedy.send("cancel", id=flood)
        idle_status(modest)

        last = modest.send("completion", {**ENDLESS, "max_tokens": 1000, "n": 2})
        modest.next_reply(last)
        server.process.send_signal(signal.SIGUSR1)
        assert modest.result(last)["usage"]["completion_tokens"] == 2000
        assert server.wait(20) == 0 and not errors(server.stderr)


def test_no_replica_waits_for_the_step_of_rank_0(small):
    """Rank 0 sleeps for good in its first step, with MPI unpolled by its main thread."""
    with Server(small, *SMALL, "-dp", 2, env={"LOCKSTEP_TEST_FAULT": "stall:0:step:0"}) as server:
        client = server.client()
        client.send("completion", SHORT)
        server.await_log("test fault:")
        assert client.call("completion", SHORT)["usage"]["completion_tokens"] == 8
        assert by_replica(client, "steps") == [0, 8]
        os.kill(server.info["ranks"][0]["pid"], signal.SIGKILL)
        server.wait(20)


def inject(model, kind, rank, streams):
    fault = {"LOCKSTEP_TEST_FAULT": f"{kind}:{rank}:step:60"}
    with Server(model, *SMALL, *WATCHED, "-dp", 2, "-tp", 2, env=fault) as server:
        client = server.client()
        client.call("completion", {**SHORT, "max_tokens": 1})  # So the next goes to replica 1.
        ids = [client.send("completion", {**ENDLESS, "stream": False}) for _ in range(streams)]
        server.await_log("test fault:")
        assert server.wait(TIMEOUT + 5) == 70
        report = only_error(server.stderr)
        assert re.match(rf"rank {rank} on {HOST} \[replica {rank // 2}, .* stuck in step", report)
        assert all(client.result(id, "error")["error"]["message"] == report for id in ids)


def test_the_stuck_rank_is_named_while_others_idle_or_run(small):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda it: inject(small, *it), [("collective", 3, 1), ("stall", 2, 2)]))


@pytest.mark.campaign
@pytest.mark.parametrize("kind", ["stall", "collective", "kernel"])
@pytest.mark.parametrize("rank", range(4))
def test_every_stuck_rank_is_named(small, kind, rank):
    inject(small, kind, rank, 2)


def test_tensor_groups_keep_to_a_host_and_a_lost_plan_is_named(small, tmp_path):
    options = (*SMALL, *WATCHED, "-dp", 2, "-tp", 2, "--bind", f"ipc://{tmp_path}/socket")
    with TwoHosts(tmp_path) as hosts:
        by_turns = [*hosts.mpirun(2, 2), "--map-by", "node", *hosts.OWN_PORTS]
        with Server(small, *options, prefix=by_turns) as server:
            places = [(it["host"], it["replica"], it["tensor_rank"]) for it in server.info["ranks"]]
            assert places == [("hosta", 0, 0), ("hostb", 1, 0), ("hosta", 0, 1), ("hostb", 1, 1)]
            assert re.search(r"rank 3: hostb, .* replica 1, tensor rank 1, CPU", server.stderr)
            assert "spans hosts" not in server.stderr

            client = server.client()
            for _ in range(2):
                begin_decoding(client)
            hosts.cut_mpi()
            assert server.wait(2 * TIMEOUT + 10) == 70
            lost = r"plans for rank 1 on hostb|results for rank 0 on hosta"
            assert re.search(rf"({lost}) have not arrived", only_error(server.stderr))


def test_a_batch_resumes_on_replicas_with_the_same_answers(stories, tmp_path):
    answers = []
    for name, runs in ("single", [(60, 1)]), ("mixed", [(10, 1), (60, 3)]):
        (tmp_path / name).mkdir()
        batch = Batch(stories, tmp_path / name)
        for lines, replicas in runs:
            batch.write(sampled_lines(lines))
            batch("--seed", 5, "-dp", replicas)
        answers.append(batch.answers())
    assert answers[0] == answers[1] and len(answers[0]) == 60


def test_bench_and_doctor_know_replicas(small):
    model = ("--model", small, "--load-format", "dummy", "--device", "cpu", "-dp", 2)
    load = ("--num-prompts", 9, "--input-len", 8, "--output-len", 5, "--json")
    line = json.loads(run("bench", "throughput", *model, *load).stdout)
    assert (line["replicas"], line["ranks"], line["output_tokens"]) == (2, 2, 45)
    assert "use bench throughput" in run("bench", "step", *model, expect=2).stderr

    report = json.loads(run("doctor", "--json", "--device", "cpu", "-dp", 2).stdout)
    found = {it["check"]: it["detail"] for it in report["job"]}
    assert "replica 1" in found["rank 1"] and "broadcast" in found and "all-reduce" not in found


@pytest.mark.parametrize(("transport", "replicas"), [("zmq", 3), ("http", 1)])
def test_bench_coordinator_counts_every_token(small, transport, replicas):
    load = ("--max-num-seqs", 40, "--num-prompts", 50, "--input-len", 20, "--output-len", 10)
    command = ("bench", "coordinator", small, *load, "--transport", transport, "-dp", replicas)
    line = json.loads(run(*command, "--json").stdout)
    assert line["rows"] == pytest.approx(40) and line["streamed"]["tokens"] == 500
    assert transport == "http" or line["whole"]["tokens"] == 500
