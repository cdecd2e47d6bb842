"""No batch, chunking, cached prefix, preemption or resumed job changes a bit of a result."""

import json

import pytest

from support.batches import Batch, line
from support.crowd import Crowd, bits, differing
from support.program import Server

BASE = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 300,
    "max_position_embeddings": 128,
}
MOE = {
    "architectures": ["MixtralForCausalLM"],
    "model_type": "mixtral",
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "sliding_window": 37,
}
AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 32}}
COMMON = ("--deterministic", "--load-format", "dummy", "--skip-tokenizer-init", "--threads", 1)
TIGHT = ("--num-gpu-blocks-override", 8, "--max-num-seqs", 13, "--max-num-batched-tokens", 29)


def model_with(folder, fields):
    (folder / "config.json").write_text(json.dumps(BASE | fields))
    return folder


def answers(client, requests):
    return [client.result(id) for id in [client.send("completion", body) for body in requests]]


@pytest.mark.parametrize(
    ("fields", "options", "ranks", "others"),
    [
        pytest.param({}, ["--dtype", "bfloat16"], 1, 500, id="bf16"),
        pytest.param(AWQ, ["--kv-cache-dtype", "fp8"], 1, 500, id="4-bit"),
        pytest.param(MOE, [], 1, 500, id="moe"),
        pytest.param({}, [], 3, 40, id="three-ranks"),  # The fewest whose sum has an order.
    ],
)
def test_one_request_among_others_has_one_result(tmp_path, fields, options, ranks, others):
    model = model_with(tmp_path, fields)
    crowd = Crowd.of(others, longest=100, new_tokens=8, vocabulary=BASE["vocab_size"])
    with Server(model, *COMMON, *options, "--num-gpu-blocks-override", 2000, ranks=ranks) as server:
        client = server.client()
        alone = client.call("completion", crowd.probe)
        assert crowd.rescored_alike(alone, client.call("completion", crowd.rescoring(alone)))
        roomy = answers(client, crowd.requests)
        assert client.call("status")["cached_tokens"] > 0
    with Server(model, *COMMON, *options, *TIGHT, ranks=ranks) as server:
        client = server.client()
        tight = answers(client, crowd.requests[::-1])[::-1]
        assert client.call("status")["preemptions"] > 0

    assert crowd.results(roomy, tight) == {bits(alone)}
    assert differing(roomy, tight) == 0
    assert len({bits(reply) for reply in roomy}) > others * 0.9


def test_a_resumed_job_keeps_its_bits_and_the_option(tmp_path):
    (tmp_path / "model").mkdir()
    batch = Batch(model_with(tmp_path / "model", {}), tmp_path)
    crowd = Crowd.of(40, longest=100, new_tokens=8, vocabulary=BASE["vocab_size"])
    batch.write("".join(line(f"r{n}", **body) + "\n" for n, body in enumerate(crowd.requests)))
    batch(*COMMON)
    whole = batch.answers()
    batch.keep_lines(9)
    assert "--deterministic" in batch.refusal(*COMMON[1:])
    batch(*COMMON, *TIGHT)
    assert batch.answers() == whole
