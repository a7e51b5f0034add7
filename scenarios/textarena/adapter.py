"""Serves a local TextArena game to coevo: one JSON line in, one JSON line out.

A question is {"seed": 7, "moves": ["[4]"]}. Its answer is the seat to move and what that seat
sees, or every seat's return. TextArena judges moves itself, so `legal` is null.
"""

import argparse
import json
import os
import random
import sys
from typing import TextIO


def answer(game: str, players: int, seed: int, moves: list[str]) -> dict[str, object]:
    # Imported late, because whatever it prints must not reach the protocol's stream.
    import textarena

    # Some games draw before `reset` seeds them.
    random.seed(seed)
    env = textarena.make(game)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)
    env.reset(num_players=players, seed=seed)
    # Views accumulate as they are read, so each is read on the way, as in live play.
    seat, view = env.get_observation()
    for move in moves:
        done, _ = env.step(action=move)
        if done:
            rewards, _ = env.close()
            return {"returns": [float(rewards[player]) for player in range(players)]}
        seat, view = env.get_observation()
    if not isinstance(view, str):
        sys.exit(f"{game} does not give its views as text: use an id that does not end in -raw")
    return {"seat": seat, "view": view, "legal": None}


def take_stdout() -> TextIO:
    """Keeps standard output for the protocol, and sends all other printing to standard error."""
    protocol = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return protocol


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", metavar="ENV_ID", help="such as TicTacToe-v0")
    parser.add_argument("players", metavar="PLAYERS", type=int, nargs="?", default=2)
    args = parser.parse_args()
    # Games that draw from sets of strings would deal differently in each process.
    if "PYTHONHASHSEED" not in os.environ:
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, command, {**os.environ, "PYTHONHASHSEED": "0"})
    protocol = take_stdout()
    for line in sys.stdin.buffer:
        question = json.loads(line)
        position = answer(args.game, args.players, question["seed"], question["moves"])
        print(json.dumps(position), file=protocol, flush=True)


if __name__ == "__main__":
    main()
