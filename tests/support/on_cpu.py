"""A written model's scores from the CPU backend, and their distance from transformers'."""

import contextlib

import pytest

from support.models import load_reference
from support.program import Server
from support.scores import read_scores, reference_logprobs
from support.table import scoring_requests

TOLERANCE = 1e-3
ENGINE = ("--device", "cpu", "--dtype", "float32", "--max-num-seqs", 4, "--max-model-len", 128)


def score(written, ranks):
    requests = scoring_requests([1, 45], answer_tokens=6)
    with Server(written.model, *ENGINE, *written.options, ranks=ranks if ranks > 1 else None) as it:
        client = it.client()
        ids = [client.send("completion", request) for request in requests]
        return [
            read_scores(request, client.result(id))
            for request, id in zip(requests, ids, strict=True)
        ]


def errors(model, sequences):
    return [
        abs(ours - theirs)
        for scored in sequences
        for ours, theirs in zip(scored.logprobs, reference_logprobs(model, scored), strict=True)
    ]


def worst_error(written, ranks=1):
    return max(errors(load_reference(written.reference), score(written, ranks)))


@contextlib.contextmanager
def needing_packages():
    """AutoGPTQ has no wheel for Python 3.12 and later."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != "auto_gptq":
            raise
        pytest.skip(str(error))
