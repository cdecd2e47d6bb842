#!/usr/bin/env python3
"""Times `lockstep bench step` beside the yardstick on one GPU, and writes a table and its chart.

Rounds alternate between lockstep and the baseline, and each figure is the median over them. It
needs torch, the gguf package and an 80 GB card, but no weights.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy
import torch
import yardstick
from shapes import LLAMA, Config, shape


@dataclass
class Case:
    phase: str
    batch: int
    length: int
    ours: list[float] = field(default_factory=list)
    baseline: list[float] = field(default_factory=list)


@dataclass
class Model:
    name: str
    config: Config
    bits: float  # Of a projection's weight, scales included.
    cases: list[Case]
    in_rounds: bool = False  # Otherwise it is timed once.
    as_gguf: bool = False


def models() -> list[Model]:
    """The first is the yardstick's own."""
    qwen_7b = shape("qwen2", 28, 3584, 18944, 28, 4, 152064)
    qwen_14b = shape("qwen2", 40, 5120, 13696, 40, 40, 152064)
    mixtral = shape("mixtral", 32, 4096, 14336, 32, 8, 32000)
    mixtral |= {"num_local_experts": 8, "num_experts_per_tok": 2}
    qwen_moe = shape("qwen3_moe", 48, 2048, 6144, 32, 4, 151936)
    qwen_moe |= {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
    awq = {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128}}
    exl2 = {"quantization_config": {"quant_method": "exl2", "bits": 4.15, "head_bits": 16}}
    gptq = {"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 128}}
    int4 = yardstick.BITS["int4"]
    own = [Case(*case) for case in yardstick.CASES["bf16"]]
    prefill = Case("prefill", 4, 2048)

    def decode(*batches: int) -> list[Case]:
        return [Case("decode", batch, 1024) for batch in batches]

    return [
        Model("Llama-3-8B bf16", LLAMA, 16, own, in_rounds=True),
        Model("Llama-3-8B bf16, long", LLAMA, 16, [Case("decode", 1, 32768)]),
        Model("Qwen2.5-7B bf16", qwen_7b, 16, decode(1, 64)),
        Model("Qwen1.5-14B bf16", qwen_14b, 16, decode(1, 16)),
        Model("Llama-3-8B AWQ", LLAMA | awq, int4, decode(1, 16), in_rounds=True),
        Model("Llama-3-8B GPTQ", LLAMA | gptq, int4, [*decode(1, 16), prefill], in_rounds=True),
        Model("Qwen2.5-7B AWQ", qwen_7b | awq, int4, decode(1, 16)),
        Model("Qwen1.5-14B AWQ", qwen_14b | awq, int4, decode(1, 16)),
        Model("Llama-3-8B Q4_K", LLAMA, 4.5, decode(1), as_gguf=True),
        Model("Llama-3-8B EXL2", LLAMA | exl2, 4.15, decode(1)),
        Model("Mixtral-8x7B AWQ", mixtral | awq, int4, decode(1)),
        Model("Qwen3-30B-A3B bf16", qwen_moe, 16, decode(1)),
    ]


def write_q4_k(config: Config, path: Path) -> None:
    """A Llama with a hole where its weights would be."""
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    kv = config["num_key_value_heads"] * config["head_dim"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(mlp)
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(1e-5)
    kinds = gguf.GGMLQuantizationType
    tensors = dict.fromkeys(("token_embd", "output"), (kinds.BF16, config["vocab_size"], hidden))
    widths = {"attn_q": hidden, "attn_k": kv, "attn_v": kv, "attn_output": hidden}
    for layer in range(config["num_hidden_layers"]):
        for name, outputs in (widths | {"ffn_gate": mlp, "ffn_up": mlp}).items():
            tensors[f"blk.{layer}.{name}"] = kinds.Q4_K, outputs, hidden
        tensors[f"blk.{layer}.ffn_down"] = kinds.Q4_K, hidden, mlp
    total, floats = 0, numpy.dtype("float32")  # With any but bytes, a shape counts weights.
    for name, (kind, outputs, inputs) in tensors.items():
        block, size = gguf.GGML_QUANT_SIZES[kind]
        size *= outputs * inputs // block
        writer.add_tensor_info(f"{name}.weight", (outputs, inputs), floats, size, raw_dtype=kind)
        total += size
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, path.stat().st_size + writer.data_alignment + total)


def time_ours(program: Path, model: Model) -> None:
    command = [str(program), "bench", "step", "--load-format", "dummy", "--json"]
    for name in ("phase", "batch", "length"):
        command += [f"--{name}", ",".join(str(getattr(case, name)) for case in model.cases)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder)
        if model.as_gguf:
            write_q4_k(model.config, path := path / "model.gguf")
            command += ["--skip-tokenizer-init"]
        else:
            (path / "config.json").write_text(json.dumps(model.config))
        done = subprocess.run([*command, "--model", path], capture_output=True, text=True)
    if done.returncode != 0:
        print(f"{model.name} failed, and is left out:\n{done.stderr[-600:]}", flush=True)
        return
    for case, line in zip(model.cases, done.stdout.splitlines(), strict=True):
        case.ours.append(json.loads(line)["ms"])


def time_baseline(model: Model) -> None:
    """Gives its memory back, since lockstep runs next."""
    reference = yardstick.Model("bf16")
    for case in model.cases:
        measure = reference.prefill_seconds if case.phase == "prefill" else reference.decode_seconds
        case.baseline.append(measure(case.batch, case.length) * 1e3)
        torch.cuda.empty_cache()
    del reference, measure
    torch.cuda.empty_cache()


@dataclass
class Row:
    label: str
    ours: float
    floor: float
    baseline: float | None


def rows_of(model: Model, bandwidth: float, rate: float) -> list[Row]:
    return [
        Row(
            f"{model.name}: {case.phase} {case.batch} × {case.length:,}",
            statistics.median(case.ours),
            1e3
            * yardstick.floor_seconds(
                model.config, model.bits, case.phase, case.batch, case.length, bandwidth, rate
            ),
            statistics.median(case.baseline) if case.baseline else None,
        )
        for case in model.cases
        if case.ours
    ]


def table(rows: list[Row]) -> str:
    lines = ["|Case|lockstep, ms|Floor, ms|× floor|Baseline, ms|× baseline|", "|-|-|-|-|-|-|"]
    for row in rows:
        peer = f"{row.baseline:.2f}|{row.ours / row.baseline:.3f}" if row.baseline else "|"
        ratio = row.ours / row.floor
        lines.append(f"|{row.label}|{row.ours:.2f}|{row.floor:.2f}|{ratio:.3f}|{peer}|")
    return "\n".join(lines)


def chart(rows: list[Row], card: str) -> str:
    """Bars of time over the floor, with a tick for the baseline."""
    left, unit, pitch, top = 330, 200, 24, 50
    longest = max(max(row.ours, row.baseline or 0) / row.floor for row in rows)
    width, height = left + round(unit * longest) + 60, top + pitch * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="10" y="22" font-weight="bold">Time of a step over its floor, {card}</text>',
        '<text x="10" y="40">Bar: lockstep. Tick: PyTorch baseline. Shorter is faster.</text>',
    ]
    for index, row in enumerate(rows):
        y, end = top + index * pitch, unit * row.ours / row.floor
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{row.label}</text>',
            f'<rect x="{left}" y="{y}" width="{end:.0f}" height="18" fill="#2b6cb0"/>',
            f'<text x="{left + 6}" y="{y + 14}" fill="white">{row.ours / row.floor:.2f}</text>',
        ]
        if row.baseline:
            x = left + unit * row.baseline / row.floor
            parts.append(f'<rect x="{x:.0f}" y="{y - 1}" width="3" height="20" fill="#dd6b20"/>')
    parts.append(
        f'<path d="M{left + unit} {top - 4}V{height}" stroke="#111" stroke-dasharray="3"/>'
    )
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/lockstep"))
    parser.add_argument("--rounds", type=int, default=5, help="for Llama in bf16, AWQ and GPTQ")
    parser.add_argument("--chart", type=Path, default=Path("docs/performance.svg"))
    options = parser.parse_args()
    torch._dynamo.config.recompile_limit = 64
    measured = models()
    with torch.inference_mode():
        bandwidth, rate = yardstick.ceilings()
        torch.cuda.empty_cache()
        card = torch.cuda.get_device_name()
        print(f"{card}: {bandwidth / 1e12:.2f} TB/s, {rate / 1e12:.0f} TFLOP/s", flush=True)
        with contextlib.suppress(KeyboardInterrupt):  # The rounds so far still count.
            for turn in range(options.rounds):
                for model in measured:
                    if model.in_rounds or turn == 0:
                        time_ours(options.program, model)
                time_baseline(measured[0])
                print(f"round {turn + 1} is done", flush=True)
    rows = [row for model in measured for row in rows_of(model, bandwidth, rate)]
    print(table(rows))
    options.chart.write_text(chart(rows, card))


if __name__ == "__main__":
    main()
