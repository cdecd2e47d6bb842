"""A real Llama checkpoint that repeats what came DELAY tokens before, under any chat template.

Its one head has a constant query and key, which RoPE lines up at just that distance. It copies a
token's random code into a second part of the hidden state, which the output head reads.
"""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from support.replies import chat

DELAY = 320
CODE = 64
THETA = 1000.0
END, FILLER = "</s>", "<unk>"


def write_byte_tokenizer(folder, special=(), added=()):
    """Returns the number of tokens."""
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([FILLER, "<s>", END, *special])
    tokenizer.add_tokens(list(added))
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer.get_vocab_size()


def write(folder, vocabulary, **tokenizer_config):
    """Writes all but the tokenizer's own file, and returns the folder."""
    width, inner = 2 * CODE + 32, 32
    codes = np.random.default_rng(0).choice([-1.0, 1.0], (vocabulary, CODE))
    embedding = np.hstack([codes, np.zeros_like(codes), np.ones((vocabulary, 32))])
    angles = (DELAY - 1) * THETA ** (-np.arange(0, CODE, 2) / CODE)
    query, key = np.zeros((2, CODE, width))
    query[: CODE // 2, -1] = 200
    key[:, -1] = np.concatenate([np.cos(angles), np.sin(angles)])
    layer = {
        "self_attn.q_proj": query,
        "self_attn.k_proj": key,
        "self_attn.v_proj": np.eye(CODE, width),
        "self_attn.o_proj": np.eye(width, CODE, -CODE),
        "mlp.gate_proj": np.zeros((inner, width)),
        "mlp.up_proj": np.zeros((inner, width)),
        "mlp.down_proj": np.zeros((width, inner)),
        "input_layernorm": np.ones(width),
        "post_attention_layernorm": np.ones(width),
    }
    tensors = {
        "model.embed_tokens": embedding,
        "model.norm": np.ones(width),
        "lm_head": np.pad(codes, [(0, 0), (CODE, 32)]),
        **{f"model.layers.0.{name}": tensor for name, tensor in layer.items()},
    }
    save_file(
        {f"{name}.weight": np.ascontiguousarray(t, np.float32) for name, t in tensors.items()},
        folder / "model.safetensors",
    )
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "head_dim": CODE,
        "max_position_embeddings": 4096,
        "rope_theta": THETA,
        "rms_norm_eps": 1e-6,
        "torch_dtype": "float32",
    }
    (folder / "config.json").write_text(json.dumps(config))
    names = {"bos_token": "<s>", "eos_token": END, "unk_token": FILLER}
    (folder / "tokenizer_config.json").write_text(json.dumps(names | tokenizer_config))
    return folder


def dictate(client, answer, **fields):
    """A chat body, with these fields, to which the model's own answer is this text."""
    seen = {name: fields[name] for name in ("tools", "chat_template_kwargs") if name in fields}
    content = FILLER + answer + END + FILLER
    pieces = client.call("tokenize", chat(content, return_token_strs=True, **seen))["token_strs"]
    missing = DELAY - (len(pieces) - pieces.index(FILLER) - 1)
    assert missing >= 0, "the answer is too long"
    return chat(content + FILLER * missing, **{"max_tokens": DELAY, **fields})
