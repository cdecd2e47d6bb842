"""Every architecture in every format, and the models that people most often bring.

The cells cover each pair of architecture, format and rank count. The CPU's test and the GPU's
checks both run them.
"""

from __future__ import annotations

import contextlib
import tempfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from support.formats import FORMATS, OPTION_ROWS, VARIANTS, Format, Written
from support.gguf_files import GGUF_ROWS, WHOLE_BLOCKS, Gguf
from support.models import ARCHITECTURES, TOKENS, Recipe, round_cache, write_model
from support.scores import random_prompts, scoring_request

RANKS_MAX = 4
ROWS = FORMATS | GGUF_ROWS | OPTION_ROWS
CACHE_TYPES = {"fp8": "float8_e4m3fn", "fp8_e4m3": "float8_e4m3fn", "fp8_e5m2": "float8_e5m2"}

# Published models have whole groups of 128, and the formats' packages write no others. These are
# three and five groups, so that most ranks' parts still start inside one.
WHOLE_GROUPS = {
    "hidden_size": 384,
    "intermediate_size": 640,
    "moe_intermediate_size": 128,
    "shared_expert_intermediate_size": 384,
}


@dataclass(frozen=True)
class Cell:
    model: str
    recipe: Recipe
    format: str
    ranks: int
    options: tuple[str, ...] = ()
    ragged: bool = False  # It has widths that only our own writers take.

    @property
    def row(self) -> Format | Gguf:
        return (ROWS | VARIANTS)[self.format]

    @property
    def name(self) -> str:
        return f"{'ragged-' * self.ragged}{self.model}-{self.format}-on-{self.ranks}"

    @property
    def has_experts(self) -> bool:
        return any("experts" in key for key in self.recipe.fields)

    @property
    def cache_type(self) -> str | None:
        """torch's name for it, if the KV cache has 8 bits."""
        options = (*getattr(self.row, "options", ()), *self.options)
        if "--kv-cache-dtype" not in options:
            return None
        return CACHE_TYPES[options[options.index("--kv-cache-dtype") + 1]]

    def with_cache(self, model: Any) -> Any:
        """Makes a transformers model round its keys and values as this cell's KV cache does."""
        return round_cache(model, self.cache_type) if self.cache_type else model

    def write(self, scratch: Path, folder: Path, row: Format | Gguf | None = None) -> Written:
        """Plain models are kept in scratch, which several processes may share."""
        source = scratch / f"plain-{zlib.crc32(repr(self.recipe).encode()):x}"
        if not source.exists():
            with tempfile.TemporaryDirectory(dir=scratch) as draft:
                written = write_model(Path(draft) / "model", self.recipe)
                with contextlib.suppress(OSError):  # Another was first.
                    written.rename(source)
        it = (row or self.row).write(source, folder)
        return replace(it, options=(*it.options, *self.options))


def scoring_requests(lengths: list[int], answer_tokens: int) -> list[dict[str, Any]]:
    return [scoring_request(prompt, answer_tokens) for prompt in random_prompts(lengths, TOKENS)]


def sized(architecture: str, row: str) -> Recipe:
    recipe = ARCHITECTURES[architecture]
    sizes = WHOLE_BLOCKS if row in GGUF_ROWS else WHOLE_GROUPS
    heads = {"head_dim": 64} if recipe.fields.get("head_dim") == 32 else {}
    return replace(recipe, fields=recipe.fields | heads | sizes)


def table_cell(i: int, architecture: str, j: int, row: str) -> Cell:
    cell = Cell(architecture, sized(architecture, row), row, 1 + (i + j) % RANKS_MAX)
    by_expert = cell.has_experts and j // RANKS_MAX % 2 == 1
    return replace(cell, options=("--enable-expert-parallel",) if by_expert else ())


TABLE = [
    table_cell(i, architecture, j, name)
    for j, name in enumerate(ROWS)
    for i, architecture in enumerate(ARCHITECTURES)
]


def variant_cell(name: str) -> Cell:
    architecture = "qwen2_moe" if VARIANTS[name].routers else "llama"
    return Cell(architecture, sized(architecture, name), name, 3)


VARIANT_CELLS = [variant_cell(name) for name in VARIANTS]

# Its experts are 50 wide, its shared one 110 and its hidden state 96.
RAGGED = [Cell("qwen2_moe", ARCHITECTURES["qwen2_moe"], name, 3, ragged=True) for name in FORMATS]

# Published models' sizes.
LLAMA_3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
MIXTRAL_8X22B = {
    "hidden_size": 6144,
    "intermediate_size": 16384,
    "num_attention_heads": 48,
    "num_key_value_heads": 8,
    "num_local_experts": 8,
    "vocab_size": 32000,
}
COMMAND_R = {
    "hidden_size": 8192,
    "intermediate_size": 22528,
    "num_attention_heads": 64,
    "num_key_value_heads": 64,
    "vocab_size": 256000,
    "tie_word_embeddings": True,
}
COMMAND_R_PLUS = COMMAND_R | {
    "hidden_size": 12288,
    "intermediate_size": 33792,
    "num_attention_heads": 96,
    "num_key_value_heads": 8,
    "use_qk_norm": True,
}
MOE_4X8B = LLAMA_3_8B | {"num_local_experts": 4}


def case(
    model: str, family: str, fields: dict[str, Any], row: str, ranks: int, *options: str
) -> Cell:
    return Cell(model, Recipe(family, fields, dtype="float16"), row, ranks, options)


# At their true widths, with two layers.
FULL_CASES = [
    case("mixtral-8x22b", "Mixtral", MIXTRAL_8X22B, "awq", 4),
    case("command-r-plus", "Cohere", COMMAND_R_PLUS, "gptq-4", 2),
    case("command-r-plus", "Cohere", COMMAND_R_PLUS, "load-in-smooth", 4),
    case("command-r-plus", "Cohere", COMMAND_R_PLUS, "exl2", 2, "--kv-cache-dtype", "fp8"),
    case("command-r", "Cohere", COMMAND_R, "exl2", 1),
    case("moe-4x8b", "Mixtral", MOE_4X8B, "exl2", 2),
    case("moe-4x8b", "Mixtral", MOE_4X8B, "load-in-8bit", 2),
    case("llama-3-8b", "Llama", LLAMA_3_8B, "awq", 1),
    case("llama-3-8b", "Llama", LLAMA_3_8B, "gguf-256", 1),
]


def narrowed(cell: Cell) -> Cell:
    """With two groups of 128 in the hidden state, and seven in the MLP, or three GGUF blocks."""
    fields = cell.recipe.fields
    grouped = fields["num_key_value_heads"] < fields["num_attention_heads"]
    width = 768 if cell.format in GGUF_ROWS else 896
    small = {"hidden_size": 256, "intermediate_size": width, "vocab_size": 301, "logit_scale": 0.7}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2 if grouped else 4}
    return replace(cell, recipe=replace(cell.recipe, fields=fields | small | heads))


CASES = [narrowed(cell) for cell in FULL_CASES]
