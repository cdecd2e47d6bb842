"""The all-reduce through CUDA IPC, fused with the norm, against the one that NCCL carries."""

import json

from gpu import accuracy
from gpu.host import Failure, Skipped
from support.scores import read_scores, scoring_request


def check_bits(host, name, ranks):
    """Both add in rank order, so under --deterministic they must agree in every bit."""
    if host.device != "cuda":
        raise Skipped("it needs a GPU")
    folder, prompts = accuracy.small_model(host, name)
    requests = [scoring_request(prompt, 6) for prompt in prompts]
    options = [
        *("--dtype", "bfloat16", "--deterministic", "-tp", ranks, "--share-gpu"),
        *("--max-num-seqs", len(prompts), "--max-model-len", 512),
        *("--num-gpu-blocks-override", 256),
    ]
    direct, carried = (
        host.batch(folder, requests, *options, *more)
        for more in ([], ["--disable-custom-all-reduce"])
    )
    for index, (one, other) in enumerate(zip(direct, carried, strict=True)):
        if one["choices"] != other["choices"]:
            raise Failure(f"request {index} differs between the two all-reduces")
    sequences = [read_scores(*pair) for pair in zip(requests, direct, strict=True)]
    return "the same bits; " + accuracy.compare(folder, sequences, "bfloat16")


def check_trial(host, ranks):
    """Preflight finds the direct all-reduce sound, and times it against NCCL's."""
    if host.device != "cuda":
        raise Skipped("it needs a GPU")
    report = host.run(
        *(host.program("lockstep"), "doctor", "--json", "-tp", ranks, "--share-gpu"), codes=(0, 2)
    )
    sections = json.loads(report)
    found = [it for it in sections["job"] if it["check"] == "direct all-reduce"]
    if not found or not found[0]["data"]["seconds"]:
        raise Failure(f"it was not timed: {found}")
    return found[0]["detail"]
