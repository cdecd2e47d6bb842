"""The CPU's integer products, which every --dtype but an explicit float32 turns on."""

import pytest

from support.formats import FORMATS
from support.models import load_reference, write_model
from support.on_cpu import TOLERANCE, errors
from support.program import Server
from support.scores import read_scores
from support.table import scoring_requests, sized

REQUESTS = scoring_requests([1, 7, 45], answer_tokens=6)


def score(model, *options, together=True):
    with Server(model, "--device", "cpu", "--max-model-len", 128, *options) as server:
        client = server.client()
        if together:
            ids = [client.send("completion", request) for request in REQUESTS]
            replies = [client.result(id) for id in ids]
        else:
            replies = [client.call("completion", request) for request in REQUESTS]
    return [read_scores(*pair) for pair in zip(REQUESTS, replies, strict=True)]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    plain = write_model(tmp_path_factory.mktemp("plain"), sized("llama", "gptq-4"))
    return FORMATS["gptq-4"].write(plain, tmp_path_factory.mktemp("packed"))


@pytest.fixture(scope="module")
def rounded(written):
    return score(written.model, "--threads", 2)


def test_rounding_costs_little_and_float32_does_without(written, rounded):
    reference = load_reference(written.reference)
    exact = max(errors(reference, score(written.model, "--dtype", "float32", "--threads", 1)))
    moved = max(errors(reference, rounded))
    print(f"{exact:.2g} in float32, {moved:.2g} by default")
    assert exact < 2e-5
    assert 2 * exact < moved < TOLERANCE


def test_neither_batch_nor_threads_change_a_bit(written, rounded):
    options = ("--threads", 1, "--max-num-batched-tokens", 5, "--max-num-seqs", 1)
    assert score(written.model, *options, together=False) == rounded
