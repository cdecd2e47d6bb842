"""The CPU backend's samplers against their definitions: the tokens that each keeps, how likely it
leaves them, and the tokens that are drawn over several steps."""

import json
import random

import numpy as np
import pytest

from support import samplers
from support.program import PROGRAM, run

DRIVER = PROGRAM.parent / "tests" / "tools" / "sampler_driver"
LIKED = 5  # Tokens with high logits, which make up the prompts, so that runs of them repeat.

OFF = {
    **dict.fromkeys(["temperature", "top_p", "tfs", "typical_p", "repetition_penalty"], 1),
    **dict.fromkeys(["presence_penalty", "frequency_penalty", "top_k", "top_a", "min_p"], 0),
    **dict.fromkeys(["eta_cutoff", "epsilon_cutoff", "nsigma", "dynatemp_max", "min_tokens"], 0),
    **dict.fromkeys(["smoothing_factor", "xtc_probability", "mirostat_mode", "dry_multiplier"], 0),
    **dict.fromkeys(["temperature_last", "no_repeat_ngram_size"], 0),
}

# Each sampler's settings, and their ranges.
FILTERS = {
    "top_a": {"top_a": (0.01, 3.0)},
    "tfs": {"tfs": (0.2, 0.99)},
    "typical": {"typical_p": (0.05, 0.98)},
    "eta": {"eta_cutoff": (1e-4, 0.1)},
    "epsilon": {"epsilon_cutoff": (1e-4, 0.05)},
    "nsigma": {"nsigma": (0.2, 3.0)},
    "dynatemp": {
        "dynatemp_min": (0.2, 0.9),
        "dynatemp_max": (1.0, 4.0),
        "dynatemp_exponent": (0.3, 2.5),
    },
    "smoothing": {"smoothing_factor": (0.02, 1.0), "smoothing_curve": (1.0, 5.0)},
    "xtc": {"xtc_threshold": (0.002, 0.1), "xtc_probability": (0.5, 1.0)},
    "mirostat": {"mirostat_mode": (2, 2), "mirostat_tau": (1.0, 4.0), "mirostat_eta": (0.1, 1.0)},
    "temperature_last": {"temperature_last": (1, 1), "min_p": (0.01, 0.3)},
    "top_k": {"top_k": (1, 80)},
    "top_p": {"top_p": (0.3, 0.99)},
}
EDITS = {
    "dry": {
        "dry_multiplier": (0.5, 3.0),
        "dry_base": (1.1, 2.0),
        "dry_allowed_length": (1, 3),
        "dry_max_ngram": (3, 12),
        "dry_range": (0, 70),
    },
    "no_repeat_ngram": {"no_repeat_ngram_size": (1, 4)},
    "min_tokens": {"min_tokens": (5, 12)},
    "penalties": {
        "repetition_penalty": (0.7, 1.6),
        "presence_penalty": (-1.0, 1.0),
        "frequency_penalty": (-0.2, 0.5),
    },
    **{name: {} for name in ["logit_bias", "bad_words", "allowed", "mask"]},
}
SAMPLERS = FILTERS | EDITS


def make_case(folder, seed, names, vocabulary=300, steps=8, **changes):
    """Logits, and the driver's task."""
    chance = random.Random(f"{names} {seed}")
    logits = np.random.default_rng(seed).normal(chance.uniform(-9, 9), 2, vocabulary)
    liked = chance.sample(range(vocabulary), LIKED)
    logits[liked] = logits.max() + np.array([chance.uniform(-2, 3) for _ in liked])
    logits = logits.astype(np.float32)
    path = folder / f"{seed}.f32"
    logits.tofile(path)

    settings = OFF | {"seed": seed, "temperature": chance.uniform(0.5, 2)}
    for name in names:
        for field, (low, high) in SAMPLERS[name].items():
            draw = chance.randint if isinstance(low, int) else chance.uniform
            settings[field] = draw(low, high)
    phrase = chance.choices(liked, k=chance.randint(1, 16))
    seen = phrase + chance.choices(liked, k=14) + phrase

    def some(name, most):
        ids = chance.sample(liked, 3) + chance.sample(range(vocabulary), chance.randint(0, most))
        return sorted(set(ids)) if name in names else []

    words = [chance.choices(liked, k=chance.choice([1, 2, 2, 2, 3, 3])) for _ in range(6)]
    task = {
        "logits": str(path),
        "settings": settings | changes,
        "seen": seen,
        "prompt_tokens": len(seen) - 4,
        "steps": steps,
        "stop_ids": liked[:2],
        "allowed": some("allowed", vocabulary // 2),
        "mask": some("mask", vocabulary // 2),
        "breakers": liked[: seed % 2],
        "bad_words": words if "bad_words" in names else [],
        "biased": (biased := some("logit_bias", 40)),
        "biases": [chance.uniform(-6, 6) for _ in biased],
    }
    return logits.astype(np.float64), task


def drive(cases):
    lines = run(program=DRIVER, input="\n".join(json.dumps(task) for _, task in cases)).stdout
    return [json.loads(line) for line in lines.splitlines()]


def distributions(logits, task, answer):
    """Our scores at the first step, and the definition's."""
    ours = np.full(len(logits), -np.inf)
    ours[answer["kept"]] = -np.array(answer["gaps"])
    edited = samplers.edit(logits, task, task["seen"])
    wanted = samplers.sift(edited, task["settings"], len(task["seen"]))
    return ours, wanted - wanted.max()


def check(cases):
    for (logits, task), answer in zip(cases, drive(cases), strict=True):
        tokens, mus = zip(*samplers.generate(logits, task), strict=True)
        assert answer["tokens"][: len(tokens)] == list(tokens), task
        assert answer["mus"][: len(mus)] == pytest.approx(mus, abs=1e-3), task
        if task["settings"]["temperature"] > 0 and tokens[0] != samplers.NONE_LEFT:
            ours, wanted = distributions(logits, task, answer)
            np.testing.assert_allclose(ours, wanted, rtol=1e-4, atol=1e-4, err_msg=str(task))


@pytest.mark.parametrize("name", SAMPLERS)
def test_each_sampler_follows_its_definition(tmp_path, name):
    cases = [make_case(tmp_path, seed, [name]) for seed in range(12)]
    check(cases)
    # The cases are ones in which it matters.
    lists = {key: [] for key in ["allowed", "mask", "bad_words", "biased"]}
    without = [
        (logits, task | lists | {"settings": task["settings"] | OFF | {"temperature": heat}})
        for logits, task in cases
        for heat in [task["settings"]["temperature"]]
    ]
    assert sum(a != b for a, b in zip(drive(cases), drive(without), strict=True)) >= 6


def test_samplers_act_in_the_stated_order(tmp_path):
    chance = random.Random(1)
    mixes = [chance.sample(list(SAMPLERS), chance.randint(2, 9)) for _ in range(250)]
    check([make_case(tmp_path, seed, names, steps=4) for seed, names in enumerate(mixes)])


def test_edits_hold_at_temperature_0_and_filters_do_not(tmp_path):
    mixes = [[name, "xtc", "typical"] for name in EDITS] * 4
    check([make_case(tmp_path, seed, names, temperature=0) for seed, names in enumerate(mixes)])


def test_edits_reach_the_whole_of_a_large_vocabulary(tmp_path):
    names = [*EDITS, "top_a"]
    check([make_case(tmp_path, 3, names, vocabulary=270_001, steps=2, no_repeat_ngram_size=4)])


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("typical", {"temperature": 1}),
        ("nsigma", {"nsigma": 2.5}),
        ("eta", {"temperature": 1.5, "eta_cutoff": 1e-4}),
        ("tfs", {"temperature": 1, "tfs": 0.95}),
    ],
)
def test_filters_are_exact_on_a_large_vocabulary(tmp_path, name, changes):
    cases = [make_case(tmp_path, 1, [name], vocabulary=128_256, steps=1, **changes)]
    ours, wanted = distributions(*cases[0], *drive(cases))
    assert np.isfinite(wanted).sum() > 3
    # Among so many, a token or two may lie within float32's rounding of a bound.
    assert (np.isfinite(ours) != np.isfinite(wanted)).sum() <= np.isfinite(wanted).sum() // 5000


@pytest.mark.parametrize("tfs", [0.8, 0.9, 0.97])
def test_tail_free_is_close_where_it_cuts_a_flat_tail_that_it_does_not_sort(tmp_path, tfs):
    cases = [make_case(tmp_path, 1, ["tfs"], vocabulary=50_000, steps=1, temperature=30, tfs=tfs)]
    ours, wanted = (np.isfinite(side).sum() for side in distributions(*cases[0], *drive(cases)))
    assert wanted > 4096
    assert ours == pytest.approx(wanted, rel=0.05)


def test_min_tokens_yields_to_a_finished_grammar_and_other_bans_do_not(tmp_path):
    logits, task = make_case(tmp_path, 0, ["min_tokens"], steps=1)
    stop = task["stop_ids"][0]
    ended = task | {"mask": [stop]}
    answers = drive([(logits, ended), (logits, ended | {"bad_words": [[stop]]})])
    assert [answer["tokens"] for answer in answers] == [[stop], [samplers.NONE_LEFT]]


def test_extreme_settings_still_draw_an_allowed_token(tmp_path):
    shares = ["top_p", "min_p", "tfs", "typical_p", "xtc_threshold", "xtc_probability"]
    at_least_1 = ["smoothing_curve", "dry_base"]
    chance, cases = random.Random(2), []
    for seed in range(300):
        names = ["allowed", *chance.sample([*FILTERS, "dry", "logit_bias"], chance.randint(1, 6))]
        logits, task = make_case(tmp_path, seed, names, steps=4)
        settings = task["settings"]
        for field, value in settings.items():
            if isinstance(value, float) and chance.random() < 0.7:
                least = 1 if field in at_least_1 else chance.choice([1e-30, 1e-5])
                settings[field] = chance.choice([least, 1 if field in shares else 1e6])
        settings["dynatemp_min"] = chance.choice([0, settings["dynatemp_max"]])
        cases.append((logits, task))
    for (_, task), answer in zip(cases, drive(cases), strict=True):
        assert set(answer["tokens"]) <= set(task["allowed"]), task
        assert len(answer["mus"]) == task["steps"], task  # JSON takes no NaN or infinity.
        assert min(answer["gaps"]) == 0, task
