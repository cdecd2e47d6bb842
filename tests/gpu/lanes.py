"""Every check but those of formats, by the company that it can keep, with the slowest first."""

from functools import partial

from gpu import (
    accuracy,
    adapter_serving,
    adapters,
    cards,
    determinism,
    faults,
    kernels,
    large,
    replicas,
    speculation,
    stages,
    sums,
    swap,
)
from support.model_variants import VARIANTS


def of_cases(prefix, check, cases, several):
    return {
        f"{prefix}/{name}": partial(check, case=case)
        for name, case in cases.items()
        if ("-tp" in case.options or "-pp" in case.options) == several
    }


ONE_RANK = {
    "sanitizer/memcheck-kernels": kernels.memcheck_kernels,
    "sanitizer/racecheck": kernels.racecheck_kernels,
    "sanitizer/memcheck-program": kernels.memcheck_program,
    "sanitizer/memcheck-adapters": kernels.memcheck_adapters,
    **cards.ONE_RANK,
    **of_cases("deterministic", determinism.check, determinism.CASES, several=False),
    "deterministic/control": determinism.check_control,
    "adapters/500-take-turns": adapter_serving.check,
    **{
        f"adapters/{name}": partial(adapters.check_mix, name=name)
        for name in ("llama", "qwen2_moe", "gemma2", "cohere")
    },
    "adapters/gpt2-float16": partial(adapters.check_mix, name="gpt2", dtype="float16"),
    "adapters/bits-llama": partial(adapters.check_bits, name="llama"),
    "adapters/bits-experts-4bit": partial(
        adapters.check_bits, name="qwen2_moe", options=["--load-in-4bit"]
    ),
    "adapters/bits-fp8": partial(
        adapters.check_bits, name="smollm-cut", options=["-q", "fp8", "--fp8-activations"]
    ),
    **{f"swap/{name}": partial(swap.check_pressure, name=name) for name in swap.MODELS},
    **of_cases("speculation", speculation.check_bits, speculation.CASES, several=False),
    **{
        f"speculation/accuracy-{name}": partial(speculation.check_accuracy, name=name)
        for name in ("smollm-cut", "gemma3")
    },
    **{
        f"ranks1/{name}": partial(accuracy.check_small, name=name)
        for name in [*accuracy.SMALL_MODELS, *VARIANTS]
    },
    "ranks1/smollm-cut-float16": partial(accuracy.check_small, name="smollm-cut", dtype="float16"),
    "ranks1/qwen3-general": partial(
        accuracy.check_small, name="qwen3", options=["--general-kernels"]
    ),
    "ranks1/mistral-chunked": partial(
        accuracy.check_small, name="mistral", options=["--max-num-batched-tokens", 50]
    ),
    "ranks1/smollm-cut-fp8": partial(accuracy.check_fp8, name="smollm-cut"),
    "ranks1/smollm-cut-deterministic": partial(
        accuracy.check_small, name="smollm-cut", options=["--deterministic"]
    ),
}
# The main process does this while it waits for the first lane.
MEANWHILE = {"large/write": large.write}
SEVERAL_RANKS = {
    **of_cases("deterministic", determinism.check, determinism.CASES, several=True),
    **of_cases("speculation", speculation.check_bits, speculation.CASES, several=True),
    "adapters/on-3-ranks": partial(adapters.check_mix, name="llama", layout=["-tp", 3]),
    "adapters/on-2-stages": partial(adapters.check_mix, name="gemma2", layout=["-pp", 2]),
    "swap/on-2-ranks": partial(swap.check_pressure, name="llama", layout=["-tp", 2]),
    "swap/on-2-stages": partial(swap.check_pressure, name="gemma3", layout=["-pp", 2]),
    "replicas/2x1": partial(replicas.check, replicas=2),
    "replicas/2x2": partial(replicas.check, replicas=2, tensor_ranks=2),
    "stages/3-stories": partial(stages.check_accuracy, name="stories", stages=3),
    "stages/2-smollm-cut": partial(stages.check_accuracy, name="smollm-cut", stages=2),
    "stages/2-gemma3-eager": partial(
        stages.check_accuracy, name="gemma3", stages=2, options=["--enforce-eager"]
    ),
    "stages/2-mixtral": partial(stages.check_accuracy, name="mixtral", stages=2),
    "stages/2x2-by-memory": partial(
        stages.check_accuracy,
        name="stories",
        stages=2,
        tensor_ranks=2,
        options=["--shard-memory", "80G,40G,40G,40G"],
    ),
    "stages/3-bits": partial(stages.check_bits, stages=3),
    "sums/stories-on-2": partial(sums.check_bits, name="stories", ranks=2),
    "sums/smollm-cut-on-3": partial(sums.check_bits, name="smollm-cut", ranks=3),
    **cards.SEVERAL_RANKS,
    **{
        f"ranks{ranks}/{name}": partial(accuracy.check_small, name=name, ranks=ranks)
        for ranks in (3, 2)
        for name in accuracy.SMALL_MODELS
    },
    "ranks2/smollm-cut-fp8": partial(accuracy.check_fp8, name="smollm-cut", ranks=2),
}
# These mostly wait for a watchdog. Jobs that must answer come apart from those that hang the card's
# kernels, beside which connecting NCCL can outlast the short timeout.
SURVIVED_FAULTS, FATAL_FAULTS = (
    {
        f"faults/{case.name}": partial(faults.check, case=case)
        for case in faults.CASES
        if bool(case.code) == fatal
    }
    for fatal in (False, True)
)
# These are timed, need the whole card, or wait for it so often that company makes them crawl.
ALONE = {
    "kernels/compare": kernels.compare,
    "sums/trial": partial(sums.check_trial, ranks=2),
    "swap/restore": swap.check_restore,
    "swap/overlap": swap.check_overlap,
    "large/serve": large.serve,
    "large/accuracy": large.check_accuracy,
    "adapters/qwen1.5-14b": adapters.check_qwen,
}
