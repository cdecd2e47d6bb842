"""A random checkpoint of Llama-3-8B's size, written by transformers, then served and scored."""

import functools
import gc
import json
import shutil
import time

from gpu.accuracy import follow, judge, text_prompts
from gpu.host import Failure
from support.models import load_reference, randomize
from support.scores import read_scores, scoring_request

LLAMA_3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500000.0},
}
# For a rehearsal on the CPU.
STAND_IN = LLAMA_3_8B | {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "vocab_size": 5000,
}
ANSWER_TOKENS = 128
LENGTHS = [1, 17, 40, 64, 100, 200, 500, 2100]


def write_tokenizer(source, folder, vocabulary):
    """The source's, with made-up words up to the vocabulary, so that every row can be sampled."""
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    pieces = tokenizer["model"]["vocab"]
    pieces.update({f"Ġw{id}": id for id in range(len(pieces), vocabulary)})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copyfile(source / "tokenizer_config.json", folder / "tokenizer_config.json")


def free_the_card():
    import torch

    gc.collect()
    torch.cuda.empty_cache()


@functools.cache
def checkpoint(host):
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    folder = host.scratch / "large"
    config = LlamaConfig(**(LLAMA_3_8B if host.device == "cuda" else STAND_IN))
    with torch.device(host.device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    # Sharper attention turns 32 layers chaotic, and any two roundings then differ alike.
    randomize(model, sharpness=1)
    model.save_pretrained(folder, max_shard_size="5GB")
    write_tokenizer(host.inputs / "smollm-cut", folder, config.vocab_size)
    del model
    free_the_card()
    return folder


def write(host):
    files = list(checkpoint(host).glob("*.safetensors"))
    return f"{sum(file.stat().st_size for file in files) / 1e9:.2f} GB in {len(files)} files"


def chat(messages, **changes):
    settings = {"temperature": 0.7, "top_p": 0.95, "seed": 1, "ignore_eos": True}
    roles = ["user", "assistant", "user"]
    messages = [{"role": roles[i], "content": text} for i, text in enumerate(messages)]
    return {"messages": messages, "max_tokens": ANSWER_TOKENS, **settings, **changes}


def converse(host, endpoint):
    """Both turns of every question, the second streamed."""
    questions = host.turns()
    start = time.monotonic()
    firsts = [done for (done,) in host.submit(endpoint, [chat(turns[:1]) for turns in questions])]
    seconds = time.monotonic() - start
    answers = [reply["choices"][0]["message"]["content"] for reply in firsts]
    streams = host.submit(
        endpoint,
        [
            chat([first, answer, second], stream=True)
            for (first, second), answer in zip(questions, answers, strict=True)
        ],
    )
    whole = sum(reply["usage"]["completion_tokens"] == ANSWER_TOKENS for reply in firsts)
    for *chunks, _done in streams:
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        text = "".join(choice["delta"].get("content") or "" for choice in choices)
        whole += bool(text) and choices[-1]["finish_reason"] == "length"
    rate = len(questions) * ANSWER_TOKENS / seconds
    figures = (
        f"{whole} of {2 * len(questions)} turns answered, the first ones at {rate:.0f} tokens/s"
    )
    if whole < 2 * len(questions) or not all(answers):
        raise Failure(figures)
    return figures


def serve(host):
    """With default options, as a user would start it."""
    folder = checkpoint(host)
    free_the_card()
    launch = time.monotonic()
    with host.serve(folder) as endpoint:
        ready = time.monotonic() - launch
        host.submit(endpoint, [chat(host.turns()[0][:1], max_tokens=1)])
        first_token = time.monotonic() - launch
        figures = converse(host, endpoint)
    return f"ready in {ready:.2f} s, first token {first_token:.2f} s after launch; {figures}"


def check_accuracy(host):
    folder = checkpoint(host)
    requests = [scoring_request(prompt, 48) for prompt in text_prompts(host, folder, LENGTHS)]
    replies = host.batch(
        *(folder, requests, "--dtype", "bfloat16", "--max-num-seqs", len(requests)),
        *("--num-gpu-blocks-override", 1024),
    )
    sequences = [read_scores(*pair) for pair in zip(requests, replies, strict=True)]
    model = load_reference(folder, "bfloat16", host.device)
    narrow = follow(model, sequences)
    exact = follow(model.float(), sequences)  # The weights are stored in 16 bits: nothing is lost.
    del model
    free_the_card()
    return judge(sequences, narrow, exact)
