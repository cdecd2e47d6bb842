"""A small model, two hosts, and the reading of reports, for tests of launching and of faults."""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from support.models import TOKENS, write_tokenizer
from support.program import wait_until

TIMEOUT = 2
WATCHED = ("--watchdog-timeout", TIMEOUT)
SMALL = ("--device", "cpu", "--max-num-seqs", 4, "--num-gpu-blocks-override", 4096)
SHORT = {"prompt": "Once", "max_tokens": 8, "temperature": 0, "ignore_eos": True}
ENDLESS = {**SHORT, "max_tokens": 60000, "stream": True}
NAN_TOKEN = TOKENS - 1


def write_small_model(folder, seed=0):
    """A random Llama that needs no torch. NAN_TOKEN's embedding is NaN."""
    hidden, inner, layers = 32, 48, 3
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "vocab_size": TOKENS,
        "max_position_embeddings": 65536,
        "tie_word_embeddings": False,
    }
    layer = {
        **{f"self_attn.{name}_proj": (hidden, hidden) for name in "qkvo"},
        **{f"mlp.{name}_proj": (inner, hidden) for name in ("gate", "up")},
        "mlp.down_proj": (hidden, inner),
        **{f"{name}_layernorm": (hidden,) for name in ("input", "post_attention")},
    }
    shapes = {
        **{f"model.layers.{i}.{name}": size for i in range(layers) for name, size in layer.items()},
        **dict.fromkeys(("model.embed_tokens", "lm_head"), (TOKENS, hidden)),
        "model.norm": (hidden,),
    }
    random = np.random.default_rng(seed)
    tensors = {f"{name}.weight": random.standard_normal(size, "f") for name, size in shapes.items()}
    tensors["model.embed_tokens.weight"][NAN_TOKEN] = np.nan
    # Its logit is 0, among others that spread widely, so it is never chosen.
    tensors["lm_head.weight"][NAN_TOKEN] = 0
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    return folder


def generate(model, *more, tokens=8):
    """The arguments of a short greedy answer."""
    settings = ("--prompt", "Once", "--temperature", 0, "--max-tokens", tokens, "--ignore-eos")
    return ("generate", "--model", model, *SMALL, *settings, *more)


def errors(log):
    """The messages of the log's errors, without the rows of their tables."""
    return re.findall(r"lockstep(?: \[.*?\])?: error: ([^ >].*)", log)


def only_error(log):
    found = errors(log)
    assert len(found) == 1, log
    return found[0]


def begin_decoding(client):
    """Returns the id of a request that is under way, and will be for minutes."""
    request = client.send("completion", ENDLESS)
    assert client.next_reply(request)["event"] == "chunk"
    return request


def await_no_process(job, seconds=5):
    wait_until(lambda: not job.processes(), "the job's processes to go", seconds)


def require(*command):
    """Skips the test unless this command, which needs a privilege, works here."""
    try:
        subprocess.run(command, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"`{' '.join(command)}` is not possible here")


class TwoHosts:
    """Two new network namespaces joined by a cable, as a context manager.

    `mpirun(a, b)` is the prefix that starts so many ranks on "hosta" and "hostb". The second has
    none of the first one's environment, and runs the shell command `setup` in a mount namespace.
    """

    OWN_PORTS = ("--mca", "btl_tcp_port_min_v4", 20000, "--mca", "btl_tcp_port_range_v4", 100)

    def __init__(self, folder):
        require("unshare", "--net", "--uts", "--mount", "ip", "link", "add", "type", "veth")
        self._folder = folder
        self._holders = []
        self._networks = set()

    def __enter__(self):
        for name in ("hosta", "hostb"):
            script = f"hostname {name}; ip link set lo up; echo; exec cat"
            holder = subprocess.Popen(
                ["unshare", "--net", "--uts", "sh", "-c", script],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            self._holders.append(holder)
            holder.stdout.readline()
            self._networks.add(os.readlink(f"/proc/{holder.pid}/ns/net"))
        self._ip(0, f"link add cable type veth peer name cable netns {self._holders[1].pid}")
        for host in (0, 1):
            self._ip(host, f"address add 10.77.0.{host + 1}/24 dev cable")
            self._ip(host, "link set cable up")
        return self

    def _enter(self, host):
        return ["nsenter", "--target", str(self._holders[host].pid), "--net", "--uts"]

    def _ip(self, host, words):
        subprocess.run([*self._enter(host), "ip", *words.split()], check=True)

    def mpirun(self, a, b, setup="true"):
        kept = " ".join(f"{name}='{os.environ[name]}'" for name in os.environ if "SAN_" in name)
        agent = self._folder / "agent"
        agent.write_text(
            f'#!/bin/sh\nshift\nexec env -i PATH="$PATH" HOME={self._folder} {kept} '
            f'{" ".join(self._enter(1))} unshare --mount sh -c "{setup}; $*"\n'
        )
        agent.chmod(0o755)
        return [
            *self._enter(0),
            *("mpirun", "--bind-to", "none", "--mca", "plm_rsh_agent", agent),
            *("-H", f"10.77.0.1:{a},10.77.0.2:{b}", "-np", a + b),
        ]

    def cut(self):
        self._ip(1, "link set cable down")

    def cut_mpi(self):
        """Cuts only the ranks' MPI connections, if mpirun was given OWN_PORTS."""
        for end in "sport", "dport":
            rule = f"ip rule add ipproto tcp {end} 20000-20100 blackhole"
            require(*self._enter(0), *rule.split())

    def processes(self):
        """The living processes on both hosts, by id, with their names."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(process / "ns" / "net") in self._networks:
                    found[int(process.name)] = (process / "comm").read_text().strip()
        for holder in self._holders:
            del found[holder.pid]
        return found

    def __exit__(self, *_):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for holder in self._holders:
            holder.communicate()
