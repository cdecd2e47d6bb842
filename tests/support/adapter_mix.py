"""Adapters of every kind for any architecture, and requests that mix them with the base.

The CPU's test and the GPU's checks both run them. The base is the kind None.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

from support.adapters import load_adapted, write_adapter
from support.models import TOKENS, load_reference
from support.scores import random_prompts, reference_logprobs, scoring_request

ADDED = ["<one>", "<two>", "<three>"]
PROJECTIONS = r".*\.(\w+_proj|c_attn|c_fc|shared_expert_gate)"
# Those of attention heads cannot be replaced.
NORMS = {
    "gpt2": ["ln_1", "ln_2", "ln_f"],
    "qwen3": ["layernorm", "model.norm"],
    "qwen3_moe": ["layernorm", "model.norm"],
    "cohere": ["layernorm", "model.norm"],
    "gemma3_text": ["layernorm", "model.norm"],
}


def settings_by_kind(config):
    """The arguments of write_adapter."""
    family = config["model_type"]
    gpt2 = family == "gpt2"
    tables = ["wte", "lm_head"] if gpt2 else ["embed_tokens", "lm_head"]
    value = {"gpt2": "c_attn", "phi3": "qkv_proj"}.get(family, "v_proj")
    out = "attn.c_proj" if gpt2 else "o_proj"
    with_tables = f"{PROJECTIONS}|.*({'|'.join(tables)}|wpe)"
    kinds = {
        "one": {"r": 1, "lora_alpha": 2, "target_modules": [value]},
        "rslora": {"r": 16, "lora_alpha": 32, "use_rslora": True, "target_modules": [value, out]},
        "patterns": {
            "r": 7,
            "target_modules": PROJECTIONS,
            "rank_pattern": {out: 17, rf"1\.\w+\.{value}": 2},
            "alpha_pattern": {value: 11, r"0\.mlp\..*": 3},
        },
        "wide": {"r": 256, "lora_alpha": 256, "target_modules": PROJECTIONS},
        "tables": {"r": 5, "target_modules": with_tables},
        "dora": {"r": 6, "use_dora": True, "target_modules": with_tables},
        "saved": {
            "target_modules": [value],
            "modules_to_save": [*NORMS.get(family, ["norm"]), out, "lm_head"],
        },
        "grown": {"target_modules": [value], "modules_to_save": tables, "added_tokens": ADDED},
        "grown-low-rank": {"target_modules": with_tables, "added_tokens": ADDED[:2]},
        "shrunk": {"target_modules": [out], "modules_to_save": tables, "vocabulary": TOKENS + 1},
    }
    if any("experts" in key for key in config):
        stacked = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj", "mlp.gate.weight"]
        kinds["experts"] = {"r": 3, "target_modules": [value], "target_parameters": stacked}
        kinds["wide"] |= {"r": 128, "lora_alpha": 128}  # peft doubles it for gate_up_proj.
        kinds["dora"]["target_modules"] = [value, out, *tables]  # peft has none for experts.
    return kinds


@dataclass(frozen=True)
class Mix:
    model: Path  # The plain one, which peft runs.
    folders: dict
    followed: dict = field(default_factory=dict)  # Other layouts of ranks give the same tokens.

    @classmethod
    def write(cls, model, folder, kinds=None):
        """All the kinds that suit the model, or those of them that are named."""
        config = json.loads((model / "config.json").read_text())
        folders = {
            kind: write_adapter(model, folder / kind, seed, **settings)
            for seed, (kind, settings) in enumerate(settings_by_kind(config).items())
            if kinds is None or kind in kinds
        }
        return cls(model, folders)

    def options(self, slots=None, rank=256):
        modules = [f"{kind}={folder}" for kind, folder in self.folders.items()]
        sizes = ["--max-loras", slots or len(modules), "--max-lora-rank", rank]
        return [*sizes, "--lora-modules", *modules]

    def requests(self, lengths, answer_tokens):
        """One of each length for the base and for each adapter, in turn."""
        own = json.loads((self.model / "config.json").read_text())["vocab_size"]
        return [
            scoring_request(
                [own + 1, *prompt[1:-1], own] if kind and "grown" in kind else prompt,
                answer_tokens,
                **({"model": kind} if kind else {}),
            )
            for prompt in random_prompts(lengths, TOKENS)
            for kind in [None, *self.folders]
        ]

    def reference(self, kind, dtype="float32"):
        if kind is None:
            return load_reference(self.model, dtype)
        return load_adapted(self.model, self.folders[kind], dtype)

    def follow(self, kind, sequences, dtype="float32"):
        key = (kind, dtype, repr([it.prompt + it.answer for it in sequences]))
        if key not in self.followed:
            model = self.reference(kind, dtype)
            self.followed[key] = [reference_logprobs(model, scored) for scored in sequences]
        return self.followed[key]

    def by_kind(self, sequences):
        """Sorts the answers to `requests`."""
        kinds = [None, *self.folders]
        return {kind: sequences[i :: len(kinds)] for i, kind in enumerate(kinds)}
