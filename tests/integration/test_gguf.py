"""GGUF models: their weights, their metadata and how a file is found. test_formats.py has every
architecture on every rank count."""

import json
import math
import os
import re
import shutil
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from support.formats import Written
from support.gguf_files import LARGE_TYPES, PLAIN_TYPES, SMALL_TYPES, WHOLE_BLOCKS, Gguf, finish
from support.models import ARCHITECTURES, Recipe, write_model
from support.on_cpu import ENGINE, TOLERANCE, worst_error
from support.program import Server, run
from support.scores import read_scores, scoring_request

ONE_LAYER = WHOLE_BLOCKS | {"num_hidden_layers": 1}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    recipe = Recipe("Llama", ONE_LAYER | {"tie_word_embeddings": True})
    return write_model(tmp_path_factory.mktemp("plain"), recipe)


@pytest.fixture(scope="module")
def small(plain, tmp_path_factory):
    return Gguf(("Q4_K",)).write(plain, tmp_path_factory.mktemp("small")).model


def generate(model, *options, expect=0):
    arguments = ("--prompt", "a", "--max-tokens", 4, "--temperature", 0, *ENGINE, *options)
    return run("generate", "--model", model, *arguments, expect=expect)


def plan(model, *options, expect=0):
    return run("plan", "--model", model, "--gpu-memory", "24G", *options, expect=expect)


@pytest.mark.no_sanitizer
@pytest.mark.parametrize("kind", PLAIN_TYPES + SMALL_TYPES + LARGE_TYPES)
def test_type_means_what_the_package_decodes(kind, plain, tmp_path):
    """Two ranks cut the blocks of 256 in half."""
    written = Gguf((kind,)).write(plain, tmp_path)
    assert worst_error(written, 2 if kind in LARGE_TYPES else 1) < TOLERANCE


def scaled(kind, **settings):
    rope = {"rope_type": kind, "original_max_position_embeddings": 32, **settings}
    return {"rope_scaling": rope, "original_max_position_embeddings": 32}


FEATURES = {
    "llama3": Recipe("Llama", scaled("llama3", factor=8.0, low_freq_factor=1, high_freq_factor=4)),
    "yarn": Recipe("Qwen2", scaled("yarn", factor=16.0)),
    "longrope": Recipe(
        "Phi3",
        scaled("longrope", short_factor=[1.5] * 32, long_factor=[2.0 + i for i in range(32)])
        | {"pad_token_id": 0},
    ),
    "unstacked": ARCHITECTURES["mixtral"],
}


@pytest.mark.no_sanitizer
@pytest.mark.parametrize("name", FEATURES)
def test_feature(name, tmp_path):
    recipe = replace(FEATURES[name], fields=FEATURES[name].fields | ONE_LAYER)
    written = Gguf(("Q8_0",), stacked=False).write(
        write_model(tmp_path / "plain", recipe), tmp_path
    )
    assert worst_error(written) < TOLERANCE


@pytest.mark.no_sanitizer
def test_published_file(data, tmp_path):
    """The reference gets its config and its tensors from transformers' own reader of GGUF."""
    from transformers import LlamaConfig, LlamaForCausalLM
    from transformers.modeling_gguf_pytorch_utils import load_gguf_checkpoint

    path = data / "checkpoints" / "llama-2-tiny-random.gguf"
    with torch.device("meta"):
        names = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1))
    loaded = load_gguf_checkpoint(path, True, names)
    LlamaConfig(**loaded["config"]).save_pretrained(tmp_path)
    save_file(loaded["tensors"], tmp_path / "model.safetensors", {"format": "pt"})
    assert worst_error(Written(path, (), tmp_path), 2) < TOLERANCE


@pytest.mark.no_sanitizer
@pytest.mark.parametrize("kind", SMALL_TYPES + LARGE_TYPES)
def test_memory_is_the_size_of_the_file(kind, plain, tmp_path):
    model = Gguf((kind,)).write(plain, tmp_path).model
    on_disk = sum(tensor.n_bytes for tensor in gguf.GGUFReader(model).tensors)
    size, unit = re.search(r"loaded (\S+) (\S+)", generate(model).stderr).groups()
    assert float(size) * {"KiB": 2**10, "MiB": 2**20}[unit] == pytest.approx(on_disk, rel=0.05)


def test_options(small, plain):
    generate(small, "--load-format", "gguf", "--quantization", "gguf", "--tokenizer", plain)
    assert "made up" in generate(small, "--load-format", "dummy").stderr
    assert "is a GGUF file" in generate(small, "--load-format", "safetensors", expect=2).stderr
    assert "is no GGUF file" in generate(plain, "--load-format", "gguf", expect=2).stderr
    assert (
        "of the model's 77"
        in plan(small, "--hf-overrides", '{"max_position_embeddings": 77}').stdout
    )


def test_a_folder_must_hold_one_model(small, tmp_path):
    answer = generate(small).stdout
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    for name in "x.Q4_K.gguf", "mmproj-F16.gguf", "blob":
        (tmp_path / name).symlink_to(small)
    assert generate(tmp_path).stdout == generate(tmp_path / "blob").stdout == answer
    assert plan(tmp_path).stdout == plan(small).stdout
    (tmp_path / "x.Q8_0.gguf").symlink_to(small)
    assert f"{tmp_path}/NAME from: x.Q4_K.gguf, x.Q8_0.gguf" in plan(tmp_path, expect=2).stderr


def test_split_model(plain, small, tmp_path):
    first = Gguf(("Q4_K",), tensors_per_file=4).write(plain, tmp_path).model
    _, second, third = sorted(first.parent.iterdir())
    assert generate(first.parent).stdout == generate(second).stdout == generate(small).stdout
    assert "it is part 1 of 3" in plan(shutil.copy(first, tmp_path / "x.gguf"), expect=2).stderr
    third.rename(second)
    assert "it is part 3 of 3" in plan(first, expect=2).stderr
    second.unlink()
    assert f"{second} is missing" in plan(first, expect=2).stderr


def after(name, skip, layout, value):
    """Overwrites what lies so many bytes after a key, or after a tensor's name."""

    def change(content):
        at = content.index(name) + len(name) + skip
        return content[:at] + struct.pack(layout, value) + content[at + struct.calcsize(layout) :]

    return change


DOWN = b"blk.0.ffn_down.weight"
DAMAGE = [
    (lambda content: b"", "truncated"),
    (lambda content: content[:2000], "end within the header"),
    (lambda content: content[:-100], "end before the tensor"),
    (lambda content: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    (lambda content: b"tjgg" + content[4:], "not a GGUF file"),
    (after(b"GGUF", 0, "<I", 1), "version 1"),
    (after(b"GGUF", 0, ">I", 3), "big-endian"),
    (after(b"GGUF", 4, "<Q", 2**60), "tensors or keys"),
    (after(b"tokenizer.ggml.token_type", 8, "<Q", 2**62), "end within the header"),
    (after(b"llama.block_count", 0, "<I", 99), "unknown type 99"),
    (after(b"llama.block_count", 4, "<I", 0), "llama.block_count is 0"),
    (after(b"llama.block_count", 4, "<I", 2), "lacks the tensor model.layers.1."),
    (after(b"llama.rope.freq_base", 4, "<f", math.nan), "llama.rope.freq_base"),
    (after(b"general.architecture", 12, "5s", b"mamba"), '"mamba" is not supported'),
    (after(DOWN, 4, "<Q", 700), "not whole blocks"),
    (after(DOWN, 4, "<Q", 2**62), "impossible shape"),
    (after(DOWN, 12, "<Q", 128), "has the shape [128, 768]"),
    (after(DOWN, 20, "<I", gguf.GGMLQuantizationType.IQ2_XS), "has the type IQ2_XS"),
    (after(DOWN, 20, "<I", 200), "unknown type 200"),
    (after(DOWN, 24, "<Q", 0), "starts before"),
    (lambda content: content.replace(b"attn_k.weight", b"attn_v.weight"), "v_proj.weight is in"),
]


@pytest.mark.parametrize(("damage", "words"), DAMAGE, ids=[words for _, words in DAMAGE])
def test_damage_is_named(small, tmp_path, damage, words):
    path = tmp_path / "damaged.gguf"
    path.write_bytes(damage(small.read_bytes()))
    error = generate(path, expect=2).stderr
    assert words in error and str(path) in error


def test_a_turn_ends_at_a_token_that_no_key_names(tmp_path):
    """The model's only answer is token 3, and the file says that 2 is its EOS."""
    writer = gguf.GGUFWriter(tmp_path / "x.gguf", "llama")
    for key, value in {"block_count": 1, "context_length": 128, "embedding_length": 8}.items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_feed_forward_length(8)
    writer.add_head_count(1)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", "<|im_end|>", "▁", "a", "b", "c"])
    writer.add_token_types([2, 3, 3, 3, 1, 1, 1, 1])
    square = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    tensors = {f"blk.0.{name}": np.zeros((8, 8)) for name in square}
    tensors |= dict.fromkeys(["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"], np.ones(8))
    tensors |= {"token_embd": np.ones((8, 8)), "output": np.diag(np.arange(8) == 3)}
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    finish(writer)
    with Server(tmp_path / "x.gguf", *ENGINE) as server:
        body = {"prompt": "a", "temperature": 0, "return_token_ids": True}
        (choice,) = server.client().call("completion", body)["choices"]
    assert (choice["token_ids"], choice["finish_reason"]) == ([3], "stop")


@pytest.fixture(scope="module")
def llama_cpp():
    """Runs one of llama.cpp's programs, and returns all that it printed."""
    folder = os.environ.get("LOCKSTEP_TEST_LLAMA_CPP")
    if not folder:
        pytest.skip("LOCKSTEP_TEST_LLAMA_CPP does not name the folder of llama.cpp's programs")

    def call(name, *arguments):
        command = [Path(folder) / f"llama-{name}", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=900)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return call


def perplexities(llama_cpp, model, text, length, chunks, *options):
    """Ours and llama.cpp's, which scores the second half of each chunk."""
    # On a busy machine it exits before its log's end is written, so it gets a chunk to spare.
    sizes = ("-c", length, "-b", length, "--chunks", chunks + 1, "-t", 1)
    report = llama_cpp("perplexity", "-m", model, "-f", text, "--no-escape", *sizes, *options)
    so_far = re.search(rf"\[{chunks}\]([\d.]+),", report)
    assert so_far, report
    theirs = float(so_far[1])
    with Server(model, "--max-model-len", length + 1, "--device", "cpu") as server:
        client, logprobs = server.client(timeout=600), []
        ids = client.call("tokenize", {"prompt": text.read_text()})["tokens"]
        for start in range(0, length * chunks, length):
            request = scoring_request(ids[start : start + length], 0)
            logprobs += read_scores(request, client.call("completion", request)).logprobs[
                length // 2 :
            ]
    return math.exp(-np.mean(logprobs)), theirs


TEXT = Path("/usr/share/common-licenses/GPL-3")


@pytest.mark.campaign
@pytest.mark.parametrize("name", [*ARCHITECTURES, "llama3", "yarn", "longrope"])
def test_llama_cpp_reads_the_same_model(llama_cpp, name, tmp_path):
    """It has no sliding window for llama and phi3, and no biases for command-r and qwen3."""
    recipe = {**ARCHITECTURES, **FEATURES}[name]
    fields = recipe.fields | WHOLE_BLOCKS
    if "Gemma" not in recipe.architecture:
        fields["sliding_window"] = None
    if name in ("cohere", "qwen3"):
        fields |= {"attention_bias": False, "use_qk_norm": False}
    source = write_model(tmp_path / "plain", replace(recipe, fields=fields))
    model = Gguf(("F32",)).write(source, tmp_path).model
    exact = ("-ctk", "f32", "-ctv", "f32", "-fa", "off")
    ours, theirs = perplexities(llama_cpp, model, TEXT, 128, 2, *exact)
    print(f"{name}: {ours:.4f}, llama.cpp {theirs}")
    assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.campaign
def test_perplexity_is_that_of_llama_cpp(llama_cpp, smollm, tmp_path):
    torch.set_num_threads(1)
    Gguf(("F16",)).convert(smollm, tmp_path / "F16.gguf")
    for kind in "Q4_K_M", "Q8_0":
        model = tmp_path / f"{kind}.gguf"
        llama_cpp("quantize", tmp_path / "F16.gguf", model, kind, 1)
        ours, theirs = perplexities(llama_cpp, model, TEXT, 512, 4)
        print(f"{kind}: {ours:.4f}, llama.cpp {theirs}")
        assert ours == pytest.approx(theirs, rel=0.01)
        body = json.dumps({"messages": [{"role": "user", "content": "Hi"}]})
        chats = [
            run("tokenize", "--chat", "--model", it, input=body).stdout for it in (model, smollm)
        ]
        assert chats[0] == chats[1]
