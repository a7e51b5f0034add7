"""Given replies and token figures are what transformers and PEFT compute."""

import pytest
import torch

import oracle
from setting import SMALL, TOLERANCE


@pytest.fixture(scope="module")
def given(coevo):
    return coevo("given")


def turn_of(run, role):
    (turn,) = [turn for turn in run.turns if turn["role"] == role]
    return turn


@pytest.mark.parametrize(
    ("role", "temperature"), [("hinted", 0.8), ("borrowed", 1), ("copied", 1), ("greedy", 1)]
)
@torch.no_grad()
def test_the_figures_are_those_of_log_softmax(given, base, role, temperature):
    turn = turn_of(given, role)
    settings = {"temperature": temperature}
    figures = turn["values"]["figures"]
    entropies = torch.distributions.Categorical(
        logits=oracle.logits(base, turn, settings)
    ).entropy()
    logprob = oracle.logprobs(base, turn, settings).sum()
    assert figures["tokens"] == len(turn["token_ids"])
    assert figures["logprob"] == pytest.approx(logprob.item(), abs=2 * TOLERANCE.worst_logprob)
    assert figures["entropy"] == pytest.approx(entropies.mean().item(), abs=TOLERANCE.worst_logprob)


@pytest.mark.parametrize(("role", "policy"), [("copied", "copier"), ("borrowed", "borrower")])
def test_the_gradient_is_that_of_the_weighted_cross_entropy(given, tmp_path, role, policy):
    model = oracle.load_adapter(SMALL, given.export(policy, 0, tmp_path / "adapter"))
    logprobs = oracle.logprobs(model, turn_of(given, role), {})
    weights = torch.ones_like(logprobs)
    if role == "borrowed":
        sampled = torch.tensor(turn_of(given, "hinted")["logprobs"])
        weights = (logprobs.detach() - sampled).exp().clamp(max=1.5)
        assert (weights - 1).abs().max() > 0.2
    (-(weights * logprobs).mean()).backward()
    gradients = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
    expected = torch.cat(gradients).norm().item()
    found = given.metrics[0][f"{policy}/grad_norm"]
    assert found == pytest.approx(expected, rel=TOLERANCE.gradient_norm)
