"""Writers of one matrix in each quantized format, with torch alone.

They serve where a format's own package (packages.py) cannot: for widths that are not whole groups,
and on an offline GPU host. test_format_packages.py shows that the packages decode their files to
the weights that they return.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

# A module's tensors by suffix, and the float32 [outputs, inputs] that they mean.
Encoded = tuple[dict[str, Tensor], Tensor]
Encoder = Callable[[Tensor, str], Encoded]


def generator(*key: object) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(repr(key).encode()))


def input_order(name: str, count: int) -> Tensor:
    """As in real checkpoints, modules that read the same values rank them alike."""
    return torch.randperm(count, generator=generator(name.rpartition(".")[0], count))


def padded(values: Tensor, multiple: int) -> Tensor:
    return pad(values, (0, -values.shape[-1] % multiple))


def in_groups(weight: Tensor, group: int) -> Tensor:
    """[outputs, groups, group], with zeros after a short last group."""
    return padded(weight, group).unflatten(1, (-1, group))


def stream(codes: Tensor, bits: int) -> Tensor:
    """Each row as int32 words, with code i in the bits from i * bits on."""
    digits = (codes.to(torch.uint8)[..., None] >> torch.arange(bits, dtype=torch.uint8)) & 1
    octets = padded(digits.flatten(-2), 32).unflatten(-1, (-1, 8))
    packed = (octets << torch.arange(8, dtype=torch.uint8)).sum(-1, dtype=torch.uint8)
    return packed.flatten().view(torch.int32).reshape(len(codes), -1)


@dataclass(frozen=True)
class Rounded:
    """weight = scales * (codes - zeros), where input k is in group groups[k]."""

    codes: Tensor
    scales: Tensor
    zeros: Tensor
    groups: Tensor

    @property
    def weight(self) -> Tensor:
        return self.scales.float()[:, self.groups] * (self.codes - self.zeros[:, self.groups])


def round_to_integers(
    weight: Tensor,
    bits: int,
    group: int,
    symmetric: bool = False,
    order: Tensor | None = None,
    least_zero: int = 0,
    dtype: torch.dtype = torch.float16,
) -> Rounded:
    """A group of -1 is all inputs. Groups are taken from the inputs in `order`."""
    count, top = weight.shape[1], 2**bits - 1
    group = count if group < 0 else group
    order = torch.arange(count) if order is None else order
    grouped = in_groups(weight[:, order], group)
    least, most = grouped.amin(-1).clamp(max=0), grouped.amax(-1).clamp(min=0)
    spread = 2 * torch.maximum(most, -least) if symmetric else most - least
    scales = (spread.clamp(min=1e-5) / top).to(dtype)
    zeros = (-least / scales.float()).round().clamp(least_zero, top)
    if symmetric:
        zeros.fill_(2 ** (bits - 1))
    groups = order.argsort() // group
    codes = ((weight / scales.float()[:, groups]).round() + zeros[:, groups]).clamp(0, top)
    return Rounded(codes.int(), scales, zeros.int(), groups)


def gptq(
    weight: Tensor,
    name: str,
    bits: int,
    group: int,
    act_order: bool = False,
    symmetric: bool = False,
    version: int = 1,
) -> Encoded:
    order = input_order(name, weight.shape[1]) if act_order else None
    less = int(version == 1)
    it = round_to_integers(weight, bits, group, symmetric, order, least_zero=less)
    tensors = {
        "qweight": stream(it.codes, bits).T,
        "qzeros": stream(it.zeros.T - less, bits),
        "scales": it.scales.T,
        "g_idx": it.groups.int(),
    }
    return tensors, it.weight


def dynamic_settings(settings: Mapping[str, Any], name: str) -> dict[str, Any] | None:
    """A module's, by GPTQModel's `dynamic`. None if it stays plain."""
    for pattern, changes in settings["dynamic"].items():
        if re.match(pattern[2:], name):
            return None if pattern.startswith("-:") else {**settings, **changes}
    return dict(settings)


def awq(weight: Tensor, _name: str, group: int) -> Encoded:
    def interleave(codes: Tensor) -> Tensor:
        return stream(in_groups(codes.T, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), 4)

    it = round_to_integers(weight, 4, group)
    tensors = {"qweight": interleave(it.codes), "qzeros": interleave(it.zeros)}
    return tensors | {"scales": it.scales.T}, it.weight


def compressed_packed(
    weight: Tensor,
    name: str,
    bits: int,
    group: int,
    symmetric: bool = True,
    act_order: bool = False,
) -> Encoded:
    order = input_order(name, weight.shape[1]) if act_order else None
    it = round_to_integers(weight, bits, group, symmetric, order, dtype=torch.bfloat16)
    tensors = {
        "weight_packed": stream(it.codes, bits),
        "weight_scale": it.scales,
        "weight_shape": torch.tensor(weight.shape),
    }
    if not symmetric:
        tensors["weight_zero_point"] = stream(it.zeros.T, bits).T
    if act_order:
        tensors["weight_g_idx"] = it.groups.int()
    return tensors, it.weight


def compressed_int8(weight: Tensor, _name: str) -> Encoded:
    it = round_to_integers(weight, 8, -1, symmetric=True, dtype=torch.bfloat16)
    tensors = {"weight": (it.codes - 128).to(torch.int8), "weight_scale": it.scales}
    return tensors | {"input_scale": torch.tensor([0.03])}, it.weight


def fp8(
    weight: Tensor, _name: str, block: tuple[int, int], suffix: str = "weight_scale"
) -> Encoded:
    """A side of -1 is the whole matrix's."""
    height, width = (
        side if side > 0 else size for side, size in zip(block, weight.shape, strict=True)
    )
    greatest = in_groups(in_groups(weight.abs(), width).amax(-1).T, height).amax(-1).T
    scales = greatest.clamp(min=1e-5) / 448
    rows, columns = (torch.arange(size) for size in weight.shape)
    spread = scales[rows // height][:, columns // width]
    codes = (weight / spread).to(torch.float8_e4m3fn)
    tensors = {"weight": codes, suffix: scales}
    if block == (-1, -1):
        tensors |= {suffix: scales.squeeze(), "input_scale": torch.tensor(0.03)}
    return tensors, codes.float() * spread


# Of one matrix: each width with its group size and its share of the inputs.
EXL2_MIXES = [
    [(4, 32, 1.0)],
    [(8, 32, 0.05), (6, 128, 0.95)],
    [(5, 32, 0.3), (4, 64, 0.3), (3, 32, 0.4)],
    [(3, 64, 0.1), (2, 64, 0.9)],
    [(6, 32, 0.15), (5, 32, 0.85)],
]


def exl2(weight: Tensor, name: str) -> Encoded:
    outputs, count = weight.shape
    order = input_order(name, count)
    left = padded(weight[:, order].T, 32).T
    mix = EXL2_MIXES[1 if name == "lm_head" else zlib.crc32(name.encode()) % len(EXL2_MIXES)]
    table: list[int] = []
    words, roots, factors, decoded = [], [], [], []
    for bits, size, share in mix:
        for _ in range(min(int(share * count) // size + 1, -(-left.shape[1] // size))):
            values, left, zero = left[:, :size], left[:, size:], 2 ** (bits - 1)
            needed = values.abs().amax(1) / zero
            factor = needed.max().half()
            root = (16 * (needed / factor).sqrt()).round().clamp(1, 16)
            scale = (root**2 * (factor / 256).float())[:, None]
            codes = ((values / scale).round() + zero).clamp(0, 2**bits - 1)
            table += [bits, sum(len(rows) for rows in words)]
            words.append(stream(codes, bits).T)
            roots.append(root - 1)
            factors.append(factor)
            decoded.append(scale * (codes - zero))
    tensors = {
        "q_weight": torch.cat(words),
        "q_groups": torch.tensor(table, dtype=torch.int16),
        "q_scale": stream(torch.stack(roots), 4),
        "q_scale_max": torch.stack(factors),
        "q_invperm": order.argsort().int(),
    }
    return tensors, torch.cat(decoded, 1)[:outputs, order.argsort()]


def aqlm(weight: Tensor, name: str, books: int, bits: int, vector: int) -> Encoded:
    """Random codes of the weight's size and deviation: a search for good ones would add nothing."""
    outputs, count = weight.shape
    source = generator(name)
    entries = (torch.randn(books, 2**bits, 1, vector, generator=source) / books**0.5).half()
    codes = torch.randint(2**bits, (outputs, -(-count // vector), books), generator=source)
    scales = weight.std(1).half()
    sums = entries[torch.arange(books), codes, 0].float().sum(2).flatten(1)[:, :count]
    signed = codes - (codes >= 2 ** (bits - 1)) * 2**bits
    tensors = {
        "codes": signed.to(torch.int8 if bits <= 8 else torch.int16),
        "codebooks": entries,
        "scales": scales.reshape(-1, 1, 1, 1),
    }
    return tensors, sums * scales.float()[:, None]


def nibble_table(kind: str) -> Tensor:
    if kind == "fp4":
        magnitudes = torch.tensor([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
        return torch.cat([magnitudes, -magnitudes])
    # Quantiles of the normal distribution: eight above zero and seven below.
    above, below = (torch.special.ndtri(torch.linspace(0.5, 0.9677083, n)) for n in (9, 8))
    return torch.cat([-below[1:].flip(0), above]) / above[-1]


def nearest(values: Tensor, table: Tensor) -> Tensor:
    ascending, places = table.sort()
    return places[torch.bucketize(values, (ascending[1:] + ascending[:-1]) / 2)]


def bitsandbytes_4bit(weight: Tensor, _name: str, kind: str, nested: bool) -> Encoded:
    """The weight is as lockstep holds it, with nested scales rounded to float16."""
    table, blocks = nibble_table(kind), in_groups(weight.reshape(1, -1), 64)[0]
    scales = blocks.abs().amax(1)
    codes = nearest(blocks / scales[:, None], table)
    state = {"quant_type": kind, "blocksize": 64, "dtype": "float32", "shape": list(weight.shape)}
    pairs = codes.flatten()[: weight.numel()].reshape(-1, 2).to(torch.uint8)
    tensors = {"weight": pairs[:, :1] << 4 | pairs[:, 1:], "weight.quant_map": table}
    tensors["weight.absmax"] = scales
    if nested:
        steps, offset = torch.linspace(-1, 1, 256) ** 3, scales.mean()
        outer = in_groups((scales - offset)[None], 256)[0]
        greatest = outer.abs().amax(1, keepdim=True)
        indices = nearest(outer / greatest, steps)
        tensors["weight.absmax"] = indices.flatten()[: len(scales)].to(torch.uint8)
        tensors |= {"weight.nested_absmax": greatest[:, 0], "weight.nested_quant_map": steps}
        state |= {
            "nested_blocksize": 256,
            "nested_dtype": "float32",
            "nested_offset": offset.item(),
        }
        scales = (steps[indices] * greatest + offset).flatten()[: len(scales)].half().float()
    text = torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8)
    tensors[f"weight.quant_state.bitsandbytes__{kind}"] = text
    return tensors, (table[codes] * scales[:, None]).flatten()[: weight.numel()].view_as(weight)


def bitsandbytes_8bit(weight: Tensor, _name: str) -> Encoded:
    greatest = weight.abs().amax(1)
    scales = greatest[:, None] / 127
    codes = (weight / scales).round()
    layout = torch.tensor(0, dtype=torch.uint8)
    return {
        "weight": codes.to(torch.int8),
        "SCB": greatest,
        "weight_format": layout,
    }, codes * scales


def at_load(encode: Encoder) -> Encoder:
    """The files stay plain, and lockstep is to round them as `encode` does."""
    return lambda weight, name: ({}, encode(weight, name)[1])
