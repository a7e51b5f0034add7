"""One task of reasoning-gym as an environment, which takes answers until one is right."""

from typing import Any

import reasoning_gym

from protocol import serve


class Task:
    dataset: Any = None
    entry: Any = None

    def reset(self, name: str, seed: int, options: dict[str, object]) -> str:
        self.dataset = reasoning_gym.create_dataset(name, size=1, seed=seed, **options)
        self.entry = self.dataset[0]
        return str(self.entry["question"])

    def step(self, answer: str) -> dict[str, object]:
        reward = self.dataset.score_answer(answer, self.entry)
        return {"reward": reward, "done": reward == 1}

    def close(self) -> None:
        self.dataset = self.entry = None


serve(Task())
