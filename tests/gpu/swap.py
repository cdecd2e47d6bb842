"""The swap space and sliding windows, with made-up weights under --deterministic: answers must be,
bit for bit, those of a server that keeps every block on the card."""

import http.client
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

from gpu.host import Failure
from gpu.large import LLAMA_3_8B, STAND_IN
from support.scores import random_prompts

SPEED_UP_MIN = 4
PREFIX_TOKENS = 8192
LOST_MS_MAX = 12  # Half of what the prefix takes on PCIe 5.
DUMMY = ("--load-format", "dummy", "--skip-tokenizer-init", "--deterministic")

# Blocks so large that a prefix takes several steps to fetch.
SMALL = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 8,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 1000,
    "max_position_embeddings": 1024,
}
MODELS = {
    "llama": SMALL | {"model_type": "llama"},
    "mistral": SMALL | {"model_type": "mistral", "sliding_window": 100},
    "gemma3": SMALL
    | {
        "model_type": "gemma3_text",
        "head_dim": 256,
        "sliding_window": 70,
        "sliding_window_pattern": 4,
    },
}


class Client:
    def __init__(self, endpoint):
        self.address = urlsplit(json.loads(endpoint.read_text())["http"]).netloc

    def ask(self, path, body=None):
        """The reply's bytes, and the seconds that they took."""
        data = body and json.dumps(body).encode()
        connection = http.client.HTTPConnection(self.address, timeout=60)
        start = time.perf_counter()
        connection.request("POST" if body else "GET", path, data)
        response = connection.getresponse()
        reply = response.read()
        seconds = time.perf_counter() - start
        connection.close()
        if response.status != 200:
            raise Failure(reply.decode())
        return reply, seconds

    def complete(self, prompt, max_tokens, **fields):
        """Its tokens with their log-probabilities, how much was cached, and milliseconds."""
        body = {"prompt": prompt, "max_tokens": max_tokens, "logprobs": 0, "seed": len(prompt)}
        body |= {"ignore_eos": True, "return_token_ids": True, **fields}
        data, seconds = self.ask("/v1/completions", body)
        reply = json.loads(data)
        (choice,) = reply["choices"]
        answer = choice["token_ids"], choice["logprobs"]["token_logprobs"]
        return answer, reply["usage"]["prompt_tokens_details"]["cached_tokens"], seconds * 1e3

    def metric(self, name):
        lines = self.ask("/metrics")[0].decode().splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.startswith(name + "{"))


@contextmanager
def serve(host, config, *options):
    folder = host.scratch / "swap-model"
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    with host.serve(folder, *DUMMY, *options) as endpoint:
        yield Client(endpoint)


def check_pressure(host, name, layout=()):
    """Chats of two turns in a cache that holds a few of them."""
    # Ranks that share a card spend milliseconds on each collective, so they get few steps.
    short = bool(layout) or host.device == "cpu"
    config = MODELS[name] | ({"num_hidden_layers": 4, "sliding_window_pattern": 2} if short else {})
    lengths = [400, 333, 450] if short else [300, 17, 150, 260, 1, 90, 333, 64] * 3
    prompts = [random_prompts([n], 1000, seed)[0] for seed, n in enumerate(lengths)]
    options = ["--max-model-len", 512, "--max-num-seqs", 2 if short else 8]
    options += ["--max-num-batched-tokens", 256 if short else 100]
    options += [*layout, *["--share-gpu"] * (bool(layout) and host.device == "cuda")]

    def chat(client):
        with ThreadPoolExecutor(len(prompts)) as pool:
            first = list(pool.map(lambda it: client.complete(it, 3 if short else 120)[0], prompts))
            turns = [prompt + tokens for prompt, (tokens, _) in zip(prompts, first, strict=True)]
            return first + list(pool.map(lambda it: client.complete(it, 3)[0], turns))

    ample = ("--num-gpu-blocks-override", 1024, "--disable-hybrid-kv-cache-manager")
    with serve(host, config, *options, *ample) as client:
        expected = chat(client)
    blocks = 32 if short else {"llama": 32, "mistral": 18, "gemma3": 20}[name]
    tight = ("--num-gpu-blocks-override", blocks, "--swap-space", 0.75)
    with serve(host, config, *options, *tight) as client:
        answers = chat(client)
        preemptions = client.metric("vllm:num_preemptions_total")
        fetched = client.metric("lockstep:blocks_swapped_in_total")
    same = sum(a == b for a, b in zip(answers, expected, strict=True))
    figures = f"{same} of {len(expected)} the same; {preemptions} preemptions, {fetched} blocks in"
    if same < len(expected) or not fetched or not (preemptions or short):
        raise Failure(figures)
    return figures


def serve_large(host, spare_blocks, *options):
    """Llama-3-8B's shape, with room for one prefix, 32 tokens after it, and so many more blocks."""
    config = (LLAMA_3_8B if host.device == "cuda" else STAND_IN) | {"model_type": "llama"}
    config["max_position_embeddings"] = PREFIX_TOKENS + 32
    blocks = config["max_position_embeddings"] // 16 + spare_blocks
    return serve(host, config, "--max-num-seqs", 2, "--num-gpu-blocks-override", blocks, *options)


def fetch(client, prompt, max_tokens, spare_blocks=0):
    """The answer and its milliseconds, for a prompt whose prefix must come from the host."""
    before = client.metric("lockstep:blocks_swapped_in_total")
    answer, cached, ms = client.complete(prompt, max_tokens)
    blocks = client.metric("lockstep:blocks_swapped_in_total") - before
    if cached != PREFIX_TOKENS or blocks < PREFIX_TOKENS // 16 - 1 - spare_blocks:
        raise Failure(f"{cached} tokens were cached, and {blocks} blocks came from the host")
    return answer, ms


def check_restore(host):
    """Times to the first token, with no pause between requests. A prefix that comes back displaces
    either one that has just been computed, or one that had come back itself."""
    kept, other, *strangers = random_prompts([PREFIX_TOKENS + 1] * 5, 5000)
    with serve_large(host, 0) as client:
        expected = client.complete(kept, 31)[0]
        recomputed = statistics.median(client.complete(it, 1)[2] for it in strangers)
    with serve_large(host, 0, "--swap-space", 5) as client:
        client.complete(kept, 1)
        client.complete(other, 1)
        rounds = [
            (client.complete(it, 1)[2], fetch(client, kept, 1)[1], fetch(client, other, 1)[1])
            for it in strangers
        ]
        same = fetch(client, kept, 31)[0] == expected
    saved, *fetched = map(statistics.median, zip(*rounds, strict=True))
    times = " and ".join(f"{ms:.1f} ms ({recomputed / ms:.1f}x)" for ms in fetched)
    figures = (
        f"computed in {recomputed:.1f} ms, or {saved:.1f} ms while it is saved; from the host in "
        f"{times}; {'the same' if same else 'OTHER'} 31 tokens and log-probabilities"
    )
    if not same or recomputed < SPEED_UP_MIN * max(fetched):
        raise Failure(figures)
    return figures


def check_overlap(host):
    """What a stream of 50 tokens loses when another request's prefix comes back meanwhile."""
    prompts = random_prompts([PREFIX_TOKENS + 1] * 2, 5000)
    with serve_large(host, 8, "--swap-space", 4) as client, ThreadPoolExecutor(1) as pool:
        for prompt in prompts:
            client.complete(prompt, 1)
        alone = min(client.complete([1], 50)[2] for _ in range(2))
        rounds = []
        for prompt in [*prompts, prompts[0]]:
            stream = pool.submit(client.complete, [1], 50)
            time.sleep(0.03)
            rounds.append((fetch(client, prompt, 1, spare_blocks=8)[1], stream.result()[2] - alone))
    fetched, lost = map(statistics.median, zip(*rounds, strict=True))
    figures = f"the prefix took {fetched:.1f} ms, and a stream of {alone:.0f} ms lost {lost:.1f} ms"
    if lost > LOST_MS_MAX:
        raise Failure(figures)
    return figures
