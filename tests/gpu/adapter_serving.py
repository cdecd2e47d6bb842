"""500 adapters, each with weights of its own, take turns in a few slots at Llama-3-8B's widths.

Under --deterministic an adapter has one answer, whichever slot it is in and whatever ran there a
step earlier. A copy to the device that overtook a step, or lagged behind one, would change it.
"""

import json
import random
import struct

from gpu import large
from gpu.host import Failure

COUNT, ASKS, LAYERS, RANK = 500, 3, 2, 8
# A byte's top bit becomes the sign of a bfloat16 between 2^-7 and 2^-5.
HIGH_BYTES = bytes(0x3C | byte & 0x80 for byte in range(256))


def write_adapter(folder, config, generator):
    hidden = config["hidden_size"]
    values = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    header, size = {}, 0
    for layer in range(LAYERS):
        for module, outputs in ("q_proj", hidden), ("v_proj", values):
            for factor, shape in ("A", [RANK, hidden]), ("B", [outputs, RANK]):
                path = f"base_model.model.model.layers.{layer}.self_attn.{module}"
                offsets = [size, size := size + 2 * shape[0] * shape[1]]
                entry = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
                header[f"{path}.lora_{factor}.weight"] = entry
    data = bytearray(generator.randbytes(size))
    data[1::2] = data[1::2].translate(HIGH_BYTES)
    text = json.dumps(header).encode()
    folder.mkdir()
    (folder / "adapter_model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    settings = {"r": RANK, "lora_alpha": 4 * RANK, "target_modules": ["q_proj", "v_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", **settings}))


def check(host):
    generator, model = random.Random(0), host.scratch / "many-adapters"
    sizes = large.LLAMA_3_8B if host.device == "cuda" else large.STAND_IN
    config = sizes | {"model_type": "llama", "dtype": "bfloat16", "num_hidden_layers": LAYERS}
    model.mkdir()
    (model / "config.json").write_text(json.dumps(config))
    names = [str(number) for number in range(COUNT)]
    for name in names:
        write_adapter(model / name, config, generator)

    asked = [*names, None] * ASKS
    generator.shuffle(asked)
    body = {"prompt": list(range(3, 43)), "temperature": 0, "logprobs": 0, "ignore_eos": True}
    options = ["--load-format", "dummy", "--deterministic", "--max-model-len", 64]
    options += ["--num-gpu-blocks-override", 256, "--max-num-seqs", 8]
    options += ["--max-loras", 8, "--max-cpu-loras", 32, "--max-lora-rank", RANK, "--lora-modules"]
    with host.serve(model, *options, *(f"{name}={model / name}" for name in names)) as endpoint:
        bodies = [{**body, "model": name, "max_tokens": generator.randint(4, 12)} for name in asked]
        replies = host.submit(endpoint, bodies)
        command = host.program("lockstep"), "status", "--json", "--endpoint-file", endpoint
        status = json.loads(host.run(*command))

    answers = {}
    for name, (reply,) in zip(asked, replies, strict=True):
        scores = tuple(reply["choices"][0]["logprobs"]["token_logprobs"][:4])
        answers.setdefault(name, set()).add(scores)
    unsteady = [name for name, found in answers.items() if len(found) > 1]
    distinct = len(set().union(*answers.values()))
    text = (
        f"{len(asked)} requests for {COUNT} adapters and the base gave {distinct} answers, after "
        f"{status['adapter_reads']} reads and {status['adapter_copies']} copies"
    )
    if unsteady or distinct != COUNT + 1:
        raise Failure(f"{text}\nmore than one for {unsteady[:20]}")
    return text
