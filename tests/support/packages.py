"""Each format's own package, as the writer of its files and as the judge of what they mean.

A package that is not installed raises ModuleNotFoundError.
"""

import importlib.util
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch

from support import encoders, exllama
from support.encoders import input_order, round_to_integers
from support.formats import Format


@cache
def source_file(package, path):
    """One file of a package, without the imports of all the rest, which pin other releases."""
    found = importlib.util.find_spec(package)
    if not found:
        raise ModuleNotFoundError(f"{package} is not installed", name=package)
    spec = importlib.util.spec_from_file_location(package, Path(found.origin).parent / path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def uncompiled(package):
    """Imports it without torch.compile, which would take seconds."""

    def unchanged(function=None, **_):
        return function or unchanged

    with mock.patch("torch.compile", unchanged):
        return importlib.import_module(package)


def plain_layer(weight):
    layer = torch.nn.Linear(*weight.shape[::-1], bias=False, device="meta")
    layer.weight = torch.nn.Parameter(weight, requires_grad=False)
    return layer


def gptq_layer(settings, shape):
    importlib.import_module("transformers.pytorch_utils")
    layers = source_file("auto_gptq", "nn_modules/qlinear/qlinear_cuda.py")
    return layers.QuantLinear(settings["bits"], settings["group_size"], *shape[::-1], bias=True)


def write_gptq(settings, weight, name):
    """AutoGPTQ knows version 1, which stores each zero less one. Version 2 gets one added first."""
    second = int(settings["checkpoint_format"] == "gptq_v2")
    order = input_order(name, weight.shape[1]) if settings["desc_act"] else None
    sizes = settings["bits"], settings["group_size"]
    it = round_to_integers(weight, *sizes, settings["sym"], order, least_zero=1 - second)
    it = replace(it, zeros=it.zeros + second)
    layer = gptq_layer(settings, weight.shape)
    layer.pack(plain_layer(it.weight), it.scales.float(), it.zeros.float(), it.groups.int())
    return layer.half().state_dict()  # With the bias of zeros that it gives every module.


def decode_gptq(settings, tensors, shape):
    layer = gptq_layer(settings, shape)
    for suffix, tensor in tensors.items():
        setattr(layer, suffix, tensor.float() if suffix == "scales" else tensor.contiguous())
    weight = layer(torch.eye(shape[1])).T
    if settings["checkpoint_format"] == "gptq_v2":
        weight = weight + layer.scales[layer.g_idx].T
    return weight


@cache
def awq_layers():
    others = {
        "awq.utils.module": source_file("awq", "utils/module.py"),
        "awq.utils.packing_utils": source_file("awq", "utils/packing_utils.py"),
        "awq.utils.utils": SimpleNamespace(get_best_device=lambda: "cpu"),
        "awq.modules.triton.gemm": None,
    }
    with mock.patch.dict(sys.modules, others):
        return source_file("awq", "modules/linear/gemm.py")


def write_awq(settings, weight, _name):
    it = round_to_integers(weight, 4, settings["group_size"])
    layer = awq_layers().WQLinear_GEMM.from_linear(
        plain_layer(it.weight), 4, settings["group_size"], False, it.scales.T.float(), it.zeros.T
    )
    return layer.state_dict()


def decode_awq(settings, tensors, _shape):
    packed = tensors["qweight"], tensors["qzeros"], tensors["scales"].float()
    return awq_layers().dequantize_gemm(*packed, 4, settings["group_size"]).T


def compressor_and_scheme(settings):
    package = uncompiled("compressed_tensors")
    weights = settings["config_groups"]["group_0"]["weights"]
    scheme = package.quantization.QuantizationArgs.model_validate(weights)
    return package.BaseCompressor.load_from_registry(settings["format"]), scheme


def write_compressed(settings, weight, name):
    compressor, scheme = compressor_and_scheme(settings)
    from compressed_tensors.quantization.utils import calculate_qparams

    count, size = weight.shape[1], scheme.group_size or weight.shape[1]
    order = input_order(name, count) if scheme.actorder else torch.arange(count)
    groups = weight[:, order].unflatten(1, (-1, size))
    scale, zero = calculate_qparams(groups.amin(-1), groups.amax(-1), scheme)
    scale = scale.bfloat16()
    g_idx = (order.argsort() // size).int() if scheme.actorder else None
    tensors = compressor.compress_weight(
        weight=weight, scale=scale.float(), quantization_args=scheme, zero_point=zero, g_idx=g_idx
    )
    return tensors | {"weight_scale": scale} | ({} if g_idx is None else {"weight_g_idx": g_idx})


def decode_compressed(settings, tensors, _shape):
    compressor, scheme = compressor_and_scheme(settings)
    wide = tensors | {"weight_scale": tensors["weight_scale"].float()}
    return compressor.decompress_weight(wide, scheme)


def write_fp8(settings, weight, name):
    """transformers writes whole blocks. Other scales have no package: they are torch's own cast."""
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    block = settings.get("weight_block_size")
    if not block or len(weight) % block[0]:
        return None
    owner = SimpleNamespace(quantization_config=FineGrainedFP8Config(weight_block_size=block))
    tensors = Fp8Quantize(owner).convert({f"{name}.weight": weight})
    return {key.removeprefix(f"{name}."): tensor for key, tensor in tensors.items()}


def decode_fp8(settings, tensors, _shape):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    if "weight_block_size" not in settings:
        return tensors["weight"].float() * tensors["weight_scale"]
    stored = tensors["weight"], tensors["weight_scale_inv"]
    return Fp8Dequantize(None)._dequantize_one(*stored, output_dtype=torch.float32)


def decode_aqlm(settings, tensors, _shape):
    utils = source_file("aqlm", "utils.py")
    codes = utils.unpack_int_data(tensors["codes"], settings["nbits_per_codebook"])
    return utils._dequantize_weight(codes, tensors["codebooks"].float(), tensors["scales"].float())


def write_bitsandbytes(settings, weight, _name):
    layers, shape = uncompiled("bitsandbytes").nn, weight.shape[::-1]
    if settings.get("load_in_8bit"):
        layer = layers.Linear8bitLt(*shape, bias=False, has_fp16_weights=False)
    else:
        kind, nested = settings["bnb_4bit_quant_type"], settings["bnb_4bit_use_double_quant"]
        layer = layers.Linear4bit(*shape, bias=False, quant_type=kind, compress_statistics=nested)
    layer.load_state_dict({"weight": weight})
    return layer.to("cpu").state_dict()


def decode_bitsandbytes(settings, tensors, _shape):
    """With nested scales rounded to float16, as lockstep holds them."""
    functional = uncompiled("bitsandbytes").functional
    if settings.get("load_in_8bit"):
        return functional.int8_vectorwise_dequant(tensors["weight"], tensors["SCB"])
    rest = {suffix: tensor for suffix, tensor in tensors.items() if suffix != "weight"}
    state = functional.QuantState.from_dict(rest, "cpu")
    if state.nested:
        scales = functional.dequantize_blockwise(state.absmax, state.state2) + state.offset
        state.absmax, state.nested = scales.half().float(), False
    return functional.dequantize_4bit(tensors["weight"], state)


# AQLM's package only decodes.
WRITERS = {
    "gptq": write_gptq,
    "awq": write_awq,
    "compressed-tensors": write_compressed,
    "fp8": write_fp8,
    "bitsandbytes": write_bitsandbytes,
}
DECODERS = {
    "gptq": decode_gptq,
    "awq": decode_awq,
    "compressed-tensors": decode_compressed,
    "fp8": decode_fp8,
    "fbgemm_fp8": decode_fp8,
    "aqlm": decode_aqlm,
    "bitsandbytes": decode_bitsandbytes,
    "exl2": lambda _settings, tensors, shape: exllama.reconstruct(tensors, shape).float(),
}


def module_settings(settings, name):
    """None for a module that stays plain."""
    return encoders.dynamic_settings(settings, name) if "dynamic" in settings else settings


def decode(settings, name, tensors, shape):
    return DECODERS[settings["quant_method"]](module_settings(settings, name), tensors, shape)


def encode(row, weight, name):
    settings = module_settings(row.settings, name)
    if not settings:
        return {}, weight
    write = WRITERS.get(settings["quant_method"])
    tensors = dict((write and write(settings, weight, name)) or row.encode(weight, name)[0])
    return tensors, decode(row.settings, name, tensors, weight.shape)


def by_package(row):
    """GGUF rows are so already, and rounding at load has no package. So must a row be whose method
    has no decoder here."""
    if not isinstance(row, Format) or (row.settings or {}).get("quant_method") not in DECODERS:
        return row
    if row.settings["quant_method"] == "exl2":
        return replace(row, encode=exllama.encode)
    return replace(row, encode=partial(encode, row))
