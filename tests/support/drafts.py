"""Requests that speculation must answer just as plain decoding does. Standard library only."""

import random

FIXED = "--no-speculative-adaptive"

SAMPLERS = [
    {"temperature": 0},
    {"temperature": 0, "logprobs": 3, "repetition_penalty": 0.8},
    {"temperature": 0.6, "top_p": 0.9, "top_k": 20, "n": 2},
    {"temperature": 0.5, "presence_penalty": -1.0, "frequency_penalty": 0.1, "logprobs": 2},
    {"temperature": 0, "dry_multiplier": 0.2, "logit_bias": {"7": 2.5}, "min_tokens": 9},
    {"temperature": 0.4, "typical_p": 0.9, "no_repeat_ngram_size": 9, "logprobs": 1},
    {"temperature": 0.7, "mirostat_mode": 2, "mirostat_tau": 1.0, "mirostat_eta": 0.1},
    {"temperature": 0, "echo": True, "logprobs": 1},
    {"temperature": 0.3, "stop_token_ids": list(range(40, 400, 9))},
]
NEEDING_TEXT = [
    {"temperature": 0, "guided_regex": r"( the [a-z]{2,4} and){2,9}\.", "ignore_eos": False},
    {"temperature": 0.5, "guided_json": {"type": "array", "items": {"enum": ["a cat", 17]}}},
    {"temperature": 0.2, "stop": ["was", "he s"]},
]


def requests(vocabulary, rounds=1, text=True, longest=90):
    """Each sampler on prompts that repeat themselves, some of which begin alike."""
    rng = random.Random(5)
    start = [rng.randrange(3, vocabulary) for _ in range(35)]
    bodies = []
    for sampler in (SAMPLERS + NEEDING_TEXT * text) * rounds:
        refrain = [rng.randrange(3, vocabulary) for _ in range(rng.randrange(1, 9))]
        prompt = start * rng.randrange(2) + (refrain * longest)[: rng.randrange(1, longest)]
        body = {"prompt": prompt, "max_tokens": rng.randrange(9, 80), "seed": len(bodies)}
        bodies.append(body | {"ignore_eos": True, "return_token_ids": True} | sampler)
    return bodies


def first_difference(bodies, got, expected):
    """Of two lists of replies; None if their choices are the same to the last bit."""
    for body, *pair in zip(bodies, got, expected, strict=True):
        if len({it["usage"]["completion_tokens"] for it in pair}) > 1:
            return f"{body}: the usage"
        if pair[0]["choices"] != pair[1]["choices"]:
            tokens = [[choice["token_ids"] for choice in it["choices"]] for it in pair]
            settings = {key: value for key, value in body.items() if key != "prompt"}
            what = "scores or text" if tokens[0] == tokens[1] else f"{tokens[0]} != {tokens[1]}"
            return f"{settings}: {what}"
    return None
