#!/usr/bin/env python3
"""Gathers what scripts/gpu-check reads into one folder of about 20 MB, for an offline host:
stories260K, the MT-Bench questions, a cut of SmolLM2-135M-Instruct's real weights, and the
packages gguf and exllamav2. Run it with the tests' Python."""

import argparse
import importlib.util
import json
import os
import shutil
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = 2
VOCABULARY = 3584


def fetch(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    return Path(try_to_load_from_cache(MODEL, name) or hf_hub_download(MODEL, name))


def cut_weights(folder: Path) -> None:
    from safetensors.torch import load_file, save_file

    tensors = {
        name: tensor[:VOCABULARY].clone() if "embed_tokens" in name else tensor
        for name, tensor in load_file(fetch("model.safetensors")).items()
        if not name.startswith("model.layers.") or int(name.split(".")[2]) < LAYERS
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    config = json.loads(fetch("config.json").read_text())
    config.update(num_hidden_layers=LAYERS, vocab_size=VOCABULARY)
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def cut_tokenizer(folder: Path) -> None:
    """Ids follow the order of the merges, so the leading ones are a tokenizer of their own."""
    tokenizer = json.loads(fetch("tokenizer.json").read_text())
    model = tokenizer["model"]
    model["vocab"] = {piece: id for piece, id in model["vocab"].items() if id < VOCABULARY}
    model["merges"] = [
        merge
        for merge in model["merges"]
        if all(piece in model["vocab"] for piece in [*merge.split(" "), merge.replace(" ", "")])
    ]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copyfile(fetch("tokenizer_config.json"), folder / "tokenizer_config.json")


def copy_package(name: str, parts: list[str], folder: Path) -> None:
    found = importlib.util.find_spec(name)
    if not found or not found.origin:
        raise SystemExit(f"{name} is not installed; use the Python that scripts/test sets up")
    source, unwanted = (
        Path(found.origin).parent,
        shutil.ignore_patterns("__pycache__", "scripts", "*.utf8"),
    )
    for part in parts:
        shutil.copytree(source / part, folder / name / part, ignore=unwanted, dirs_exist_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write, such as build-gpu/inputs")
    parser.add_argument(
        "--data",
        default=os.environ.get("LOCKSTEP_TEST_DATA"),
        help="the public test files (LOCKSTEP_TEST_DATA)",
    )
    options = parser.parse_args()
    stories = Path(options.data or "") / "checkpoints" / "stories260K"
    if not options.data or not stories.is_dir():
        parser.error("name the folder that holds checkpoints/stories260K with --data")

    for name in "stories", "smollm-cut":
        (options.folder / name).mkdir(parents=True, exist_ok=True)
    for file in stories.iterdir():
        shutil.copyfile(file, options.folder / "stories" / file.name)
    questions = Path(options.data) / "prompts" / "mt-bench-questions.jsonl"
    shutil.copyfile(questions, options.folder / questions.name)
    cut_weights(options.folder / "smollm-cut")
    cut_tokenizer(options.folder / "smollm-cut")
    copy_package("gguf", ["."], options.folder / "python")
    copy_package("exllamav2", ["conversion", "exllamav2_ext"], options.folder / "python")
    size = sum(file.stat().st_size for file in options.folder.rglob("*") if file.is_file())
    print(f"{options.folder}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
