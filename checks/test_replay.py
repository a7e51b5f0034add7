"""PyTorch, given only a run's log and first adapter, arrives at the run's last adapter."""

import json
import shutil

import pytest
import torch

import replay
from binary import ROOT
from oracle import adapter_weights, end_tokens, load_adapter, weights_of
from setting import TOLERANCE


@pytest.fixture
def tiny(tmp_path):
    """A random model rarely draws one given token, so this one gets many end tokens."""
    folder = shutil.copytree(ROOT / "backbone/tests/reference/qwen2", tmp_path / "model")
    path = folder / "generation_config.json"
    config = json.loads(path.read_text())
    config["eos_token_id"] = [config["eos_token_id"], *range(0, 256, 12)]
    path.write_text(json.dumps(config))
    return folder


def distance(first, second):
    return torch.cat([(first[name] - second[name]).flatten() for name in first]).norm()


SETTINGS = {
    "default": {},
    "dapo": {"minibatches": 2, "clip": [0.2, 0.28], "average": "tokens"},
    "gspo": {"epochs": 2, "clip": [0.02, 0.05], "ratio": "sequence", "average": "turns"},
    "dr-grpo": {"average": "max-tokens"},
    "no-momentum": {"betas": [0.0, 0.5]},
    "truncated": {"epochs": 2},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_three_steps_of_two_roles_on_one_policy(coevo, tiny, tmp_path, name):
    settings = {f"policies.shared.{key}": value for key, value in SETTINGS[name].items()}
    if name == "truncated":
        settings |= {"roles.asker.top_k": 5, "roles.answerer.top_p": 0.8}
    run = coevo("replay", {"models.tiny.source": tiny} | settings)
    start, end = (run.export("shared", step, tmp_path / f"step-{step}") for step in (0, 3))
    model = load_adapter(tiny, start)
    assert any(turn["token_ids"][-1] in end_tokens(model) for turn in run.turns)
    assert any(turn["advantage"] == 0 for turn in run.turns)

    optimizer = replay.optimizer_for(model, 0.01, SETTINGS[name].get("betas", (0.9, 0.999)))
    for step, metrics in zip((1, 2, 3), run.metrics, strict=True):
        turns = run.turns_at(step)
        advantages = replay.advantages(turns, forking={"ask", "answer"})
        assert [turn["advantage"] for turn in turns] == pytest.approx(advantages, abs=1e-5)
        policy = run.scenario["policies"]["shared"]
        norm = replay.update(model, optimizer, turns, advantages, run.scenario["roles"], policy)
        assert "clip" not in policy or metrics["shared/clipped"] > 0
        # Adam ignores the gradient's scale, so the weights alone would hide a wrong divisor.
        assert metrics["shared/grad_norm"] == pytest.approx(norm, rel=TOLERANCE.gradient_norm)

    expected = weights_of(model)
    moved = distance(expected, adapter_weights(start))
    assert distance(expected, adapter_weights(end)) < TOLERANCE.update * moved
