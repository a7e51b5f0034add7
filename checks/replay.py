"""The default advantages and update, written from their definition in PyTorch."""

from collections import defaultdict
from statistics import fmean, stdev
from typing import Any

import torch

from binary import Record
from oracle import logprobs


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


def optimizer_for(model: Any, lr: float) -> torch.optim.AdamW:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return torch.optim.AdamW(parameters, lr=lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0)


def update(
    model: Any,
    optimizer: torch.optim.AdamW,
    turns: list[Record],
    credit: list[float],
    roles: Record,
) -> float:
    """Takes one step, and gives the gradient's norm before clipping."""
    surrogates = defaultdict(list)
    for turn, advantage in zip(turns, credit, strict=True):
        ratio = (logprobs(model, turn, roles[turn["role"]]) - torch.tensor(turn["logprobs"])).exp()
        surrogate = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        surrogates[turn["role"]].append(surrogate)
    loss = -torch.stack([torch.cat(tokens).mean() for tokens in surrogates.values()]).mean()
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return float(norm)
