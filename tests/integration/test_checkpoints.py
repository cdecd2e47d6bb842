"""Checkpoints as people have them: each is read as transformers reads it, or refused by name."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.program import Server, run
from support.scores import random_prompts, read_scores, reference_logprobs, scoring_request

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
UP = "model.layers.3.mlp.up_proj.weight"
SHARDS = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]
INDEX = "model.safetensors.index.json"
GREEDY = {"prompt": [1, 403, 407, 261, 378], "temperature": 0, "return_token_ids": True}


@pytest.fixture
def model(stories, tmp_path):
    """A copy of stories260K to change."""
    folder = tmp_path / "model"
    folder.mkdir()
    for file in stories.iterdir():
        shutil.copyfile(file, folder / file.name)
    return folder


def change_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def change_tensors(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


def split_into_shards(folder):
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: SHARDS[number % 3] for number, name in enumerate(sorted(tensors))}
    for shard in SHARDS:
        save_file({name: tensors[name] for name in places if places[name] == shard}, folder / shard)
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}))


def turn_into_links(folder):
    """As in the hub's cache, where files have other names elsewhere."""
    blobs = folder.parent / "blobs"
    blobs.mkdir()
    for file in list(folder.iterdir()):
        file.rename(blobs / f"{file.name}.blob")
        file.symlink_to(f"../blobs/{file.name}.blob")
    return blobs


def generate(folder, *arguments, **options):
    return run(
        *("generate", "--model", folder, "--device", "cpu", "--prompt", "Once upon a time"),
        *("--temperature", 0, "--max-tokens", 24, *arguments),
        **options,
    )


@pytest.fixture(scope="module")
def story(stories):
    text = generate(stories).stdout
    assert "little girl" in text
    return text


def test_linked_shards_with_old_buffers(model, story):
    buffer = {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(4, np.float32)}
    change_tensors(model, lambda tensors: tensors.update(buffer))
    split_into_shards(model)
    turn_into_links(model)
    assert generate(model, ranks=2).stdout == story


def test_tied_model_that_stores_only_its_head(model, story):
    change_tensors(model, lambda tensors: tensors.update({HEAD: tensors.pop(EMBEDDING)}))
    assert generate(model).stdout == story


def test_tied_model_that_stores_both_keeps_one(model, story):
    change_tensors(model, lambda tensors: tensors.update({HEAD: tensors[EMBEDDING].copy()}))
    result = generate(model)
    assert result.stdout == story
    assert "loaded 1015.8 KiB" in result.stderr  # 260,032 parameters.


def test_rows_without_a_token_are_never_sampled(model, story):
    def add_rows_that_would_win(tensors):
        tensors[EMBEDDING] = np.concatenate([tensors[EMBEDDING], 3 * tensors[EMBEDDING]])

    change_tensors(model, add_rows_that_would_win)
    change_json(model / "config.json", vocab_size=1024)
    assert generate(model, ranks=3).stdout == story


def test_every_eos_stops(stories, model):
    with Server(stories, "--device", "cpu") as server:
        reply = server.client().call("completion", {**GREEDY, "max_tokens": 8})
    tokens = reply["choices"][0]["token_ids"]
    assert len(set(tokens)) == 8
    change_json(model / "config.json", eos_token_id=tokens[1])
    change_json(model / "generation_config.json", eos_token_id=tokens[3::2])

    with Server(model, "--device", "cpu") as server:
        client = server.client()
        for start in range(0, 8, 2):
            body = {**GREEDY, "prompt": GREEDY["prompt"] + tokens[:start], "max_tokens": 8}
            choice = client.call("completion", body)["choices"][0]
            assert choice["finish_reason"] == "stop"
            assert choice["token_ids"] == tokens[start : start + 2]
        reply = client.call("completion", {**GREEDY, "max_tokens": 8, "ignore_eos": True})
        assert reply["choices"][0]["token_ids"] == tokens


def untie(folder):
    change_json(folder / "config.json", tie_word_embeddings=False)


def lose_tensor(folder):
    change_tensors(folder, lambda tensors: tensors.pop(UP))


def transpose_tensor(folder):
    change_tensors(folder, lambda tensors: tensors.update({UP: tensors[UP].T.copy()}))


def quantize_tensor(folder):
    change_tensors(folder, lambda tensors: tensors.update({UP: tensors[UP].astype(np.int8)}))


def forget_layer(folder):
    change_json(folder / "config.json", num_hidden_layers=4)


def lose_shard(folder):
    split_into_shards(folder)
    (folder / SHARDS[1]).unlink()


def lose_blob(folder):
    split_into_shards(folder)
    (turn_into_links(folder) / f"{SHARDS[2]}.blob").unlink()


def lose_index(folder):
    split_into_shards(folder)
    (folder / INDEX).unlink()


def repeat_shard(folder):
    split_into_shards(folder)
    shutil.copyfile(folder / SHARDS[0], folder / SHARDS[1])


def truncate(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])


def empty(folder):
    (folder / "model.safetensors").write_bytes(b"")


def save_error_page(folder):
    (folder / "model.safetensors").write_text("<!DOCTYPE html><title>403</title>")


def clone_without_lfs(folder):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1045000\n"
    (folder / "model.safetensors").write_text(pointer)


def pickle(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def invent_rope(folder):
    change_json(folder / "config.json", rope_scaling={"type": "spiral", "factor": 2})


REFUSALS = {
    untie: f"lacks the tensor {HEAD}",
    lose_tensor: f"lacks the tensor {UP}",
    transpose_tensor: "has the shape [64, 172], but config.json implies [172, 64]",
    quantize_tensor: "has the type I8",
    forget_layer: "model.layers.4.input_layernorm.weight (9 such in all)",
    lose_shard: f"{SHARDS[1]} is missing",
    lose_blob: f"{SHARDS[2]} is a link to a missing file",
    lose_index: f"no {INDEX}",
    repeat_shard: "is in both",
    truncate: "model.safetensors is truncated",
    empty: "model.safetensors is truncated",
    save_error_page: "is not a safetensors file",
    clone_without_lfs: "git lfs pull",
    pickle: "save_pretrained",
    invent_rope: '"spiral"',
}


@pytest.mark.parametrize("damage", REFUSALS)
def test_refusal(model, damage):
    damage(model)
    result = generate(model, expect=2)
    assert REFUSALS[damage] in result.stderr
    assert result.stdout == ""


def test_context_that_does_not_fit_is_refused_once(stories, story):
    small_cache = ("--num-gpu-blocks-override", 3)
    refusal = generate(stories, *small_cache, ranks=3, expect=2).stderr
    assert refusal.count("--max-model-len 48") == 1
    assert generate(stories, *small_cache, "--max-model-len", "auto").stdout == story


def test_dummy_weights_need_no_weights(model):
    (model / "model.safetensors").unlink()
    assert "--load-format dummy" in generate(model, expect=2).stderr
    assert generate(model, "--load-format", "dummy", "--ignore-eos", ranks=2).stdout.strip()


ORIGINAL = {"original_max_position_embeddings": 128}
LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
LONGROPE = {
    "type": "longrope",
    "short_factor": [1 + pair / 10 for pair in range(8)],
    "long_factor": [1 + pair for pair in range(8)],
}
# Changes to config.json, the type of the weights, and the rank count.
VARIANTS = {
    "linear, head_dim null": (
        {"rope_scaling": {"type": "linear", "factor": 4}, "head_dim": None},
        "float16",
        None,
    ),
    "proportional": (
        {"rope_scaling": {"type": "proportional", "factor": 2}, "partial_rotary_factor": 0.4},
        "float32",
        None,
    ),
    "dynamic": (
        {"rope_scaling": {"rope_type": "dynamic", "factor": 8}, "max_position_embeddings": 256},
        "float32",
        None,
    ),
    "llama3, wide heads": (
        {"rope_scaling": LLAMA3 | ORIGINAL, "rope_theta": 5e5, "head_dim": 40},
        "bfloat16",
        3,
    ),
    "yarn, a head that is not really tied": (
        {
            "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, **ORIGINAL},
            "tie_word_embeddings": True,
        },
        "float32",
        2,
    ),
    "longrope, a rank without heads": ({"rope_scaling": LONGROPE, **ORIGINAL}, "float32", 5),
}


@pytest.mark.no_sanitizer
@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_scores_as_transformers(model, variant):
    import torch
    from safetensors.torch import save_file as save_torch
    from transformers import AutoConfig, AutoModelForCausalLM

    changes, dtype, ranks = VARIANTS[variant]
    config = {
        "model_type": "llama",
        "vocab_size": 512,
        "hidden_size": 64,
        "intermediate_size": 50,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 2048,
        "attention_bias": True,
        "mlp_bias": True,
    }
    (model / "config.json").write_text(json.dumps(config | changes))
    torch.manual_seed(1)
    shapes = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model)).state_dict()
    weights = {
        name: (0.2 * torch.randn(tensor.shape) + ("norm" in name)).to(getattr(torch, dtype))
        for name, tensor in shapes.items()
    }
    save_torch(weights, model / "model.safetensors", {"format": "pt"})

    reference = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with Server(model, "--device", "cpu", ranks=ranks) as server:
        # Two that pass an original length while decoding, and one far beyond both.
        for prompt in random_prompts((124, 252, 1500), 512):
            request = scoring_request(prompt, 8)
            scored = read_scores(request, server.client().call("completion", request))
            assert scored.logprobs == pytest.approx(reference_logprobs(reference, scored), abs=1e-3)
