"""The CPU backend, on 1 to 4 ranks, against transformers in float32."""

import functools
import shutil
from collections import Counter

import pytest

from support.model_variants import RECIPES, ROPES, VARIANTS
from support.models import (
    ARCHITECTURES,
    TOKENS,
    is_gain_or_bias,
    load_reference,
    neutral_value,
    round_cache,
    write_model,
)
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
# Steps of 50 tokens cut prompts inside blocks. The prompt of 58 outgrows a RoPE while decoding.
ENGINE = ("--device", "cpu", "--dtype", "float32", "--max-num-batched-tokens", 50)
PROMPTS = random_prompts([1, 16, 58, 230], TOKENS)
ANSWER_TOKENS = 20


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


@functools.cache
def score_on_one_rank(folder):
    return score(folder, PROMPTS)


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


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.campaign)])
def test_gpt2(gpt2, ranks):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(gpt2 / "tokenizer.json"))
    text = "The lighthouse keeper counted the ships: " + ", ".join(map(str, range(1, 30)))
    sequences = score(gpt2, [tokenizer.encode(text).ids], "--max-model-len", 128, ranks=ranks)
    assert_agrees(load_reference(gpt2), sequences)


def on_ranks(name, ranks):
    """Three ranks cut every model unevenly, and these four models cover the other cuts."""
    quick = ranks in (1, 3) or name in ("llama", "mistral", "qwen2", "qwen3")
    return pytest.param(name, ranks, marks=() if quick else pytest.mark.campaign)


@pytest.mark.parametrize(
    ("name", "ranks"), [on_ranks(name, ranks) for name in ARCHITECTURES for ranks in (1, 2, 3, 4)]
)
def test_architecture(folder_of, name, ranks):
    folder = folder_of(name)
    sequences = score(folder, PROMPTS, ranks=ranks) if ranks > 1 else score_on_one_rank(folder)
    assert_agrees(load_reference(folder), sequences)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture_in_stages(folder_of, name):
    folder = folder_of(name)
    sequences = score(folder, PROMPTS, "-pp", 2, "--pp-microbatch-min-tokens", 9, ranks=2)
    assert_agrees(load_reference(folder), sequences)


# Three experts leave the fourth rank none; seven and ten split unevenly.
@pytest.mark.parametrize(("name", "ranks"), [("mixtral", 4), ("qwen2_moe", 2), ("qwen3_moe", 3)])
def test_expert_parallel(folder_of, name, ranks):
    folder = folder_of(name)
    sequences = score(folder, PROMPTS, "--enable-expert-parallel", ranks=ranks)
    assert_agrees(load_reference(folder), sequences)


def with_cache_scales(folder, copy, scales):
    import torch
    from safetensors.torch import load_file, save_file

    shutil.copytree(folder, copy)
    tensors = load_file(folder / "model.safetensors")
    for layer, (key, value) in enumerate(scales):
        tensors[f"model.layers.{layer}.self_attn.k_scale"] = torch.tensor(key)
        tensors[f"model.layers.{layer}.self_attn.v_scale"] = torch.tensor(value)
    save_file(tensors, copy / "model.safetensors")
    return copy


# The smallest scale makes the larger values saturate.
CACHE_SCALES = [(0.37, 0.004), (1.7, 0.09)]


@pytest.mark.parametrize(
    ("name", "option", "dtype", "scales", "ranks"),
    [
        ("llama", "fp8", "float8_e4m3fn", None, 1),
        ("llama", "fp8_e4m3", "float8_e4m3fn", CACHE_SCALES, 3),
        ("cohere", "fp8_e5m2", "float8_e5m2", None, 2),
    ],
)
def test_8_bit_cache(folder_of, tmp_path, name, option, dtype, scales, ranks):
    folder = folder_of(name)
    served = with_cache_scales(folder, tmp_path / "scaled", scales) if scales else folder
    prompts = random_prompts(range(2, 18), TOKENS)
    sequences = score(served, prompts, "--kv-cache-dtype", option, ranks=ranks)

    def count_agreeing(model):
        worst = [max(map(max, errors_against(model, [it]).values())) for it in sequences]
        print(*(f"{error:.1g}" for error in worst))
        return sum(error <= TOLERANCE for error in worst)

    # Now and then a value lies so near a tie that float32's last bit decides how it rounds, and
    # the rest of that sequence differs. A wrong type or scale would spoil them all.
    assert count_agreeing(round_cache(load_reference(folder), dtype, scales)) >= 12
    assert count_agreeing(load_reference(folder)) == 0


def test_cache_scales_do_not_touch_a_wide_cache(folder_of, tmp_path):
    folder = folder_of("llama")
    scaled = with_cache_scales(folder, tmp_path / "scaled", CACHE_SCALES)
    assert_agrees(load_reference(folder), score(scaled, PROMPTS))


def test_the_architectures_cover_the_ways_to_store_weights(folder_of):
    from safetensors import safe_open

    files = {name: sorted(folder_of(name).glob("*.safetensors")) for name in ARCHITECTURES}
    assert len(files["qwen3"]) > 2
    stored = {name: safe_open(paths[0], "pt") for name, paths in files.items()}
    assert "lm_head.weight" not in stored["qwen2"].keys()  # noqa: SIM118 (not a dict)
    widths = {file.get_slice(file.keys()[0]).get_dtype() for file in stored.values()}
    assert widths == {"F32", "F16", "BF16"}


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("mixtral", "model.layers.0.block_sparse_moe.experts.2.w3.weight"),
        ("experts_stacked", "model.layers.0.mlp.experts.gate_up_proj"),
        ("qwen2_moe", "model.layers.0.mlp.experts.6.up_proj.weight"),
        ("gemma3_with_vision", "language_model.model.norm.weight"),
        ("gemma3_as_transformers_holds_it", "model.language_model.norm.weight"),
        ("mistral3", "language_model.lm_head.weight"),
        ("mistral3_as_transformers_holds_it", "model.language_model.norm.weight"),
        ("gpt2", "transformer.h.0.attn.c_attn.weight"),
    ],
)
def test_the_recipes_cover_the_ways_to_name_tensors(folder_of, name, tensor):
    from safetensors import safe_open

    assert tensor in safe_open(folder_of(name) / "model.safetensors", "pt").keys()  # noqa: SIM118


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


# For each field that a recipe may have, a value that takes its feature away.
WITHOUT = {
    "sliding_window": 10**6,
    "logit_scale": 1.0,
    "query_pre_attn_scalar": 100,
    "attn_logit_softcapping": None,
    "final_logit_softcapping": None,
    "norm_topk_prob": False,
    "num_experts_per_tok": 2,
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_comparison_notices_anything_left_out(folder_of, name):
    folder = folder_of(name)
    sequences = score_on_one_rank(folder)[2:3]

    for field in WITHOUT.keys() & RECIPES[name].fields.keys():
        assert_far_from(load_reference(folder, **{field: WITHOUT[field]}), sequences, field)

    model = load_reference(folder)
    changes = [(it, tensor, 0) for it, tensor in model.named_buffers() if "original" not in it]
    for parameter, tensor in model.named_parameters():
        if is_gain_or_bias(parameter, tensor):
            changes.append((parameter, tensor, neutral_value(model, parameter)))
        elif parameter.endswith(("wpe.weight", "gate.weight")):
            changes.append((parameter, tensor, 0))
    assert any("inv_freq" in what or "wpe" in what for what, _, _ in changes)
    for what, tensor, value in changes:
        kept = tensor.data.clone()
        tensor.data.fill_(value)
        assert_far_from(model, sequences, what)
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
