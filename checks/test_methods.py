"""The shipped methods that need Python. `tests/cli/methods` has the others."""

import pytest

import binary

TINY = {"models.smol": {"init": {"layers": 1, "hidden": 16, "heads": 2, "context": 1024}}}
ONE_STEP = TINY | {"evals": {}, "train.steps": 1, "train.tasks_per_step": 1}


def test_each_attempt_of_stateful_tools_has_its_own_interpreter(tmp_path):
    run = binary.run(
        "stateful-tools",
        tmp_path / "run",
        "cpu",
        ONE_STEP
        | {
            "tasks.draw": {"n": [2], "first": [["Raise", "+"]], "second": [["Scale", "*"]]},
            "roles.agent.script": "x {{ '*+'[sample] }}= 2",
            "turns.agent.samples": 2,
        },
    )
    # Only + and then * gives (60 + 2) * 2, and it is played after the three others.
    assert [turn["reward"] for turn in run.turns] == [0, 0, 0, 0.5, 1, 0]


@pytest.mark.parametrize(("harness", "calls"), [("read", 1), ("recheck", 2)])
def test_each_harness_calls_the_policy(tmp_path, harness, calls):
    overrides = ONE_STEP | {"tasks.draw.harness": [harness]}
    [step] = binary.run("mixed-harnesses", tmp_path / "run", "cpu", overrides).metrics
    assert (step["solver/calls"], step["solver/turns"], step["solver/failed"]) == (calls, 6, 0)


def test_the_pupils_agent_is_taught_without_a_reward(tmp_path):
    warm_ups = {f"policies.{name}.warm_up.steps": 1 for name in ("numbers", "people", "learning")}
    run = binary.run("distillation", tmp_path / "run", "cpu", ONE_STEP | warm_ups)
    assert {turn["reward"] for turn in run.turns} == {None}
    assert run.metrics[0]["learning/grad_norm"] > 0
