"""Speculative decoding changes the number of steps, and nothing else."""

import json
import math
import random
import re

import pytest

from support import drafts
from support.adapters import write_adapter
from support.batches import Batch, sampled_lines
from support.jobs import only_error
from support.models import load_reference
from support.program import PROGRAM, Server, run
from support.web import Web

LEAN = ("--device", "cpu", "--threads", 1, "--deterministic", "--max-model-len", 256)
LOOKUP = ("--speculative-method", "ngram")
BODIES = drafts.requests(512, rounds=2)


def with_draft(folder, *more):
    """The model itself, rounded, is a draft model that is often right."""
    return ("--speculative-model", folder, "--speculative-model-quantization", "fp8", *more)


def write_first_layers(model, folder, count):
    from safetensors.numpy import load_file, save_file

    config = json.loads((model / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": count}))
    tensors = {
        name: tensor
        for name, tensor in load_file(model / "model.safetensors").items()
        if ".layers." not in name or int(name.split(".")[2]) < count
    }
    save_file(tensors, folder / "model.safetensors")
    return folder


def answer(server, bodies):
    client = server.client()
    return [client.result(id) for id in [client.send("completion", body) for body in bodies]]


def status_of(server):
    return server.client().call("status")


@pytest.fixture(scope="module")
def plain(stories):
    with Server(stories, *LEAN) as server:
        return answer(server, BODIES)


def assert_same_answers(server, expected, bodies=BODIES):
    assert drafts.first_difference(bodies, answer(server, bodies), expected) is None
    status = status_of(server)
    assert 0 < status["accepted_tokens"] < status["draft_tokens"]
    return status


def agreement(status):
    """The share of accepted drafts among those whose forerunners were accepted."""
    rows, last = status["drafted_rows"], status["accepted_by_position"][-1]
    return status["accepted_tokens"] / (rows + status["accepted_tokens"] - last)


@pytest.fixture(scope="module")
def usual_agreement(stories, plain):
    """With ample room, and no cached prefix."""
    options = (*with_draft(stories), drafts.FIXED, "--no-enable-prefix-caching")
    with Server(stories, *LEAN, *options) as server:
        return agreement(assert_same_answers(server, plain))


CRAMPED = ("--num-gpu-blocks-override", 20, "--max-num-batched-tokens", 24)
SETTINGS = {
    "adaptive": ("--max-num-seqs", 2),
    "long": (drafts.FIXED, "--num-speculative-tokens", 32),
    "preempted": (drafts.FIXED, *CRAMPED),
    "swapped": (drafts.FIXED, *CRAMPED, "--swap-space", 0.01),
    "stages": (drafts.FIXED, "-pp", 2),
    "replicas": (drafts.FIXED, "-dp", 2),
}


# A draft model of the model's own size does not pay, so it would never be asked in "adaptive".
PAIRS = [("lookup", it) for it in SETTINGS] + [("model", it) for it in SETTINGS if it != "adaptive"]


@pytest.mark.parametrize(("method", "setting"), PAIRS)
def test_answers_are_those_of_plain_decoding(stories, plain, usual_agreement, method, setting):
    drafting = LOOKUP if method == "lookup" else with_draft(stories)
    with Server(stories, *LEAN, *drafting, *SETTINGS[setting]) as server:
        status = assert_same_answers(server, plain)
        table = run("status", "--endpoint-file", server.endpoint_file).stdout
    assert f"accepted_by_position  {status['accepted_by_position']}\n" in table
    assert sum(status["accepted_by_position"]) == status["accepted_tokens"]
    assert status["preemptions"] > 0 or setting not in ("preempted", "swapped")
    # A draft model whose cache went wrong would change no answer, but be right far less often.
    if method == "model":
        assert agreement(status) > 0.9 * usual_agreement > 0.5


def test_a_cheap_draft_model_that_is_wrong_is_tried_and_left_to_rest(stories, plain, tmp_path):
    draft = write_first_layers(stories, tmp_path, 1)
    with Server(stories, *LEAN, "--speculative-model", draft, "--max-num-seqs", 2) as server:
        assert drafts.first_difference(BODIES, answer(server, BODIES), plain) is None
        status = status_of(server)
    assert 0 < status["drafted_rows"] < status["sampled_tokens"] / 4


def test_a_stop_string_outranks_a_dead_end_after_it_in_the_same_step(stories):
    """No token may come twice, so nothing can follow the last of those that are allowed."""
    with Server(stories, *LEAN, "--speculative-model", stories, drafts.FIXED) as server:
        client = server.client()
        for count in range(4, 9):
            body = {"prompt": [1], "temperature": 0, "no_repeat_ngram_size": 1}
            body["allowed_token_ids"] = list(range(270, 270 + count))
            text = client.call("completion", body | {"max_tokens": count})["choices"][0]["text"]
            assert client.refusal("completion", body)["code"] == "no_token_left"
            choice = client.call("completion", body | {"stop": text})["choices"][0]
            assert choice["finish_reason"] == "stop"
        assert status_of(server)["accepted_tokens"] > 0


def test_on_tensor_ranks_with_adapters(stories, tmp_path):
    write_adapter(stories, tmp_path / "a", r=4, target_modules=["q_proj", "down_proj"])
    options = (*LEAN, "-tp", 2, "--lora-modules", f"a={tmp_path / 'a'}")
    bodies = [body | {"model": "a"} if i % 3 else body for i, body in enumerate(BODIES[:12])]
    with Server(stories, *options) as server:
        expected = answer(server, bodies)
    for drafting in LOOKUP, with_draft(stories):
        with Server(stories, *options, *drafting, drafts.FIXED) as server:
            assert_same_answers(server, expected, bodies)


def test_with_windows_that_free_blocks(stories, tmp_path):
    config = json.loads((stories / "config.json").read_text())
    for name, changes in [
        ("model", {"model_type": "mistral", "sliding_window": 20}),
        ("draft", {"num_hidden_layers": 1, "num_attention_heads": 4, "vocab_size": 576}),
    ]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(
            json.dumps(config | {"architectures": None, "head_dim": None} | changes)
        )
    options = (*LEAN, "--load-format", "dummy", "--max-num-batched-tokens", 32)
    bodies = drafts.requests(512, text=False)
    with Server(tmp_path / "model", *options) as server:
        expected = answer(server, bodies)
    with Server(tmp_path / "model", *options, *LOOKUP, drafts.FIXED) as server:
        assert "sliding layers keep only their window" in server.stderr
        assert_same_answers(server, expected, bodies)
    other = ("--speculative-model", tmp_path / "draft", drafts.FIXED)
    with Server(tmp_path / "model", *options, *other) as server:
        assert drafts.first_difference(bodies, answer(server, bodies), expected) is None
        assert status_of(server)["draft_tokens"] > 100


def test_a_model_that_drafts_for_itself_is_always_right(stories):
    """It draws with the model's own noise and settings. The metrics say so."""
    config = {"model": str(stories), "num_speculative_tokens": 3, "adaptive": False}
    body = {"prompt": "Once", "max_tokens": 42, "temperature": 1.3, "top_p": 0.9, "seed": 1}
    body |= {"frequency_penalty": 0.5, "ignore_eos": True}
    with Server(stories, *LEAN, "--speculative-config", json.dumps(config)) as server:
        chunks = server.client().stream("completion", body)
        whole = server.client().call("completion", body)
        text = Web(server.url)("/metrics").content.decode()
    assert "".join(it["choices"][0]["text"] for it in chunks) == whole["choices"][0]["text"]

    def figures(name):
        return [
            int(n) for n in re.findall(rf"^vllm:spec_decode_num_{name}{{.*}} (\d+)$", text, re.M)
        ]

    assert figures("drafts_total") == [20]
    assert figures("draft_tokens_total") == figures("accepted_tokens_total") == [60]
    assert figures("accepted_tokens_per_pos_total") == [20, 20, 20]


# The sampled distribution.

TEMPERATURE = 0.9
BINS = 10
CHI_SQUARE_LIMIT = 33.7  # Nine degrees of freedom pass it once in 10,000 times.
STORY = "Tom had a red ball. Sue had a big box. Tom had a red ball. Sue had a big box. Tom had"


def chi_square(server, reference):
    """Each token's place in transformers' distribution after its own prefix, likeliest first, is
    uniform and independent of the others exactly if the tokens were drawn from it."""
    import torch

    body = {"prompt": STORY, "n": 100, "max_tokens": 14, "temperature": TEMPERATURE}
    body |= {"top_k": 0, "top_p": 1, "ignore_eos": True, "return_token_ids": True}
    replies = answer(server, [body | {"seed": seed} for seed in range(6)])
    choices = [choice for reply in replies for choice in reply["choices"]]
    prompt = choices[0]["prompt_token_ids"]
    tokens = torch.tensor([prompt + choice["token_ids"] for choice in choices])
    with torch.no_grad():
        logits = reference(tokens[:, :-1]).logits[:, len(prompt) - 1 :]
    chances = (logits.double() / TEMPERATURE).softmax(-1)
    drawn = chances.gather(-1, tokens[:, len(prompt) :, None])
    likelier = (chances * (chances > drawn)).sum(-1)
    rng, counts = random.Random(0), [0] * BINS
    for start, width in zip(likelier.flatten().tolist(), drawn.flatten().tolist(), strict=True):
        counts[min(math.floor((start + rng.random() * width) * BINS), BINS - 1)] += 1
    status = status_of(server)
    assert 300 < status["accepted_tokens"] < status["draft_tokens"] - 300
    expected = sum(counts) / BINS
    return sum((count - expected) ** 2 / expected for count in counts)


@pytest.fixture(scope="module")
def reference(stories):
    return load_reference(stories)


@pytest.fixture(scope="module")
def poor_draft(stories, tmp_path_factory):
    return write_first_layers(stories, tmp_path_factory.mktemp("draft"), 4)


@pytest.mark.no_sanitizer
@pytest.mark.parametrize("method", ["lookup", "model"])
@pytest.mark.parametrize("rule", ["right", "wrong"])
def test_samples_keep_their_distribution(stories, reference, poor_draft, method, rule):
    program = PROGRAM if rule == "right" else PROGRAM.parent / "tests/tools/lenient_lockstep"
    if not program.exists():
        pytest.skip("a bundle has no test tools")
    drafting = LOOKUP if method == "lookup" else ("--speculative-model", poor_draft)
    options = (*drafting, drafts.FIXED, "--num-speculative-tokens", 3, "--max-num-seqs", 64)
    with Server(stories, *LEAN, *options, program=program) as server:
        statistic = chi_square(server, reference)
    print(f"chi-square {statistic:.1f}")
    assert (statistic < CHI_SQUARE_LIMIT) == (rule == "right")


# Options.


def generate(stories, *options, **settings):
    words = ("--prompt", "Once", "--max-tokens", 4, "--temperature", 0)
    return run("generate", "--model", stories, *LEAN, *words, *options, **settings)


@pytest.mark.parametrize(
    "words",
    [
        "--speculative-model [ngram] --num-speculative-tokens 3 --ngram-prompt-lookup-max 4 "
        "--use-v2-block-manager --spec-decoding-acceptance-method rejection_sampler "
        "--speculative-disable-by-batch-size 8 --speculative-draft-tensor-parallel-size 1",
        '--speculative_config {"method":"ngram","num_speculative_tokens":3,"prompt_lookup_max":4,'
        '"prompt_lookup_min":2,"max_model_len":99,"model":null,"disable_logprobs":false}',
        "-sc.method ngram_gpu -sc.num_speculative_tokens 3",
        "--spec-method ngram --spec-tokens 3",
    ],
)
def test_vllm_s_spellings(stories, words):
    assert "speculating up to 3 tokens" in generate(stories, *words.split()).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--num-speculative-tokens 3", "is of no use without --speculative-method ngram or"),
        ("--spec-method draft_model", "needs a model; add --speculative-model"),
        ("--spec-method ngram --spec-model {model}", "does not go with the draft model"),
        ("--spec-model {model} --ngram-prompt-lookup-max 3", "without --speculative-method ngram"),
        ("-sc.method ngram -sc.prompt_lookup_min 5 -sc.prompt_lookup_max 3", "5 is more than"),
        ("--spec-method ngram --spec-tokens 33", "--num-speculative-tokens"),
        ("-sc.method eagle", "use ngram or draft_model"),
        ("-sc.method ngram -sc.tree 1", "the field tree is not supported"),
        ("--spec-model {model}/none", "none"),
        ("--spec-model {other}", "give --speculative-model one with the same tokenizer"),
    ],
)
def test_bad_options_are_refused(stories, data, words, message):
    other = data / "checkpoints" / "llama-2-tiny-random.gguf"
    log = generate(stories, *words.format(model=stories, other=other).split(), expect=2).stderr
    assert message in only_error(log)


def test_a_batch_may_resume_with_or_without_it(stories, tmp_path):
    batch = Batch(stories, tmp_path)
    batch.write(sampled_lines(6, tokens=20))
    batch()
    expected = batch.answers()
    batch.keep_lines(2)
    batch(*with_draft(stories), "--dry-run")
    assert "in the draft model" in batch.refusal(*with_draft(tmp_path / "none"), "--dry-run")
    batch(*with_draft(stories))
    assert batch.answers() == expected


def test_plan_counts_the_draft_model(data):
    def plan(*options):
        model = ("--model", data / "configs" / "Llama-3.1-8B.json", "--max-model-len", 8192)
        return json.loads(run("plan", *model, "--gpu-memory", "80G", "--json", *options).stdout)

    alone, both = plan(), plan("--speculative-model", data / "configs" / "Llama-3.2-1B.json")
    sizes = [it["ranks"][0]["bytes"] for it in (alone, both)]
    assert sizes[1]["weights"] - sizes[0]["weights"] == pytest.approx(2 * 1_235_814_400, rel=1e-3)
    # 32 layers of 8 heads of 128, and 16 layers of 8 heads of 64.
    assert sizes[1]["kv_cache"] == both["kv_tokens"] * (32 * 128 + 16 * 64) * 8 * 2 * 2


def test_bench_times_a_verifying_step(stories):
    words = ("--model", stories, *LEAN, "--phase", "verify", "--length", 40, "--json")
    timed = json.loads(run("bench", "step", *words, "--batch", 3, "--spec-tokens", 4).stdout)
    assert (timed["phase"], timed["drafts"]) == ("verify", 4)
    log = run("bench", "step", *words, "--batch", 70, "--spec-tokens", 4, expect=2).stderr
    assert "has room for 256 drafts" in only_error(log)
