"""Scores logged turns with transformers and PEFT: f32, one unpadded sequence at a time."""

import math
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoModelForCausalLM

from binary import Record
from setting import TOLERANCE


def load_model(source: str | Path) -> Any:
    model, problems = AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(problems.values()), problems
    return model


def load_adapter(source: str | Path, adapter: Path) -> Any:
    model = PeftModel.from_pretrained(load_model(source), adapter, is_trainable=True)
    # PEFT only warns about missing keys, and ignores spare ones.
    assert adapter_weights(adapter).keys() == weights_of(model).keys()
    return model.eval()


def adapter_weights(adapter: Path) -> dict[str, Tensor]:
    return load_file(adapter / "adapter_model.safetensors")


def weights_of(model: Any) -> dict[str, Tensor]:
    return dict(get_peft_model_state_dict(model, save_embedding_layers=False))


def end_tokens(model: Any) -> list[int]:
    ids = model.generation_config.eos_token_id
    return ids if isinstance(ids, list) else [ids]


def logits(model: Any, turn: Record, role: Record) -> Tensor:
    """Those of each of a turn's tokens, at a role's temperature and `min_tokens`."""
    tokens = turn["token_ids"]
    ids = torch.tensor([turn["prompt_ids"] + tokens[:-1]])
    found: Tensor = model(ids, logits_to_keep=len(tokens)).logits[0] / role.get("temperature", 1)
    found[: role.get("min_tokens", 0), end_tokens(model)] = -math.inf
    return found


def logprobs(model: Any, turn: Record, role: Record, barred: Tensor | None = None) -> Tensor:
    """The log-probabilities of a turn's tokens under a role's sampling settings."""
    tokens, found = turn["token_ids"], logits(model, turn, role)
    found = found if barred is None else found.masked_fill(barred, -math.inf)
    return found.log_softmax(-1)[range(len(tokens)), tokens]


@torch.no_grad()
def errors(model: Any, turns: list[Record], roles: Record) -> Tensor:
    """Each token's distance from its logged log-probability."""
    expected = torch.cat([logprobs(model, turn, roles[turn["role"]]) for turn in turns])
    return (expected - torch.tensor([each for turn in turns for each in turn["logprobs"]])).abs()


def assert_agrees(model: Any, turns: list[Record], roles: Record) -> None:
    error = errors(model, turns, roles)
    assert error.max() <= TOLERANCE.worst_logprob, f"worst error {error.max():.2g}"
    assert error.mean() <= TOLERANCE.mean_logprob, f"mean error {error.mean():.2g}"


def assert_differs(model: Any, turns: list[Record], roles: Record) -> None:
    """Shows that `assert_agrees` could tell this model or these settings from the right ones."""
    error = errors(model, turns, roles)
    assert error.max() > 2 * TOLERANCE.worst_logprob or error.mean() > 2 * TOLERANCE.mean_logprob
