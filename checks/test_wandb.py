"""`--wandb` with the real client, offline, in a network that has only loopback."""

import json
import os
import struct
import subprocess

import pytest
from wandb.proto.wandb_internal_pb2 import Record

import binary
from network import private_network

SCENARIO = """
models.tiny.init = { layers = 1, hidden = 16, heads = 2 }
policies.main = { model = "tiny", lr = 0.02 }
roles.player = { policy = "main", system = "The word is tulip.", max_tokens = 4 }
tasks.draw.pin = [48151623]
train.steps = 3

[[turns]]
role = "player"
prompt = "Go."
samples = 4
reward = "player | length"
"""


def coevo(folder, *options, **environment):
    (folder / "s.toml").write_text(SCENARIO)
    command = [binary.BINARY, "run", "s.toml", "--out", "run", "--wandb", "trial", *options]
    homes = dict.fromkeys(["HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR"], str(folder))
    environment = os.environ | homes | {"WANDB_MODE": "offline"} | environment
    with private_network() as network:
        command = [*network.enter, *command]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def records(file):
    """The file is a LevelDB log after a header of 7 bytes. This one fits in the first block."""
    data, at = file.read_bytes(), 7
    assert len(data) < 32768
    while at < len(data):
        _, length, _ = struct.unpack_from("<IHB", data, at)
        yield Record.FromString(data[at + 7 : at + 7 + length])
        at += 7 + length


def test_each_step_and_the_numeric_settings_are_logged_and_no_text(tmp_path):
    result = coevo(tmp_path)
    assert result.returncode == 0, result.stderr
    assert "did not get" not in result.stderr
    [file] = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    logged = list(records(file))
    [run] = [record.run for record in logged if record.HasField("run")]
    config = {item.key: json.loads(item.value_json) for item in run.config.update}
    assert (run.project, run.display_name, config["policies.main.lr"]) == ("trial", "run", 0.02)
    history = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in r.history.item}
        for r in logged
        if r.HasField("history")
    ]
    ours = binary.read_lines(tmp_path / "run/metrics.jsonl")
    assert [(row["_step"], row["player/reward"]) for row in history] == [
        (row["step"], pytest.approx(row["player/reward"])) for row in ours
    ]
    for path in filter(os.path.isfile, file.parent.rglob("*")):
        assert b"tulip" not in path.read_bytes()
        assert b"48151623" not in path.read_bytes()

    assert coevo(tmp_path, "--resume", "--set", "train.steps=4").returncode == 0
    assert {path.name for path in tmp_path.glob("run/wandb/offline-run-*/*.wandb")} == {file.name}


def test_a_client_that_cannot_start_is_refused_before_training(tmp_path):
    for environment in [{"COEVO_PYTHON": "absent"}, {"WANDB_MODE": "online", "WANDB_API_KEY": ""}]:
        result = coevo(tmp_path, **environment)
        assert (result.returncode, "--wandb: " in result.stderr) == (2, True), result.stderr
        assert not (tmp_path / "run").exists()
