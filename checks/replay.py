"""The default advantages and the update, written from their definition in PyTorch."""

from collections import defaultdict
from math import ceil
from statistics import fmean, stdev
from typing import Any

import torch
from torch import Tensor
from transformers import TopKLogitsWarper, TopPLogitsWarper

from binary import Record
from oracle import logits, logprobs


def advantages(turns: list[Record], forking: set[str]) -> list[float]:
    """For one step's turns; `forking` holds the ids of the turns with several samples."""
    nodes = {(turn["episode"], turn["node"]): turn for turn in turns}

    def group(turn: Record) -> tuple[object, ...]:
        fork = turn
        while fork["id"] not in forking:
            fork = nodes[fork["episode"], fork["parent"]]
        return turn["role"], fork["episode"], fork["parent"], fork["id"]

    rewards = defaultdict(list)
    for turn in turns:
        rewards[group(turn)].append(turn["reward"])

    def advantage(turn: Record) -> float:
        peers = rewards[group(turn)]
        if len(set(peers)) == 1:
            return 0.0
        return float((turn["reward"] - fmean(peers)) / (stdev(peers) + 1e-6))

    return [advantage(turn) for turn in turns]


def optimizer_for(
    model: Any, lr: float, betas: tuple[float, float] = (0.9, 0.999)
) -> torch.optim.AdamW:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return torch.optim.AdamW(parameters, lr=lr, betas=betas, eps=1e-8, weight_decay=0.0)


@torch.no_grad()
def barred(model: Any, turn: Record, role: Record) -> Tensor:
    """The tokens that transformers' top-k and top-p leave out, under the weights that sampled."""
    found = TopKLogitsWarper(role.get("top_k", 10**9))(None, logits(model, turn, role))
    return Tensor.isinf(TopPLogitsWarper(role["top_p"])(None, found))


def surrogate(model: Any, turn: Record, role: Record, policy: Record) -> Tensor:
    """One for each token."""
    gaps = logprobs(model, turn, role, turn["barred"]) - torch.tensor(turn["logprobs"])
    ratio = (gaps.mean().expand_as(gaps) if policy.get("ratio") == "sequence" else gaps).exp()
    clip = policy.get("clip", 0.2)
    lower, upper = clip if isinstance(clip, list) else (clip, clip)
    return torch.minimum(
        ratio * turn["expected_advantage"],
        ratio.clamp(1 - lower, 1 + upper) * turn["expected_advantage"],
    )


def average(by_role: dict[str, list[Tensor]], roles: Record, kind: str) -> Tensor:
    turns = [turn for own in by_role.values() for turn in own]
    longest = sum(len(own) * int(roles[role]["max_tokens"]) for role, own in by_role.items())
    return {
        "roles": torch.stack([torch.cat(own).mean() for own in by_role.values()]).mean(),
        "tokens": torch.cat(turns).mean(),
        "turns": torch.stack([turn.mean() for turn in turns]).mean(),
        "max-tokens": torch.cat(turns).sum() / longest,
    }[kind]


def update(
    model: Any,
    optimizer: torch.optim.AdamW,
    turns: list[Record],
    advantages: list[float],
    roles: Record,
    policy: Record,
) -> float:
    """Takes one training step, and gives its updates' mean gradient norm before clipping."""
    by_role = defaultdict(list)
    for turn, advantage in zip(turns, advantages, strict=True):
        known = {
            "expected_advantage": advantage,
            "barred": barred(model, turn, roles[turn["role"]]),
        }
        by_role[turn["role"]].append(turn | known)
    parts, norms = policy["minibatches"], []
    for part in list(range(parts)) * policy["epochs"]:
        surrogates = {}
        for role, own in by_role.items():
            chosen = own[ceil(len(own) * part / parts) : ceil(len(own) * (part + 1) / parts)]
            surrogates[role] = [surrogate(model, turn, roles[role], policy) for turn in chosen]
        optimizer.zero_grad()
        torch.autograd.backward(-average(surrogates, roles, policy["average"]))
        norms.append(float(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)))
        optimizer.step()
    return fmean(norms)
