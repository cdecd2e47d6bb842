"""Pipeline stages, alone and with tensor ranks and replicas, give what one rank gives."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_batching import idle_status, random_requests, request, tight_server

from support.jobs import (
    NAN_TOKEN,
    SHORT,
    SMALL,
    TIMEOUT,
    WATCHED,
    TwoHosts,
    errors,
    generate,
    only_error,
    write_small_model,
)
from support.program import Job, Server, run, wait_until

HOST = socket.gethostname()
PATTERN = r"( [a-z]{1,7}){5}\."

# The first start with a block each and want four, which the pool cannot give them.
BODIES = [request([1, 10 + number], 50, temperature=1, seed=number) for number in range(16)]
BODIES += random_requests(24)
for number in range(0, len(BODIES), 4):
    BODIES[number] |= {"prompt_logprobs": 1, "logprobs": 1}
    BODIES[number + 2] |= {"guided_regex": PATTERN, "ignore_eos": False, "stop_token_ids": []}


@pytest.fixture(scope="module")
def alone(stories):
    with tight_server(stories) as server:
        client = server.client()
        return [client.call("completion", body)["choices"] for body in BODIES]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("model"))


def scores(choice):
    listed = [entry for entry in choice.get("prompt_logprobs") or [] if entry]
    prompt = [max(it["logprob"] for it in entry.values()) for entry in listed]
    return prompt + (choice["logprobs"] or {}).get("token_logprobs", [])


def crowd(client, alone):
    """Sends all the bodies at once, among streams that are cancelled, and returns the choices."""
    ids, left = [], []
    for number, body in enumerate(BODIES):
        ids.append(client.send("completion", body))
        if number % 4 == 1:
            left.append(client.send("completion", request([1, 99], 120, stream=True)))
    for id in left[::2]:
        client.send("cancel", id=id)
    for id in left[1::2]:
        assert client.next_reply(id)["event"] == "chunk"
        client.send("cancel", id=id)
    got = [client.result(id)["choices"] for id in ids]
    for id in left:
        assert client.result(id, "error")["error"]["code"] == "cancelled"

    for (ours,), (theirs,) in zip(got, alone, strict=True):
        assert ours["token_ids"] == theirs["token_ids"]
        assert scores(ours) == pytest.approx(scores(theirs), abs=1e-4)
    status = idle_status(client)
    assert status["preemptions"] > 0
    assert status["cached_tokens"] > 0
    return got


def test_four_uneven_stages_change_no_bit(stories, alone):
    options = ("-pp", 4, "--pipeline-layers", "1,1,2,1", "--pp-microbatch-min-tokens", 5)
    with tight_server(stories, *options, "--swap-space", 0.001, ranks=4) as server:
        client = server.client()
        assert crowd(client, alone) == alone
        assert client.call("status")["blocks_swapped_in"] > 0
        assert "stage 2, tensor rank 0: layers 2 to 3" in server.stderr


@pytest.mark.parametrize("drafter", ["[ngram]", "itself"])
def test_speculation_in_stages(stories, alone, drafter):
    drafts = ("--speculative-model", stories if drafter == "itself" else drafter)
    with tight_server(stories, "-pp", 3, *drafts, "--no-speculative-adaptive", ranks=3) as server:
        client = server.client()
        assert crowd(client, alone) == alone
        assert client.call("status")["accepted_tokens"] > 0


def test_three_tensor_ranks_in_two_stages_sized_by_memory(stories, alone):
    options = ("-pp", 2, "--shard-memory", "2G,2G,2G,2G,1G,1G")
    with tight_server(stories, *options, ranks=6) as server:
        crowd(server.client(), alone)
        shards = re.findall(r"layers (\d) to (\d), with (\d) of 8 heads", server.stderr)
    assert ["".join(it) for it in shards] == ["024", "022", "022", "344", "342", "342"]


def test_two_by_two_by_two_on_two_hosts(stories, alone, tmp_path):
    """Host b has six ranks, so one replica's stages talk over the cable."""
    endpoint = f"ipc://{tmp_path}/socket"
    options = ("-dp", 2, "-pp", 2, "-tp", 2, "--bind", endpoint)
    with (
        TwoHosts(tmp_path) as hosts,
        tight_server(stories, *options, blocks=12, prefix=hosts.mpirun(2, 6)) as server,
    ):
        client = server.client()
        crowd(client, alone)
        assert all(it["sampled_tokens"] > 0 for it in client.call("status")["by_replica"])
        assert [rank["host"] for rank in server.info["ranks"]] == ["hosta"] * 2 + ["hostb"] * 6


def test_nan_is_reported_by_the_last_stage(small):
    with Server(small, *SMALL, *WATCHED, "-pp", 3) as server:
        client = server.client()
        good = client.call("completion", SHORT)
        client.result(client.send("completion", {**SHORT, "prompt": [5, NAN_TOKEN]}), "error")
        assert client.call("completion", SHORT)["choices"] == good["choices"]
        log = server.await_log("NaN logits")
        # The coordinator's error comes from another process, and may be forwarded first.
        finding = next(line for line in errors(log) if "NaN logits" in line)
        assert re.match(rf"rank 2 on {HOST} \[.* NaN logits", finding)


def inject(model, fault, stages, ranks):
    command = generate(model, *WATCHED, "-pp", stages, tokens=40)
    with Job(*command, ranks=ranks, env={"LOCKSTEP_TEST_FAULT": fault}) as job:
        wait_until(lambda: "test fault:" in job.stderr or errors(job.stderr), fault)
        assert job.wait(TIMEOUT + 5) == 70
        rank = int(fault.split(":")[1])
        stage = rank * stages // ranks
        pattern = rf"rank {rank} on {HOST} \[stage {stage}.* has been stuck in step"
        assert re.match(pattern, only_error(job.stderr)), job.stderr


def test_the_stuck_rank_is_named(small):
    faults = [("stall:0:step:20", 2, 2), ("stall:1:step:20", 3, 3), ("collective:3:step:9", 2, 4)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda fault: inject(small, *fault), faults))


@pytest.mark.campaign
def test_every_stuck_rank_is_named(small):
    faults = [
        (f"{kind}:{rank}:step:{chances}", 3, 6)
        for kind, chances in (("stall", 11), ("collective", 14), ("kernel", 3))
        for rank in range(6)
    ]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda fault: inject(small, *fault), faults))


def test_bench_and_doctor_know_stages(small):
    bench = ("bench", "step", "--model", small, "--device", "cpu", "--batch", 5, "--length", 24)
    line = json.loads(
        run(*bench, "--load-format", "dummy", "--phase", "decode", "-pp", 2, "--json").stdout
    )
    assert line["steps"] >= 32
    report = run("doctor", "--device", "cpu", "-pp", 2, ranks=2, expect=None).stdout
    assert re.search(r"stage to stage +MPI: 8 KiB in", report)
    assert "all-reduce  " not in report
