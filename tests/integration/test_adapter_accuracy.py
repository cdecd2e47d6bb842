"""Adapters on the CPU backend, on 1 to 4 ranks, against peft in float32."""

import functools
import random
from dataclasses import replace

import pytest

from support.adapter_mix import Mix
from support.adapters import write_adapter
from support.models import ARCHITECTURES, Recipe, write_model
from support.program import Server, run
from support.scores import errors_by_phase, read_scores, scoring_request
from support.table import Cell, sized

TOLERANCE = 1e-3
# Steps of 50 tokens cut the longer prompts, and mix prompts with decoding.
ENGINE = ("--device", "cpu", "--dtype", "float32", "--max-model-len", 128)
STEPS = ("--max-num-batched-tokens", 50, "--max-num-seqs", 24)
FEW = ("patterns", "dora", "saved", "grown-low-rank", "experts")

campaign = pytest.mark.campaign
no_sanitizer = pytest.mark.no_sanitizer


def ask(model, requests, *options, ranks=1):
    """All requests are in flight at once."""
    with Server(model, *ENGINE, *STEPS, *options, ranks=ranks if ranks > 1 else None) as server:
        client = server.client()
        ids = [client.send("completion", request) for request in requests]
        return [read_scores(it, client.result(id)) for it, id in zip(requests, ids, strict=True)]


def worst_errors(mix, kind, sequences):
    got = [scored.logprobs for scored in sequences]
    errors = errors_by_phase(sequences, got, mix.follow(kind, sequences))
    return [max(phase) for phase in errors.values()]


def assert_agrees(mix, sequences):
    """Each adapter's answers are also far from what the base makes of the same tokens."""
    worst = {}
    for kind, own in mix.by_kind(sequences).items():
        worst[kind] = max(worst_errors(mix, kind, own))
        if kind in ("one", "patterns", "experts"):
            assert min(worst_errors(mix, None, own)) > 10 * TOLERANCE, kind
    print(worst)
    assert max(worst.values()) <= TOLERANCE, worst


def check(mix, *options, model=None, ranks=1):
    requests = mix.requests([3, 41], 6)
    assert_agrees(mix, ask(model or mix.model, requests, *mix.options(), *options, ranks=ranks))


@pytest.fixture(scope="module")
def mix_of(tmp_path_factory):
    @functools.cache
    def write(name, kinds=None):
        folder = tmp_path_factory.mktemp(name)
        return Mix.write(write_model(folder / "model", ARCHITECTURES[name]), folder, kinds)

    return write


@pytest.mark.parametrize("ranks", [3, *(pytest.param(n, marks=no_sanitizer) for n in (1, 2, 4))])
def test_every_kind_in_one_batch(mix_of, ranks):
    """The model has two KV heads, so on four ranks each is held twice."""
    check(mix_of("llama"), ranks=ranks)


@no_sanitizer
@pytest.mark.parametrize("name", ["qwen2_moe", "cohere", "gemma2", "gpt2"])
def test_architecture(mix_of, name):
    check(mix_of(name, FEW), ranks=3)


@campaign
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_architecture(mix_of, name, ranks):
    check(mix_of(name), ranks=ranks)


@no_sanitizer
@pytest.mark.parametrize(
    ("name", "kinds", "ranks", "options"),
    [
        ("llama", None, 4, ("-pp", 2, "--shard-memory", "3G,1G,1G,2G")),
        ("qwen2_moe", FEW, 2, ("--enable-expert-parallel",)),
        pytest.param("gemma3", None, 3, ("-pp", 3), marks=campaign),
        pytest.param("gpt2", FEW, 4, ("-pp", 2), marks=campaign),
    ],
)
def test_stages_and_split_experts(mix_of, name, kinds, ranks, options):
    check(mix_of(name, kinds) if kinds else mix_of(name), *options, ranks=ranks)


@no_sanitizer
@pytest.mark.parametrize(
    ("name", "row", "ranks"),
    [
        ("llama", "gptq-4", 3),
        pytest.param("llama", "gguf-256", 2, marks=campaign),
        pytest.param("gemma2", "gguf-256", 1, marks=campaign),
        pytest.param("cohere", "gguf-256", 2, marks=campaign),
        pytest.param("qwen2_moe", "gptq-3", 3, marks=campaign),
        pytest.param("mixtral", "awq", 2, marks=campaign),
        pytest.param("qwen2", "exl2", 3, marks=campaign),
        pytest.param("phi3", "bnb-nf4", 2, marks=campaign),
        pytest.param("gpt2", "load-in-4bit", 2, marks=campaign),
        pytest.param("mistral", "fp8-block", 4, marks=campaign),
        pytest.param("qwen3", "aqlm", 1, marks=campaign),
    ],
)
def test_quantized_base(name, row, ranks, tmp_path):
    """GPTQ here stores inputs in another order, and GGUF pairs the rows of Llama's heads."""
    written = Cell(name, sized(name, row), row, ranks).write(tmp_path, tmp_path)
    mix = Mix.write(written.reference, tmp_path, ("patterns", "dora", "saved", "experts"))
    check(mix, *written.options, model=written.model, ranks=ranks)


@no_sanitizer
def test_deterministic_answers_do_not_depend_on_the_mix(mix_of):
    mix = mix_of("qwen2_moe", FEW)
    requests = mix.requests([3, 41], 6)
    together = ask(mix.model, requests, "--deterministic", *mix.options())
    in_turn = ask(mix.model, requests, "--deterministic", *mix.options(1), "--max-num-seqs", 1)
    assert together == in_turn


@no_sanitizer
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=campaign) for n in range(1, 40))])
def test_random_widths_and_ranks(seed, tmp_path):
    draw = random.Random(seed)
    kv_heads = draw.randint(1, 3)
    heads = kv_heads * draw.randint(1, 3)
    fields = {
        "hidden_size": heads * draw.randint(2, 40),
        "intermediate_size": draw.randint(1, 1500),
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": 2 * draw.randint(1, 20),
        "vocab_size": draw.randint(260, 700),
    }
    recipe = replace(ARCHITECTURES["llama"], fields=ARCHITECTURES["llama"].fields | fields)
    model = write_model(tmp_path / "model", recipe)
    modules = [f"{it}_proj" for it in ["q", "k", "v", "o", "gate", "up", "down"]] + [
        "embed_tokens",
        "lm_head",
    ]
    folders = {}
    for number in range(draw.randint(1, 3)):
        ranks = {it: draw.randint(1, 256) for it in draw.sample(modules, draw.randint(1, 9))}
        settings = {"rank_pattern": ranks, "alpha_pattern": ranks, "use_dora": draw.random() < 0.3}
        folders[f"n{number}"] = write_adapter(
            model, tmp_path / str(number), number, target_modules=list(ranks), **settings
        )
    mix = Mix(model, folders)
    requests = mix.requests([draw.randint(2, 100) for _ in range(draw.randint(1, 4))], 4)
    options = mix.options(draw.randint(1, len(folders)))
    assert_agrees(mix, ask(model, requests, *options, ranks=draw.randint(1, 4)))


@no_sanitizer
@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=campaign)])
def test_published_adapter_on_gpt2(gpt2, data, ranks):
    from tokenizers import Tokenizer

    mix = Mix(gpt2, {"tigrinya": data / "checkpoints" / "gpt2-tigrinya-lora"})
    prompt = Tokenizer.from_file(str(gpt2 / "tokenizer.json")).encode("ሰላም ከመይ ኣለኻ").ids
    requests = [scoring_request(prompt, 8), scoring_request(prompt, 8, model="tigrinya")]
    base, adapted = ask(gpt2, requests, *mix.options(rank=8), ranks=ranks)
    assert_agrees(mix, [base, adapted])
    # It was trained on that language.
    assert sum(adapted.logprobs[: len(prompt) - 1]) > sum(base.logprobs[: len(prompt) - 1]) + 10


@no_sanitizer
def test_what_a_slot_cannot_hold_is_refused(tmp_path):
    model = write_model(tmp_path / "model", Recipe("Qwen3", {"intermediate_size": 2000}))
    for saved, words in [("q_norm", "q_norm, k_norm"), ("mlp", "a greater --max-lora-rank")]:
        adapter = write_adapter(
            model, tmp_path / saved, target_modules=["v_proj"], modules_to_save=[saved]
        )
        arguments = ("--model", model, "--prompt", "a", "--lora-modules", f"a={adapter}")
        assert words in run("generate", *ENGINE, *arguments, expect=2).stderr
