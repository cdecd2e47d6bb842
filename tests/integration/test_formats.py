"""Quantized checkpoints on the CPU, against transformers with the weights that they stand for."""

import json
import math
import re
import shutil
from dataclasses import replace
from itertools import combinations, product

import pytest
import torch
from safetensors.torch import save_file

from support.encoders import stream
from support.formats import FORMATS, gptq_format, read_tensors
from support.gguf_files import WHOLE_BLOCKS
from support.models import ARCHITECTURES, Recipe, load_reference, write_model
from support.on_cpu import ENGINE, TOLERANCE, errors, needing_packages, score, worst_error
from support.packages import by_package
from support.program import ROOT, run
from support.table import CASES, RAGGED, ROWS, TABLE, VARIANT_CELLS, Cell, sized

DOWN = "model.layers.1.mlp.down_proj"


def diagonal():
    """One cell of each format, which between them have every architecture and rank count."""
    rows = [[cell for cell in TABLE if cell.format == name] for name in ROWS]
    return [row[2 * i % len(row) + (2 * i // len(row)) % 2 - 1] for i, row in enumerate(rows)]


SANITIZED = RAGGED[1::6]
SAMPLE = [*diagonal(), *SANITIZED, CASES[0], CASES[3]]


def parameter(cell):
    marks = [pytest.mark.campaign] * (cell not in SAMPLE)
    marks += [pytest.mark.no_sanitizer] * (cell not in SANITIZED)
    return pytest.param(cell, id=cell.name, marks=marks)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("formats")


@pytest.fixture
def folder(tmp_path):
    """The whole table would leave gigabytes."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def test_the_table_has_every_pair():
    cells = [(cell.model, cell.format, cell.ranks) for cell in TABLE]
    axes = [ARCHITECTURES, ROWS, range(1, 5)]
    for a, b in combinations(range(3), 2):
        assert {(cell[a], cell[b]) for cell in cells} == set(product(axes[a], axes[b]))
    assert {cell.model for cell in diagonal()} == set(ARCHITECTURES)
    assert {cell.ranks for cell in diagonal()} == {1, 2, 3, 4}


def documented(cell):
    text = f"{cell.ranks}{'e' * ('--enable-expert-parallel' in cell.options)}"
    return f"**{text}**" if cell in SAMPLE else text


def test_the_manual_has_this_table():
    lines = (ROOT / "docs" / "quantization.md").read_text().splitlines()
    for name in ROWS:
        cells = "|".join(documented(cell) for cell in TABLE if cell.format == name)
        assert any(re.fullmatch(rf"\|`{name}`.*\|{re.escape(cells)}\|", line) for line in lines), (
            name
        )


def staged(number, cell):
    """Two stages, each of one rank or of two with unequal shards."""
    uneven = ("--shard-memory", "3G,2G,1G,2G") * (number % 2)
    cell = replace(cell, ranks=4 if uneven else 2, options=(*cell.options, "-pp", 2, *uneven))
    marks = [pytest.mark.no_sanitizer] + [pytest.mark.campaign] * (number % 7 != 0)
    return pytest.param(cell, id=f"{cell.name}-in-stages", marks=marks)


STAGED = [staged(number, cell) for number, cell in enumerate(diagonal() + VARIANT_CELLS)]


@pytest.mark.parametrize("cell", [*STAGED, *map(parameter, TABLE + VARIANT_CELLS + RAGGED + CASES)])
def test_table(cell, scratch, folder):
    with needing_packages():
        written = cell.write(scratch, folder, cell.row if cell.ragged else by_package(cell.row))
    sequences = score(written, cell.ranks)
    plain = errors(load_reference(written.reference), sequences)
    print(f"{max(plain):.2g} at most")
    if not cell.cache_type:
        assert max(plain) < TOLERANCE
        return
    # A last bit can tip a key to the next 8-bit value, so the two never agree to the end.
    rounded = errors(cell.with_cache(load_reference(written.reference)), sequences)
    print(f"{math.hypot(*rounded) / math.hypot(*plain):.2g} of the cache's effect")
    assert math.hypot(*rounded) < math.hypot(*plain) / 5


@pytest.fixture(scope="module")
def plain(scratch):
    return write_model(scratch / "plain", Recipe("Llama", dtype="float16"))


def change_tensors(model, change):
    tensors = read_tensors(model)
    change(tensors)
    save_file({name: it.clone() for name, it in tensors.items()}, model / "model.safetensors")


def change_config(model, change):
    config = json.loads((model / "config.json").read_text())
    change(config)
    (model / "config.json").write_text(json.dumps(config))


def generate(model, *options, expect=0):
    arguments = ("--model", model, "--prompt", "a", "--max-tokens", 1, *ENGINE, *options)
    return run("generate", *arguments, expect=expect).stderr


def test_old_gptq_layout(plain, tmp_path):
    """Its settings are in a file of their own, and its one file of weights has another name."""
    written = FORMATS["gptq-4"].write(plain, tmp_path)
    model, settings = written.model, dict(FORMATS["gptq-4"].settings)
    del settings["quant_method"], settings["checkpoint_format"]
    change_config(model, lambda config: config.pop("quantization_config"))
    change_tensors(model, lambda tensors: tensors.update({f"{DOWN}.bias": torch.zeros(96)}))
    (model / "model.safetensors").rename(model / "gptq_model-4bit-128g.safetensors")
    assert "does not say how" in generate(model, expect=2)
    (model / "quantize_config.json").write_text("\ufeff" + json.dumps(settings))
    assert worst_error(written) < TOLERANCE


def test_old_exl2_layout(plain, tmp_path):
    """It has its source's config and index."""
    written = FORMATS["exl2"].write(plain, tmp_path)
    change_config(written.model, lambda config: config.pop("quantization_config"))
    (written.model / "model.safetensors").rename(written.model / "output.safetensors")
    index = {"weight_map": {"lm_head.weight": "model-00001-of-00002.safetensors"}}
    (written.model / "model.safetensors.index.json").write_text(json.dumps(index))
    assert worst_error(written) < TOLERANCE


@pytest.mark.parametrize("maker", ["gptqmodel:2.2.0", "auto-round"])
def test_gptq_zeros_of_zero(plain, tmp_path, maker):
    """Version 1 cannot store them. GPTQModel lets the subtraction borrow, and others wrap."""
    second = gptq_format(4, 32, version=2)

    def encode(weight, name):
        lifted = torch.where(torch.arange(len(weight))[:, None] % 5 == 0, weight.abs(), weight)
        tensors, meant = second.encode(lifted, name)
        words = tensors["qzeros"]
        zeros = (words[..., None] >> torch.arange(0, 32, 4) & 15).flatten(1)
        assert (zeros[:, : len(weight)] == 0).any()
        stored = words - 0x11111111 if "gptqmodel" in maker else stream((zeros - 1) % 16, 4)
        return tensors | {"qzeros": stored}, meant

    settings = {**second.settings, "checkpoint_format": "gptq", "meta": {"quantizer": [maker]}}
    written = replace(second, encode=encode, settings=settings).write(plain, tmp_path)
    assert worst_error(written) < TOLERANCE


def put(suffix, value):
    return lambda tensors: tensors.update({f"{DOWN}.{suffix}": value})


def poke(suffix, index, value):
    return lambda tensors: tensors[f"{DOWN}.{suffix}"].__setitem__(index, value)


def drop(suffix):
    return lambda tensors: tensors.pop(f"{DOWN}.{suffix}")


DAMAGE = [
    ("gptq-4", poke("g_idx", 5, 2), "g_idx"),
    ("gptq-4", put("g_idx", torch.zeros(170, dtype=torch.int32)), "g_idx"),
    ("gptq-4", put("bias", torch.ones(96)), "bias"),
    ("gptq-4", drop("qzeros"), "qzeros"),
    ("awq", put("qweight", torch.zeros(96, 22, dtype=torch.int32)), "[96, 22]"),
    ("exl2", poke("q_groups", 0, 7), "q_groups"),
    ("exl2", poke("q_groups", 3, 30000), "q_groups"),
    ("exl2", poke("q_invperm", slice(2), 3), "q_invperm"),
    ("fp8-block", put("weight", torch.zeros(96, 170).to(torch.float8_e5m2)), "F8_E5M2"),
    ("fp8-block", put("weight_scale_inv", torch.ones(7, 200)), "weight_scale_inv"),
    ("ct-w4a16", drop("weight_zero_point"), "weight_zero_point"),
    ("bnb-int8", put("weight_format", torch.tensor(3, dtype=torch.uint8)), "tiles"),
    ("bnb-nf4", poke("weight.quant_state.bitsandbytes__nf4", 0, 0), "quant_state"),
    ("bnb-nf4", put("weight", torch.zeros(100, 1, dtype=torch.uint8)), "100 bytes"),
]


@pytest.mark.parametrize(("name", "damage", "words"), DAMAGE)
def test_damaged_tensors_are_named(plain, tmp_path, name, damage, words):
    model = FORMATS[name].write(plain, tmp_path).model
    change_tensors(model, damage)
    error = generate(model, expect=2)
    assert DOWN in error and words in error


def plan(tmp_path, settings, *options, expect=0, recipe=ARCHITECTURES["llama"]):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(recipe.config | {"quantization_config": settings}))
    return run("plan", "--model", path, "--gpu-memory", "80G", "--json", *options, expect=expect)


def compressed(**weights):
    return {"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": weights}}}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"quant_method": "mxfp4"}, "mxfp4"),
        ({"quant_method": "exl3"}, "exl3"),
        ({"quant_method": "gptq", "bits": 5}, "2, 3, 4 or 8"),
        ({"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}, "marlin"),
        ({"quant_method": "awq", "version": "GEMV"}, "GEMV"),
        ({"quant_method": "aqlm", "out_group_size": 8}, "8 outputs"),
        ({"quant_method": "fp8", "weight_block_size": [128]}, "weight_block_size"),
        (compressed(type="float", num_bits=4), "float4"),
        (compressed() | {"format": "marlin-24"}, "marlin-24"),
        (compressed() | {"sparsity_config": {"format": "sparse-bitmask"}}, "sparse-bitmask"),
        (compressed() | {"transform_config": {"config_groups": {"R1": {}}}}, "transforms"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, settings, words):
    assert words in plan(tmp_path, settings, expect=2).stderr


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("awq", ["-q", "awq_marlin"], None),
        ("awq", ["--load-in-4bit"], None),
        ("bnb-int8", ["--load-in-8bit"], None),
        ("awq", ["--quantization", "gptq"], "the checkpoint is awq"),
        ("awq", ["--quantization", "fp8"], "the checkpoint is awq"),
        ("gptq-4", ["--load-in-8bit"], "already gptq"),
        (None, ["--quantization", "awq"], "--load-in-4bit"),
        (None, ["--quantization", "squeezellm"], "squeezellm is not supported"),
        (None, ["--load-in-4bit", "--load-in-smooth"], "only one"),
    ],
)
def test_options_are_checked_against_the_checkpoint(tmp_path, name, options, words):
    result = plan(tmp_path, name and FORMATS[name].settings, *options, expect=2 if words else 0)
    assert (words or "") in result.stderr


ONE_LAYER = Recipe(
    "Llama",
    WHOLE_BLOCKS | {"num_hidden_layers": 1, "vocab_size": 272},
    dtype="float16",
)


def held(log):
    size, unit = re.search(r"(?:loaded|made up) (\S+) (\S+)", log).groups()
    return float(size) * {"KiB": 2**10, "MiB": 2**20}[unit]


@pytest.mark.no_sanitizer
@pytest.mark.parametrize("name", [name for name, row in FORMATS.items() if row.settings])
def test_memory_is_the_size_on_disk(name, scratch, tmp_path):
    """Which dummy weights have too, unless only the tensors tell each module's width."""
    model = Cell("llama", ONE_LAYER, name, 1).write(scratch, tmp_path).model
    on_disk = sum(tensor.nbytes for tensor in read_tensors(model).values())
    assert held(generate(model)) == pytest.approx(on_disk, rel=0.05)
    if name not in ("exl2", "gptq-dynamic"):
        assert held(generate(model, "--load-format", "dummy")) == pytest.approx(on_disk, rel=0.05)


@pytest.mark.parametrize("name", ROWS)
def test_dummy_weights_take_what_was_planned(name, tmp_path):
    config = sized("mixtral", name).config | {"num_hidden_layers": 1}
    model, options = ROWS[name].announce(config, tmp_path)
    options = ("--model", model, "--load-format", "dummy", *options)
    report = json.loads(run("plan", *options, "--gpu-memory", "8G", "--json").stdout)
    case = ("--phase", "decode", "--batch", 2, "--length", 8, "--steps", 1, "--device", "cpu")
    taken = held(run("bench", "step", *options, *case, "--skip-tokenizer-init").stderr)
    assert taken == pytest.approx(report["ranks"][0]["bytes"]["weights"], rel=0.05)
