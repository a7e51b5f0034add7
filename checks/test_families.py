"""coevo trains a tiny model of each family, and PEFT and transformers read its exports."""

import pytest

import binary
from oracle import assert_agrees, assert_differs, load_adapter, load_model

REFERENCE = binary.ROOT / "backbone/tests/reference"
FAMILIES = sorted(cases.parent.name for cases in REFERENCE.glob("*/cases.json"))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_trained_adapter_means_the_same_outside(coevo, family, tmp_path):
    source = REFERENCE / family
    run = coevo("family", {"models.tiny.source": source})
    turns, roles = run.turns_at(2), run.scenario["roles"]
    adapter = run.export("student", 1, tmp_path / "adapter")
    merged = run.export("student", 1, tmp_path / "merged", merge=True)
    assert_agrees(load_adapter(source, adapter), turns, roles)
    assert_agrees(load_model(merged), turns, roles)
    assert_differs(load_model(source), turns, roles)
