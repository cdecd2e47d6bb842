"""Replicas that share the card: each must take work, and answer as transformers does."""

import json

from gpu import accuracy
from gpu.host import Failure
from support.scores import read_scores, scoring_request


def check(host, replicas, tensor_ranks=1):
    folder, prompts = accuracy.small_model(host, "stories")
    # Ranks that share a card spend milliseconds on each collective, so they get few steps.
    prompts = prompts if tensor_ranks == 1 else prompts[-4:]
    requests = [scoring_request(prompt, 32 if tensor_ranks == 1 else 6) for prompt in prompts]
    options = [
        *("-dp", replicas, "-tp", tensor_ranks, *["--share-gpu"] * (host.device == "cuda")),
        *("--dtype", "bfloat16", "--max-num-seqs", -(-len(prompts) // replicas)),
        *("--max-model-len", 512, "--num-gpu-blocks-override", 256),
    ]
    with host.serve(folder, *options) as endpoint:
        replies = [bodies[-1] for bodies in host.submit(endpoint, requests)]
        status = host.run(host.program("lockstep"), "status", "--endpoint-file", endpoint, "--json")
    shares = [it["sampled_tokens"] for it in json.loads(status)["by_replica"]]
    if len(shares) != replicas or 0 in shares:
        raise Failure(f"the replicas sampled {shares} tokens")
    sequences = [read_scores(*pair) for pair in zip(requests, replies, strict=True)]
    return f"{accuracy.compare(folder, sequences, 'bfloat16')}; tokens by replica {shares}"
