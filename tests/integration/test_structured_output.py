"""Real schemas through a server whose model has random weights, against jsonschema."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer

from support.program import Server
from support.schemas import validator_of

WIDTH = 32


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    """A Llama of one layer with Llama 2's vocabulary. Its logits have a deviation of about 1."""
    folder = tmp_path_factory.mktemp("random")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(data / "tokenizers" / "llama-2" / name, folder / name)
    config = {"model_type": "llama", "vocab_size": 32000, "max_position_embeddings": 2048}
    config |= {"hidden_size": WIDTH, "intermediate_size": WIDTH, "eos_token_id": 2}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "torch_dtype": "float32"}
    (folder / "config.json").write_text(json.dumps(config))

    rng = np.random.default_rng(0)
    parts = [f"self_attn.{name}" for name in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    rows = {f"model.layers.0.{part}_proj": WIDTH for part in parts}
    rows |= {"model.embed_tokens": 32000, "lm_head": 32000}
    tensors = {name: rng.normal(0, WIDTH**-0.5, (count, WIDTH)) for name, count in rows.items()}
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        tensors[f"model.{name}"] = np.ones(WIDTH)
    tensors = {f"{name}.weight": tensor.astype(np.float32) for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def client(model):
    with Server(model, "--threads", 1) as server:
        yield server.client(timeout=600)


@pytest.mark.parametrize(
    ("count", "bias", "finishing"),
    [
        (1, 10, 0.9),
        pytest.param(8, 10, 0.9, marks=pytest.mark.campaign),
        pytest.param(2, 5, 0.3, marks=pytest.mark.campaign),
    ],
)
def test_finished_outputs_validate(data, model, client, count, bias, finishing):
    vocabulary = Tokenizer.from_file(str(model / "tokenizer.json")).get_vocab()
    closing = {str(vocabulary[piece]): bias for piece in ['"', "}", "]", ",", "</s>"]}
    body = {"prompt": "JSON:", "n": count, "max_tokens": 1000, "logit_bias": closing}
    requests = []
    for seed, path in enumerate(sorted((data / "schemas").glob("*.json"))):
        schema = json.loads(path.read_text())
        wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        id = client.send("completion", {**body, "seed": seed, "response_format": wanted})
        requests.append((path.name, validator_of(schema), id))

    finished = 0
    for name, validator, id in requests:
        for choice in client.result(id)["choices"]:
            if choice["finish_reason"] == "stop":
                assert validator.is_valid(json.loads(choice["text"])), (name, choice["text"])
                finished += 1
            else:
                print(f"{name} ran on: {choice['text'][:80]!a} ... {choice['text'][-80:]!a}")
    print(f"{finished} of {count * len(requests)} outputs finished")
    assert finished >= finishing * count * len(requests) > 0
