"""Environments from their own packages: reasoning-gym, TextArena and an OpenEnv server."""

import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import binary
from meter import CommandError

EXAMPLES = binary.ROOT / "examples/environments"


def play(scenario, function, role, script, out):
    """Plays an example with a script in place of its model."""
    program = {"gym": "gym_task.py", "game": "arena_game.py"}[function]
    settings = {
        f"functions.{function}.command": [sys.executable, program],
        f"roles.{role}": {"script": script},
        "policies": {},
        "train.steps": 1,
    }
    return binary.run(EXAMPLES / scenario, out, "cpu", settings)


def test_reasoning_gym_marks_each_samples_answers(tmp_path):
    run = play("reasoning-gym.toml", "gym", "solver", "{{ 99 if attempt else sample }}", tmp_path)
    firsts = [turn for turn in run.turns if turn["parent"] is None]
    for turn in firsts:
        a, sign, b = re.search(r"(\d) ([+-]) (\d)", turn["messages"][0]["content"]).groups()
        assert (turn["reward"] == 1) == (int(turn["text"]) == int(a) + int(sign + b))
    right = sum(turn["reward"] == 1 for turn in firsts)
    assert len(firsts) == 24
    assert right > 0
    assert len(run.turns) == 2 * len(firsts) - right


def test_textarena_keeps_each_samples_game_apart(tmp_path):
    script = "[{{ 3 * sample + 1 if not round else number(player) + 1 }}]"
    run = play("textarena.toml", "game", "player", script, tmp_path)
    secrets = {}
    for turn in run.turns:
        if turn["values"]["won"]:
            secrets.setdefault(turn["episode"], set()).add(turn["text"])
        elif observation := turn["values"]["result"]["observation"]:
            # The latest guess that the game has seen is this sample's.
            assert re.findall(r"\[\d+\]", observation)[-1] == turn["text"]
    # The samples cover every number, and those that win an episode agree on its number.
    assert [len(found) for found in secrets.values()] == 4 * [1]


OPENENV = """
functions.env = {{ openenv = "http://127.0.0.1:{port}", timeout = 5 }}
roles.player.script = "{{{{ sample }}}}"
tasks.draw.seed = [10, 20]
train = {{ steps = 2, tasks_per_step = 2 }}

[[turns]]
let.start = "env('reset', {{'seed': task.seed}}).observation.total"

[[turns]]
let.state = "env('state')"

[[turns]]
role = "player"
samples = 3
let.bad = "env('step', {{'amount': 'many'}}).error"
let.first = "env('step', {{'amount': number(player)}})"
reward = "env('step', {{'amount': 1}}).observation.total - start"
"""


@contextmanager
def openenv_server(sessions, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "s.toml").write_text(OPENENV.format(port=port))
    command = [sys.executable, Path(__file__).with_name("counter_env.py"), str(port), str(sessions)]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield
        finally:
            server.kill()


@pytest.mark.parametrize("sessions", [1, 64])
def test_openenv_gives_the_same_results_however_few_sessions_it_takes(
    sessions, tmp_path, monkeypatch
):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1", prepend=",")
    with openenv_server(sessions, tmp_path):
        turns = binary.run(tmp_path / "s.toml", tmp_path / "run", "cpu").turns
    assert [turn["reward"] for turn in turns] == 4 * [1, 2, 3]
    assert "valid integer" in turns[0]["values"]["bad"]
    log = (tmp_path / "log").read_text()
    assert log.count("close") >= log.count("reset") >= 16

    # The server is now down.
    if sessions == 1:
        with pytest.raises(CommandError, match=r"function `env`.*refused.*\(5 tries\)"):
            binary.run(tmp_path / "s.toml", tmp_path / "down", "cpu")
        assert (tmp_path / "down/checkpoints/step-000000").is_dir()


def test_an_idle_openenv_session_answers_pings(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1", prepend=",")
    with openenv_server(4, tmp_path):
        scenario = tmp_path / "s.toml"
        text = scenario.read_text().replace("env('state')", "wait()").replace("samples = 3", "")
        wait = "functions.wait.command = ['sh', '-c', 'while read a; do sleep 4; echo 1; done']"
        scenario.write_text(wait + text.replace("2, tasks_per_step = 2", "1, tasks_per_step = 1"))
        binary.run(scenario, tmp_path / "run", "cpu")
    assert (tmp_path / "log").read_text().count("reset") == 1
