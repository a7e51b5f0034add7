"""OpenSpiel finds the same exploitability as coevo for a trained policy."""

import pytest

import binary
import poker


@pytest.mark.parametrize("name", poker.TARGETS)
def test_openspiel_agrees(name, tmp_path):
    settings = {"train.steps": 5, "train.tasks_per_step": 32, "league.cross_play": 2}
    run = binary.run(name, tmp_path / "run", "cpu", settings)
    table = poker.evaluate(run.folder)["policy_table"]
    logged = run.metrics[-1]["eval/exact/exploitability"]
    assert poker.openspiel_exploitability(name, table) == pytest.approx(logged, abs=1e-5)

    reversed_moves = {view: row[::-1] for view, row in table.items()}
    assert poker.openspiel_exploitability(name, reversed_moves) != pytest.approx(logged, abs=1e-3)
