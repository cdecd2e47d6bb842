"""`lockstep plan`, on the configs of published models."""

import json
import re

import pytest

from support.models import ARCHITECTURES
from support.program import run

GIB = 1 << 30
UNSUPPORTED = {"deepseek_v3", "gpt_oss", "phi"}


def plan(config, *arguments, expect=0):
    return json.loads(run("plan", "--model", config, "--json", *arguments, expect=expect).stdout)


def published(data):
    paths = [*(data / "configs").glob("*.json"), *data.glob("checkpoints/*/config.json")]
    return {path: json.loads(path.read_text()) for path in paths}


@pytest.mark.no_sanitizer
def test_sizes_are_those_of_transformers(data):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    for path, fields in published(data).items():
        if fields["model_type"] in UNSUPPORTED or "quantization_config" in fields:
            continue
        config = AutoConfig.from_pretrained(path).get_text_config()
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config)
        # Layer groups would pad the cache.
        report = plan(path, "--gpu-memory", "900G", "--disable-hybrid-kv-cache-manager")
        sizes = report["ranks"][0]["bytes"]
        # Each vector is padded to 256 bytes, and each expert's matrix has a record.
        records = 3 * 500 * config.num_hidden_layers * getattr(config, "num_experts", 0)
        padding = 256 * len(list(model.parameters()))
        assert 0 <= sizes["weights"] - 2 * model.num_parameters() <= padding + records, path
        attention = model.model.layers[0].self_attn
        keys = config.num_hidden_layers * config.num_key_value_heads * attention.head_dim
        assert sizes["kv_cache"] == report["kv_tokens"] * keys * 2 * 2, path
        context = fields.get("model_max_length", config.max_position_embeddings)
        assert report["longest_context"] == context, path


def test_other_models_are_refused_by_name(data):
    refused = set()
    for path, config in published(data).items():
        result = run("plan", "--model", path, "--gpu-memory", "900G", expect=None)
        if result.returncode != 0:
            assert result.returncode == 2
            assert f'"{config["model_type"]}" is not supported' in result.stderr
            refused.add(config["model_type"])
    assert refused == UNSUPPORTED


def packed_size(weights, zeros):
    """Of 4-bit weights in groups of 128, each with a 16-bit scale."""
    return weights * (4 + (16 + 4 * zeros) / 128) / 8


@pytest.mark.parametrize("by_expert", [False, True])
def test_mixtral_8x22b_awq_fits_four_24_gb_cards(data, by_expert):
    config = data / "configs" / "Mixtral-8x22B-v0.1-AWQ.json"
    arguments = ["--ranks", 4, "--gpu-memory", "24G", *["--enable-expert-parallel"] * by_expert]
    report = plan(config, *arguments)
    assert report["longest_context"] >= 16384
    for rank in report["ranks"]:
        share = (rank["experts"]["count"], rank["expert_intermediate"]["count"])
        assert share == ((2, 16384) if by_expert else (8, 4096))
    layer = 6144 * (2 * 6144 + 2 * 1024 + 8 * 3 * 16384)
    stored = packed_size(56 * layer, zeros=True) + 2 * 2 * 32000 * 6144
    total = sum(rank["bytes"]["weights"] for rank in report["ranks"])
    assert total == pytest.approx(stored, rel=0.01)

    narrow = plan(config, *arguments, "--kv-cache-dtype", "fp8", "--max-model-len", 4096)
    wide = plan(config, *arguments, "--max-model-len", 4096)
    assert narrow["kv_cache_dtype"] == "float8_e4m3fn"
    assert narrow["kv_blocks"] // 2 == wide["kv_blocks"]


@pytest.mark.parametrize(
    ("ranks", "arguments", "kv_heads"),
    [
        (3, ["--max-num-seqs", 16, "--max-num-batched-tokens", 1024], [3, 3, 2]),
        (4, [], [2, 2, 2, 2]),
        (5, [], [2, 2, 2, 1, 1]),
    ],
)
def test_command_r_plus_gptq_fits_24_gb_cards(data, ranks, arguments, kv_heads):
    config = data / "configs" / "c4ai-command-r-plus-GPTQ.json"
    report = plan(config, "--ranks", ranks, "--gpu-memory", "24G", *arguments)
    assert report["longest_context"] >= 4096
    assert [rank["kv_heads"]["count"] for rank in report["ranks"]] == kv_heads
    layer = 12288 * (2 * 12288 + 2 * 1024 + 3 * 33792)
    stored = packed_size(64 * layer, zeros=True) + 2 * 256000 * 12288
    total = sum(rank["bytes"]["weights"] for rank in report["ranks"])
    assert total == pytest.approx(stored, rel=0.01)


def test_tensors_are_used_where_there_are_any(stories):
    arguments = ["--gpu-memory", "8G", "--ranks", 2]
    listed, announced = plan(stories, *arguments), plan(stories / "config.json", *arguments)
    assert listed["from_tensors"]
    assert not announced["from_tensors"]
    assert listed["ranks"] == announced["ranks"]

    arguments += ["--hf-overrides", '{"num_hidden_layers": 9}']
    assert "model.layers.5" in run("plan", "--model", stories, *arguments, expect=2).stderr
    assert not plan(stories, *arguments, "--load-format", "dummy")["from_tensors"]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_dummy_weights_take_what_was_planned(tmp_path, name):
    config = {**ARCHITECTURES[name].config, "torch_dtype": "bfloat16"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    options = ["--model", tmp_path, "--load-format", "dummy", "--kv-cache-dtype", "fp8"]
    case = ["--phase", "decode", "--batch", 2, "--length", 40, "--steps", 2]
    log = run("bench", "step", *options, *case, "--device", "cpu").stderr
    ((size, unit),) = re.findall(r"made up ([\d.]+) ([KM])iB", log)
    taken = float(size) * {"K": 1 << 10, "M": 1 << 20}[unit]
    planned = plan(tmp_path, *options[2:], "--gpu-memory", "8G")["ranks"][0]["bytes"]["weights"]
    # The CPU keeps vectors and learned positions in float32.
    assert taken == pytest.approx(planned, rel=0.25 if name == "gpt2" else 0.05)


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
        ("Llama-3.1-8B", ["--gpu-memory", "12G"], "--load-in-4bit"),
        ("Qwen3-32B", ["--gpu-memory", "16G", "-pp", 2, "-tp", 1], "--tensor-parallel-size 3"),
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


def test_the_launch_lines_rank_count_serves_too(data):
    config, card = data / "configs" / "Qwen3-32B.json", ("--gpu-memory", "24G")
    assert plan(config, *card, "-tp", 4) == plan(config, *card, "--ranks", 4)
    assert len(plan(config, "--gpu-memory", "141G")["ranks"]) == 1
    refused = run("plan", "--model", config, *card, "-tp", 4, "--ranks", 2, expect=2)
    assert "--ranks 2 and --tensor-parallel-size 4 differ" in refused.stderr


def test_stages_and_unequal_cards(data):
    path = data / "configs" / "Meta-Llama-3-8B.json"
    whole = plan(path, "--gpu-memory", "80G")["ranks"][0]["bytes"]["weights"]
    ranks = plan(path, "--gpu-memory", "24G,24G,24G,12G", "-pp", 2)["ranks"]
    assert [(rank["stage"], rank["gpu_memory"] // GIB) for rank in ranks] == [
        (0, 24),
        (0, 24),
        (1, 24),
        (1, 12),
    ]
    assert [rank["layers"]["count"] for rank in ranks] == [20, 20, 12, 12]
    assert [rank["kv_heads"]["count"] for rank in ranks] == [4, 4, 6, 2]
    assert [rank["bytes"]["logits"] > 0 for rank in ranks] == [False, False, True, True]
    assert sum(rank["bytes"]["weights"] for rank in ranks) == pytest.approx(whole, rel=1e-3)

    by_hand = ("-pp", 2, "-dp", 3, "--pipeline-layers", "2,30")
    report = plan(path, "--gpu-memory", "8G", *by_hand, expect=2)
    assert [rank["layers"]["count"] for rank in report["ranks"]] == [2, 30]
    more = report["would_fit"][0]["options"].split()
    assert plan(path, "--gpu-memory", "8G", *by_hand, *more)["replicas"] == 3

    causes = {"24G,24G,24G": "lists 3 cards", "24G,,8G": "a whole number", "24": "give the unit"}
    for sizes, cause in causes.items():
        refusal = run("plan", "--model", path, "--gpu-memory", sizes, "-pp", 2, expect=2)
        assert cause in refusal.stderr
