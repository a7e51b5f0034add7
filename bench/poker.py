"""Trains the poker scenarios, and has OpenSpiel measure the policies."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import binary
from measurements import Bench
from table import Row

TARGETS = {"kuhn-poker": 0.01, "leduc-poker": 0.1}
MOST_SECONDS = 600
# In OpenSpiel's order.
LEDUC_CARDS = ["Js", "Jh", "Qs", "Qh", "Ks", "Kh"]
LEDUC_MOVES = "fcr"


def leduc_view(state: Any) -> str:
    history = state.full_history()
    later = (
        LEDUC_CARDS[each.action] if each.player < 0 else LEDUC_MOVES[each.action]
        for each in history[2:]
    )
    own: int = history[state.current_player()].action
    return LEDUC_CARDS[own] + "".join(later)


def openspiel_exploitability(name: str, table: dict[str, list[float]]) -> float:
    """`table` is the `policy_table` of `eval.json`."""
    import pyspiel
    from open_spiel.python import policy
    from open_spiel.python.algorithms import exploitability

    game = pyspiel.load_game(name.replace("-", "_"))
    tabular = policy.TabularPolicy(game)
    for state, row in zip(tabular.states, tabular.action_probability_array, strict=True):
        view = leduc_view(state) if name == "leduc-poker" else state.information_state_string()
        row[state.legal_actions()] = table[view]
    return float(exploitability.exploitability(game, tabular))


def evaluate(run: Path) -> binary.Record:
    subprocess.run([binary.BINARY, "--quiet", "eval", run], check=True, capture_output=True)
    result: binary.Record = json.loads((run / "eval.json").read_text())
    return result


def poker(bench: Bench) -> Iterator[Row]:
    for name, target in TARGETS.items():
        scenario = binary.ROOT / f"scenarios/{name}.toml"
        for seed in range(3):
            run = binary.run(
                scenario, bench.scratch / f"{name}-{seed}", bench.device, {"seed": seed}
            )
            result = evaluate(run.folder)
            value = openspiel_exploitability(name, result["policy_table"])
            yield Row(
                f"`{name}`, seed {seed}, exploitability",
                f"{result['exploitability']:.4f} in {run.usage.seconds:.0f} s",
                f"OpenSpiel: {value:.4f}",
                target=f"at most {target} in {MOST_SECONDS} s",
                met=value <= target and run.usage.seconds <= MOST_SECONDS,
            )
