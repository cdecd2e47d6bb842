"""Pipeline stages that share the card, with real NCCL between them."""

from gpu import accuracy
from gpu.host import Failure
from support.scores import scoring_request


def options_for(host, stages):
    return ["-pp", stages, *["--share-gpu"] * (host.device == "cuda")]


def check_accuracy(host, name, stages, tensor_ranks=1, options=()):
    """Against transformers, with prompts cut into microbatches."""
    options = [*options_for(host, stages), "--pp-microbatch-min-tokens", 40, *options]
    return accuracy.check_small(host, name, tensor_ranks, options=options)


def check_bits(host, stages, options=()):
    """Stages change no bit, with masks and penalties, in a cache too small for all the requests."""
    folder, prompts = accuracy.small_model(host, "stories")
    extras = [
        {},
        {"repetition_penalty": 1.3, "top_p": 0.9},
        {"guided_regex": r"( [a-z]{1,7}){6}\.", "ignore_eos": False, "echo": False},
    ]
    requests = [
        scoring_request(prompt, 40, **extras[i % len(extras)])
        for i, prompt in enumerate(prompts[:9])
    ]
    common = [
        *("--deterministic", "--max-num-seqs", 8, "--max-num-batched-tokens", 32),
        *("--max-model-len", 96, "--num-gpu-blocks-override", 14),
    ]
    alone, staged = (
        [reply["choices"] for reply in host.batch(folder, requests, *common, *more)]
        for more in ([], [*options_for(host, stages), *options])
    )
    if wrong := [i for i in range(len(requests)) if alone[i] != staged[i]]:
        raise Failure(f"requests {wrong} differ\n{alone[wrong[0]]}\n{staged[wrong[0]]}")
    return f"{len(requests)} replies are those of one rank"
