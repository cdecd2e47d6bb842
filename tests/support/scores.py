"""Log-probabilities of the same tokens, from lockstep and from transformers.

lockstep scores a prompt and samples on; transformers is then made to follow those tokens. So
prefill and decode are both compared, and a near tie cannot send the two different ways.
"""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Scored:
    prompt: list
    answer: list
    logprobs: list  # Of every token but the first.

    def split(self, values):
        """One value for each log-probability, by the phase that computed it."""
        return {"prefill": values[: len(self.prompt)], "decode": values[len(self.prompt) :]}


def random_prompts(lengths, tokens, seed=0):
    generator = random.Random(seed)
    return [[generator.randrange(3, tokens) for _ in range(length)] for length in lengths]


def scoring_request(prompt, max_tokens, **changes):
    return {
        "prompt": prompt,
        "max_tokens": max_tokens,
        "echo": True,
        "logprobs": 0,
        "temperature": 1,
        "seed": len(prompt),
        "ignore_eos": True,
        "return_token_ids": True,
        **changes,
    }


def read_scores(request, reply):
    (choice,) = reply["choices"]
    scored = Scored(
        request["prompt"], choice["token_ids"], choice["logprobs"]["token_logprobs"][1:]
    )
    assert choice["prompt_token_ids"] == scored.prompt
    assert len(scored.answer) == request["max_tokens"]
    assert len(scored.logprobs) == len(scored.prompt) + len(scored.answer) - 1
    return scored


def reference_logits(model, prompt, answer):
    """float32 [len(prompt) + len(answer) - 1, vocabulary], as generate() would meet them."""
    import torch

    def forward(tokens, **options):
        return model(torch.tensor([tokens], device=model.device), **options)

    rope = getattr(model.config, "rope_parameters", None) or {}
    with torch.no_grad():
        if rope.get("rope_type") not in ("dynamic", "longrope"):
            return forward((prompt + answer)[:-1], use_cache=False).logits[0].float()
        # These two turn a token by the length at that time, and dynamic remembers the longest
        # until it meets a short sequence.
        forward(prompt[:1])
        steps = [forward(prompt, use_cache=True)]
        for token in answer[:-1]:
            steps.append(forward([token], past_key_values=steps[0].past_key_values, use_cache=True))
        return torch.cat([step.logits[0] for step in steps]).float()


def reference_logprobs(model, scored):
    logits = reference_logits(model, scored.prompt, scored.answer)
    following = (scored.prompt + scored.answer)[1:]
    return logits.log_softmax(-1)[range(len(following)), following].tolist()


def errors_by_phase(sequences, got, want, left_out=None):
    """Absolute differences between two lists of log-probabilities for each sequence, but for its
    places in left_out."""
    errors = {"prefill": [], "decode": []}
    left_out = left_out or [()] * len(sequences)
    for scored, ours, theirs, skipped in zip(sequences, got, want, left_out, strict=True):
        differences = [abs(a - b) for a, b in zip(ours, theirs, strict=True)]
        for phase, places in scored.split(range(len(differences))).items():
            errors[phase] += [differences[i] for i in places if i not in skipped]
    return errors
