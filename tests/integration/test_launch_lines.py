"""Launch lines of vLLM's and Aphrodite's users, with nothing added. Each runs in a network
namespace of its own, with its hub, since its ports are fixed and one listens at every address."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from support.formats import FORMATS
from support.hub import Hub
from support.jobs import require
from support.models import Recipe, write_model
from support.program import Job, wait_until
from support.web import Web

CLONE_NEWNET = 0x40000000
TEMPLATE = b"{% for message in messages %}[{{ message.content }}]{% endfor %}"
SIZES = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_hidden_layers": 1,
    "max_position_embeddings": 32768,
}


@dataclass(frozen=True)
class Line:
    words: str
    recipe: Recipe
    format: str
    ranks: int
    context: int
    port: int = 8000
    branch: str = "main"
    name: str = Hub.repository


LINES = {
    "gptq": Line(
        "--host 0.0.0.0 --port 7860 --download-dir DIR --model ID --dtype float16 "
        "--max-model-len 29000 --tensor-parallel-size 2 --gpu-memory-utilization 0.97 "
        "--quantization gptq --enforce-eager true --trust-remote-code",
        Recipe("Mixtral", {**SIZES, "num_local_experts": 2}, dtype="float16"),
        "gptq-4",
        ranks=2,
        context=29000,
        port=7860,
    ),
    "exl2": Line(
        "--tensor-parallel-size 2 --model ID --revision 3.0bpw --tokenizer-revision 3.0bpw "
        "--quantization exl2 --max-model-len 4096 --kv-cache-dtype fp8 --max-log-len 1000",
        Recipe("Llama", SIZES, dtype="float16"),
        "exl2",
        ranks=2,
        context=4096,
        branch="3.0bpw",
    ),
    "awq": Line(
        "--model ID --quantization awq -tp 4 --kv-cache-dtype fp8_e5m2 "
        "--gpu-memory-utilization 1.0 --served-model-name NAME",
        Recipe("Llama", SIZES, dtype="float16"),
        "awq",
        ranks=4,
        context=32768,
        name="NAME",
    ),
}


def isolated(function):
    """Calls it on a thread whose sockets, threads and processes have a network of their own."""

    def enter_and_call():
        assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        function()

    require("unshare", "--net", "ip", "link", "set", "lo", "up")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(enter_and_call).result()


def is_healthy(job, web):
    assert job.process.poll() is None, job.stderr
    try:
        return web("/health").status == 200
    except ConnectionError:
        return False


@pytest.mark.no_sanitizer
@pytest.mark.parametrize("kind", LINES)
def test_it_starts_a_server_that_answers(kind, tmp_path):
    line = LINES[kind]
    model = FORMATS[line.format].write(write_model(tmp_path / "plain", line.recipe), tmp_path).model
    files = {path.name: path.read_bytes() for path in model.iterdir()}
    places = {"ID": Hub.repository, "DIR": tmp_path / "downloads"}
    words = [places.get(word, word) for word in line.words.split()]
    unset = [name for name in os.environ if name.startswith("HF_") or "proxy" in name.lower()]

    def launch():
        with Hub() as hub:
            hub.publish({"README.md": b"The weights are on the branches."})
            hub.publish({**files, "chat_template.jinja": TEMPLATE}, line.branch)
            env = {**dict.fromkeys(unset), "HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "home"}
            env["CUDA_VISIBLE_DEVICES"] = ""  # A host may have fewer cards than a line has ranks.
            with Job("serve", *words, env=env) as job:
                use(job)

    def use(job):
        # Only a server that listens at every address is found at this one.
        web = Web(f"http://127.0.0.{2 if '0.0.0.0' in words else 1}:{line.port}")
        wait_until(lambda: is_healthy(job, web), "the server", 120)
        [listed] = web.ok("/v1/models")["data"]
        assert (listed["id"], listed["max_model_len"]) == (line.name, line.context)
        settings = {"model": line.name, "max_tokens": 5, "ignore_eos": True}
        reply = web.ok("/v1/completions", {"prompt": "Once", **settings})
        assert (reply["model"], reply["usage"]["total_tokens"]) == (line.name, 4 + 5)
        messages = [{"role": "user", "content": "Hello"}]
        reply = web.ok("/v1/chat/completions", {"messages": messages, **settings})
        assert reply["usage"]["total_tokens"] == len("[Hello]") + 5

        assert len(job.processes()) == 2 + line.ranks  # With mpirun and what started it.
        assert ("prompt: Once" in job.stderr) == ("--max-log-len" in words)
        cache = places["DIR"] if "DIR" in line.words else tmp_path / "home"
        assert list(cache.rglob("model.safetensors"))
        job.process.terminate()
        assert job.wait(20) == 0

    isolated(launch)
