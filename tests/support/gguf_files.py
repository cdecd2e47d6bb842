"""Turns a transformers model into GGUF files, with the `gguf` package.

The package names the tensors, writes the file and decodes the blocks; what it decodes becomes the
reference. It cannot encode the K and IQ types, so their blocks are random.
"""

from __future__ import annotations

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from gguf.quants import dequantize, quantize
from transformers import AutoConfig

from support.formats import TRANSPOSED, Written, read_tensors, write_copy

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "mixtral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen2_moe": gguf.MODEL_ARCH.QWEN2MOE,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "cohere": gguf.MODEL_ARCH.COMMAND_R,
    "gemma2": gguf.MODEL_ARCH.GEMMA2,
    "gemma3_text": gguf.MODEL_ARCH.GEMMA3,
    "phi3": gguf.MODEL_ARCH.PHI3,
    "gpt2": gguf.MODEL_ARCH.GPT2,
}

PLAIN_TYPES = ("F16", "BF16", "F32")
SMALL_TYPES = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL")
LARGE_TYPES = ("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS")

# The bytes of a block at which its float16 scale is, and that of its minima.
SCALES_AT = {
    Type.Q2_K: [80, 82],
    Type.Q3_K: [108],
    Type.Q4_K: [0, 2],
    Type.Q5_K: [0, 2],
    Type.Q6_K: [208],
    Type.IQ4_NL: [0],
    Type.IQ4_XS: [0],
}

# Rows of whole blocks of 256, and no feature that GGUF has no key for.
WHOLE_BLOCKS = {
    "hidden_size": 256,
    "intermediate_size": 768,
    "moe_intermediate_size": 256,
    "shared_expert_intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "query_pre_attn_scalar": 64,
    "use_sliding_window": False,
    "mlp_only_layers": [],
}

EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(.*)")
NOT_QUANTIZED = re.compile(r".*(norm|gate_inp|position_embd).*")


def random_blocks(like: np.ndarray, kind: Type) -> np.ndarray:
    """They decode to about a mean of 0, and the deviation of `like`."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    rng = np.random.default_rng(np.abs(like).argmax())
    blocks = rng.integers(0, 256, (like.size // values, size), np.uint8)
    places = [at // 2 for at in SCALES_AT[kind]]

    def decoded(scales: Any) -> np.ndarray:
        blocks.view(np.float16)[:, places] = scales
        return dequantize(blocks, kind)

    scales = np.ones(len(places))
    if len(places) == 2:
        scales[1] = -decoded([1, 0]).mean() / decoded([0, 1]).mean()
    scales *= like.std() / decoded(scales).std()
    decoded(scales * rng.uniform(0.5, 1.5, (len(blocks), 1)))
    return blocks.reshape(*like.shape[:-1], -1)


def row_order(name: str, config: Any, count: int) -> np.ndarray:
    """Llama's queries and keys are stored so that RoPE turns neighbours."""
    rows = np.arange(count)
    if ARCHITECTURES[config.model_type] != gguf.MODEL_ARCH.LLAMA:
        return rows
    if not re.search(r"\.[qk]_proj\.", name):
        return rows
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return rows.reshape(-1, 2, size // 2).swapaxes(1, 2).flatten()


def add_rope(writer: gguf.GGUFWriter, config: Any, head_size: int) -> None:
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    rope = config.rope_parameters
    if "sliding_attention" in rope:
        writer.add_rope_freq_base_swa(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    width = int(head_size * rope.get("partial_rotary_factor", 1))
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(width)
    kind = rope["rope_type"]
    if kind in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
    elif kind == "llama3":
        plain = rope["rope_theta"] ** -(np.arange(0, width, 2) / width)
        scaled = ROPE_INIT_FUNCTIONS[kind](config, "cpu")[0].numpy()
        writer.add_tensor("rope_freqs.weight", (plain / scaled).astype(np.float32))
    elif kind == "longrope":
        writer.add_rope_scaling_attn_factors(ROPE_INIT_FUNCTIONS[kind](config, "cpu")[1])
        for reach in "long", "short":
            factors = np.array(rope[f"{reach}_factor"], np.float32)
            writer.add_tensor(f"rope_factors_{reach}.weight", factors)


def add_config(writer: gguf.GGUFWriter, config: Any) -> None:
    def first(*keys: str) -> Any:
        return next((value for key in keys if (value := getattr(config, key, None))), None)

    family, heads = config.model_type, config.num_attention_heads
    head_size = first("head_dim") or config.hidden_size // heads
    experts = first("num_local_experts", "num_experts")
    centered = family in ("cohere", "gpt2")
    values = [
        (writer.add_block_count, config.num_hidden_layers),
        (writer.add_context_length, config.max_position_embeddings),
        (writer.add_embedding_length, config.hidden_size),
        (writer.add_feed_forward_length, first("n_inner", "intermediate_size")),
        (writer.add_head_count, heads),
        (writer.add_head_count_kv, first("num_key_value_heads")),
        (writer.add_key_length, head_size),
        (writer.add_value_length, head_size),
        (writer.add_layer_norm_rms_eps, not centered and config.rms_norm_eps),
        (writer.add_layer_norm_eps, first("layer_norm_eps", "layer_norm_epsilon")),
        (writer.add_sliding_window, first("sliding_window")),
        (writer.add_attn_logit_softcapping, first("attn_logit_softcapping")),
        (writer.add_final_logit_softcapping, first("final_logit_softcapping")),
        (writer.add_logit_scale, first("logit_scale")),
        (writer.add_expert_count, experts),
        (writer.add_expert_used_count, first("num_experts_per_tok")),
        (writer.add_expert_feed_forward_length, "moe" in family and config.moe_intermediate_size),
        (
            writer.add_expert_shared_feed_forward_length,
            family == "qwen2_moe" and config.shared_expert_intermediate_size,
        ),
        (
            writer.add_sliding_window_pattern,
            family == "gemma3_text" and config.layer_types.index("full_attention") + 1,
        ),
    ]
    for add, value in values:
        if value:
            add(value)
    if family != "gpt2":
        add_rope(writer, config, head_size)


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, rows: int) -> None:
    """From a byte-level tokenizer.json, which splits text as SmolLM2's does."""
    source = json.loads((folder / "tokenizer.json").read_text())
    tokens = sorted(source["model"]["vocab"], key=source["model"]["vocab"].get)
    special = {token["content"] for token in source["added_tokens"] if token["special"]}
    kinds = [gguf.TokenType.CONTROL if it in special else gguf.TokenType.NORMAL for it in tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    if not source["model"]["merges"]:  # A list cannot be empty. These bytes are in no text.
        writer.add_token_merges(["ÿ ÿ"])
        tokens.append("ÿÿ")
        kinds.append(gguf.TokenType.NORMAL)
    writer.add_token_list(tokens + [f"[PAD{id}]" for id in range(len(tokens), rows)])
    writer.add_token_types(kinds + [gguf.TokenType.UNUSED] * (rows - len(tokens)))
    gguf.SpecialVocab(folder, load_merges="ÿÿ" not in tokens).add_to_gguf(writer, quiet=True)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@dataclass(frozen=True)
class Gguf:
    types: tuple[str, ...]  # The matrices take these in turn.
    tensors_per_file: int = 0  # 0: all.
    stacked: bool = True  # If not, each expert has tensors of its own, as in early files.

    def group(self, names: list[str], config: Any) -> dict[str, list[str]]:
        """By GGUF's name, the tensors that go into it."""
        known = gguf.get_tensor_name_map(ARCHITECTURES[config.model_type], config.num_hidden_layers)
        groups = defaultdict(list)
        for name in sorted(names, key=lambda name: (len(name), name)):
            expert = EXPERT.fullmatch(name)
            general = f"{expert[1]}.{expert[3]}" if expert else name
            if config.model_type == "mixtral" and expert:
                general = general.replace("model.", "").replace("block_sparse_moe", "feed_forward")
            stored = known.get_name(general, (".weight", ".bias"))
            assert stored, name
            if expert and not self.stacked:
                stored = stored.replace("_exps", f".{expert[2]}")
            groups[stored].append(name)
        return groups

    def convert(self, source: Path, path: Path) -> dict[str, torch.Tensor]:
        """Returns the source's tensors as the file has rounded them."""
        config = AutoConfig.from_pretrained(source)
        plain = {name: tensor.float() for name, tensor in read_tensors(source).items()}
        architecture = gguf.MODEL_ARCH_NAMES[ARCHITECTURES[config.model_type]]
        writer = gguf.GGUFWriter(path, architecture, split_max_tensors=self.tensors_per_file)
        add_config(writer, config)
        add_tokenizer(writer, source, config.vocab_size)

        kinds = itertools.cycle(Type[name] for name in self.types)
        for stored, names in self.group(list(plain), config).items():
            turn = np.transpose if TRANSPOSED.match(names[0]) else np.asarray
            views = [turn(plain[name].numpy()) for name in names]
            order = row_order(names[0], config, len(views[0]))
            values = np.stack([view[order] for view in views])
            values = values if "_exps" in stored else values[0]
            if values.ndim == 1 or NOT_QUANTIZED.fullmatch(stored):
                lift = config.model_type.startswith("gemma") and "norm" in stored
                writer.add_tensor(stored, (values[0] if "inp_shexp" in stored else values) + lift)
                continue
            kind = next(kinds)
            data = random_blocks(values, kind) if kind in SCALES_AT else quantize(values, kind)
            writer.add_tensor(stored, data, raw_dtype=kind)
            meant = dequantize(data, kind).reshape(len(views), *views[0].shape)
            for view, weight in zip(views, meant, strict=True):
                view[order] = weight
        finish(writer)
        return plain

    def announce(self, fields: Mapping[str, Any], folder: Path) -> tuple[Path, tuple[str, ...]]:
        """A model with one block of weights, of the middle type, and its options."""
        config, kind = AutoConfig.for_model(**fields), Type[self.types[(len(self.types) - 1) // 2]]
        architecture = gguf.MODEL_ARCH_NAMES[ARCHITECTURES[config.model_type]]
        writer = gguf.GGUFWriter(folder / "model.gguf", architecture)
        add_config(writer, config)
        writer.add_vocab_size(config.vocab_size)
        block = np.zeros((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
        writer.add_tensor("blk.0.ffn_down.weight", block, raw_dtype=kind)
        finish(writer)
        return folder / "model.gguf", ()

    def write(self, source: Path, folder: Path) -> Written:
        (folder / "model").mkdir(parents=True)
        plain = self.convert(source, folder / "model" / "model.gguf")
        reference = write_copy(source, folder / "reference", plain, {})
        return Written(min((folder / "model").iterdir()), (), reference)


GGUF_ROWS = {
    "gguf-plain": Gguf(PLAIN_TYPES, tensors_per_file=9),
    "gguf-32": Gguf(SMALL_TYPES),
    "gguf-256": Gguf(LARGE_TYPES),
}
