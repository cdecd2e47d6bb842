"""compare_backends, alone and under compute-sanitizer."""

import json
import re
import shutil

from gpu.host import Failure, Skipped
from gpu.large import LLAMA_3_8B
from support.scores import random_prompts, scoring_request

# racecheck is some hundred times slower than the kernels, so it gets one case of each.
RACE_CASES = ["rows/width576", "linear/small-gate-bias", "attention/small-size64", "sampler/v9000"]
RACE_CASES += ["stack/gate-one-map", "experts/8x2-packed", "fp8/gate", "adapters/product-02"]
RACE_CASES += ["stack/runs-nested"]


def summarize(output):
    """The figures of a run of compare_backends that passed."""
    *lines, total = [line for line in output.splitlines() if not line.startswith("====")] or [""]
    if not re.match(r"[1-9]\d* passed, 0 failed", total):
        faults = [line for line in lines if not line.startswith("ok")]
        raise Failure("\n".join([total, *faults[:24]]))
    worst = max(
        float(share) for share in re.findall(r"(?:tuned|deterministic|general) ([\d.]+)", output)
    )
    return f"{total}; the worst error is {worst:.2f} of its limit"


def compare(host):
    command = [host.program("compare_backends"), "--device", host.device]
    command += ["--timeout", int(host.timeout)]
    # Portable C would take minutes over the large cases.
    return summarize(host.run(*command, *["--quick"] * (host.device == "cpu"), codes=(0, 1)))


def sanitizer(host, tool):
    """The words that go before a command, and the file that gets the report."""
    if host.device != "cuda":
        raise Skipped("it needs a GPU")
    found = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    report = host.scratch / f"{tool}.txt"
    report.unlink(missing_ok=True)
    # Libraries probe the driver with calls that fail; lockstep checks its own calls itself.
    options = ["--report-api-errors", "no", "--print-limit", 10, "--log-file", report]
    return [found, "--tool", tool, *options], report


def read_report(host, report):
    text = report.read_text(errors="replace")
    with host.log.open("a") as log:
        log.write(text[:100000])
    summaries = re.findall(r"(?:ERROR|RACECHECK) SUMMARY: (.*)", text)
    if not summaries or not all(summary.startswith("0 ") for summary in summaries):
        findings = [line[:200] for line in text.splitlines() if "Host Frame" not in line]
        raise Failure("\n".join(["; ".join(summaries) or "no summary", *findings[:14]]))
    return summaries[-1]


def sanitize_kernels(host, tool, *arguments):
    prefix, report = sanitizer(host, tool)
    command = [host.program("compare_backends"), "--quick", "--no-fork", *arguments]
    output = host.run(*prefix, *command, codes=range(256))
    return f"{read_report(host, report)}; {summarize(output)}"


def memcheck_kernels(host):
    return sanitize_kernels(host, "memcheck", "bfloat16/")


def racecheck_kernels(host):
    return sanitize_kernels(
        host, "racecheck", "--only", "tuned", *(f"bfloat16/{name}" for name in RACE_CASES)
    )


def under_memcheck(host, run):
    """`run` takes the words that go before a command."""
    prefix, report = sanitizer(host, "memcheck")
    try:
        run(prefix)
    except Failure:
        read_report(host, report)  # What the sanitizer found says more.
        raise
    return read_report(host, report)


def memcheck_program(host):
    """Chunked prefill, graphs and sampling, through the whole program."""
    requests = [
        scoring_request(prompt, 6, top_p=0.9, repetition_penalty=1.1, logprobs=3)
        for prompt in random_prompts([1, 30, 150], 3000)
    ]
    options = ["--max-num-seqs", 4, "--max-num-batched-tokens", 64, "--max-model-len", 256]
    options += ["--num-gpu-blocks-override", 64]
    model = host.inputs / "smollm-cut"
    return under_memcheck(host, lambda prefix: host.batch(model, requests, *options, prefix=prefix))


def memcheck_adapters(host):
    """Only a whole step at a large model's widths reaches beside_hopper.cu."""
    config = {"model_type": "llama", "dtype": "bfloat16", "num_hidden_layers": 1, "vocab_size": 512}
    (host.scratch / "config.json").write_text(json.dumps(LLAMA_3_8B | config))
    command = [
        *(host.program("lockstep"), "bench", "step", "--model", host.scratch),
        *("--load-format", "dummy", "--lora-random", 2, "--num-gpu-blocks-override", 256),
        *("--phase", "prefill,decode", "--batch", "2,19", "--length", "37,24", "--steps", 2),
        *("--max-model-len", 64),
    ]
    return under_memcheck(host, lambda prefix: host.run(*prefix, *command))
