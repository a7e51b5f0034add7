"""Prints the values from OpenSpiel 2.0.2 and SciPy that the league's and the solver's tests store.

python tests/data/openspiel.py
"""

import itertools
from typing import Any

import numpy as np
import pyspiel
from open_spiel.python import policy
from open_spiel.python.algorithms import exploitability, policy_aggregator
from scipy.optimize import minimize
from scipy.special import log_expit

KUHN = pyspiel.load_game("kuhn_poker(players=3)")
SHAPE = (2, 3, 4)


def kuhn_policy(bet: float | None) -> Any:
    """With `None`, the chance to bet depends on the card and on the moves so far."""
    table = policy.TabularPolicy(KUHN)
    for view, row in table.state_lookup.items():
        chance = (int(view[0]) + 1) / (4 + len(view) + view.count("b")) if bet is None else bet
        table.action_probability_array[row] = [1 - chance, chance]
    return table


def kuhn() -> None:
    print("decisions", len(policy.TabularPolicy(KUHN).state_lookup))
    for bet in [0.5, 0.0, 1.0, None]:
        print("NashConv", bet, exploitability.nash_conv(KUHN, kuhn_policy(bet)))
    members = [[kuhn_policy(bet) for bet in [0.0, 1.0, None]]] * 3
    weights = [[0.5, 0.5, 0.0], [0.2, 0.3, 0.5], [0.0, 0.0, 1.0]]
    mixture = policy_aggregator.PolicyAggregator(KUHN).aggregate([0, 1, 2], members, weights)
    print("NashConv of a mixture", exploitability.nash_conv(KUHN, mixture))


def table() -> None:
    cells = np.arange(np.prod(SHAPE))
    payoffs = [((cells + 3) ** 2 * (side + 2) % 23 / 22).reshape(SHAPE) for side in range(3)]
    game = pyspiel.convert_to_turn_based(pyspiel.create_tensor_game(payoffs))
    mixtures = [[0.25, 0.75], [0.5, 0.2, 0.3], [0.1, 0.2, 0.3, 0.4]]
    profile = policy.TabularPolicy(game)
    for state, row in zip(profile.states, profile.action_probability_array, strict=True):
        own = mixtures[state.current_player()]
        row[: len(own)] = own
    print("NashConv of a table", exploitability.nash_conv(game, profile))


def ratings() -> None:
    """Three sides of two members. In cell i, they win 10 + 5 i, 50 - 3 i and 40 - 2 i of 100."""

    def loss(logits: Any) -> float:
        total = logits @ logits / 32
        for i, members in enumerate(itertools.product(range(2), repeat=3)):
            shares = np.array([10 + 5 * i, 50 - 3 * i, 40 - 2 * i]) / 100
            for a, b in itertools.permutations(range(3), 2):
                lead = logits[2 * a + members[a]] - logits[2 * b + members[b]]
                total -= 100 * 2 / 3 * (0.5 + (shares[a] - shares[b]) / 2) * log_expit(lead)
        return float(total)

    logits = minimize(loss, np.zeros(6), method="Powell", tol=1e-14).x
    print("Elo", np.round((logits - logits[0]) * 400 / np.log(10), 2))


if __name__ == "__main__":
    kuhn()
    table()
    ratings()
