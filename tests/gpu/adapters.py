"""Adapters on the card: against peft, bit for bit in any mix, and at Qwen1.5-14B's widths."""

import warnings

from gpu import accuracy, large
from gpu.host import Failure, Skipped
from support import adapters, models
from support.adapter_mix import Mix
from support.scores import random_prompts, read_scores, scoring_request

SIZES = ("--max-model-len", 512, "--num-gpu-blocks-override", 512, "--max-num-batched-tokens", 512)
QWEN_14B = {
    "hidden_size": 5120,
    "intermediate_size": 13696,  # 3,424 a rank.
    "num_attention_heads": 40,
    "num_key_value_heads": 40,
    "vocab_size": 152064,
    "num_hidden_layers": 2,
}
# For a rehearsal on the CPU.
STAND_IN = QWEN_14B | {"hidden_size": 160, "intermediate_size": 428, "vocab_size": 1188}


def mix_for(host, name):
    # A trained model's tokenizer is too large for the kind that cuts the vocabulary.
    kinds = None if name in models.ARCHITECTURES else ("one", "patterns", "dora", "saved")
    model, _ = accuracy.small_model(host, name)
    return Mix.write(model, host.scratch / f"{name}-adapters", kinds)


def score(host, model, requests, *options):
    replies = host.batch(model, requests, *SIZES, "--max-num-seqs", 32, *options)
    return [read_scores(*pair) for pair in zip(requests, replies, strict=True)]


def sharing(host, *layout):
    return [*layout, *["--share-gpu"] * (bool(layout) and host.device == "cuda")]


def check_mix(host, name, layout=(), dtype="bfloat16", options=()):
    """Every kind of adapter and the base, in the same steps."""
    mix = mix_for(host, name)
    requests = mix.requests([3, 20, 70], 8 if layout else 20)
    options = ["--dtype", dtype, *sharing(host, *layout), *options, *mix.options()]
    by_kind = mix.by_kind(score(host, mix.model, requests, *options))
    narrow, exact, ties = [], [], []
    for kind, own in by_kind.items():
        narrow += mix.follow(kind, own, dtype)
        model = mix.reference(kind)
        exact += accuracy.follow(model, own)
        ties += accuracy.near_ties(model, own, dtype)
    return accuracy.judge([it for own in by_kind.values() for it in own], narrow, exact, ties)


def check_bits(host, name, options=()):
    """One slot has steps of one adapter, which replay other graphs than those of a mix do."""
    if "--fp8-activations" in options and host.device != "cuda":
        raise Skipped("it needs a GPU")
    mix = mix_for(host, name)
    requests = mix.requests([3, 20, 150], 20)
    common = ["--deterministic", *options]
    together = score(host, mix.model, requests, *common, *mix.options())
    in_turn = score(host, mix.model, requests, *common, *mix.options(1), "--max-num-seqs", 2)
    for request, one, other in zip(requests, together, in_turn, strict=True):
        if one != other:
            raise Failure(f"{request.get('model')} differs in a mix\n{one}\n{other}")
    plain = score(host, mix.model, mix.by_kind(requests)[None], *common)
    if plain != mix.by_kind(together)[None]:
        raise Failure("the base differs from that of a job without adapters")
    return f"{len(requests)} replies keep their bits"


def write_qwen(host, folder, ranks):
    """Returns the model under peft, with an adapter of each rank, named as in their folders."""
    import peft
    import torch
    from transformers import AutoModelForCausalLM, Qwen2Config

    config = Qwen2Config(**(QWEN_14B if host.device == "cuda" else STAND_IN))
    with torch.device(host.device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    models.randomize(model, sharpness=1)
    model.save_pretrained(folder)
    models.write_tokenizer(folder)
    settings = {
        name: peft.LoraConfig(task_type="CAUSAL_LM", r=r, lora_alpha=r, target_modules="all-linear")
        for name, r in ranks.items()
    }
    first, *others = settings
    adapted = peft.get_peft_model(model, settings[first], first)
    for name in others:
        adapted.add_adapter(name, settings[name])
    adapters.randomize(adapted)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        adapted.save_pretrained(folder / "adapters", save_embedding_layers=False)
    return adapted.eval()


def check_qwen(host):
    """Three adapters of ranks up to 16, on four ranks."""
    folder, ranks = host.scratch / "qwen1.5-14b", {"r16": 16, "r8": 8, "r5": 5}
    adapted = write_qwen(host, folder, ranks)
    mix = Mix(folder, {name: folder / "adapters" / name for name in ranks})
    requests = [
        scoring_request(prompt, 10, **({"model": name} if name else {}))
        for prompt in random_prompts([2, 17, 60], models.TOKENS)
        for name in [None, *ranks]
    ]
    options = [*sharing(host, "-tp", 4), "--disable-custom-all-reduce", *mix.options(rank=16)]
    by_kind = mix.by_kind(score(host, folder, requests, *options))

    def follow():
        with adapted.disable_adapter():
            logprobs = accuracy.follow(adapted, by_kind[None])
        for name in ranks:
            adapted.set_adapter(name)
            logprobs += accuracy.follow(adapted, by_kind[name])
        return logprobs

    narrow = follow()
    adapted.float()
    exact = follow()
    adapted.to("meta")
    large.free_the_card()
    return accuracy.judge([it for own in by_kind.values() for it in own], narrow, exact)
