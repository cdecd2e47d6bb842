"""Random adapters, written by peft, in which every setting shows in the logits.

peft starts B at zero and leaves magnitudes and saved modules as the model's, so its own new
adapters change nothing. torch and peft are imported on first use.
"""

import json
import warnings
from pathlib import Path

from support import models


def write_adapter(model_folder, folder, seed=0, added_tokens=(), vocabulary=None, **settings):
    """Writes an adapter with these settings of LoraConfig, and returns the folder.

    added_tokens go into a tokenizer beside it, at the end of a vocabulary that has grown by as many
    rows. `vocabulary` resizes the model without that. Either saves the embedding and the head.
    """
    import peft
    import torch

    folder = Path(folder)
    model = models.load_reference(model_folder)
    own = model.get_input_embeddings().num_embeddings
    if added_tokens:
        write_tokenizer(model_folder, folder, own, added_tokens)
    vocabulary = vocabulary or own + len(added_tokens)
    torch.manual_seed(seed)
    if vocabulary != own:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
        for table in (model.get_input_embeddings(), model.get_output_embeddings()):
            table.weight.data[own:].normal_(0, table.weight.shape[1] ** -0.5)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        config = peft.LoraConfig(**{"task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 6, **settings})
        adapted = peft.get_peft_model(model, config)
        randomize(adapted)
        adapted.save_pretrained(folder, save_embedding_layers=vocabulary != own or "auto")
    return folder


def randomize(adapted, strength=0.25):
    """With a scale of 1, an update is about `strength` times as large as what it is added to."""
    import torch

    with torch.no_grad():
        for name, tensor in adapted.named_parameters():
            if "lora_A" in name:
                tensor.normal_(0, tensor.shape[1] ** -0.5)
            elif "lora_embedding_A" in name:
                tensor.normal_(0, 0.2)
            elif "lora_B" in name or "lora_embedding_B" in name:
                tensor.normal_(0, strength * tensor.shape[1] ** -0.5)
            elif tensor.requires_grad:
                tensor.mul_(1 + strength * torch.randn_like(tensor))


def write_tokenizer(model_folder, folder, rows, added_tokens):
    """The model's, with a token for each of its spare rows, and then the added ones."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_folder)
    tokenizer.add_tokens([f"<spare{i}>" for i in range(len(tokenizer), rows)] + list(added_tokens))
    tokenizer.save_pretrained(folder)


def load_adapted(model_folder, folder, dtype="float32"):
    """The reference: the model as peft runs it under the adapter."""
    import peft
    from safetensors import safe_open

    model = models.load_reference(model_folder, dtype)
    with safe_open(Path(folder) / "adapter_model.safetensors", "pt") as file:
        names = [it for it in file.keys() if "lm_head" in it and "lora_" not in it]  # noqa: SIM118
        if names:
            rows = file.get_slice(names[0]).get_shape()[0]
            model.resize_token_embeddings(rows, mean_resizing=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return peft.PeftModel.from_pretrained(model, folder, torch_device="cpu").eval()


def change_settings(folder, **changes):
    path = Path(folder) / "adapter_config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def change_tensors(folder, change):
    """`change` maps the adapter's tensors by name, as numpy arrays, to those that it is to have."""
    from safetensors.numpy import load_file, save_file

    path = Path(folder) / "adapter_model.safetensors"
    save_file(change(load_file(path)), path)
