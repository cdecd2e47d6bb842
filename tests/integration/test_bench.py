"""The bench commands measure what they say. No test depends on how fast anything is."""

import json

import pytest

from support.program import run

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 300,
    "max_position_embeddings": 1024,
}


@pytest.fixture
def bench(tmp_path):
    """Runs a bench command on a model that is nothing but a config."""
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))

    def run_bench(line, **options):
        return run("bench", *line.split(), "--model", tmp_path, "--load-format", "dummy", **options)

    return run_bench


def test_step_takes_several_cases(bench):
    output = bench(
        "step --json --phase decode,decode,prefill --batch 1,24,3 --length 100 --steps 9"
        " --max-num-batched-tokens 256 --temperature 0.8 --top-p 0.9 --presence-penalty 0.5"
    ).stdout
    reports = [json.loads(line) for line in output.splitlines()]
    assert [(it["phase"], it["batch"], it["length"], it["steps"]) for it in reports] == [
        ("decode", 1, 100, 9),
        ("decode", 24, 100, 9),
        ("prefill", 3, 100, 9),
    ]
    for it, tokens in zip(reports, [1, 24, 300], strict=True):
        assert 0 < it["p10_ms"] <= it["ms"] <= it["p90_ms"]
        assert it["tokens_per_second"] == pytest.approx(tokens * 1000 / it["ms"], rel=1e-4)
    for it in reports[:2]:
        assert it["least_context"] == 100
        assert 104 <= it["mean_context"] <= 106


def test_step_on_two_ranks_prints_one_object(bench):
    report = json.loads(bench("step --json --phase decode --batch 4 --length 8", ranks=2).stdout)
    assert report["ms"] > 0
    assert report["ranks"] == 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--phase train", "decode or prefill"),
        ("--batch 1,,2", "--batch cannot be"),
        ("--length 0", "--length cannot be"),
        ("--batch 4096 --length 2000", "one request"),
        ("--length 1020", "lengths need --max-model-len"),
        ("--batch 1,2 --length 8,8,8", "one for every case"),
        ("--batch 8 --length 64 --max-num-seqs 4", "raise --max-num-seqs"),
        ("--length 64 --max-model-len 64", "raise --max-model-len"),
        ("--batch 8 --length 64 --num-gpu-blocks-override 20", "needs 48 KV blocks"),
    ],
)
def test_step_refuses_a_case_that_it_cannot_measure(bench, line, words):
    refusal = bench(f"step {line}", expect=2)
    assert words in refusal.stderr
    assert refusal.stdout == ""


@pytest.mark.parametrize("transport", ["zmq", "http"])
def test_throughput(bench, transport):
    line = "throughput --json --input-len 20 --output-len 30 --num-prompts 25"
    report = json.loads(bench(f"{line} --transport {transport}").stdout)
    assert report["transport"] == transport
    assert report["output_tokens"] == 25 * 30
    assert report["output_tokens_per_second"] == pytest.approx(750 / report["seconds"], rel=1e-4)
    assert report["preemptions"] == 0
    for latency in "ttft_ms", "itl_ms", "e2e_ms":
        assert 0 < report[latency]["p50"] <= report[latency]["p90"] <= report[latency]["p99"]
    parts = report["ttft_ms"]["mean"] + 29 * report["itl_ms"]["mean"]
    assert parts <= report["e2e_ms"]["mean"] * 1.0001 <= report["seconds"] * 1001


def test_a_thousand_http_streams(bench):
    line = "throughput --json --transport http --input-len 1 --output-len 2 --num-prompts 1000"
    assert json.loads(bench(line).stdout)["output_tokens"] == 2000


def test_throughput_keeps_to_a_request_rate(bench):
    report = json.loads(
        bench(
            "throughput --json --input-len 4 --output-len 1 --num-prompts 60 --request-rate 200"
            " --max-concurrency 2"
        ).stdout
    )
    assert report["requests_per_second"] < 300
    assert report["itl_ms"] is None


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("step --phase prefill --length 8", "ms a step"),
        ("throughput --input-len 4 --output-len 4 --num-prompts 2", "output tokens/s"),
    ],
)
def test_plain_output_and_a_full_disk(bench, line, words):
    assert words in bench(line).stdout
    with open("/dev/full", "wb") as full:
        assert "cannot write" in bench(line, stdout=full, expect=74).stderr
