"""Small random checkpoints, written by transformers, in which every feature shows in the logits.

transformers starts gains at 1, biases at 0 and attention flat, so its own random models give the
same answer with any of them broken. Here all are random, and attention is sharp.
torch and transformers are imported on first use, because that takes seconds.
"""

import json
import sys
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


MODEL_TYPES = {"Qwen2Moe": "qwen2_moe", "Qwen3Moe": "qwen3_moe", "Gemma3": "gemma3_text"}
CLASSES = {"GPT2": "GPT2LMHeadModel"}
SHARPENED = ("q_proj", "k_proj", "q_norm", "k_norm", "qkv_proj", "c_attn", "gate")

TINY_VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 8,
    "patch_size": 4,
}


@dataclass(frozen=True)
class Recipe:
    """`fields` go into config.json as they are spelled here, over BASE_CONFIG."""

    architecture: str
    fields: dict = field(default_factory=dict)
    dtype: str = "float32"
    shard_size: str = "50GB"
    published_names: bool = True  # If not, tensors are saved as transformers holds them.
    vision: str = ""  # The class name's stem, for this text model behind a vision tower.

    @property
    def config(self):
        name = self.architecture
        text = {"model_type": MODEL_TYPES.get(name, name.lower()), **BASE_CONFIG, **self.fields}
        if name == "GPT2":
            del text["num_key_value_heads"]
            text["n_inner"] = text.pop("intermediate_size")
        if not self.vision:
            classes = [CLASSES.get(name, f"{name}ForCausalLM")]
            return {"architectures": classes, "torch_dtype": self.dtype, **text}
        return {
            "architectures": [f"{self.vision}ForConditionalGeneration"],
            "model_type": self.vision.lower(),
            "torch_dtype": self.dtype,
            "tie_word_embeddings": text["tie_word_embeddings"],
            "mm_tokens_per_image": 4,
            "text_config": text,
            "vision_config": TINY_VISION,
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
    "mixtral": Recipe("Mixtral", {"num_local_experts": 3, "sliding_window": 31}, dtype="bfloat16"),
    "qwen2_moe": Recipe(
        "Qwen2Moe",
        {
            "num_experts": 7,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 50,
            "shared_expert_intermediate_size": 110,
            "use_sliding_window": True,
            "sliding_window": 27,
        },
    ),
    "qwen3_moe": Recipe(
        "Qwen3Moe",
        {
            "num_hidden_layers": 3,
            "head_dim": 32,
            "num_experts": 10,
            "num_experts_per_tok": 4,
            "moe_intermediate_size": 64,
            "norm_topk_prob": True,
            "mlp_only_layers": [1],
        },
        dtype="bfloat16",
    ),
    "cohere": Recipe(
        "Cohere",
        {
            "use_qk_norm": True,
            "attention_bias": True,
            "logit_scale": 0.7,
            "tie_word_embeddings": True,
        },
        dtype="float16",
    ),
    "gemma2": Recipe(
        "Gemma2",
        {
            "head_dim": 64,
            "query_pre_attn_scalar": 40,
            "sliding_window": 19,
            "attn_logit_softcapping": 4.0,
            "final_logit_softcapping": 3.0,
            "tie_word_embeddings": True,
        },
        dtype="bfloat16",
    ),
    "gemma3": Recipe(
        "Gemma3",
        {
            "num_hidden_layers": 3,
            "head_dim": 256,
            "query_pre_attn_scalar": 64,
            "sliding_window": 29,
            "sliding_window_pattern": 3,
            "rope_theta": 3000.0,
            "rope_local_base_freq": 100.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            "tie_word_embeddings": True,
        },
        dtype="bfloat16",
    ),
    "phi3": Recipe(
        "Phi3", {"partial_rotary_factor": 0.75, "sliding_window": 35, "pad_token_id": 0}
    ),
    "gpt2": Recipe("GPT2", {"tie_word_embeddings": True}, dtype="float16"),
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


def is_gain_or_bias(name, tensor):
    return tensor.dim() == 1 or name.endswith("norm.weight")


def neutral_value(model, name):
    """Of a gain or a bias: the one with which it does nothing."""
    return 0 if name.endswith(".bias") or model.config.model_type.startswith("gemma") else 1


def randomize(model, seed=0, sharpness=1.5):
    """Every product keeps its input's variance, but for queries, keys and routers, which
    `sharpness` multiplies. So scores have a deviation of about its square."""
    import torch

    torch.manual_seed(seed)
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            module = name.split(".")[-2]
            if name.endswith(".bias"):
                tensor.normal_(0, 0.5)
            elif is_gain_or_bias(name, tensor):
                tensor.normal_(neutral_value(model, name), 0.25)
            else:
                transposed = module in ("c_attn", "c_fc", "c_proj")
                tensor.normal_(0, tensor.shape[0 if transposed else -1] ** -0.5)
            if module in SHARPENED:
                tensor.mul_(sharpness)


def auto_class(config):
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

    return AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM


def write_model(folder, recipe, seed=0):
    """Writes a whole model, with its tokenizer, and returns the folder."""
    import torch
    from transformers import AutoConfig

    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config_text = json.dumps(recipe.config, indent=2)
    (folder / "config.json").write_text(config_text)
    config = AutoConfig.from_pretrained(folder)
    model = auto_class(config).from_config(config, dtype="float32")
    randomize(model, seed)
    model.to(getattr(torch, recipe.dtype)).save_pretrained(
        folder, max_shard_size=recipe.shard_size, save_original_format=recipe.published_names
    )
    (folder / "config.json").write_text(config_text)  # transformers has respelled it.
    write_tokenizer(folder)
    return folder


def load_reference(folder, dtype="float32", device="cpu", **config_changes):
    import torch
    from transformers import AutoConfig

    if device == "cpu":
        torch.set_num_threads(1)  # Its threads spin, and crawl on a busy machine.
    # The grouped product for experts takes only aligned widths.
    model = auto_class(AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=dtype, experts_implementation="eager", **config_changes
    )
    if model.config.model_type == "gemma2":
        model.set_attn_implementation("eager")  # The default leaves out the cap on scores.
    return model.to(device).eval()


def round_cache(model, dtype, scales=None):
    """Makes a reference attend to keys and values as an 8-bit cache holds them, and returns it.

    dtype is torch's name for the type. scales has a (key, value) pair of divisors for each layer.
    """
    import torch
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import eager_mask

    narrow = getattr(torch, dtype)
    most = torch.finfo(narrow).max

    def stored(tensor, scale):
        return (tensor / scale).clamp(-most, most).to(narrow).to(tensor.dtype) * scale

    def attend(module, query, key, value, *arguments, **options):
        key_scale, value_scale = scales[module.layer_idx] if scales else (1, 1)
        key, value = stored(key, key_scale), stored(value, value_scale)
        eager = sys.modules[type(module).__module__].eager_attention_forward
        return eager(module, query, key, value, *arguments, **options)

    name = f"rounded_{id(model)}"
    AttentionInterface.register(name, attend)
    AttentionMaskInterface.register(name, eager_mask)
    model.set_attn_implementation(name)
    return model
