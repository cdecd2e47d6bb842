"""The writers of support/encoders.py, which the GPU's checks use, against the formats' packages."""

import pytest
import torch

from support import packages
from support.formats import FORMATS, VARIANTS
from support.on_cpu import needing_packages

pytestmark = pytest.mark.no_sanitizer

EVERY = FORMATS | VARIANTS
WEIGHT = torch.randn(256, 384, generator=torch.Generator().manual_seed(0)) / 20


@pytest.mark.parametrize("name", [name for name, row in EVERY.items() if row.settings])
def test_package_decodes_what_we_write(name):
    row = EVERY[name]
    modules = {"exl2": 12, "gptq-dynamic": 2}.get(name, 1)  # Theirs differ by name.
    for i in range(modules):
        module = f"model.layers.{i}.mlp.{['down', 'up'][i % 2]}_proj"
        tensors, meant = row.encode(WEIGHT, module)
        with needing_packages():
            decoded = packages.decode(row.settings, module, tensors, WEIGHT.shape)
        # ExLlamaV2 rounds the scale and the weight to float16.
        torch.testing.assert_close(
            decoded, meant, rtol=2**-10 if name == "exl2" else 1e-6, atol=1e-7
        )
        assert meant.std().item() == pytest.approx(WEIGHT.std().item(), rel=0.2)
