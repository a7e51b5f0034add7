"""What a run promises holds on a GPU too. `checks/gpu` runs these."""

import subprocess

import pytest

import binary
from oracle import adapter_weights
from setting import DEVICE, SCENARIOS

pytestmark = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")

# An evaluation leaves its prompts in the KV cache, which a resumed run would not have.
SETTINGS = {
    "train.steps": 4,
    "evals.again": {"episodes": 2, "every": 1},
    "metrics.length": "student | length",
}


def same_weights(first, second, tmp_path):
    one, other = (
        adapter_weights(run.export("student", 4, tmp_path / name))
        for name, run in [("first", first), ("second", second)]
    )
    return all(one[name].equal(other[name]) for name in one)


def test_a_resumed_run_is_the_same_as_one_that_never_stopped(coevo, tmp_path):
    whole = coevo("family", SETTINGS)
    resumed = coevo("family", SETTINGS | {"train.steps": 2})
    scenario, out = SCENARIOS / "family.toml", resumed.folder
    resumed = binary.run(scenario, out, DEVICE, SETTINGS, lambda command: [*command, "--resume"])
    assert resumed.turns == whole.turns
    assert same_weights(whole, resumed, tmp_path)


@pytest.mark.parametrize("staleness", [0, 1])
def test_two_workers_share_a_gpu(tmp_path, staleness):
    command = [binary.BINARY, "run", SCENARIOS / "family.toml", "--out", tmp_path / "run"]
    command += ["--device", f"{DEVICE},{DEVICE}", "--set", f"train.max_staleness={staleness}"]
    subprocess.run([*command, "--set", "train.steps=4"], check=True)
    metrics = binary.read_lines(tmp_path / "run/metrics.jsonl")
    assert all(row["student/grad_norm"] > 0 for row in metrics if row["step"] > 0)
