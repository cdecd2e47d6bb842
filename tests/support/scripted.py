"""A real Llama checkpoint whose next token depends only on the last, so tests can script it.

Embeddings are one-hot and the one layer adds nothing, which leaves the output head as a table of
logits. A prompt picks a script by its last character.
"""

import itertools
import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

CONTEXT = 16384
WIDTH = 288  # Of the hidden state, and rows of the embedding: more than the tokenizer has.
EPSILON = 1e-12
TEMPLATE = (
    "{{ bos_token }}{% for tool in tools or [] %}[{{ tool | tojson }}]{% endfor %}"
    "{{ preface | default('') }}"
    "{% for message in messages %}{{ message.role }}={{ message.content }}{% endfor %}"
)


def _make_tokenizer():
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "x<", "EN", "D>y"]
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>", "<turn>", "<call>", "<mark>", "<nan>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))]
    )
    return tokenizer


TOKENIZER = _make_tokenizer()


def ids(*pieces):
    return [TOKENIZER.token_to_id(piece) for piece in pieces]


EMOJI = "\N{GRINNING FACE}"
SCRIPTS = [
    ids("a", "b", "c", "d", "a"),  # For ever.
    ids("S", "x<", "EN", "D>y", "z", "</s>"),
    ids("U") + TOKENIZER.encode(EMOJI, add_special_tokens=False).ids + ids("!", "</s>"),
    ids("1", "p", "</s>", "a"),
    ids("2", "q", "<turn>", "a"),
    ids("3", "r", "<call>", "a"),
    ids("M", "m", "<mark>", "n", "</s>"),
    ids("N", "o", "<nan>"),
]


def _make_logits():
    """Scripted successors stand far above the noise; other tokens have only noise."""
    logits = np.random.default_rng(0).normal(size=(WIDTH, WIDTH)).astype(np.float32)
    logits[:, ids("N", "o", "<nan>")] -= 40  # No other script strays into NaN.
    for script in SCRIPTS:
        for token, successor in itertools.pairwise(script):
            logits[token, successor] = 30
    return logits


LOGITS = _make_logits()
LOGPROBS = LOGITS - np.logaddexp.reduce(LOGITS.astype(np.float64), axis=1, keepdims=True)


def write(folder):
    """Returns the folder."""
    head, hidden = 32, 32
    embedding = np.eye(WIDTH)
    embedding[ids("<nan>")] = np.nan
    shapes = {
        "self_attn.q_proj": (head, WIDTH),
        "self_attn.k_proj": (head, WIDTH),
        "self_attn.v_proj": (head, WIDTH),
        "self_attn.o_proj": (WIDTH, head),
        "mlp.gate_proj": (hidden, WIDTH),
        "mlp.up_proj": (hidden, WIDTH),
        "mlp.down_proj": (WIDTH, hidden),
        "input_layernorm": WIDTH,
        "post_attention_layernorm": WIDTH,
    }
    tensors = {
        "model.embed_tokens": embedding,
        "model.norm": np.full(WIDTH, WIDTH**-0.5),
        "lm_head": LOGITS.T,
        **{f"model.layers.0.{name}": np.zeros(shape) for name, shape in shapes.items()},
    }
    save_file(
        {f"{name}.weight": np.ascontiguousarray(t, np.float32) for name, t in tensors.items()},
        folder / "model.safetensors",
    )
    files = {
        "config": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": WIDTH,
            "hidden_size": WIDTH,
            "intermediate_size": hidden,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "head_dim": head,
            "max_position_embeddings": CONTEXT,
            "rms_norm_eps": EPSILON,
            "torch_dtype": "float32",
            "eos_token_id": ids("</s>")[0],
        },
        "generation_config": {"eos_token_id": ids("</s>", "<turn>", "<call>")},
        "tokenizer_config": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<s>",
            "eos_token": "</s>",
            "chat_template": TEMPLATE,
        },
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    TOKENIZER.save(str(folder / "tokenizer.json"))
    return folder
