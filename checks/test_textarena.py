"""A real TextArena game is played through the adapter, alone and under coevo."""

import json
import shutil
import subprocess
import sys

import pytest

import binary
from setting import DEVICE

ADAPTER = binary.ROOT / "scenarios/textarena/adapter.py"
# The first seat takes the top row.
FIRST_WINS = ["[0]", "[3]", "[1]", "[4]", "[2]"]

SCENARIO = """
name = "textarena"
seed = 0

[game]
command = [PYTHON, "adapter.py", "TicTacToe-v0"]
seats = ["x", "o"]
moves = "free"

[roles.x]
script = "[{{ 2 if 'in cell 1.' in view else (1 if 'in cell 0.' in view else 0) }}]"

[roles.o]
script = "[{{ 4 if 'in cell 3.' in view else 3 }}]"

[train]
steps = 1
tasks_per_step = 1
"""


def serve(arguments, questions):
    lines = "".join(json.dumps({"seed": seed, "moves": moves}) + "\n" for seed, moves in questions)
    command = [sys.executable, str(ADAPTER), *arguments]
    return subprocess.run(command, input=lines, capture_output=True, text=True, timeout=120)


def ask(arguments, questions):
    served = serve(arguments, questions)
    assert served.returncode == 0, served.stderr
    return [json.loads(line) for line in served.stdout.splitlines()]


def test_the_adapter_plays_a_whole_game():
    questions = [(7, FIRST_WINS[:played]) for played in [0, 1, 2, 3, 4, 5, 2]]
    *turns, over, asked_again = ask(["TicTacToe-v0"], questions)
    assert [(turn["seat"], turn["legal"]) for turn in turns] == [(n % 2, None) for n in range(5)]
    assert all(f"You are Player {turn['seat']}" in turn["view"] for turn in turns)
    assert "Available Moves: '[2]', '[5]', '[6]', '[7]', '[8]'" in turns[-1]["view"]
    assert over == {"returns": [1, -1]}
    assert asked_again == turns[2]


def test_an_illegal_move_gets_one_retry_and_then_loses():
    retry, over = ask(["TicTacToe-v0"], [(0, ["[0]", "[0]"]), (0, ["[0]", "[0]", "pass\né"])])
    assert retry["seat"] == 1
    assert "cell 0 is already occupied" in retry["view"]
    assert over == {"returns": [1, -1]}


def test_the_seed_decides_the_deal():
    questions = [(seed, []) for seed in range(12)]
    deals = ask(["KuhnPoker-v0"], questions)
    assert len({deal["view"] for deal in deals}) > 1
    assert ask(["KuhnPoker-v0"], questions[::-1]) == deals[::-1]


def test_a_game_seats_three():
    turns = ask(["ThreePlayerTicTacToe-v0", "3"], [(0, FIRST_WINS[:n]) for n in range(3)])
    assert [turn["seat"] for turn in turns] == [0, 1, 2]


@pytest.mark.parametrize(
    ("game", "cause"), [("Nothing-v0", "not found"), ("TicTacToe-v0-raw", "views as text")]
)
def test_an_unusable_game_is_refused(game, cause):
    served = serve([game], [(0, [])])
    assert served.returncode != 0
    assert served.stdout == ""
    assert cause in served.stderr


def test_coevo_seats_scripts_in_a_textarena_game(tmp_path):
    assert binary.BINARY.is_file(), binary.MISSING
    shutil.copy(ADAPTER, tmp_path)
    scenario = tmp_path / "textarena.toml"
    # This interpreter has TextArena, which the `python3` on the path may not.
    scenario.write_text(SCENARIO.replace("PYTHON", json.dumps(sys.executable)), "utf-8")
    turns = binary.run(scenario, tmp_path / "run", DEVICE).turns_at(1)
    assert [turn["text"] for turn in turns] == FIRST_WINS
    x, o = ("x", "x", 1), ("o", "o", -1)
    assert [(turn["id"], turn["role"], turn["reward"]) for turn in turns] == [x, o, x, o, x]
