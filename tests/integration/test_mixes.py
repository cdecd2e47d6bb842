"""No mix of stages, replicas, adapters, drafts, swap and windows changes a bit of any answer.

Each seed draws a model, the options of a cramped server, and a crowd of requests. The answers must
be those of a roomy server that has only the same tensor ranks and adapters.
"""

import contextlib
import functools
import itertools
import os
import random
import signal
from dataclasses import replace

import pytest

from support import drafts
from support.adapter_mix import Mix
from support.batches import Batch, line
from support.models import ARCHITECTURES, TOKENS, Recipe, write_model
from support.program import Job, Server, wait_until
from support.web import await_idle

CONTEXT = 192
BLOCK = 16
LAYERS = 4
MOST_RANKS = 8
KEYS = ["first-key", "second-key", "third-key"]
ADMIN = "admin-key"
COMMON = ("--device", "cpu", "--threads", 1, "--max-model-len", CONTEXT)
ACCESS = ("--admin-key", ADMIN, "--api-key", *KEYS)
MODELS = ["llama", "mistral", "qwen2", "mixtral", "qwen3_moe", "gemma2", "gemma3", "gpt2"]
ADAPTERS = ("patterns", "dora", "saved", "grown", "experts")
# These do not reach a draft model.
MODEL_ONLY = {"--quantization", "--load-in-4bit", "--enable-expert-parallel", "--shard-memory"}
SAMPLERS = [
    *drafts.SAMPLERS,
    *drafts.NEEDING_TEXT,
    {"temperature": 1, "n": 3, "logprobs": 0},
    {"temperature": 0, "prompt_logprobs": 2},
    {"temperature": 0, "echo": True, "logprobs": 2, "max_tokens": 0},
    {"temperature": 0.9, "guided_choice": ["ababab", "abba", "b"], "ignore_eos": False, "n": 2},
]


@pytest.fixture(scope="module")
def model_named(tmp_path_factory):
    @functools.cache
    def write(name):
        if name == "stranger":  # A draft model with fewer ids, and a shorter context.
            fields = {"num_hidden_layers": 1, "vocab_size": 290, "max_position_embeddings": 128}
            recipe = Recipe("Llama", fields)
        else:
            recipe = ARCHITECTURES[name]
            changes = {"head_dim": 32} if "head_dim" in recipe.fields else {}
            recipe = replace(recipe, fields=recipe.fields | changes | {"num_hidden_layers": LAYERS})
        return write_model(tmp_path_factory.mktemp(name), recipe)

    return write


@pytest.fixture(scope="module")
def adapters_of(tmp_path_factory):
    return functools.cache(
        lambda model: Mix.write(model, tmp_path_factory.mktemp("lora"), ADAPTERS)
    )


def maybe(rng, chance, *options):
    return options if rng.random() < chance else ()


def draw_arithmetic(rng, name, tensor):
    """Options that may change bits, and so go to every job."""
    return (
        *("-tp", tensor),
        *maybe(rng, 0.4 * (name in ("mixtral", "qwen3_moe")), "--enable-expert-parallel"),
        *("--dtype", rng.choice(["float32", "bfloat16"])),
        *maybe(rng, 0.5, "--deterministic"),
        *rng.choice([(), (), ("--quantization", "fp8"), ("--load-in-4bit",)]),
        *maybe(rng, 0.2, "--kv-cache-dtype", "fp8"),
    )


def shard_memory(cards):
    return ("--shard-memory", ",".join(cards)) if cards else ()


def draw_ranks(rng, tensor, cards):
    while True:
        stages, replicas = rng.choice([1, 2, 3]), rng.choice([1, 1, 2])
        if tensor * stages * replicas <= MOST_RANKS:
            return ("-dp", replicas, *draw_stages(rng, stages), *shard_memory(cards * stages))


def draw_stages(rng, stages):
    if stages == 1:
        return ()
    cuts = [0, *sorted(rng.sample(range(1, LAYERS), stages - 1)), LAYERS]
    layers = ",".join(str(end - start) for start, end in itertools.pairwise(cuts))
    return (
        *("-pp", stages),
        *maybe(rng, 0.5, "--pipeline-layers", layers),
        *maybe(rng, 0.5, "--pp-microbatch-min-tokens", rng.randint(1, 20)),
    )


def draw_speculation(rng, model, model_named):
    drafter = rng.choice([None, "[ngram]", "[ngram]", model, model, "stranger"])
    if drafter is None:
        return ()
    return (
        *("--speculative-model", model_named(drafter) if drafter == "stranger" else drafter),
        *("--num-speculative-tokens", rng.choice([1, 3, 5, 20])),
        *maybe(rng, 0.75, drafts.FIXED),
        *maybe(rng, 0.15, "--speculative-disable-by-batch-size", 3),
        *maybe(rng, 0.15, "--speculative-max-model-len", 70),
    )


def draw_room(rng):
    swap = ("--swap-space", rng.choice([0.0005, 0.002, 0.05]))
    swap += maybe(rng, 0.2, "--preemption-mode", "recompute")
    return (
        *("--num-gpu-blocks-override", CONTEXT // BLOCK + rng.choice([0, 1, 4, 12])),
        *("--max-num-seqs", rng.choice([2, 7, 16])),
        *("--max-num-batched-tokens", rng.choice([16, 17, 40, 200])),
        *maybe(rng, 0.65, *swap),
        *maybe(rng, 0.2, "--no-enable-prefix-caching"),
        *maybe(rng, 0.15, "--no-enable-chunked-prefill"),
        *maybe(rng, 0.15, "--threads", 2),
    )


def draw_requests(rng, count, names):
    """Prompts repeat themselves, for the n-grams, and many begin alike."""

    def ids(length):
        return [rng.randrange(3, TOKENS) for _ in range(length)]

    starts = [[], [], ids(BLOCK), ids(35), ids(70)]
    bodies = []
    for seed in range(count):
        prompt = rng.choice(starts) + (ids(rng.randint(1, 8)) * 60)[: rng.randint(1, 60)]
        tokens = rng.choice([1, 2, rng.randint(3, 50), rng.randint(20, 50)])
        if rng.random() < 0.08:
            tokens = CONTEXT - len(prompt)
        body = {"prompt": prompt, "max_tokens": tokens, "seed": seed}
        body |= {"ignore_eos": True, "return_token_ids": True} | rng.choice(SAMPLERS)
        if "min_tokens" in body:
            body["min_tokens"] = min(body["min_tokens"], tokens)
        if "stop_token_ids" in body:
            body["stop_token_ids"] = ids(12)
        if name := rng.choice([None, *names]):
            body["model"] = name
        bodies.append(body)
    return bodies


def next_turns(bodies, replies):
    turns = []
    for body, reply in zip(bodies, replies, strict=True):
        prompt = body["prompt"] + reply["choices"][0]["token_ids"] + [7]
        if len(prompt) + 9 <= CONTEXT:
            turns.append(body | {"prompt": prompt, "max_tokens": 9})
    return turns[::2]


def answer(client, bodies):
    return [client.result(id) for id in [client.send("completion", body) for body in bodies]]


def answer_in_turmoil(rng, server, bodies, adapters):
    """Under several keys, among streams that are cancelled, and while adapters are replaced by
    themselves."""
    clients, admin = [server.client(key=key) for key in KEYS], server.client(key=ADMIN)
    asked, streams, loads = [], [], []
    for body in bodies:
        client = rng.choice(clients)
        asked.append((client, client.send("completion", body)))
        if rng.random() < 0.25:
            other = rng.choice(bodies) | {"stream": True, "prompt_logprobs": None}
            streams.append((client, client.send("completion", other)))
        if adapters and rng.random() < 0.1:
            name = rng.choice(list(adapters))
            loads.append({"lora_name": name, "lora_path": name, "load_inplace": True})
    for client, id in streams:
        if rng.random() < 0.3 or client.next_reply(id)["event"] == "chunk":
            client.send("cancel", id=id)
        if loads:
            admin.call("load_adapter", loads.pop())
    return [client.result(id) for client, id in asked]


def assert_never_wrong(client, bodies):
    """For a model that drafts for itself. No answer would show a fault in the drafter's cache."""
    before = client.call("status")
    answer(client, [it for it in bodies if "model" not in it and "guided_" not in str(it)] * 2)
    await_idle(client)
    after = client.call("status")
    drafted, accepted = (after[it] - before[it] for it in ("draft_tokens", "accepted_tokens"))
    assert accepted == drafted


class Draw:
    """A model, its arithmetic and its adapters, and any number of mixes that serve them."""

    def __init__(self, seed, model_named, adapters_of):
        rng = self.rng = random.Random(seed)
        name = rng.choice(MODELS)
        self.model, self.model_named = model_named(name), model_named
        self.tensor = rng.choice([1, 1, 1, 2, 2, 3, 4])
        self.common = (*COMMON, *draw_arithmetic(rng, name, self.tensor))
        uneven = self.tensor > 1 and rng.random() < 0.3
        self.cards = [f"{rng.randint(1, 4)}G" for _ in range(self.tensor * uneven)]
        self.lora = adapters_of(self.model) if rng.random() < 0.6 else None
        self.adapters = self.lora.folders if self.lora else {}

    def plain(self):
        return (
            *(*self.common, *shard_memory(self.cards)),
            *("--no-enable-prefix-caching", "--disable-hybrid-kv-cache-manager"),
            *(self.lora.options(rank=32) if self.lora else ()),
        )

    def mixed(self):
        rng, slots = self.rng, self.rng.randint(1, 3)
        places = ("--max-cpu-loras", slots + rng.choice([0, 4]))
        return (
            *(*self.common, *draw_ranks(rng, self.tensor, self.cards), *draw_room(rng)),
            *draw_speculation(rng, self.model, self.model_named),
            *((*self.lora.options(slots, rank=32), *places) if self.lora else ()),
        )


def seeds(count, quick):
    return [n if n in quick else pytest.param(n, marks=pytest.mark.campaign) for n in range(count)]


@pytest.mark.parametrize("seed", seeds(200, quick=(36, 49)))
def test_a_mix_answers_as_a_plain_server(seed, model_named, adapters_of):
    draw = Draw(seed, model_named, adapters_of)
    options = draw.mixed()
    if draw.adapters:
        options += ("--lora-folder", draw.adapters["dora"].parent)
    bodies = draw_requests(draw.rng, 30, draw.adapters)
    with Server(draw.model, *draw.plain()) as server:
        client = server.client()
        expected = answer(client, bodies)
        turns = next_turns(bodies, expected)
        expected += answer(client, turns)
    bodies += turns
    with Server(draw.model, *ACCESS, *options) as server:
        got = answer_in_turmoil(draw.rng, server, bodies, draw.adapters)
        client = server.client(key=KEYS[0])
        await_idle(client)
        status = client.call("status")
        if draw.model in options and not MODEL_ONLY.intersection(options):
            assert_never_wrong(client, bodies)
    print(status)
    assert drafts.first_difference(bodies, got, expected) is None
    assert status["swapped"] == 0
    assert server.process.returncode == 0


@pytest.mark.parametrize("seed", seeds(30, quick=()))
def test_a_killed_batch_resumes_under_another_mix(seed, model_named, adapters_of, tmp_path):
    draw = Draw(seed, model_named, adapters_of)
    batch = Batch(draw.model, tmp_path)
    bodies = draw_requests(draw.rng, 24, draw.adapters)
    batch.write("".join(line(f"r{n}", **body) + "\n" for n, body in enumerate(bodies)))
    with batch(*draw.mixed(), start=Job) as job:
        wait_until(lambda: batch.size() or job.process.poll() is not None, "the first result")
        for pid in job.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    batch.keep_lines(6)
    batch(*draw.mixed())
    resumed = batch.answers()
    batch.output.unlink()
    batch(*draw.plain())
    assert resumed == batch.answers()
    assert all(isinstance(choices, list) for choices in resumed.values())
