"""Small models that depart from their architecture's usual one: in RoPE, windows, or files."""

import itertools
from dataclasses import replace

from support.models import ARCHITECTURES, Recipe

ORIGINAL = 64  # The context that a scaled RoPE stretches.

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
    "experts_stacked": replace(ARCHITECTURES["mixtral"], published_names=False),
    "every_other_layer_sparse": Recipe(
        "Qwen3Moe",
        {
            "num_local_experts": 4,
            "num_experts_per_tok": 1,
            "moe_intermediate_size": 20,
            "decoder_sparse_step": 2,
            "use_sliding_window": True,
            "sliding_window": 12,
        },
    ),
    "command_r": Recipe("Cohere", {"num_key_value_heads": 6}),
    "gemma3_with_vision": replace(ARCHITECTURES["gemma3"], vision="Gemma3"),
    "gemma3_as_transformers_holds_it": Recipe(
        "Gemma3",
        {
            "head_dim": 16,
            "query_pre_attn_scalar": 8,
            "sliding_window": 20,
            "layer_types": ["full_attention", "sliding_attention"],
            "rope_parameters": {
                "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 900.0},
                "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
            },
        },
        published_names=False,
        vision="Gemma3",
    ),
    "mistral3": replace(ARCHITECTURES["mistral"], vision="Mistral3"),
    "mistral3_as_transformers_holds_it": Recipe(
        "Mistral",
        {"sliding_window": None, "rope_theta": 1e9},
        published_names=False,
        vision="Mistral3",
    ),
    "phi3_long": Recipe(
        "Phi3",
        {
            "pad_token_id": 0,
            "original_max_position_embeddings": ORIGINAL,
            "rope_scaling": {"type": "yarn", **ROPES["longrope"][1]},
        },
    ),
    "gpt2_scaled_by_layer": Recipe(
        "GPT2", {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}
    ),
}
RECIPES = ARCHITECTURES | VARIANTS
