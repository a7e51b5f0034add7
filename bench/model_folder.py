"""Finds the benchmark's model on disk."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
]
# The model's adapter has 2,442,240 values at rank 8, and the stand-in's has 6,496 for each rank.
STAND_IN_RANK = 376


def download() -> Path:
    (folder,) = {Path(hf_hub_download(MODEL, name)).parent for name in FILES}
    return folder


def with_bare_template(model: Path, folder: Path) -> Path:
    """The same model, but a prompt is only its text: a chat header would be a shared prefix."""
    folder.mkdir()
    for name in FILES:
        if name != "tokenizer_config.json":
            (folder / name).symlink_to(model / name)
    config = json.loads((model / "tokenizer_config.json").read_text("utf-8"))
    config["chat_template"] = "{% for message in messages %}{{ message['content'] }}{% endfor %}"
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def stand_in(model: Path, folder: Path) -> Path:
    """One narrow random layer. At `STAND_IN_RANK`, its adapter is as large as the model's at 8."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 32}
    config = AutoConfig.from_pretrained(
        model, num_hidden_layers=1, hidden_size=32, intermediate_size=2048, **heads
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).symlink_to(model / name)
    return folder
