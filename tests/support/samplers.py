"""The samplers of common/sampling.h in float64: transformers' own logits processors where it has
them, and otherwise the published definitions, worked out by sorting and counting."""

import math

import numpy as np
import torch
from transformers.generation import logits_process as hf

NONE_LEFT = -2
XTC_COUNTER = 1 << 32


def splitmix(key, counters):
    """SplitMix64's outputs, by their numbers."""
    bits = np.uint64(key) + (np.atleast_1d(counters).astype(np.uint64) + np.uint64(1)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def uniform(settings, position, counters):
    return splitmix(splitmix(settings["seed"], position)[0], counters) / 2.0**64


def through(processor, logits, seen=(0,)):
    return processor(torch.tensor([seen]), torch.tensor(logits)[None])[0].numpy()


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def keep(logits, kept):
    return np.where(kept | (logits == logits.max()), logits, -np.inf)


def only(logits, ids):
    constraint = hf.PrefixConstrainedLogitsProcessor(lambda *_: ids, num_beams=1)
    return through(constraint, logits) if ids else logits


def dry(logits, seen, breakers, settings):
    """As p-e-w proposed it in text-generation-webui's pull request 5677."""
    seen = seen[-settings["dry_range"] :]
    longest = {}
    for length in range(settings["dry_allowed_length"], settings["dry_max_ngram"] + 1):
        for start in range(len(seen) - length):
            *run, follower = seen[start : start + length + 1]
            if run == seen[-length:] and not set(breakers) & {*run, follower}:
                longest[follower] = length
    logits = logits.copy()
    for token, length in longest.items():
        excess = length - settings["dry_allowed_length"]
        logits[token] -= settings["dry_multiplier"] * settings["dry_base"] ** excess
    return logits


def edit(logits, task, seen):
    settings = task["settings"]
    logits = only(only(logits, task["mask"]), task["allowed"])
    if task["bad_words"]:
        logits = through(hf.NoBadWordsLogitsProcessor(task["bad_words"]), logits, seen)
    if size := settings["no_repeat_ngram_size"]:
        logits = through(hf.NoRepeatNGramLogitsProcessor(size), logits, seen)
    if settings["min_tokens"]:
        early = hf.MinNewTokensLengthLogitsProcessor(
            task["prompt_tokens"], settings["min_tokens"], task["stop_ids"]
        )
        if np.isfinite(without := through(early, logits, seen)).any():
            logits = without
    if task["biased"]:
        biases = {(id,): bias for id, bias in zip(task["biased"], task["biases"], strict=True)}
        logits = through(hf.SequenceBiasLogitsProcessor(biases), logits, seen)
    if settings["dry_multiplier"]:
        logits = dry(logits, seen, task["breakers"], settings)
    return logits


def penalize(logits, task, seen):
    settings = task["settings"]
    if settings["repetition_penalty"] != 1:
        penalty = hf.RepetitionPenaltyLogitsProcessor(settings["repetition_penalty"])
        logits = through(penalty, logits, seen)
    uses = np.bincount(np.array(seen[task["prompt_tokens"] :], int), minlength=len(logits))
    return logits - uses * settings["frequency_penalty"] - (uses > 0) * settings["presence_penalty"]


def heat(logits, settings):
    """Dynamic temperature is kalomaze's, by the entropy as a share of its greatest value."""
    temperature = settings["temperature"]
    left = int(np.isfinite(logits).sum())
    if settings["dynatemp_max"] and left > 1:
        p = softmax(logits)
        share = -(p[p > 0] * np.log(p[p > 0])).sum() / math.log(left)
        low, high = settings["dynatemp_min"], settings["dynatemp_max"]
        temperature = low + (high - low) * share ** settings["dynatemp_exponent"]
    return through(hf.TemperatureLogitsWarper(float(temperature)), logits)


def tail_free(logits, z):
    """Trenton Bricken's: the tail begins where the second derivative's running share passes z."""
    order = np.argsort(-logits)
    bends = np.abs(np.diff(softmax(logits)[order], 2))
    last = np.argmax(np.cumsum(bends) > z * bends.sum())
    return keep(logits, logits >= logits[order[last]])


def smooth(logits, factor, curve):
    """kalomaze's quadratic sampling, with its cubic term."""
    left = np.isfinite(logits)
    below = np.where(left, logits - logits.max(), 0)
    moved = factor * ((curve - 1) / 2 * below**3 - (3 - curve) / 2 * below**2)
    return np.where(left, moved, -np.inf)


def exclude_top_choices(logits, threshold):
    """p-e-w's, in text-generation-webui's pull request 6335."""
    top = logits[softmax(logits) >= threshold]
    return np.where(logits > top.min(), -np.inf, logits) if top.size else logits


def sift(logits, settings, position):
    def warp(name, off, warper):
        return logits if settings[name] == off else through(warper(settings[name]), logits)

    if not settings["temperature_last"]:
        logits = heat(logits, settings)
    if n := settings["nsigma"]:  # Tang and others, "Top-n-sigma", 2024.
        logits = keep(logits, logits >= logits.max() - n * logits[np.isfinite(logits)].std())
    logits = warp("top_k", 0, hf.TopKLogitsWarper)
    logits = warp("top_p", 1, hf.TopPLogitsWarper)
    if a := settings["top_a"]:  # BlinkDL's, in RWKV-LM.
        logits = keep(logits, softmax(logits) >= a * softmax(logits).max() ** 2)
    logits = warp("min_p", 0, hf.MinPLogitsWarper)
    if settings["tfs"] != 1:
        logits = tail_free(logits, settings["tfs"])
    logits = warp("eta_cutoff", 0, hf.EtaLogitsWarper)
    logits = warp("epsilon_cutoff", 0, hf.EpsilonLogitsWarper)
    logits = warp("typical_p", 1, hf.TypicalLogitsWarper)
    if factor := settings["smoothing_factor"]:
        logits = smooth(logits, factor, settings["smoothing_curve"])
    if uniform(settings, position, XTC_COUNTER)[0] <= settings["xtc_probability"]:
        logits = exclude_top_choices(logits, settings["xtc_threshold"])
    return heat(logits, settings) if settings["temperature_last"] else logits


def generate(logits, task):
    """Yields each step's token and mu. Mirostat is algorithm 2 of Basu and others, 2021."""
    settings, seen = task["settings"], list(task["seen"])
    steers = settings["mirostat_mode"] and settings["temperature"]
    mu = 2 * settings["mirostat_tau"] if steers else 0
    for _ in range(task["steps"]):
        scores = penalize(edit(logits, task, seen), task, seen)
        if not np.isfinite(scores).any():
            yield NONE_LEFT, 0
            return
        if settings["temperature"] == 0:
            token = scores.argmax()
        else:
            scores = sift(scores, settings, len(seen))
            with np.errstate(divide="ignore"):
                surprises = -np.log2(softmax(scores))
            if settings["mirostat_mode"]:
                scores = keep(scores, surprises <= mu)
            gumbel = -np.log(-np.log1p(-uniform(settings, len(seen), np.arange(len(scores)))))
            token = (scores + gumbel).argmax()
            if settings["mirostat_mode"]:
                mu -= settings["mirostat_eta"] * (surprises[token] - settings["mirostat_tau"])
        seen.append(int(token))
        yield token, mu
