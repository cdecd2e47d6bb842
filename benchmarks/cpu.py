#!/usr/bin/env python3
"""Times `lockstep bench step` beside llama-bench on the CPU, and prints a table.

Both run the same GGUF files of a SmolLM2, which are made once, on the same threads and lengths.
Rounds alternate between the programs, and each figure is the median over them. It needs the
packages gguf, huggingface_hub and numpy. docs/cpu.md describes the method.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

TYPES = ["F16", "Q8_0", "Q4_0"]
DECODE_STEPS = 32
PREFILL_STEPS = 1  # After each program's own warm-up.

Rates = dict[str, float]  # Tokens a second, by phase.


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}; check --lockstep and --llama")
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def read_json(model: str, name: str) -> Any:
    return json.loads(Path(hf_hub_download(model, f"{name}.json")).read_text())


def read_tensors(model: str) -> dict[str, np.ndarray]:
    """As fp32. Neither numpy nor, without torch, the safetensors package knows bfloat16."""
    raw = Path(hf_hub_download(model, "model.safetensors")).read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    tensors = {}
    for name, entry in json.loads(raw[8:start]).items():
        if name == "__metadata__":
            continue
        if entry["dtype"] != "BF16":
            sys.exit(f"{name} of {model} is not bfloat16; give --model a SmolLM2")
        begin, end = entry["data_offsets"]
        halves = np.frombuffer(raw, np.uint16, (end - begin) // 2, start + begin)
        tensors[name] = (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    return tensors


def add_tokenizer(writer: gguf.GGUFWriter, model: str, config: dict[str, Any]) -> None:
    tokenizer = read_json(model, "tokenizer")
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(ids))]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def write_f16(model: str, path: Path) -> None:
    """conda-forge's llama.cpp comes without its converter."""
    config = read_json(model, "config")
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, model, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in read_tensors(model).items():
        stored = values.astype(np.float16) if values.ndim == 2 else values
        if "q_proj" in name or "k_proj" in name:  # GGUF rotates neighbours, not a head's halves.
            halves = stored.reshape(-1, 2, head_size // 2, values.shape[1])
            stored = halves.swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(str(names.get_name(name, try_suffixes=[".weight"])), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make_files(model: str, folder: Path, llama: Path) -> dict[str, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    files = {kind: folder / f"{model.rpartition('/')[2]}-{kind}.gguf" for kind in TYPES}
    for kind, path in files.items():
        if path.exists():
            continue
        partial = path.with_suffix(".partial")
        if kind == "F16":
            write_f16(model, partial)
        else:
            output_of(llama / "llama-quantize", files["F16"], partial, kind)
        partial.rename(path)
    return files


def time_lockstep(options: argparse.Namespace, file: Path) -> Rates:
    rates = {}
    for phase, length, steps in [
        ("decode", options.context, DECODE_STEPS),
        ("prefill", options.prompt, PREFILL_STEPS),
    ]:
        result = json.loads(
            output_of(
                *(options.lockstep, "bench", "step", "--model", file, "--device", "cpu", "--json"),
                *("--threads", options.threads, "--batch", 1, "--phase", phase),
                *("--length", length, "--steps", steps),
            )
        )
        rates[phase] = (1 if phase == "decode" else length) * 1e3 / result["mean_ms"]
    return rates


def time_llama(options: argparse.Namespace, folder: Path, file: Path) -> Rates:
    rates = {}
    for phase, arguments in [
        ("decode", ("-p", 0, "-n", DECODE_STEPS, "-d", options.context, "-r", 1)),
        ("prefill", ("-p", options.prompt, "-n", 0, "-r", PREFILL_STEPS)),
    ]:
        command = (folder / "llama-bench", "-m", file, "-t", options.threads, "-ngl", 0)
        (result,) = json.loads(output_of(*command, "-o", "json", *arguments))
        rates[phase] = (result["n_prompt"] + result["n_gen"]) * 1e9 / result["avg_ns"]
    return rates


def print_table(options: argparse.Namespace, taken: dict[tuple[str, int], list[Rates]]) -> None:
    peers = "".join(f"{folder}|Ratio|" for folder in options.llama)
    print(f"Tokens a second, with --threads {options.threads}\n")
    print(f"|Weights|Phase|lockstep|{peers}")
    print("|-|-|-|" + "-|-|" * len(options.llama))
    labels = {
        "decode": f"decode after {options.context} tokens",
        "prefill": f"prefill of {options.prompt} tokens",
    }
    for kind in TYPES:
        for phase, label in labels.items():
            ours, *theirs = (
                statistics.median(rates[phase] for rates in taken[kind, program])
                for program in range(1 + len(options.llama))
            )
            cells = "".join(f"{rate:.1f}|{ours / rate:.2f}|" for rate in theirs)
            print(f"|{kind}|{label}|{ours:.1f}|{cells}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", default="build/lockstep", help="the program")
    parser.add_argument(
        "--llama",
        type=Path,
        action="append",
        required=True,
        help="the folder of llama-bench and llama-quantize; repeat it to compare several builds",
    )
    parser.add_argument("--files", type=Path, default=Path("build/gguf"), help="for the GGUF files")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=256, help="tokens of a prefill")
    parser.add_argument("--context", type=int, default=128, help="tokens before the timed decode")
    parser.add_argument("--rounds", type=int, default=3, help="0 only makes the files")
    options = parser.parse_args()
    if min(options.threads, options.prompt, options.context) < 1 or options.rounds < 0:
        parser.error("give --threads, --prompt and --context 1 or more, and --rounds 0 or more")
    # A BLAS may not heed llama-bench's count of threads.
    for variable in "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS":
        os.environ[variable] = str(options.threads)

    files = make_files(options.model, options.files, options.llama[0])
    taken: dict[tuple[str, int], list[Rates]] = defaultdict(list)
    for round_number in range(1, options.rounds + 1):
        for kind, file in files.items():
            print(f"round {round_number} of {options.rounds}: {kind}", file=sys.stderr)
            taken[kind, 0].append(time_lockstep(options, file))
            for program, folder in enumerate(options.llama, 1):
                taken[kind, program].append(time_llama(options, folder, file))
    if taken:
        print_table(options, taken)


if __name__ == "__main__":
    main()
