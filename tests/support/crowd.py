"""One request repeated among many others, to see whether its company changes a bit of its result.

Standard library only, as the GPU checks use it too.
"""

import json
import random
from dataclasses import dataclass

GROWERS = 12
SETTINGS = [
    {"temperature": 0},
    {"temperature": 1},
    {"temperature": 0.8, "top_p": 0.9, "top_k": 50, "repetition_penalty": 1.2},
    {"temperature": 1.2, "min_p": 0.01, "typical_p": 0.9, "dry_multiplier": 1},
    {"temperature": 1, "mirostat_mode": 2, "mirostat_tau": 5, "mirostat_eta": 0.3},
]


def request(prompt, max_tokens, seed, **fields):
    fixed = {"logprobs": 2, "ignore_eos": True, "return_token_ids": True}
    return {"prompt": prompt, "max_tokens": max_tokens, "seed": seed, **fixed, **fields}


def bits(reply):
    """Floats are printed so that they read back the same."""
    return json.dumps(reply["choices"], sort_keys=True)


@dataclass(frozen=True)
class Crowd:
    probe: dict
    requests: list
    copies: list  # The probe's places among them.

    @classmethod
    def of(cls, others, longest, new_tokens, vocabulary):
        """Half of the probe's copies may find its prompt in the prefix cache. The last requests
        start small and grow, so that a small cache takes them all in and then preempts some."""
        rng = random.Random(9)

        def ids(count):
            return [rng.randrange(3, vocabulary) for _ in range(count)]

        probe = request(ids(longest), new_tokens, 7, temperature=1, top_p=0.95)
        requests, copies = [], []
        for number in range(others):
            shared = probe["prompt"][: rng.randrange(longest)] if number % 10 == 0 else []
            prompt = shared + ids(1 + int(rng.random() ** 6 * (longest - len(shared))))
            fields = rng.choice(SETTINGS) | {"echo": len(prompt) < 50 and number % 4 == 0}
            count = rng.randint(1, new_tokens)
            if number >= others - GROWERS:
                prompt, count = prompt[-3:], 6 * new_tokens
            requests.append(request(prompt, count, number, **fields))
            if number % 25 == 0:
                copies.append(len(requests))
                requests.append(probe | ({"cache_salt": str(number)} if number % 2 else {}))
        return cls(probe, requests, copies)

    def results(self, *runs):
        """The probe's distinct results in these lists of replies."""
        return {bits(replies[place]) for replies in runs for place in self.copies}

    def rescoring(self, reply):
        """A request that prefills what the probe decoded."""
        prompt = self.probe["prompt"] + reply["choices"][0]["token_ids"]
        return request(prompt, 1, 0, echo=True, cache_salt="rescoring")

    def rescored_alike(self, reply, rescored):
        decoded, prefilled = (
            it["choices"][0]["logprobs"]["token_logprobs"] for it in (reply, rescored)
        )
        return len(decoded) > 1 and decoded == prefilled[len(self.probe["prompt"]) : -1]


def differing(replies, others):
    return sum(bits(one) != bits(other) for one, other in zip(replies, others, strict=True))
