"""ExLlamaV2's own quantizer, packer and decoder, from the sources in its package.

Its extension takes minutes to build and needs a GPU. So only the kernels that matter here are
compiled: by nvcc for a GPU, or else as plain C++ over on_cpu.cuh.
"""

import ctypes
import importlib.util
import re
import subprocess
import tempfile
import zlib
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import torch

from support.encoders import input_order, padded

HERE = Path(__file__).parent
KERNELS = ["pack_tensor.cu", "q_matrix.cu", "quantize.cu"]
UNUSED_HEADERS = ["ATen/cuda/CUDAContext.h", "cache.cuh", "compat.cuh", "curand_kernel.h"]
LAUNCH = re.compile(r"(\w+(?:<\d>)?)<<<(\w+), (\w+)[^>]*>>>\s*(\([^;]*\));")


def package_folder():
    found = importlib.util.find_spec("exllamav2")
    if not found:
        raise ModuleNotFoundError("exllamav2 is not installed", name="exllamav2")
    return Path(found.submodule_search_locations[0])


@cache
def kernels(device):
    sources, on_cpu = package_folder() / "exllamav2_ext" / "cuda", device == "cpu"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for header in UNUSED_HEADERS + ["cuda_runtime.h", "cuda_fp16.h"] * on_cpu:
            (folder / header).parent.mkdir(parents=True, exist_ok=True)
            (folder / header).touch()
        for file in KERNELS:
            text = (sources / file).read_text()
            launched = LAUNCH.sub(r"launch(\2, \3, [&] { \1\4; });", text) if on_cpu else text
            (folder / file).write_text(launched)
        command = ["nvcc", "-arch=native", "-Xcompiler", "-fPIC"]
        if on_cpu:
            command = ["c++", "-O1", "-march=native", "-fPIC", "-include", HERE / "on_cpu.cuh"]
            command += ["-x", "c++"]
        command += ["-std=c++17", "-w", "-shared", "-I", folder, "-I", sources]
        subprocess.run([*command, HERE / "bindings.cu", "-o", folder / "exl2.so"], check=True)
        return ctypes.CDLL(str(folder / "exl2.so"))


def call(device, name, *arguments):
    """Tensors are passed as bindings.cu's `matrix`."""

    class Matrix(ctypes.Structure):
        _fields_ = [("data", ctypes.c_void_p), ("rows", ctypes.c_int), ("columns", ctypes.c_int)]

    def convert(it):
        if isinstance(it, torch.Tensor):
            assert it.is_contiguous() and it.device.type == device
            return Matrix(it.data_ptr(), len(it), it.shape[-1])
        return ctypes.c_double(it)

    getattr(kernels(device), name)(*map(convert, arguments))


@cache
def python_file(path, device):
    """Its names, with our bindings for its extension and without the rest of the package."""
    text = re.sub(r"(?m)^from exllamav2.*", "", (package_folder() / path).read_text())
    text = text.replace("gc.collect()", "pass")
    if device == "cpu":
        text = re.sub(r'"cuda:0"|torch\.device\(current_device\)', '"cpu"', text)
        text = text.replace("torch.cuda.synchronize()", "pass")
    bound = ["pack_rows_4", "pack_columns", "quantize_err", "quantize_range_inplace"]
    names = {"ext_c": SimpleNamespace(**{name: partial(call, device, name) for name in bound})}
    exec(compile(text, path, "exec"), names)
    return names


def reconstruct(tensors, shape, device="cpu"):
    """[outputs, inputs] in float16, as ExLlamaV2 loads and expands these tensors."""
    it = {name: tensor.to(device).contiguous().clone() for name, tensor in tensors.items()}
    starts = [*it["q_groups"][1::2].tolist(), len(it["q_weight"])]
    places = []  # For each stored input, its group and how many of the group's are left.
    for group, bits in enumerate(it["q_groups"][::2].tolist()):
        size = (starts[group + 1] - starts[group]) * 32 // bits
        places += [(group, left) for left in range(size, 0, -1)]
    places = torch.tensor(places, dtype=torch.int16, device=device)
    out = torch.empty(shape[1], it["q_weight"].shape[1], dtype=torch.float16, device=device)
    order, factors = it["q_invperm"].argsort().short(), it["q_scale_max"] / 256
    packed = it["q_weight"], order, it["q_scale"], factors, it["q_groups"], places
    call(device, "reconstruct", *packed, out)
    return out.T[: shape[0]].cpu()


def choose_mix(name, device):
    """One of those that the converter tries."""
    known = python_file("conversion/qparams.py", device)
    if name == "lm_head":
        return known["qparams_headoptions"][6]
    mixes = [mix for options in known["qparams_attn"] + known["qparams_mlp"] for mix in options]
    return mixes[zlib.crc32(name.encode()) % len(mixes)]


def encode(weight, name, device="cpu"):
    """The weight is ExLlamaV2's, but for its two roundings to float16."""
    names = python_file("conversion/adaptivegptq.py", device)
    names["AdaptiveQuantizer"].p_grid = 2  # A finer search for scales would only take time.
    whole = padded(weight.T, 32).T.contiguous()  # As it pads a head: its kernels load four at once.
    layer = torch.nn.Linear(*whole.shape[::-1], bias=False, device="meta")
    layer.weight = torch.nn.Parameter(whole.to(device), requires_grad=False)
    it, mix = names["AdaptiveGPTQ"](layer), choose_mix(name, device)
    with torch.inference_mode():
        it.add_batch(1 + input_order(name, weight.shape[1]))
        it.prepare(no_h_inv=True)
        it.configure(mix.group_size, mix.bits, mix.bits_prop, mix.scale_bits)
        it.quantize_rtn_inplace(keep_qweight=True, apply=True)
        tensors = {key[1:]: tensor.cpu() for key, tensor in it.pack("", mix).items()}

    bits = tensors["q_groups"][::2].long()
    sizes = torch.tensor([mix.group_size[width] for width in bits.tolist()])
    groups = torch.repeat_interleave(sizes)[: weight.shape[1]]
    scales = it.qscale.cpu() ** 2 * (tensors["q_scale_max"] / 256).float()[:, None]
    stored = (it.qweight.cpu() - 2 ** (bits[groups, None] - 1)) * scales[groups]
    exact = stored[tensors["q_invperm"]].T[: len(weight)]
    expanded = reconstruct(tensors, weight.shape, device).float()
    torch.testing.assert_close(expanded, exact, rtol=2**-10, atol=2**-25)
    return tensors, exact
