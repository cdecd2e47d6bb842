"""The scripts in slurm/, on a real Slurm of two nodes."""

import json
import re
import stat
import sys

import pytest

from support.batches import LEAN, Batch, answers_in, sampled_lines
from support.cluster import Cluster
from support.jobs import SMALL, generate
from support.program import PROGRAM, ROOT, run

pytestmark = pytest.mark.no_sanitizer

ONE_NODE = ("--gpus-per-node=0", "--cpus-per-task=1", "--nodes=1", "--ntasks-per-node=1")
TWO_NODES = (*ONE_NODE, "--nodes=2")
WARNING = ("--batch", "--signal=USR1")  # What the scripts ask for before their time limit.
DONE = ("COMPLETED", 0)
POST = """
import http.client, sys
url, key, body = sys.argv[1:]
server = http.client.HTTPConnection(url.removeprefix("http://"))
server.request("POST", "/v1/completions", body, {"Authorization": f"Bearer {key}"})
print(server.getresponse().read().decode())
"""
# More ranks than cores spend their time spinning.
EACH = [1, pytest.param(2, marks=pytest.mark.campaign)]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def folder(cluster, tmp_path):
    (tmp_path / "my job").mkdir()
    yield tmp_path / "my job"
    cluster.run("scancel", "--partition=usual")  # What a test that failed has left.


@pytest.fixture
def batch(stories, folder):
    batch = Batch(stories, folder)
    batch.write(sampled_lines(120, 2))
    return batch


def wrapped(folder, script):
    """The variable that has a line of shell run before each rank."""
    wrapper = folder / "wrapper"
    wrapper.write_text(f'#!/bin/bash\n{script}\nexec "{PROGRAM}" "$@"\n')
    wrapper.chmod(0o755)
    return {"LOCKSTEP": wrapper}


def dawdling(folder, condition="true"):
    """A batch under this variable takes minutes, and sleeps through them."""
    slow = 'export LOCKSTEP_TEST_FAULT=slow:0:step:30; set -- "$@" --max-num-seqs 1'
    return wrapped(folder, f"[[ $1 == batch ]] && {condition} && {{ {slow}; }}")


def submit(cluster, batch, flags=TWO_NODES, *options, script="batch", env=None):
    files = (batch.model, batch.input.name, batch.output.name)
    return cluster.submit(batch.input.parent, flags, script, *files, *LEAN, *options, env=env)


def await_results(job, output, restarts):
    """Returns once the run after so many restarts has written some."""
    job.until(lambda: job.log.count("KV cache") > restarts, f"restart {restarts}")
    size = output.stat().st_size
    job.until(lambda: output.stat().st_size > size, "a result")
    assert job["Restarts"] == str(restarts)


def test_each_script_asks_for_what_a_cluster_can_give_and_explains_itself(cluster, folder):
    scripts = sorted(script.stem for script in (ROOT / "slurm").glob("*.sbatch"))
    assert scripts == ["acceptance", "array", "batch", "multinode", "serve"]
    for script in scripts:
        cluster.submit(folder, ["--test-only"], script)
        log = run(program=ROOT / "slurm" / f"{script}.sbatch", expect=2).stderr
        assert f"{script}.sbatch: usage: sbatch" in log


def test_batch_that_is_signalled_requeued_preempted_and_cancelled_ends_complete(cluster, batch):
    job = submit(cluster, batch, env=dawdling(batch.input.parent))
    await_results(job, batch.output, 0)
    job.signal(*WARNING)
    await_results(job, batch.output, 1)
    assert "batch stopped" in job.log and "rank 1: n2" in job.log
    urgent = ("--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null")
    cluster.run("sbatch", *urgent, "--wrap=true")
    await_results(job, batch.output, 2)
    job.signal()
    assert job.wait()[0] == "CANCELLED" and job["Restarts"] == "2"
    kept = batch.output.read_text()
    assert 3 <= len(batch.records()) < 120

    job = submit(cluster, batch)
    assert job.wait() == DONE and "120 succeeded, 0 failed, 0 left" in job.log
    assert batch.output.read_text().startswith(kept) and batch.answers() == batch.unbroken()


@pytest.mark.parametrize(
    ("launcher", "blow"),
    [
        ("mpirun", "scancel --batch --signal=USR1 {}"),
        *(
            pytest.param(launcher, blow, marks=pytest.mark.campaign)
            for launcher in (None, "mpirun")
            for blow in ("kill -KILL $(<n2.pid)", "scontrol requeue {}")
        ),
    ],
)
def test_batch_comes_back_from_a_blow(cluster, batch, launcher, blow):
    folder = batch.input.parent
    env = dawdling(folder, '[[ -z $SLURM_RESTART_COUNT ]] && echo $$ >"$(hostname).pid"')
    job = submit(cluster, batch, env={**env, "LOCKSTEP_LAUNCHER": launcher})
    await_results(job, batch.output, 0)
    cluster.run("bash", "-c", blow.format(job.id), folder=folder)
    assert job.wait() == DONE and job["Restarts"] == "1" and "resuming out.jsonl" in job.log
    assert batch.answers() == batch.unbroken()


def test_batch_that_cannot_get_on_is_not_requeued_for_ever(cluster, batch):
    refused = submit(cluster, batch, TWO_NODES, "--max-model-len", "1M")
    # As srun does now and then, this launcher starts nothing and reports success.
    files = (batch.model, batch.input, "other.jsonl")
    env = {"LOCKSTEP_LAUNCHER": "true"}
    idle = cluster.submit(batch.input.parent, ONE_NODE, "batch", *files, env=env)
    assert refused.wait() == ("FAILED", 2) and refused["Restarts"] == "0"
    assert idle.wait() == ("FAILED", 75) and idle["Restarts"] == "2" and "giving up" in idle.log


def test_job_with_gpus_never_falls_back_to_the_cpu(cluster, batch):
    files = (batch.model, batch.input, batch.output)
    job = cluster.submit(batch.input.parent, ["--gpus-per-node=2"], "batch", *files)
    assert job.wait() == ("FAILED", 2) and "--device cuda" in job.log and batch.size() == 0
    assert "--ntasks-per-node=2" in job.log


def test_array_requeues_one_task_and_the_last_merges(cluster, batch):
    """The last task has the id of the whole array, and is the one that is requeued."""
    folder = batch.input.parent
    slow = '[[ $SLURM_ARRAY_TASK_ID == 1 || "$SLURM_ARRAY_TASK_ID,$SLURM_RESTART_COUNT" == 2, ]]'

    def array(tasks, env):
        return submit(cluster, batch, (*ONE_NODE, tasks), "--seed", 5, script="array", env=env)

    job = array("--array=0-2", dawdling(folder, slow))
    assert job.task(0).wait() == DONE
    await_results(job.task(2), folder / "out.jsonl.parts" / "2.jsonl", 0)
    job.task(2).signal(*WARNING)
    assert job.task(2).wait() == DONE and "finish these shards: 1/3" in job.task(2).log
    assert [job.task(index)["Restarts"] for index in range(3)] == ["0", "0", "1"]
    job.signal()
    assert job.task(1).wait()[0] == "CANCELLED" and not batch.output.exists()

    miscounted = array("--array=1", {}).task(1)
    assert miscounted.wait() == ("FAILED", 2) and "LOCKSTEP_SHARDS" in miscounted.log
    assert array("--array=1", {"LOCKSTEP_SHARDS": 3}).task(1).wait() == DONE
    assert list(batch.answers()) == [f"r{n}" for n in range(120)]
    assert batch.answers() == answers_in(batch("--seed", 5, "-o", "-").stdout)


@pytest.fixture(scope="module")
def answer(stories):
    return run(*generate(stories)).stdout.strip()


def test_server_is_found_from_another_node_and_drains(cluster, stories, answer, folder):
    endpoint, key = folder / "server.json", folder / "server.json.key"
    job = cluster.submit(folder, TWO_NODES, "serve", stories, endpoint.name, *SMALL)
    job.until(endpoint.exists, "its endpoint file")
    info = json.loads(endpoint.read_text())
    assert [rank["host"] for rank in info["ranks"]] == ["n1", "n2"]
    assert stat.S_IMODE(key.stat().st_mode) == 0o600

    ask = ("submit", "--endpoint-file", endpoint, "--prompt", "Once", "--temperature", 0)
    ask += ("--max-tokens", 8)
    reply = run(*ask, "--api-key-file", key, prefix=cluster.prefix(folder)).stdout
    assert json.loads(reply)["body"]["choices"][0]["text"].strip() == answer
    assert "key" in run(*ask, prefix=cluster.prefix(folder), expect=2).stderr
    body = json.dumps({"prompt": "Once", "temperature": 0, "max_tokens": 8})
    post = (sys.executable, "-c", POST, info["http"], key.read_text().strip(), body)
    assert json.loads(cluster.run(*post))["choices"][0]["text"].strip() == answer
    job.signal(*WARNING)
    assert job.wait() == DONE and not endpoint.exists()
    assert key.read_text().strip() not in job.log


@pytest.mark.parametrize("launcher", [None, pytest.param("mpirun", marks=pytest.mark.campaign)])
@pytest.mark.parametrize("each", EACH)
def test_multinode_answers_as_one_rank(cluster, stories, answer, folder, launcher, each):
    files = ("--output=answer.txt", "--error=lockstep-multinode-%j.log")
    flags = (*TWO_NODES, f"--ntasks-per-node={each}", *files)
    env = {"LOCKSTEP_LAUNCHER": launcher}
    job = cluster.submit(folder, flags, "multinode", *generate(stories, "-dp", each), env=env)
    assert job.wait() == DONE and (folder / "answer.txt").read_text().strip() == answer
    assert f"rank {2 * each - 1}: n2" in job.log and "all-reduce" in job.log
    assert each == 1 or re.search(r"ok +rank 3 +n2, .* replica 1, tensor rank 1", job.log)


def accept(cluster, stories, folder, flags, env):
    env = {"LOCKSTEP_CASES": "decode:2:8 prefill:1:16", "LOCKSTEP_LOAD": "4:8:8", **env}
    options = ("--num-gpu-blocks-override", 128, "--threads", 1)
    job = cluster.submit(folder, flags, "acceptance", stories, "report", *options, env=env)
    return job.wait(), (folder / "report" / "report.txt").read_text()


@pytest.mark.parametrize("each", EACH)
def test_acceptance_checks_and_times_each_rank_count(cluster, stories, folder, each):
    flags, counts = (*TWO_NODES, f"--ntasks-per-node={each}"), ["1", "2", "4"][: each + 1]
    outcome, report = accept(cluster, stories, folder, flags, {})
    assert outcome == DONE and report.endswith("\nACCEPTED\n")
    assert re.findall(r"ranks=(\d): pass: 128 of 128 tokens", report) == counts
    assert f"answers, replicas={counts[-1]}: pass: 128 of 128 tokens" in report
    assert re.search(rf"throughput, replicas={counts[-1]}: pass: \d+ output tokens/s", report)
    rows = [row.split() for row in report.splitlines() if row.startswith("prefill")]
    one, two = (
        json.loads((folder / "report" / f"speed-{n}.jsonl").read_text().splitlines()[1])
        for n in (1, 2)
    )
    assert [row[:4] for row in rows] == [["prefill", "1", "16", ranks] for ranks in counts]
    assert float(rows[1][6]) == pytest.approx(one["ms"] / two["ms"], abs=0.011, rel=0.01)


def test_acceptance_fails_on_wrong_answers(cluster, stories, folder):
    spoil = '[[ $* == batch*answers-1* ]] && set -- "$@" --rope-theta 5000'
    env = {**wrapped(folder, spoil), "LOCKSTEP_LAUNCHER": "mpirun", "LOCKSTEP_RANKS": 1}
    outcome, report = accept(cluster, stories, folder, ONE_NODE, env)
    assert outcome == ("FAILED", 1) and "NOT ACCEPTED: 1 of" in report
    assert re.search(r"answers, ranks=1: FAIL: \d+ of 128 tokens", report)


@pytest.mark.campaign
@pytest.mark.parametrize("launcher", [None, "mpirun"], ids=["srun", "mpirun"])
def test_real_time_limit_requeues_the_batch(cluster, batch, launcher):
    """Slurm looks at time limits twice a minute, and the warning is due at its first look."""
    batch.write(sampled_lines(1000, 2))
    env = dawdling(batch.input.parent, "[[ -z $SLURM_RESTART_COUNT ]]")
    job = submit(
        cluster, batch, (*TWO_NODES, "--time=2"), env={**env, "LOCKSTEP_LAUNCHER": launcher}
    )
    assert job.wait() == DONE and job["Restarts"] == "1" and "batch stopped" in job.log
    assert len(batch.records()) == 1000
