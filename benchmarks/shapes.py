"""Configs of models, for runs on random weights."""

from typing import Any

Config = dict[str, Any]


def shape(kind: str, layers: int, hidden: int, mlp: int, heads: int, kv: int, vocab: int) -> Config:
    return {
        "model_type": kind,
        "torch_dtype": "bfloat16",
        "max_position_embeddings": 65536,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": kv,
        "head_dim": 128,
        "vocab_size": vocab,
    }


LLAMA = shape("llama", 32, 4096, 14336, 32, 8, 128256)
