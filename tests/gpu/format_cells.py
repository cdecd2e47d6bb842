"""What formats.py runs: the cells of support/table.py, each with its check."""

import math
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpu.accuracy import RMS_RATIO_MAX, WORST_RATIO_MAX, follow
from gpu.host import Failure
from support import exllama
from support.models import ARCHITECTURES, load_reference
from support.scores import errors_by_phase, read_scores
from support.table import CASES, FULL_CASES, RAGGED, TABLE, VARIANT_CELLS, scoring_requests

# The last takes the kernels for many rows.
LENGTHS = [1, 2, 5, 9, 16, 17, 31, 270]
# In 16 bits a router now and then takes the other of two close experts, in transformers as here.
# Those few tokens' errors dwarf the rest and say nothing of either side, so both drop their worst.
# Leaving out near ties alone is not enough for so many cells: a later token that attends to such
# a token shares its error.
ROUTED_SHARE_KEPT = 0.85


def score(host, cell, model, options, at_once=None):
    # Ranks that share a card spend milliseconds on each collective, so they get few steps.
    requests = scoring_requests(LENGTHS, 12 if cell.ranks == 1 else 8)
    if cell.ranks > 1:
        options = [*options, "-tp", cell.ranks, *["--share-gpu"] * (host.device == "cuda")]
    replies = host.batch(
        *(model, requests, "--max-num-seqs", at_once or len(requests), "--max-model-len", 512),
        *("--max-num-batched-tokens", 512, "--num-gpu-blocks-override", 64, *options),
    )
    return [read_scores(*pair) for pair in zip(requests, replies, strict=True)]


def ratios(cell, sequences, narrow, exact):
    """Of our errors to those of transformers in 16 bits: the greater phase's rms, and the worst."""
    sides = [
        errors_by_phase(sequences, logprobs, exact)
        for logprobs in ([scored.logprobs for scored in sequences], narrow)
    ]
    share = ROUTED_SHARE_KEPT if cell.has_experts else 1
    kept = [[sorted(it)[: int(share * len(it))] for it in side.values()] for side in sides]
    rms = max(math.hypot(*ours) / math.hypot(*theirs) for ours, theirs in zip(*kept, strict=True))
    ours, theirs = (max(phase[-1] for phase in side) for side in kept)
    return rms, ours / theirs


def check_accuracy(host, cell, row=None, at_once=None):
    dtype = "float16" if cell.recipe.dtype == "float16" else "bfloat16"
    with tempfile.TemporaryDirectory(dir=host.scratch) as folder:
        written = cell.write(host.scratch, Path(folder), row)
        sequences = score(host, cell, written.model, [*written.options, "--dtype", dtype], at_once)
        narrow = follow(cell.with_cache(load_reference(written.reference, dtype)), sequences)
        exact = follow(load_reference(written.reference), sequences)
    rms, worst = ratios(cell, sequences, narrow, exact)
    if not (rms <= RMS_RATIO_MAX and worst <= WORST_RATIO_MAX):
        raise Failure(f"rms {rms:.2f}x, worst {worst:.2f}x")
    return rms


def check_exllamav2(host, cell):
    """Its own kernels quantize, pack and expand the weights, on this device."""
    encode = partial(exllama.encode, device=host.device)
    return check_accuracy(host, cell, replace(cell.row, encode=encode))


def check_widths(host, cell):
    """The weights are made up, so there is nothing to compare with."""
    config = cell.recipe.config
    if host.device == "cpu":
        config |= {"num_hidden_layers": 1, "vocab_size": 512, "intermediate_size": 1024}
        config |= {key: config[key] // 8 for key in config if key.endswith(("_heads", "den_size"))}
    with tempfile.TemporaryDirectory(dir=host.scratch) as folder:
        model, options = cell.row.announce(config, Path(folder))
        options = ["--load-format", "dummy", "--skip-tokenizer-init", *options, *cell.options]
        sequences = score(host, cell, model, options)
    logprobs = [value for scored in sequences for value in scored.logprobs]
    # A value that is not finite is reported as -9999, and dead weights give every token the same.
    if not all(-1000 < value <= 0 for value in logprobs) or len(set(logprobs)) < len(logprobs) / 2:
        raise Failure(f"log-probabilities from {min(logprobs)} to {max(logprobs)}")


def on_one_rank(cells):
    return [replace(cell, ranks=1) for cell in cells]


# Each rank count has act-order or EXL2, GGUF, and both ways to split experts.
SEVERAL_RANKS = [
    *[cell for cell in TABLE if cell.ranks == 2][::10],
    *[cell for cell in TABLE if cell.ranks == 4][7::15],
]

# A step of one token has kernels of its own.
ALONE = [cell for cell in TABLE if cell.model == "llama"] + [
    cell
    for cell in TABLE
    if cell.model == "qwen2_moe" and cell.format in ("awq", "exl2", "kv-e4m3")
]

GROUPS = {
    "true-widths": (check_widths, FULL_CASES),
    "cases": (check_accuracy, CASES),
    "several-ranks": (check_accuracy, SEVERAL_RANKS),
    "exllamav2": (
        check_exllamav2,
        [cell for cell in on_one_rank(CASES) if cell.format == "exl2"][1:],
    ),
    "alone": (partial(check_accuracy, at_once=1), on_one_rank(ALONE)),
    "variants": (check_accuracy, on_one_rank(VARIANT_CELLS + RAGGED)),
    **{
        f"table/{name}": (check_accuracy, on_one_rank(cell for cell in TABLE if cell.model == name))
        for name in ARCHITECTURES
    },
}
