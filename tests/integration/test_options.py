"""Options whose effect takes a whole job to see. tests/unit/cli has their parsing."""

import json
import re

import pytest

from support.hub import Hub
from support.jobs import SHORT, SMALL, begin_decoding, generate, only_error, write_small_model
from support.program import PROGRAM, Server, run, wait_until


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("model"))


def test_a_file_starts_the_ranks_and_a_note_is_logged_once(model, tmp_path):
    (tmp_path / "job.yaml").write_text("tensor_parallel_size: 2\nworker-use-ray: true\n")
    done = run(*generate(model, "--config", tmp_path / "job.yaml"))
    assert "rank 0 on" in done.stderr
    assert done.stderr.count("--worker-use-ray changes nothing here: MPI starts the ranks") == 1


def test_ranks_that_find_different_files_are_refused(model, tmp_path):
    for seed in "12":
        (tmp_path / seed).mkdir()
        (tmp_path / seed / "job.yaml").write_text(f"seed: {seed}\n")
    words = generate(model, "--config", "job.yaml")
    second = [":", "-np", 1, "-wdir", tmp_path / "2", PROGRAM, *words]
    hasty = {"OMPI_MCA_odls_base_sigkill_timeout": 0}
    done = run(*words, *second, ranks=1, cwd=tmp_path / "1", env=hasty, expect=2)
    assert "--config file" in only_error(done.stderr)


def test_rope_options_equal_the_same_fields_in_the_config(model, tmp_path):
    scaling = {"type": "linear", "factor": 4.0}
    changed = write_small_model(tmp_path)
    config = json.loads((model / "config.json").read_text())
    config |= {"rope_scaling": scaling, "rope_theta": 50.0}
    (changed / "config.json").write_text(json.dumps(config))

    def answer(folder, *words):
        return run(*generate(folder, "--max-model-len", 256, *words, tokens=40)).stdout

    both = answer(model, "--rope-scaling", json.dumps(scaling), "--rope-theta", 50)
    assert both == answer(changed)
    assert both != answer(model, "--rope-theta", 50)
    assert both != answer(model, "--rope-scaling", json.dumps(scaling))
    log = run(*generate(model, "--rope-scaling.type", "yran"), expect=2).stderr
    assert "--rope-scaling applied" in only_error(log)


def test_the_token_opens_a_gated_model(model, tmp_path):
    with Hub() as hub:
        hub.gate = "hf_secret"
        hub.publish({"config.json": (model / "config.json").read_bytes()})
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path, "HF_HUB_CACHE": None, "HF_TOKEN": "old"}
        plan = ["plan", hub.repository, "--gpu-memory", "24G"]
        assert "gated" in run(*plan, env=env, expect=2).stderr
        assert "It fits" in run(*plan, "--hf-token", "hf_secret", env=env).stdout


def test_requests_are_logged_and_outlast_a_sigterm(model):
    with Server(model, *SMALL, "--max-log-len", 5, "--shutdown-timeout", 60) as server:
        client = server.client()
        client.call("completion", {**SHORT, "prompt": "é\n😀 and more", "cache_salt": "secret"})
        client.call("completion", {"prompt": [10, 20, 30], "max_tokens": 1})
        assert re.findall(r"request: (.*)", server.stderr) == [
            "completion max_tokens=8 temperature=0 ignore_eos=true cache_salt=...; "
            "prompt: é\\x0a😀 a...",
            "completion max_tokens=1; prompt: [10,2...",
        ]

        endless = begin_decoding(client)
        server.process.terminate()
        wait_until(lambda: not server.endpoint_file.exists(), "the drain")
        assert client.call("status")["requests_open"] == 1
        client.send("cancel", id=endless)
        assert client.result(endless, "error")["error"]["code"] == "cancelled"
        assert server.wait(10) == 0


def test_help_finds_options_by_a_word():
    text = " ".join(run("serve", "--help=offload").stdout.split())
    assert "--cpu-offload-gb Refused unless it is 0: weights never" in text
    assert "--offload-backend Changes nothing" in text and "--model" not in text


def test_fp8_activations_are_refused_without_a_card_for_them(model):
    done = run(*generate(model, "--quantization", "fp8", "--fp8-activations"), expect=2)
    assert "--fp8-activations needs the tuned kernels of an H100" in only_error(done.stderr)
