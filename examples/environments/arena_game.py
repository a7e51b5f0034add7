"""A TextArena game for one player as an environment."""

import random
from typing import Any

import textarena

from protocol import serve


class Game:
    game: Any = None

    def reset(self, name: str, seed: int) -> str:
        # Some games draw before `reset` seeds them.
        random.seed(seed)
        self.game = textarena.make(name)
        self.game.reset(num_players=1, seed=seed)
        return str(self.game.get_observation()[1])

    def step(self, action: str) -> dict[str, object]:
        done, _ = self.game.step(action=action)
        if done:
            rewards, _ = self.game.close()
            return {"observation": None, "reward": rewards[0], "done": True}
        return {"observation": self.game.get_observation()[1], "reward": 0, "done": False}

    def close(self) -> None:
        self.game = None


serve(Game())
