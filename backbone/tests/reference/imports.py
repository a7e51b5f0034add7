"""Writes `imports/`: chats and adapters of the kinds that users bring, with what transformers and
PEFT make of them.

    python backbone/tests/reference/imports.py

- `chats.json`: a family, changes to its `tokenizer_config.json`, messages and their ids.
- `FAMILY-KIND/`: an adapter, and in `expected.safetensors` the log-probabilities of the family's
  sequences and the gradient of minus their sum.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import save_file
from transformers import AutoTokenizer

from cases import Sequence
from make import load_base, logprobs, trainable

HERE = Path(__file__).parent
OUT = HERE / "imports"

ADAPTERS: dict[str, dict[str, Any]] = {
    "llama-head": {"target_modules": ["q_proj", "lm_head", "embed_tokens"]},
    "qwen2-head": {"target_modules": ["v_proj", "lm_head"], "use_rslora": True},
    "qwen2-changed": {"target_modules": ["embed_tokens", "up_proj"]},
    "llama-saved": {"target_modules": ["v_proj"], "modules_to_save": ["lm_head", "norm", "o_proj"]},
    "qwen2-saved": {"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens"]},
    "qwen2-tied": {
        "target_modules": ["v_proj"],
        "modules_to_save": ["embed_tokens"],
        "ensure_weight_tying": True,
    },
    "qwen2-shared": {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    "llama-pickled": {"target_modules": ["k_proj", "down_proj"]},
}


def write_adapter(name: str, settings: dict[str, Any]) -> None:
    family, kind = name.split("-")
    folder = OUT / name
    config = LoraConfig(r=2, lora_alpha=5, task_type="CAUSAL_LM", **settings)
    model: Any = get_peft_model(load_base(HERE / family), config)
    with torch.no_grad():
        for parameter in trainable(model).values():
            parameter.add_(0.15 * torch.randn_like(parameter))
        if kind == "changed":
            model.get_input_embeddings().base_layer.weight *= 1.25
    model.save_pretrained(str(folder), safe_serialization=kind != "pickled")
    (folder / "README.md").unlink()
    path = folder / "adapter_config.json"
    fields = json.loads(path.read_text()) | {"base_model_name_or_path": family}
    fields["target_modules"].sort()
    path.write_text(json.dumps(fields) + "\n")

    model = PeftModel.from_pretrained(load_base(HERE / family), folder, is_trainable=True)
    cases = json.loads((HERE / family / "cases.json").read_text())
    keys = Sequence.__dataclass_fields__
    sequences = [Sequence(**{key: row[key] for key in keys}) for row in cases["sequences"]]
    scores = torch.cat([logprobs(model, each, cases["end_tokens"]) for each in sequences])
    torch.autograd.backward(-scores.sum())
    expected = {"logprobs": scores.detach()}
    if not config.ensure_weight_tying:
        for key, parameter in trainable(model).items():
            assert parameter.grad is not None, key
            key = key.removesuffix(".default").replace(".modules_to_save.", ".")
            expected[key] = parameter.grad
    save_file(expected, folder / "expected.safetensors")


def message(role: str, content: str, **extra: object) -> dict[str, Any]:
    return {"role": role, "content": content, **extra}


def added_token(content: str, **flags: bool) -> dict[str, Any]:
    names = ["special", "normalized", "lstrip", "rstrip", "single_word"]
    return {"content": content} | dict.fromkeys(names, False) | flags


def with_added(family: str, tokens: list[dict[str, Any]]) -> dict[str, Any]:
    """Settings that list a family's added tokens, and after them some that tokenizer.json lacks."""
    tokenizer: Any = AutoTokenizer.from_pretrained(HERE / family)
    own = json.loads((HERE / family / "tokenizer.json").read_text())["added_tokens"]
    listed = {each.pop("id"): each for each in own} | dict(enumerate(tokens, len(tokenizer)))
    return {"added_tokens_decoder": listed}


def chats() -> list[tuple[str, dict[str, Any], list[dict[str, Any]]]]:
    reasoned = message("assistant", "<think>\nThe user is there.\n</think>\n\nYes.")
    call = {"name": "f", "arguments": {"q": "<é>", "n": [1]}}
    called = message("assistant", "", tool_calls=[call])
    listed = [
        added_token("<a>"),
        added_token("<b>", lstrip=True, rstrip=True),
        added_token("you", single_word=True),
        added_token("caf\u00e9", normalized=True),
    ]
    qwen = with_added("qwen2", listed)
    mistral = with_added("mistral", [added_token("<b>"), added_token("<answer>", special=True)])
    return [
        ("qwen3", {}, [message("user", "Use <think> and</think>, <think><think>.")]),
        ("qwen3", {}, [message("user", "Who?"), reasoned, message("user", "Sure?")]),
        ("qwen3", {}, [message("user", "Who?"), reasoned, message("user", "Result: 1.")]),
        ("qwen2", {}, [message("user", "<tool_call>"), called, message("tool", "4", name="f")]),
        ("qwen2", qwen, [message("user", "<a> x <b>  you your cafe\u0301 <a><a>")]),
        ("mistral", mistral, [message("user", "<b>the <b> heat<b>")]),
    ]


def encode(family: str, changes: dict[str, Any], messages: list[dict[str, Any]]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(HERE / family, Path(scratch) / family)
        path = folder / "tokenizer_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
        tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    encoded = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, enable_thinking=False
    )
    return {"family": family, "changes": changes, "messages": messages, "ids": encoded["input_ids"]}


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    shutil.rmtree(OUT, ignore_errors=True)
    for name, settings in ADAPTERS.items():
        write_adapter(name, settings)
    (OUT / "chats.json").write_text(json.dumps([encode(*chat) for chat in chats()]) + "\n")


if __name__ == "__main__":
    main()
