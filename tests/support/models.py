"""Small random checkpoints, written by transformers, in which every feature shows in the logits.

transformers starts gains at 1, biases at 0 and attention flat, so its own random models give the
same answer with any of them broken. Here all are random, and attention is sharp.
torch and transformers are imported on first use, because that takes seconds.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]
TOKENS = len(SPECIAL_TOKENS) + 256  # The models have more rows than that.

# Heads and widths that 2, 3 and 4 ranks all divide unevenly somewhere.
BASE_CONFIG = {
    "hidden_size": 96,
    "intermediate_size": 170,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "vocab_size": 301,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


@dataclass(frozen=True)
class Recipe:
    """`fields` go into config.json as they are spelled here, over BASE_CONFIG."""

    architecture: str
    fields: dict = field(default_factory=dict)
    dtype: str = "float32"
    shard_size: str = "50GB"

    @property
    def config(self):
        return {
            "architectures": [f"{self.architecture}ForCausalLM"],
            "model_type": self.architecture.lower(),
            "torch_dtype": self.dtype,
            **BASE_CONFIG,
            **self.fields,
        }


ARCHITECTURES = {
    "llama": Recipe("Llama", {"attention_bias": True, "mlp_bias": True, "rope_theta": 500.0}),
    "mistral": Recipe(
        "Mistral",
        {"sliding_window": 23, "head_dim": 64, "num_attention_heads": 4, "num_key_value_heads": 1},
        dtype="float16",
    ),
    "qwen2": Recipe(
        "Qwen2",
        {
            "num_attention_heads": 3,
            "num_key_value_heads": 3,
            "use_sliding_window": True,
            "sliding_window": 40,
            "max_window_layers": 1,
            "tie_word_embeddings": True,
        },
        dtype="bfloat16",
    ),
    "qwen3": Recipe(
        "Qwen3",
        {"head_dim": 128, "num_attention_heads": 10, "attention_bias": True},
        dtype="bfloat16",
        shard_size="300KB",
    ),
}


def write_tokenizer(folder):
    """A token for each byte, after SPECIAL_TOKENS. It adds no BOS and has no chat template."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    pieces = SPECIAL_TOKENS + sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = dict(zip(["unk_token", "bos_token", "eos_token"], SPECIAL_TOKENS, strict=True))
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def randomize(model, seed=0, sharpness=1.5):
    """Every product keeps its input's variance, but for queries and keys, which `sharpness`
    multiplies. So scores have a deviation of about its square."""
    import torch

    torch.manual_seed(seed)
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if name.endswith(".bias"):
                tensor.normal_(0, 0.5)
            elif tensor.dim() == 1:
                tensor.normal_(1, 0.25)
            else:
                tensor.normal_(0, tensor.shape[1] ** -0.5)
            if name.split(".")[-2] in ("q_proj", "k_proj", "q_norm", "k_norm"):
                tensor.mul_(sharpness)


def write_model(folder, recipe, seed=0):
    """Writes a whole model, with its tokenizer, and returns the folder."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config_text = json.dumps(recipe.config, indent=2)
    (folder / "config.json").write_text(config_text)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype="float32")
    randomize(model, seed)
    model.to(getattr(torch, recipe.dtype)).save_pretrained(folder, max_shard_size=recipe.shard_size)
    (folder / "config.json").write_text(config_text)  # transformers has respelled it.
    write_tokenizer(folder)
    return folder


def load_reference(folder, dtype="float32", device="cpu", **config_changes):
    import torch
    from transformers import AutoModelForCausalLM

    if device == "cpu":
        torch.set_num_threads(1)  # Its threads spin, and crawl on a busy machine.
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, **config_changes)
    return model.to(device).eval()
