"""Other cards' kernels and limits, forced on this one. Ampere and later need only the variable;
an older card also needs its own code, in a bundle beside the usual one."""

from dataclasses import replace
from functools import partial

from gpu import accuracy, adapters, determinism, kernels, speculation, sums
from gpu.host import Failure, Skipped, last_lines

# What the log must say of each, and whether it has a bundle of its own.
CARDS = {
    61: ("computes in fp32", True),
    70: ("the rest runs in fp32", True),
    75: ("float16 runs on tensor cores", True),
    86: ("runs the portable kernels", False),
    120: ("runs the portable kernels", False),
}


def imitating(host, card):
    if host.device != "cuda":
        raise Skipped("it needs a GPU")
    bundle = host.bundle.with_name(f"{host.bundle.name}-{card}") if CARDS[card][1] else host.bundle
    if not bundle.exists():
        raise Skipped(f"there is no {bundle}; see docs/gpu.md")
    variable = ("LOCKSTEP_CUDA_CAPABILITY", str(card))
    return replace(host, bundle=bundle, environment=(variable,))


def check_notes(host):
    """The log names the path, and options that the card lacks the means for are not refused."""
    card = int(dict(host.environment)["LOCKSTEP_CUDA_CAPABILITY"])
    wanted = [CARDS[card][0], "--fp8-activations has no effect"]
    wanted += ["--dtype auto is float16"] * (card < 80)
    with host.start(
        *(host.program("lockstep"), "generate", "--model", host.inputs / "smollm-cut"),
        *("--device", "cuda", "--prompt", "Once", "--max-tokens", 4, "--log-level", "info"),
        *("-q", "fp8", "--fp8-activations", "--max-num-seqs", 2, "--max-model-len", 64),
        *("--num-gpu-blocks-override", 16),
    ) as process:
        host.wait(process)
        log = process.texts()[1]
    if missing := [words for words in wanted if words not in log]:
        raise Failure(f"the log does not say {missing}\n{last_lines(log)}")
    return next(line for line in log.splitlines() if wanted[0] in line)


SMALL_CROWD = {"others": 60, "longest": 700, "new_tokens": 12}
CHECKS = {
    "notes": check_notes,
    "kernels": kernels.compare,
    "memcheck": kernels.memcheck_kernels,
    "racecheck": kernels.racecheck_kernels,
    "accuracy-float16": partial(accuracy.check_small, name="smollm-cut", dtype="float16"),
    "accuracy-bfloat16": partial(accuracy.check_small, name="gemma3"),
    "accuracy-experts": partial(accuracy.check_small, name="mixtral", dtype="float16"),
    "adapters": partial(adapters.check_mix, name="llama", dtype="float16"),
    **{
        f"bits-{name}": partial(
            determinism.check, case=replace(determinism.CASES[name], **SMALL_CROWD)
        )
        for name in ("awq", "windows")
    },
    "drafts": partial(speculation.check_bits, case=speculation.CASES["lookup-gemma3-fp8"]),
}


def run_as(card, check, host):
    return check(imitating(host, card))


def on_each_card(checks):
    return {
        f"cards/{card}/{name}": partial(run_as, card, check)
        for name, check in checks.items()
        for card in CARDS
    }


ONE_RANK = on_each_card(CHECKS)
SEVERAL_RANKS = on_each_card({"sums": partial(sums.check_bits, name="stories", ranks=2)})
