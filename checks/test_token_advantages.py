"""Teachers and critics give the advantages and gradients that their definitions do in PyTorch."""

from statistics import fmean

import pytest
import torch
from peft import set_peft_model_state_dict
from safetensors.torch import load_file

import oracle
import replay
from binary import ROOT
from setting import SMALL, TOLERANCE

TINY = ROOT / "backbone/tests/reference/qwen2"
LAMBDA = "1 - 1 / (1.5 * this.tokens)"


def policy_gradient_norm(model, turns, role):
    terms = [
        oracle.logprobs(model, turn, role) * torch.tensor(turn["token_advantages"])
        for turn in turns
    ]
    torch.cat(terms).mean().backward()
    return torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()


def test_a_teacher_reweights_and_distils(coevo, tmp_path):
    run = coevo("teacher")
    hinted, *turns = run.turns
    role = run.scenario["roles"]["pupil"]
    model = oracle.load_adapter(SMALL, run.export("pupil", 0, tmp_path / "adapter"))
    all_gaps = []
    for turn, advantage in zip(turns, replay.advantages(turns, {"pupil"}), strict=True):
        with torch.no_grad():
            teacher = oracle.logprobs(model, turn | {"prompt_ids": hinted["prompt_ids"]}, role)
            gaps = teacher - oracle.logprobs(model, turn, role)
        ratio = (gaps if advantage > 0 else -gaps).exp().clamp(0.8, 1.2)
        expected = advantage * (0.5 + 0.5 * ratio) + 0.3 * gaps
        limit = 4 * TOLERANCE.worst_logprob
        assert turn["token_advantages"] == pytest.approx(expected.tolist(), abs=limit)
        all_gaps += gaps.tolist()
    assert max(map(abs, all_gaps)) > 1
    (metrics,) = run.metrics
    assert metrics["pupil/teacher_kl"] == pytest.approx(-fmean(all_gaps), abs=limit)
    norm = policy_gradient_norm(model, turns, role)
    assert metrics["pupil/grad_norm"] == pytest.approx(norm, rel=TOLERANCE.gradient_norm)


def values(critic, head, turn, per):
    ids = torch.tensor([turn["prompt_ids"] + turn["token_ids"][:-1]])
    hidden = critic(ids, output_hidden_states=True).hidden_states[-1][0]
    found = hidden[len(turn["prompt_ids"]) - 1 :] @ head[0]
    return found if per == "token" else found[:1]


def gae(turn, own, after):
    """`after` has the value, the advantage and the λ of each step that can come next."""
    lam = 1 - 1 / (1.5 * len(turn["token_ids"]))
    reward, discount, advantages = turn["reward"], 0.9, []
    for value in reversed(own):
        delta = reward + discount * fmean([v for v, _, _ in after] or [0]) - value
        advantages.insert(0, delta + discount * fmean([w * a for _, a, w in after] or [0]))
        reward, discount, after = 0, 1, [(value, advantages[0], lam)]
    return advantages, after[0]


@pytest.mark.parametrize("per", ["token", "turn"])
def test_three_steps_of_a_critic(coevo, tmp_path, per):
    term = {"critic": "values", "per": per, "discount": 0.9, "lambda": LAMBDA}
    run = coevo("critic", {"models.tiny.source": TINY, "roles.solver.advantage": term})
    adapter = run.export("actor", 0, tmp_path / "adapter")
    start = load_file(run.folder / "checkpoints/snapshots/step-000000/values.safetensors")
    head = start.pop("value_head.weight").requires_grad_()
    critic = oracle.load_adapter(TINY, adapter)
    set_peft_model_state_dict(critic, start)
    optimizer = replay.optimizer_for(critic, lr=0.01)
    optimizer.add_param_group({"params": [head]})

    for step, metrics in zip((1, 2, 3), run.metrics, strict=True):
        turns = [turn for turn in run.turns_at(step) if turn["role"] == "solver"]
        for first, *seconds in zip(turns[::3], turns[1::3], turns[2::3], strict=True):
            after = []
            for turn in [*seconds, first]:
                later = seconds if turn is first else []
                own = values(critic, head, turn, per).tolist()
                expected, head_of_turn = gae(turn, own, after if later else [])
                after.append(head_of_turn)
                expected *= len(turn["token_ids"]) // len(expected)
                assert turn["token_advantages"] == pytest.approx(expected, abs=1e-3)
                rewards = [each["reward"] for each in later]
                turn["return"] = turn["reward"] + 0.9 * fmean(rewards or [0])
        norms = []
        for _ in range(2):
            optimizer.zero_grad()
            errors = [values(critic, head, turn, per) - turn["return"] for turn in turns]
            torch.cat(errors).square().mean().backward()
            norms.append(torch.nn.utils.clip_grad_norm_([*critic.parameters(), head], 1.0).item())
            optimizer.step()
        assert metrics["values/grad_norm"] == pytest.approx(fmean(norms), rel=1e-3)
        if step == 1:
            actor = oracle.load_adapter(TINY, adapter)
            norm = policy_gradient_norm(actor, turns, run.scenario["roles"]["solver"])
            assert metrics["actor/grad_norm"] == pytest.approx(norm, rel=TOLERANCE.gradient_norm)
