"""--deterministic: one request repeated among 500 others has one result, and so has each of those.

The crowd meets two servers. One has room and large steps. The other gets it backwards, in small
steps, without graphs, and with so few blocks that it preempts.
"""

import json
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpu.host import Failure
from support.crowd import Crowd, bits, differing

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 2,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
}
AWQ = {
    "torch_dtype": "float16",
    "quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm"},
}
GPTQ = {"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}}
QWEN_MOE = LLAMA | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "head_dim": 128,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
    "vocab_size": 151936,
}
MIXTRAL = LLAMA | {
    "architectures": ["MixtralForCausalLM"],
    "model_type": "mixtral",
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
    "vocab_size": 32000,
}
GEMMA = LLAMA | {
    "architectures": ["Gemma2ForCausalLM"],
    "model_type": "gemma2",
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "sliding_window": 300,
    "vocab_size": 32001,
}
# For a rehearsal on the CPU, and for ranks that share a card.
SMALL = {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 2, "vocab_size": 1000}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}


@dataclass(frozen=True)
class Case:
    config: dict
    options: list = field(default_factory=list)
    older_card: bool = False
    others: int = 500
    longest: int = 2300
    new_tokens: int = 40


CASES = {
    "bf16": Case(LLAMA),
    "awq": Case(LLAMA | AWQ),
    "gptq": Case(LLAMA | GPTQ),
    "moe": Case(QWEN_MOE),
    "moe-awq": Case(MIXTRAL | AWQ),
    "fp8": Case(LLAMA, ["-q", "fp8", "--fp8-activations", "--kv-cache-dtype", "fp8"]),
    "windows": Case(GEMMA),
    "older-bf16": Case(LLAMA, older_card=True),
    "older-moe-awq": Case(MIXTRAL | AWQ, older_card=True),
    "ranks3": Case(LLAMA | SMALL, ["-tp", 3, "--share-gpu"], others=16, longest=200, new_tokens=2),
}


def answers(host, endpoint, requests):
    replies = [done for (done,) in host.submit(endpoint, requests)]
    for reply in replies:
        if "choices" not in reply:
            raise Failure(f"a request failed: {reply}")
    return replies


def counts(host, endpoint):
    command = [host.program("lockstep"), "status", "--json", "--endpoint-file", endpoint]
    return json.loads(host.run(*command))


def trial(host, case, *options):
    """Returns its figures, and whether all was alike."""
    if host.device == "cpu":
        case = replace(case, config=case.config | SMALL, others=40, longest=200, new_tokens=12)
    crowd = Crowd.of(case.others, case.longest, case.new_tokens, case.config["vocab_size"])
    context = case.longest + case.new_tokens + 16
    with tempfile.TemporaryDirectory(dir=host.scratch) as folder:
        (Path(folder) / "config.json").write_text(json.dumps(case.config))
        older = (("LOCKSTEP_CUDA_CAPABILITY", "80"),) if case.older_card else ()
        host = replace(host, scratch=Path(folder), environment=host.environment or older)
        options = [*options, *case.options, "--load-format", "dummy", "--skip-tokenizer-init"]
        options += ["--max-model-len", context]
        slots = 256 if case.others >= 500 else 4  # Start-up runs a step of each bucket.
        room = ["--num-gpu-blocks-override", 3 * context, "--max-num-seqs", slots]
        with host.serve(folder, *options, *room) as endpoint:
            (alone,) = answers(host, endpoint, [crowd.probe])
            (rescored,) = answers(host, endpoint, [crowd.rescoring(alone)])
            roomy = answers(host, endpoint, crowd.requests)
            cached = counts(host, endpoint)["cached_tokens"]
        options += ["--num-gpu-blocks-override", context // 15, "--max-num-seqs", slots // 3 + 2]
        options += ["--max-num-batched-tokens", 331, "--enforce-eager"]
        with host.serve(folder, *options) as endpoint:
            tight = answers(host, endpoint, crowd.requests[::-1])[::-1]
            preemptions = counts(host, endpoint)["preemptions"]
    results, changed = crowd.results(roomy, tight) | {bits(alone)}, differing(roomy, tight)
    prefills_alike = crowd.rescored_alike(alone, rescored)
    figures = (
        f"{2 * len(crowd.copies) + 1} copies have {len(results)} result(s), which prefill "
        f"{'repeats' if prefills_alike else 'does not repeat'}; {changed} of {len(roomy)} requests "
        f"changed, over {preemptions} preemptions"
    )
    if case.others >= 500 and not (cached and preemptions):
        raise Failure(f"too easy, with {cached} cached tokens: {figures}")
    return figures, len(results) == 1 and changed == 0 and prefills_alike


def check(host, case):
    figures, alike = trial(host, case, "--deterministic")
    if not alike:
        raise Failure(figures)
    return figures


def check_control(host):
    """The same trial must tell when the option is off, which changes nothing on the CPU."""
    figures, alike = trial(host, CASES["bf16"], "--no-deterministic")
    if alike != (host.device == "cpu"):
        raise Failure(figures)
    return figures
