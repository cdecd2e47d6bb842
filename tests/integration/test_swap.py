"""The swap space, and sliding layers that give back their blocks, in caches that are too small."""

import json
import re
from dataclasses import replace

import pytest

from support.adapters import load_adapted, write_adapter
from support.models import ARCHITECTURES, TOKENS, load_reference, write_model
from support.program import Server, run
from support.scores import Scored, random_prompts, reference_logprobs
from support.web import Web, await_idle

CONTEXT = 256
ENGINE = ("--device", "cpu", "--max-model-len", CONTEXT, "--max-num-batched-tokens", 50)
NGRAM = ("--speculative-model", "[ngram]", "--no-speculative-adaptive")
GEMMA3 = ARCHITECTURES["gemma3"]
RECIPES = ARCHITECTURES | {
    "gemma3_deep": replace(GEMMA3, fields=GEMMA3.fields | {"num_hidden_layers": 6, "head_dim": 32})
}
PROMPTS = random_prompts([9, 20, 3, 150, 31, 120], TOKENS)


def complete_all(client, prompts, max_tokens, **fields):
    """A Scored without the prompt's scores for each, and how many tokens were cached in all. One
    request brings them, so that they compete however busy the machine is."""
    fields |= {"max_tokens": max_tokens, "logprobs": 0, "ignore_eos": True, "seed": 1}
    reply = client.call("completion", {"prompt": prompts, "return_token_ids": True, **fields})
    return [
        Scored(prompt, choice["token_ids"], choice["logprobs"]["token_logprobs"])
        for prompt, choice in zip(prompts, reply["choices"], strict=True)
    ], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def in_whole_blocks(prompts):
    return sum((len(prompt) - 1) // 16 * 16 for prompt in prompts)


def chat(client, **fields):
    """Two turns for each prompt. Each second turn must find its first, but for a last block."""
    first, _ = complete_all(client, PROMPTS, 90, **fields)
    turns = [it.prompt + it.answer for it in first]
    second, cached = complete_all(client, turns, 8, **fields)
    assert cached >= in_whole_blocks(turns) - 16 * len(turns)
    return first + second


def assert_agrees(model, sequences):
    for it in sequences:
        expected = reference_logprobs(model, it)[-len(it.answer) :]
        assert it.logprobs == pytest.approx(expected, abs=1e-3)


@pytest.mark.no_sanitizer
@pytest.mark.parametrize(
    "name, blocks, layout",
    [
        ("mistral", 9, NGRAM),
        ("gemma2", 13, ("-tp", 2)),
        ("gemma3_deep", 12, ("-pp", 2)),
        ("gemma3_deep", 12, NGRAM),
        pytest.param("qwen2", 13, (), marks=pytest.mark.campaign),
    ],
)
def test_windows_hold_a_longer_context_and_answer_as_transformers(tmp_path, name, blocks, layout):
    folder = write_model(tmp_path, RECIPES[name])
    options = (*ENGINE, "--dtype", "float32", "--num-gpu-blocks-override", blocks)
    with Server(folder, *options, "--swap-space", 0.1, *layout) as server:
        client = server.client()
        sequences = chat(client)
        status = client.call("status")
    assert status["preemptions"] > 0
    assert status["blocks_swapped_in"] > 0
    assert_agrees(load_reference(folder), sequences)

    without = (*options, "--disable-hybrid-kv-cache-manager")
    refusal = run("generate", folder, "--prompt", "a", *without, expect=2).stderr
    assert f"pass --max-model-len {blocks * 16} " in refusal


@pytest.mark.no_sanitizer
def test_an_adapter_and_the_model_get_their_own_blocks_back(tmp_path):
    folder = write_model(tmp_path / "model", RECIPES["gemma3_deep"])
    adapter = write_adapter(folder, tmp_path / "a", target_modules=["k_proj", "v_proj"])
    options = ("--dtype", "float32", "--num-gpu-blocks-override", 12, "--swap-space", 0.2)
    with Server(folder, *ENGINE, *options, "--lora-modules", f"a={adapter}") as server:
        client = server.client()
        plain, adapted = chat(client), chat(client, model="a")
        again, cached = complete_all(client, PROMPTS, 90)
    assert again == plain[: len(PROMPTS)]
    assert cached == in_whole_blocks(PROMPTS)
    assert_agrees(load_adapted(folder, adapter), adapted)


@pytest.fixture(scope="module")
def ample_answers(stories):
    with Server(stories, *ENGINE) as server:
        return chat(server.client())


def test_prefixes_come_back_and_show_in_status_and_metrics(stories, ample_answers):
    with Server(stories, *ENGINE, "--num-gpu-blocks-override", 16, "--swap-space", 0.01) as server:
        client = server.client()
        assert chat(client) == ample_answers
        await_idle(client)
        status = client.call("status")
        metrics = Web(server.url)("/metrics").content.decode()
    block_bytes = 16 * 5 * 2 * 4 * 8 * 4  # Tokens, layers, keys and values, heads, size, float32.
    assert status["host_blocks_total"] == int(0.01 * 2**30) // block_bytes
    assert status["host_blocks_used"] == status["blocks_swapped_out"] > 0
    assert status["swapped"] == 0 < status["preemptions"]

    def metric(name):
        return float(re.search(rf"^{name}{{.*}} (.*)$", metrics, re.MULTILINE)[1])

    assert metric("lockstep:blocks_swapped_in_total") == status["blocks_swapped_in"] > 0
    assert metric("lockstep:blocks_swapped_out_total") == status["blocks_swapped_out"]
    share = status["host_blocks_used"] / status["host_blocks_total"]
    assert metric("vllm:cpu_cache_usage_perc") == pytest.approx(share, rel=1e-4)
    assert f'num_cpu_blocks="{status["host_blocks_total"]}"' in metrics


def test_a_draft_model_goes_on_after_its_sequence_was_swapped(stories, ample_answers):
    options = ("--num-gpu-blocks-override", 16, "--swap-space", 0.01)
    drafts = ("--speculative-model", stories, "--no-speculative-adaptive")
    with Server(stories, *ENGINE, *options, *drafts) as server:
        client = server.client()
        assert chat(client) == ample_answers
        status = client.call("status")
    assert status["blocks_swapped_in"] > 0
    assert status["accepted_tokens"] > 0


@pytest.mark.parametrize("layout", [("-pp", 2), ("-dp", 2)])
def test_preempted_sequences_are_swapped_without_a_prefix_cache(stories, ample_answers, layout):
    options = ("--num-gpu-blocks-override", 16, "--no-enable-prefix-caching", *layout)
    with Server(stories, *ENGINE, *options, "--preemption-mode", "swap") as server:
        client = server.client()
        answers, _ = complete_all(client, PROMPTS, 90)
        await_idle(client)
        status = client.call("status")
    assert answers == ample_answers[: len(PROMPTS)]
    assert status["blocks_swapped_in"] > 0
    assert status["host_blocks_used"] == status["blocks_cached"] == status["cached_tokens"] == 0


def test_a_swap_space_beyond_the_host_is_cut_with_a_warning(data, tmp_path):
    config = json.loads((data / "checkpoints" / "stories260K" / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"head_dim": 256, "num_hidden_layers": 64})
    )
    options = ("--load-format", "dummy", "--skip-tokenizer-init", "--max-num-seqs", 1)
    with Server(tmp_path, *ENGINE, *options, "--swap-space", 100000) as server:
        blocks = server.client().call("status")["host_blocks_total"]
        assert "too little memory free; give the job more, or lower --swap-space" in server.stderr
    with open("/proc/meminfo") as info:
        total = int(info.readline().split()[1]) << 10
    assert 0 < blocks * (16 * 64 * 2 * 4 * 256 * 4) <= 0.7 * total


def plan(data, model, *options):
    path = data / "configs" / f"{model}.json"
    return json.loads(run("plan", path, "--json", *options).stdout)


def test_plan_sizes_the_swap_space(data):
    for options in ("--swap-space", 2), ("--kv-offloading-size", 4):
        report = plan(data, "Meta-Llama-3-8B", "--gpu-memory", "80G", "--ranks", 2, *options)
        assert [rank["swap_space"] for rank in report["ranks"]] == [2 << 30] * 2
        assert report["swap_tokens"] == 4 * 8192  # Each 8,192 take 1 GiB.


def test_the_preemption_mode_and_the_space_agree(data):
    def tokens(*options):
        return plan(data, "Meta-Llama-3-8B", "--gpu-memory", "80G", *options)["swap_tokens"]

    assert tokens("--preemption-mode", "swap") == 4 * 8192
    assert tokens("--preemption-mode", "None", "--kv-offloading-size", "None") == 0
    clash = ("--gpu-memory", "80G", "--preemption-mode", "swap", "--swap-space", 0)
    assert "drop one of them" in run("plan", "any", *clash, expect=2).stderr


@pytest.mark.parametrize("model, card", [("Mistral-7B-v0.1", "18G"), ("gemma-3-27b-it", "66G")])
def test_plan_gains_from_windows(data, model, card):
    sliding = plan(data, model, "--gpu-memory", card)
    keeping = plan(data, model, "--gpu-memory", card, "--disable-hybrid-kv-cache-manager")
    assert sliding["longest_context"] > 3 * keeping["longest_context"]
    assert sliding["kv_tokens"] > 0.9 * keeping["kv_tokens"]
