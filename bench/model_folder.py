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
