"""The CPU backend, on 1 to 4 ranks, against transformers in float32."""

import functools
import itertools
from collections import Counter

import pytest

from support.models import ARCHITECTURES, TOKENS, Recipe, load_reference, write_model
from support.program import Server
from support.scores import (
    errors_by_phase,
    random_prompts,
    read_scores,
    reference_logits,
    reference_logprobs,
    scoring_request,
)

pytestmark = pytest.mark.no_sanitizer

TOLERANCE = 1e-3
# Steps of 50 tokens cut prompts inside blocks. The prompt of 58 outgrows ORIGINAL while decoding.
ENGINE = ("--device", "cpu", "--dtype", "float32", "--max-num-batched-tokens", 50)
PROMPTS = random_prompts([1, 16, 58, 230], TOKENS)
ANSWER_TOKENS = 20
ORIGINAL = 64

SPELLINGS = {
    "type": lambda kind, rest: {"rope_theta": 300.0, "rope_scaling": {"type": kind, **rest}},
    "rope_type": lambda kind, rest: {
        "rope_theta": 300.0,
        "rope_scaling": {"rope_type": kind, **rest},
    },
    "parameters": lambda kind, rest: {
        "rope_parameters": {"rope_type": kind, "rope_theta": 300.0, **rest}
    },
}
STRETCHED = {"factor": 8.0, "original_max_position_embeddings": ORIGINAL}
ROPES = {
    "linear": ("linear", {"factor": 3.0}),
    "dynamic": ("dynamic", {"factor": 8.0}),
    "llama3": ("llama3", {**STRETCHED, "low_freq_factor": 1.0, "high_freq_factor": 4.0}),
    "yarn": ("yarn", STRETCHED),
    "yarn_tuned": (
        "yarn",
        {**STRETCHED, "beta_fast": 8, "beta_slow": 2, "truncate": False, "attention_factor": 0.9},
    ),
    "yarn_mscale": ("yarn", {**STRETCHED, "mscale": 1.5, "mscale_all_dim": 0.5}),
    "longrope": (
        "longrope",
        {
            **STRETCHED,
            "short_factor": [1 + i / 10 for i in range(8)],
            "long_factor": [1.5 + i for i in range(8)],
        },
    ),
}


def rope_recipe(name, spelling):
    fields = SPELLINGS[spelling](*ROPES[name])
    if name == "dynamic":
        fields["max_position_embeddings"] = ORIGINAL
    return Recipe("Llama", fields)


VARIANTS = {
    **{
        f"{name}-{spelling}": rope_recipe(name, spelling)
        for name, spelling in zip(ROPES, itertools.cycle(SPELLINGS))
    },
    "head_dim_null": Recipe("Mistral", {"head_dim": None, "sliding_window": None}),
    "no_groups_tied": Recipe("Llama", {"num_key_value_heads": 6, "tie_word_embeddings": True}),
    "window_switched_off": Recipe(
        "Qwen2", {"sliding_window": 8, "use_sliding_window": False, "max_window_layers": 0}
    ),
    "window_by_layer_types": Recipe(
        "Qwen3",
        {
            "head_dim": 24,
            "use_sliding_window": True,
            "sliding_window": 16,
            "layer_types": ["sliding_attention", "full_attention"],
        },
    ),
}
RECIPES = ARCHITECTURES | VARIANTS


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda name: write_model(tmp_path_factory.mktemp(name), RECIPES[name]))


def ask(folder, requests, *arguments, ranks=None):
    """All requests are in flight at once."""
    with Server(folder, *ENGINE, "--max-num-seqs", 8, *arguments, ranks=ranks) as server:
        client = server.client()
        ids = [client.send("completion", request) for request in requests]
        return [client.result(id) for id in ids]


def score(folder, prompts, *arguments, ranks=None):
    requests = [scoring_request(prompt, ANSWER_TOKENS) for prompt in prompts]
    replies = ask(folder, requests, *arguments, ranks=ranks)
    return [read_scores(*pair) for pair in zip(requests, replies, strict=True)]


def errors_against(model, sequences):
    want = [reference_logprobs(model, scored) for scored in sequences]
    return errors_by_phase(sequences, [scored.logprobs for scored in sequences], want)


def assert_agrees(model, sequences):
    for phase, errors in errors_against(model, sequences).items():
        print(f"{phase}: {max(errors):.2g} at most over {len(errors)} tokens")
        assert all(error <= TOLERANCE for error in errors), phase


def assert_far_from(model, sequences, what):
    for phase, errors in errors_against(model, sequences).items():
        assert max(errors) > 30 * TOLERANCE, f"{phase} would pass without {what}"


@pytest.fixture(scope="module")
def smollm_reference(smollm):
    return load_reference(smollm)


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_smollm(smollm, smollm_reference, ranks):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(smollm / "tokenizer.json"))
    texts = [
        "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\n",
        "".join(f"def times_{n}(x):\n    return {n} * x\n\n" for n in range(2, 9)),
    ]
    prompts = [tokenizer.encode(text).ids for text in texts]
    assert_agrees(smollm_reference, score(smollm, prompts, "--max-model-len", 256, ranks=ranks))


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture(folder_of, name, ranks):
    folder = folder_of(name)
    assert_agrees(load_reference(folder), score(folder, PROMPTS, ranks=ranks))


def test_the_architectures_cover_the_ways_to_store_weights(folder_of):
    from safetensors import safe_open

    files = {name: sorted(folder_of(name).glob("*.safetensors")) for name in ARCHITECTURES}
    assert len(files["qwen3"]) > 2
    stored = {name: safe_open(paths[0], "pt") for name, paths in files.items()}
    assert "lm_head.weight" not in stored["qwen2"].keys()  # noqa: SIM118 (not a dict)
    widths = {file.get_slice(file.keys()[0]).get_dtype() for file in stored.values()}
    assert widths == {"F32", "F16", "BF16"}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant(folder_of, name):
    folder = folder_of(name)
    sequences = score(folder, PROMPTS)
    assert_agrees(load_reference(folder), sequences)
    if name.split("-")[0] in ROPES:
        plain = {"rope_type": "default", "rope_theta": 300.0}
        assert_far_from(load_reference(folder, rope_parameters=plain), sequences, "the scaling")


def test_general_kernels(folder_of):
    folder = folder_of("mistral")
    assert_agrees(load_reference(folder), score(folder, PROMPTS, "--general-kernels"))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_comparison_notices_anything_left_out(folder_of, name):
    folder = folder_of(name)
    sequences = score(folder, PROMPTS)

    model = load_reference(folder)
    model.model.rotary_emb.inv_freq.zero_()
    assert_far_from(model, sequences, "RoPE")

    if "sliding_window" in RECIPES[name].fields:
        assert_far_from(load_reference(folder, sliding_window=10**6), sequences, "the window")

    model = load_reference(folder)
    for parameter, tensor in model.named_parameters():
        if tensor.dim() == 1:
            kept = tensor.data.clone()
            tensor.data.fill_(0 if parameter.endswith(".bias") else 1)
            assert_far_from(model, sequences, parameter)
            tensor.data.copy_(kept)


def penalized(logits, prompt, answer, settings):
    """transformers has only the repetition penalty. The other two follow OpenAI's formula."""
    import torch
    from transformers import RepetitionPenaltyLogitsProcessor

    repetition = RepetitionPenaltyLogitsProcessor(settings.get("repetition_penalty", 1.0))
    logits = repetition(torch.tensor([prompt + answer]), logits[None])[0]
    for token, uses in Counter(answer).items():
        logits[token] -= settings.get("presence_penalty", 0)
        logits[token] -= settings.get("frequency_penalty", 0) * uses
    return logits[:TOKENS]


def test_penalties(folder_of):
    folder, prompt = folder_of("llama"), PROMPTS[2]
    cases = [
        {"repetition_penalty": 1.6},
        {"repetition_penalty": 0.7},
        {"presence_penalty": 0.8},
        {"frequency_penalty": 0.3},
        {"repetition_penalty": 1.2, "presence_penalty": -0.9, "frequency_penalty": 0.4},
    ]
    requests = [scoring_request(prompt, 60, temperature=0, **case) for case in cases]
    model = load_reference(folder)
    for case, request, reply in zip(cases, requests, ask(folder, requests), strict=True):
        scored = read_scores(request, reply)
        assert_agrees(model, [scored])  # Log-probabilities are from before the penalties.
        rows = reference_logits(model, prompt, scored.answer)[len(prompt) - 1 :]
        for step, (token, logits) in enumerate(zip(scored.answer, rows, strict=True)):
            scores = penalized(logits, prompt, scored.answer[:step], case)
            assert scores[token] >= scores.max() - TOLERANCE, (case, step)
        assert scored.answer != rows[:, :TOKENS].argmax(-1).tolist(), f"{case} changed nothing"


def test_filters_keep_the_tokens_that_transformers_keeps(folder_of):
    from transformers import (
        MinPLogitsWarper,
        TemperatureLogitsWarper,
        TopKLogitsWarper,
        TopPLogitsWarper,
    )

    folder, prompt = folder_of("llama"), PROMPTS[1]
    warpers = {
        "temperature": TemperatureLogitsWarper,
        "top_k": TopKLogitsWarper,
        "top_p": TopPLogitsWarper,
        "min_p": MinPLogitsWarper,
    }
    cases = [
        {"temperature": 1.5, "top_k": 6},
        {"temperature": 0.8, "top_p": 0.25},
        {"temperature": 0.7, "min_p": 0.3},
        {"temperature": 1.2, "top_k": 12, "top_p": 0.6, "min_p": 0.1},
    ]
    common = {"prompt": prompt, "max_tokens": 1, "n": 128, "ignore_eos": True}
    requests = [{**common, **case, "seed": 1, "return_token_ids": True} for case in cases]
    logits = reference_logits(load_reference(folder), prompt, [0])[-1:, :TOKENS]
    for case, reply in zip(cases, ask(folder, requests), strict=True):
        scores = logits
        for setting, value in case.items():
            scores = warpers[setting](value)(None, scores)
        kept = set(scores[0].isfinite().nonzero().flatten().tolist())
        assert len(kept) > 1
        assert {choice["token_ids"][0] for choice in reply["choices"]} == kept, case
