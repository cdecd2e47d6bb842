"""`lockstep plan`, on the configs of published models."""

import json
import re

import pytest

from support.program import run

GIB = 1 << 30
SUPPORTED = {"llama", "mistral", "qwen2", "qwen3"}


def plan(config, *arguments, expect=0):
    return json.loads(run("plan", "--model", config, "--json", *arguments, expect=expect).stdout)


def is_supported(config):
    return config["model_type"] in SUPPORTED and "quantization_config" not in config


def published(data, supported):
    configs = {path: json.loads(path.read_text()) for path in (data / "configs").glob("*.json")}
    chosen = {path: config for path, config in configs.items() if is_supported(config) == supported}
    assert chosen
    return chosen


@pytest.mark.no_sanitizer
def test_sizes_are_those_of_transformers(data):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    for path in published(data, supported=True):
        config = AutoConfig.from_pretrained(path)
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config)
        report = plan(path, "--gpu-memory", "400G")
        sizes = report["ranks"][0]["bytes"]
        # Each vector is padded to 256 bytes.
        assert sizes["weights"] == pytest.approx(2 * model.num_parameters(), rel=1e-5), path
        keys = sum(layer.self_attn.k_proj.out_features for layer in model.model.layers)
        assert sizes["kv_cache"] == report["kv_tokens"] * keys * 2 * 2, path
        assert report["longest_context"] == config.max_position_embeddings, path


def test_other_models_are_refused_by_name(data):
    for path, config in published(data, supported=False).items():
        name = config["model_type"]
        if name in SUPPORTED:
            name = config["quantization_config"]["quant_method"]
        error = run("plan", "--model", path, "--gpu-memory", "80G", expect=2).stderr
        assert name in error.replace(str(path), "")


def test_uneven_shards_fill_the_fullest_card(data):
    report = plan(data / "configs" / "Llama-3.1-70B.json", "--ranks", 3, "--gpu-memory", "80G")
    assert [rank["kv_heads"]["count"] for rank in report["ranks"]] == [3, 3, 2]
    assert [rank["heads"]["first"] for rank in report["ranks"]] == [0, 24, 48]
    for rank in report["ranks"]:
        assert 2 * rank["bytes"]["total"] == sum(rank["bytes"].values())
    fullest = max(rank["bytes"]["total"] for rank in report["ranks"])
    assert 0.899 * 80 * GIB < fullest <= 0.9 * 80 * GIB


@pytest.mark.parametrize(
    ("name", "arguments", "remedy"),
    [
        ("Llama-3.1-70B", ["--gpu-memory", "24G", "--ranks", 2], "--ranks 8"),
        ("Llama-3.1-8B", ["--gpu-memory", "24G", "--max-model-len", 131072], "--max-model-len"),
        ("Llama-3.1-8B", ["--gpu-memory", "18G"], "--gpu-memory-utilization"),
    ],
)
def test_what_would_fit_does(data, name, arguments, remedy):
    config = data / "configs" / f"{name}.json"
    report = plan(config, *arguments, expect=2)
    assert not report["fits"]
    assert any(it["options"].startswith(remedy) for it in report["would_fit"])
    for it in report["would_fit"]:
        changed = plan(config, *arguments, *it["options"].split())
        assert changed["fits"]
        assert changed["longest_context"] == it["longest_context"]


def test_text_has_a_bar_for_each_rank(data, tmp_path):
    config = (data / "configs" / "Llama-3.1-8B.json").read_text()
    # As Notepad saves it.
    (tmp_path / "config.json").write_text(config, encoding="utf-8-sig", newline="\r\n")
    text = run("plan", "--model", tmp_path, "--ranks", 2, "--gpu-memory", "16G").stdout
    assert len(re.findall(r"\[#+\++=+\.+\]", text)) == 2
    assert "--max-model-len auto" in text
