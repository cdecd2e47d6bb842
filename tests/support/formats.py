"""Turns a plain model into each quantized format of safetensors.

Beside it goes the plain model that its files stand for, which transformers runs as the reference.
"""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from support.encoders import (
    Encoded,
    Encoder,
    aqlm,
    at_load,
    awq,
    bitsandbytes_4bit,
    bitsandbytes_8bit,
    compressed_int8,
    compressed_packed,
    dynamic_settings,
    exl2,
    fp8,
    gptq,
)

PROJECTION = re.compile(r".*\.(\w+_proj|w[123]|c_attn|c_fc)")
ROUTER = re.compile(r".*\.(shared_expert_)?gate")
TRANSPOSED = re.compile(r".*\.c_(attn|proj|fc)")
EMBEDDING = re.compile(r".*(embed_tokens|wte)\.weight")


@dataclass(frozen=True)
class Written:
    model: Path
    options: tuple[str, ...]  # That lockstep needs for it.
    reference: Path


def read_tensors(folder: Path) -> dict[str, Tensor]:
    files = sorted(folder.glob("*.safetensors"))
    return {name: tensor for file in files for name, tensor in load_file(file).items()}


def write_copy(
    source: Path, folder: Path, tensors: Mapping[str, Tensor], changes: Mapping[str, Any]
) -> Path:
    """The source's folder, with other tensors and these changes to its config."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    separate = {
        name: it.clone(memory_format=torch.contiguous_format) for name, it in tensors.items()
    }
    save_file(separate, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | dict(changes), indent=2))
    return folder


@dataclass(frozen=True)
class Format:
    """An encoder that returns no tensors leaves the module's as they are."""

    encode: Encoder
    settings: Mapping[str, Any] | None = None  # The quantization_config.
    options: tuple[str, ...] = ()
    head: bool = False  # The output head is quantized too, even a tied one.
    routers: bool = False  # And so are the experts' routers.

    def covers(self, module: str) -> bool:
        if ROUTER.fullmatch(module):
            return self.routers
        return self.head if module == "lm_head" else bool(PROJECTION.fullmatch(module))

    def announce(self, config: Mapping[str, Any], folder: Path) -> tuple[Path, tuple[str, ...]]:
        """A model without weights, and its options."""
        text = json.dumps({**config, "quantization_config": self.settings})
        (folder / "config.json").write_text(text)
        return folder, self.options

    def write(self, source: Path, folder: Path) -> Written:
        stored = read_tensors(source)
        if self.head and "lm_head.weight" not in stored:
            stored["lm_head.weight"] = stored[next(filter(EMBEDDING.fullmatch, stored))]
        plain = {name: tensor.float() for name, tensor in stored.items()}
        for key in list(stored):
            name = key.removesuffix(".weight")
            if not self.covers(name):
                continue
            turn = torch.t if TRANSPOSED.fullmatch(name) else torch.clone
            tensors, weight = self.encode(turn(plain[key]), name)
            plain[key] = turn(weight)
            if tensors:
                del stored[key]
                # The model's own bias outranks the zeros that AutoGPTQ gives every module.
                stored = {f"{name}.{suffix}": it for suffix, it in tensors.items()} | stored
        announced = {"quantization_config": self.settings} if self.settings else {}
        untied = {"tie_word_embeddings": False} if self.head else {}
        return Written(
            write_copy(source, folder / "model", stored, announced),
            self.options,
            write_copy(source, folder / "reference", plain, untied),
        )


def gptq_format(
    bits: int, group: int, act_order: bool = False, symmetric: bool = False, version: int = 1
) -> Format:
    encode = partial(
        gptq, bits=bits, group=group, act_order=act_order, symmetric=symmetric, version=version
    )
    settings = {"bits": bits, "group_size": group, "desc_act": act_order, "sym": symmetric}
    layout = "gptq" if version == 1 else "gptq_v2"
    return Format(encode, {"quant_method": "gptq", "checkpoint_format": layout, **settings})


def dynamic_format() -> Format:
    changes = {
        "-:.*(k_proj|w1|c_fc)": {},
        "+:.*(v_proj|up_proj|c_proj)": {"bits": 8, "group_size": 32, "desc_act": False},
    }
    settings = {**gptq_format(4, 64, act_order=True, version=2).settings, "dynamic": changes}

    def encode(weight: Tensor, name: str) -> Encoded:
        it = dynamic_settings(settings, name)
        if not it:
            return {}, weight
        return gptq(weight, name, it["bits"], it["group_size"], it["desc_act"], version=2)

    return Format(encode, settings)


def awq_format(group: int) -> Format:
    settings = {"bits": 4, "group_size": group, "version": "gemm", "zero_point": True}
    return Format(partial(awq, group=group), {"quant_method": "awq", **settings})


def compressed_format(encode: Encoder, layout: str, **weights: Any) -> Format:
    scheme = {"targets": ["Linear"], "weights": {"type": "int", "symmetric": True} | weights}
    settings = {"format": layout, "config_groups": {"group_0": scheme}, "ignore": ["lm_head"]}
    return Format(encode, {"quant_method": "compressed-tensors", **settings})


def packed_format(bits: int, group: int, symmetric: bool = True, act_order: bool = False) -> Format:
    encode = partial(
        compressed_packed, bits=bits, group=group, symmetric=symmetric, act_order=act_order
    )
    grouping = {"strategy": "group", "group_size": group} if group > 0 else {"strategy": "channel"}
    ordering = {"actorder": "group"} if act_order else {}
    return compressed_format(
        encode, "pack-quantized", num_bits=bits, symmetric=symmetric, **grouping, **ordering
    )


def aqlm_format(books: int, bits: int, vector: int) -> Format:
    settings = {"num_codebooks": books, "nbits_per_codebook": bits, "in_group_size": vector}
    return Format(
        partial(aqlm, books=books, bits=bits, vector=vector),
        {"quant_method": "aqlm", "out_group_size": 1, **settings},
    )


def nibble_format(kind: str, nested: bool) -> Format:
    settings = {"bnb_4bit_quant_type": kind, "bnb_4bit_use_double_quant": nested}
    return Format(
        partial(bitsandbytes_4bit, kind=kind, nested=nested),
        {"quant_method": "bitsandbytes", "load_in_4bit": True, **settings},
    )


def cache_format(name: str) -> Format:
    return Format(lambda weight, _name: ({}, weight), options=("--kv-cache-dtype", name))


fp8_channel = partial(fp8, block=(1, -1))

FORMATS: dict[str, Format] = {
    "gptq-2": gptq_format(2, 16, version=2),
    "gptq-3": gptq_format(3, 32, act_order=True),
    "gptq-4": gptq_format(4, 128, act_order=True, symmetric=True),
    "gptq-8": gptq_format(8, -1),
    "gptq-dynamic": dynamic_format(),
    "awq": awq_format(128),
    "ct-w4a16": packed_format(4, 32, symmetric=False, act_order=True),
    "ct-w8a16": packed_format(8, -1),
    "ct-w8a8": compressed_format(compressed_int8, "int-quantized", num_bits=8, strategy="channel"),
    "ct-fp8": compressed_format(
        fp8_channel, "float-quantized", num_bits=8, type="float", strategy="channel"
    ),
    "fp8-tensor": Format(
        partial(fp8, block=(-1, -1)), {"quant_method": "fp8", "activation_scheme": "static"}
    ),
    "fp8-channel": Format(fp8_channel, {"quant_method": "fbgemm_fp8"}),
    "fp8-block": Format(
        partial(fp8, block=(128, 128), suffix="weight_scale_inv"),
        {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]},
    ),
    "exl2": Format(exl2, {"quant_method": "exl2", "bits": 4.5, "head_bits": 6}, head=True),
    "aqlm": aqlm_format(2, 8, 8),
    "bnb-nf4": nibble_format("nf4", nested=True),
    "bnb-int8": Format(bitsandbytes_8bit, {"quant_method": "bitsandbytes", "load_in_8bit": True}),
    "load-in-4bit": Format(at_load(partial(awq, group=128)), options=("--load-in-4bit",)),
    "load-in-8bit": Format(at_load(bitsandbytes_8bit), options=("--load-in-8bit",)),
    "load-in-fp8": Format(at_load(fp8_channel), options=("--quantization", "fp8")),
}

# These need no reader or writer of their own.
OPTION_ROWS: dict[str, Format] = {
    "load-in-smooth": Format(at_load(bitsandbytes_8bit), options=("--load-in-smooth",)),
    "kv-e4m3": cache_format("fp8_e4m3"),
    "kv-e5m2": cache_format("fp8_e5m2"),
}

# Further settings of the formats, which are tested on one architecture each.
VARIANTS: dict[str, Format] = {
    "gptq-groups-of-8": gptq_format(4, 8, act_order=True),
    "gptq-groups-of-48": gptq_format(4, 48),
    "awq-groups-of-32": awq_format(32),
    "ct-w4a16-symmetric": packed_format(4, 128),
    "aqlm-1x16": aqlm_format(1, 16, 8),
    "aqlm-1x12-by-32": aqlm_format(1, 12, 32),
    "bnb-fp4": nibble_format("fp4", nested=False),
    "bnb-routers": replace(nibble_format("nf4", nested=False), routers=True),
}
