"""Writes the reference values that the backbone's tests compare with.

    python backbone/tests/reference/make.py [FAMILY ...]

Each family gets a Hugging Face model folder with random weights, which also holds:

- `adapter/`: a PEFT LoRA adapter whose B matrices are not zero.
- `cases.json`: chats with their ids, and sequences with their log-probabilities.
- `expected.safetensors`: `lora.grad.NAME` and `full.grad.NAME`, the gradients of the loss before
  clipping, and for some families `lora.after.NAME` and `full.after.NAME`, the weights after three
  steps. `full` is the base model without the adapter; its old log-probabilities are
  `base_logprobs + (old_logprobs - adapter_logprobs)`.

Everything is computed by transformers and PEFT in f32, one unpadded sequence at a time.
"""

import json
import math
import random
import shutil
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import templates
from cases import CHATS, Sequence, prefix_tree
from families import FAMILIES, Family, write_model

# `train` rejects a seed that leaves a token at a clip boundary.
SEED = 0
LR = 0.01
CLIP = (0.8, 1.2)


def load_base(folder: Path) -> Any:
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def write_adapter(folder: Path, targets: list[str]) -> None:
    config = LoraConfig(r=4, lora_alpha=8, target_modules=targets, task_type="CAUSAL_LM")
    model = get_peft_model(load_base(folder), config)
    for parameter in trainable(model).values():
        nn.init.normal_(parameter, std=0.15)
    model.save_pretrained(str(folder / "adapter"), save_embedding_layers=False)
    (folder / "adapter/README.md").unlink()
    # PEFT writes an absolute path, and the targets in the order of a set.
    path = folder / "adapter/adapter_config.json"
    fields = json.loads(path.read_text())
    fields |= {"base_model_name_or_path": folder.name, "target_modules": targets}
    path.write_text(json.dumps(fields, indent=2) + "\n")


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that train, under their names without the adapter's."""
    return {
        name.replace(".default.", "."): parameter
        for name, parameter in model.named_parameters()
        if parameter.requires_grad
    }


def as_stored(name: str, tensor: Tensor) -> dict[str, Tensor]:
    """transformers stacks the experts' matrices in memory, and stores each on its own."""
    prefix, _, stack = name.rpartition(".experts.")
    if not prefix:
        return {name: tensor}
    modules = {"gate_up_proj": ["gate_proj", "up_proj"], "down_proj": ["down_proj"]}[stack]
    return {
        f"{prefix}.experts.{index}.{module}.weight": part.clone()
        for index, expert in enumerate(tensor)
        for module, part in zip(modules, expert.chunk(len(modules)), strict=True)
    }


def encode_chats(family: Family, folder: Path) -> list[dict[str, Any]]:
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    chats = []
    for chat in CHATS:
        messages = [{"role": role, "content": content} for role, content in chat]
        shown = messages
        if family.template == templates.GEMMA2 and chat[0][0] == "system":
            shown = [{"role": "user", "content": f"{chat[0][1]}\n\n{chat[1][1]}"}, *messages[2:]]
        ids = tokenizer.apply_chat_template(shown, add_generation_prompt=True)["input_ids"]
        text = tokenizer.apply_chat_template(shown, add_generation_prompt=True, tokenize=False)
        # transformers rebuilds some families' tokenizers; tokenizer.json must mean the same.
        assert ids == family.tokenizer.encode(text, add_special_tokens=False).ids, text
        chats.append({"messages": messages, "ids": ids})
    return chats


def logprobs(model: nn.Module, sequence: Sequence, end_tokens: list[int]) -> Tensor:
    ids = torch.tensor([sequence.prompt + sequence.tokens[:-1]])
    logits: Tensor = model(ids).logits[0, len(sequence.prompt) - 1 :] / sequence.temperature
    logits[: sequence.min_tokens, end_tokens] = -math.inf
    return logits.log_softmax(-1)[range(len(sequence.tokens)), sequence.tokens]


def draw_log_ratio(rng: random.Random) -> float:
    while True:
        log_ratio = rng.gauss(0, 0.2)
        if all(abs(math.exp(log_ratio) - edge) > 0.02 for edge in CLIP):
            return log_ratio


def train(
    model: nn.Module, sequences: list[Sequence], old: Tensor, end_tokens: list[int], steps: int
) -> dict[str, Tensor]:
    """The first gradient as `grad.NAME` and, after any steps, the weights as `after.NAME`."""
    parameters = trainable(model)
    optimizer = torch.optim.AdamW(
        parameters.values(), lr=LR, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0
    )
    advantages = torch.tensor([each.advantage for each in sequences for _ in each.tokens])

    def backward() -> Tensor:
        optimizer.zero_grad()
        ratio = (torch.cat([logprobs(model, each, end_tokens) for each in sequences]) - old).exp()
        # Rounding must not be able to move a token across a clip boundary.
        assert all((ratio - edge).abs().min() > 2e-4 for edge in CLIP)
        surrogate = torch.minimum(ratio * advantages, ratio.clamp(*CLIP) * advantages)
        torch.autograd.backward(-surrogate.mean())
        return ratio

    ratio = backward()
    for beyond in (ratio < CLIP[0], ratio > CLIP[1]):
        assert (advantages[beyond] > 0).any()
        assert (advantages[beyond] < 0).any()
    expected: dict[str, Tensor] = {}
    for name, parameter in parameters.items():
        assert parameter.grad is not None, name
        assert parameter.grad.abs().max() > 1e-4, name
        expected |= as_stored(f"grad.{name}", parameter.grad.clone())
    if steps:
        norms = []
        for _ in range(steps):
            backward()
            norms.append(nn.utils.clip_grad_norm_(parameters.values(), 1.0))
            optimizer.step()
        assert max(norms) > 1
        expected |= {f"after.{name}": each.detach() for name, each in parameters.items()}
    return expected


def write_expectations(family: Family, folder: Path, rng: random.Random) -> None:
    base = load_base(folder)
    adapted = PeftModel.from_pretrained(load_base(folder), folder / "adapter", is_trainable=True)
    adapted.eval()
    ends = family.end_ids
    sequences = prefix_tree(rng, base.config.vocab_size, ends, base.config.pad_token_id)

    rows = []
    for sequence in sequences:
        with torch.no_grad():
            current = logprobs(adapted, sequence, ends)
            scores = {
                "old_logprobs": current - torch.tensor([draw_log_ratio(rng) for _ in current]),
                "base_logprobs": logprobs(base, sequence, ends),
                "adapter_logprobs": current,
            }
        rows.append(asdict(sequence) | {key: each.tolist() for key, each in scores.items()})
    cases = {"chats": encode_chats(family, folder), "end_tokens": ends, "lr": LR, "sequences": rows}
    (folder / "cases.json").write_text(json.dumps(cases, ensure_ascii=False) + "\n", "utf-8")

    def column(key: str) -> Tensor:
        return torch.tensor([value for row in rows for value in row[key]])

    old = column("old_logprobs")
    base_old = column("base_logprobs") + (old - column("adapter_logprobs"))
    steps = 3 if family.trained else 0
    expected = {
        f"{kind}.{name}": tensor
        for kind, model, start in [("lora", adapted, old), ("full", base, base_old)]
        for name, tensor in train(model, sequences, start, ends, steps).items()
    }
    save_file(expected, folder / "expected.safetensors")


def main() -> None:
    torch.set_num_threads(1)
    for family in FAMILIES:
        if sys.argv[1:] and family.name not in sys.argv[1:]:
            continue
        torch.manual_seed(SEED)
        folder = Path(__file__).parent / family.name
        shutil.rmtree(folder, ignore_errors=True)
        write_model(family, folder)
        write_adapter(folder, list(family.targets))
        write_expectations(family, folder, random.Random(SEED))


if __name__ == "__main__":
    main()
