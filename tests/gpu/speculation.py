"""Speculative decoding. Under --deterministic, answers must be those of plain decoding, bit for
bit, with drafts both accepted and rejected on the way."""

import json
from dataclasses import dataclass

from gpu import accuracy
from gpu.host import Failure
from gpu.swap import MODELS, SMALL
from support import drafts

SIZES = ("--max-model-len", 1024, "--max-num-seqs", 8, "--num-gpu-blocks-override", 200)
LOOKUP = ("--speculative-method", "ngram", drafts.FIXED)
MADE_UP = MODELS | {
    "mixtral": SMALL | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2},
    # Its heads, RoPE and vocabulary all differ from the others'.
    "narrow": SMALL
    | {"model_type": "qwen3", "head_dim": 64, "num_attention_heads": 6, "num_key_value_heads": 2}
    | {"num_hidden_layers": 2, "vocab_size": 1024},
}


@dataclass(frozen=True)
class Case:
    model: str
    draft: str = ""  # Without one, n-grams.
    drafting: tuple = ()
    options: tuple = ()  # Of the plain server too.
    least_accepted: float = 0.05


ROUNDED = ("--speculative-model-quantization", "fp8")
CASES = {
    "lookup-stories": Case("stories"),
    "lookup-smollm-cut": Case("smollm-cut"),
    "lookup-llama-32": Case(
        "llama", drafting=("--num-speculative-tokens", 32), least_accepted=0.01
    ),
    "lookup-gemma3-fp8": Case("gemma3", options=("--kv-cache-dtype", "fp8")),
    "model-stories": Case("stories", "stories", ROUNDED, least_accepted=0.4),
    "model-smollm-cut": Case("smollm-cut", "smollm-cut", ROUNDED, least_accepted=0.4),
    "model-mistral-eager": Case("mistral", "mistral", ("--enforce-eager",), least_accepted=0.95),
    "model-other-shape": Case("llama", "narrow", least_accepted=0),
    "model-moe-4bit": Case("mixtral", "mixtral", options=("--load-in-4bit",)),
    "model-adapters": Case("llama", "llama", options=("--lora-random", 2, "--max-loras", 2)),
    "model-on-2-ranks": Case("smollm-cut", "smollm-cut", ROUNDED, ("-tp", 2), 0.4),
    "model-on-2-stages": Case("smollm-cut", "smollm-cut", ROUNDED, ("-pp", 2), 0.4),
}


def folder_of(host, name):
    if name not in MADE_UP:
        return host.inputs / name
    folder = host.scratch / f"speculation-{name}"
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(MADE_UP[name]))
    return folder


def answer(host, name, options, drafting=()):
    """The requests, their replies, and the server's status after them."""
    shared = "-tp" in options or "-pp" in options
    bodies = drafts.requests(500, 1 if shared else 3, name not in MADE_UP, 60 if shared else 380)
    if shared:  # A collective then takes milliseconds.
        bodies = [body | {"max_tokens": 14} for body in bodies]
        options += ("--share-gpu",) * (host.device == "cuda")
        drafting += ("--num-speculative-tokens", 2) * bool(drafting)
    if "--lora-random" in options:
        bodies = [
            it | {"model": f"random-{i % 3}"} if i % 3 < 2 else it for i, it in enumerate(bodies)
        ]
    if name in MADE_UP:
        options += ("--load-format", "dummy")
    sizes = (*SIZES, "--max-model-len", 512) if name == "stories" else SIZES
    with host.serve(folder_of(host, name), "--deterministic", *sizes, *options, *drafting) as at:
        replies = [chunks[-1] for chunks in host.submit(at, bodies)]
        status = host.run(host.program("lockstep"), "status", "--endpoint-file", at, "--json")
    return bodies, replies, json.loads(status)


def check_bits(host, case):
    model = ("--speculative-model", folder_of(host, case.draft), drafts.FIXED)
    drafting = (*(model if case.draft else LOOKUP), *case.drafting)
    bodies, plain, _ = answer(host, case.model, case.options)
    _, replies, status = answer(host, case.model, case.options, drafting)
    if difference := drafts.first_difference(bodies, replies, plain):
        raise Failure(f"an answer differs\n{difference}")
    accepted, verified = status["accepted_tokens"], status["draft_tokens"]
    figures = f"{len(bodies)} answers are the same, over {accepted} of {verified} drafts accepted"
    if verified < 20 or accepted < case.least_accepted * verified:
        raise Failure(f"too few drafts: {figures}")
    return figures


def check_accuracy(host, name):
    """With --no-deterministic, verifying rows take other kernels."""
    folder, _ = accuracy.small_model(host, name)
    options = ["--speculative-model", folder, *ROUNDED, drafts.FIXED, "--no-deterministic"]
    return accuracy.check_small(host, name, options=options)
