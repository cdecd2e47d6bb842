"""lockstep's error against float32 transformers, as a multiple of transformers' own in 16 bits."""

import functools
import math

from gpu.host import Failure, Skipped
from support.model_variants import RECIPES
from support.models import ARCHITECTURES, TOKENS, load_reference, write_model
from support.scores import (
    errors_by_phase,
    random_prompts,
    read_scores,
    reference_logprobs,
    scoring_request,
)

RMS_RATIO_MAX = 2
# The worst of some hundred tokens is a noisy figure, but one wrong token hides in the mean.
WORST_RATIO_MAX = 4
# Two experts whose scores are this many roundings apart can change places, in transformers as here.
TIE_ROUNDINGS = 8

SMALL_MODELS = ["stories", "smollm-cut", *ARCHITECTURES]
LENGTHS = [1, 2, 5, 9, 15, 16, 17, 24, 31, 33, 40, 48, 64, 90, 140, 300]


def text_prompts(host, folder, lengths):
    """Runs of the MT-Bench questions, each from a question's start."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = [" ".join(turns) for turns in host.turns()]
    return [
        tokenizer.encode("\n\n".join(texts[3 * i :])).ids[:length]
        for i, length in enumerate(lengths)
    ]


def follow(model, sequences):
    return [reference_logprobs(model, scored) for scored in sequences]


def near_ties(model, sequences, dtype):
    """For each sequence, the tokens at which a router in float32 all but took another expert. Their
    errors dwarf the rest, and say only which side was unlucky."""
    import torch

    chosen = getattr(model.config, "num_experts_per_tok", 0)
    ties = [set() for _ in sequences]
    if not chosen:
        return ties
    for scored, found in zip(sequences, ties, strict=True):
        with torch.no_grad():
            tokens = torch.tensor([(scored.prompt + scored.answer)[:-1]])
            routers = model(tokens, output_router_logits=True).router_logits
        for logits in routers:
            rounding = torch.finfo(getattr(torch, dtype)).eps * logits.square().mean().sqrt()
            taken, left = logits.topk(chosen + 1).values[:, -2:].T
            found.update((taken - left < TIE_ROUNDINGS * rounding).nonzero()[:, 0].tolist())
    return ties


def judge(sequences, narrow, exact, ties=()):
    """narrow and exact are transformers' log-probabilities, in 16 bits and in float32."""
    ours = errors_by_phase(sequences, [scored.logprobs for scored in sequences], exact, ties)
    theirs = errors_by_phase(sequences, narrow, exact, ties)
    figures, passed = [], True
    if tied := sum(map(len, ties)):
        share = tied / sum(map(len, exact))
        figures, passed = [f"{share:.0%} are near ties"], share < 0.5
    for phase in ours:
        rms = [math.hypot(*side[phase]) / len(side[phase]) ** 0.5 for side in (ours, theirs)]
        worst = max(ours[phase]) / max(theirs[phase])
        passed &= rms[0] <= RMS_RATIO_MAX * rms[1] and worst <= WORST_RATIO_MAX
        figures.append(
            f"{phase} {rms[0] / rms[1]:.2f}x (rms {rms[0]:.2g} to {rms[1]:.2g}, worst {worst:.2f}x)"
        )
    if not passed:
        raise Failure("; ".join(figures))
    return "; ".join(figures)


def compare(folder, sequences, dtype, degrade=lambda model: model):
    narrow = follow(degrade(load_reference(folder, dtype)), sequences)
    model = load_reference(folder)
    return judge(sequences, narrow, follow(model, sequences), near_ties(model, sequences, dtype))


@functools.cache
def small_model(host, name):
    if name in RECIPES:
        folder = write_model(host.scratch / name, RECIPES[name])
        return folder, random_prompts(LENGTHS, TOKENS)
    return host.inputs / name, text_prompts(host, host.inputs / name, LENGTHS)


def round_to_fp8(model):
    """Has torch round each row of every projection's weights, and of its inputs, to E4M3."""
    import torch

    def rounded(rows):
        scales = rows.float().abs().amax(-1, keepdim=True).clamp(min=1e-9) / 448
        return ((rows / scales).to(torch.float8_e4m3fn).float() * scales).to(rows.dtype)

    for module in model.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.data = rounded(module.weight.data)
            module.register_forward_pre_hook(lambda _module, inputs: rounded(inputs[0]))
    return model


def check_fp8(host, name, ranks=1):
    if host.device != "cuda":
        raise Skipped("it needs a GPU")
    options = ["--quantization", "fp8", "--fp8-activations"]
    return check_small(host, name, ranks, options=options, degrade=round_to_fp8)


def check_small(host, name, ranks=1, dtype="bfloat16", options=(), degrade=lambda model: model):
    folder, prompts = small_model(host, name)
    # Ranks that share a card spend milliseconds on each collective, so they get few steps.
    requests = [scoring_request(prompt, 32 if ranks == 1 else 10) for prompt in prompts]
    if ranks > 1:
        options = [*options, "-tp", ranks, *["--share-gpu"] * (host.device == "cuda")]
    replies = host.batch(
        *(folder, requests, "--dtype", dtype, "--max-num-seqs", len(prompts)),
        *("--max-model-len", 512, "--num-gpu-blocks-override", 256, *options),
    )
    sequences = [read_scores(*pair) for pair in zip(requests, replies, strict=True)]
    return compare(folder, sequences, dtype, degrade)
