"""Fixtures for the files that the tests read but the repository does not hold."""

import os
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption("--campaigns", action="store_true", help="also run the long campaigns")


def pytest_configure():
    # Jobs have sessions of their own, so only their fixtures' teardown ends them with the run.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("campaign") and not item.config.getoption("--campaigns"):
        pytest.skip("a long campaign; pass --campaigns")


@pytest.fixture(scope="session")
def data():
    """The folder of public configs, templates, tokenizers, prompts and tiny checkpoints."""
    folder = os.environ.get("LOCKSTEP_TEST_DATA")
    if not folder:
        pytest.skip("LOCKSTEP_TEST_DATA is not set")
    assert Path(folder).is_dir(), f"LOCKSTEP_TEST_DATA={folder} is not a folder"
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def stories(data):
    """The folder of stories260K: a trained Llama of 1 MB, without a chat template."""
    return data / "checkpoints" / "stories260K"


def from_hub(model, names):
    """The model's folder in the Hugging Face cache, with its weights and these JSON files."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    try:
        paths = [
            try_to_load_from_cache(model, file) or hf_hub_download(model, file)
            for file in [*(f"{name}.json" for name in names), "model.safetensors"]
        ]
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"{model} cannot be downloaded: {error}")
    return Path(paths[0]).parent


@pytest.fixture(scope="session")
def smollm():
    names = ["config", "generation_config", "special_tokens_map", "tokenizer", "tokenizer_config"]
    return from_hub("HuggingFaceTB/SmolLM2-135M-Instruct", names)


@pytest.fixture(scope="session")
def gpt2():
    return from_hub("openai-community/gpt2", ["config", "tokenizer"])
