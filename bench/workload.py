"""The work that a coevo run did, in the form that a peer needs to repeat it."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from binary import Run


@dataclass(frozen=True)
class Workload:
    model: str
    """A folder."""
    rank: int
    lr: float
    samples: int
    reply_tokens: int
    chats: list[list[list[dict[str, str]]]]
    """By step, then prompt."""
    prompt_ids: list[list[list[int]]]
    """By step, then prompt."""

    @staticmethod
    def of(run: Run, model: Path) -> "Workload":
        """Reads a run of one role and one turn whose replies all have the same length."""
        (policy,) = run.scenario["policies"].values()
        (role,) = run.scenario["roles"].values()
        assert {len(turn["token_ids"]) for turn in run.turns} == {role["max_tokens"]}
        steps = [
            {turn["episode"]: turn for turn in run.turns_at(row["step"])}.values()
            for row in run.metrics
        ]
        return Workload(
            model=str(model),
            rank=policy["rank"],
            lr=policy["lr"],
            samples=len(run.turns_at(1)) // len(steps[0]),
            reply_tokens=role["max_tokens"],
            chats=[[turn["messages"] for turn in step] for step in steps],
            prompt_ids=[[turn["prompt_ids"] for turn in step] for step in steps],
        )

    @staticmethod
    def load(path: Path) -> "Workload":
        return Workload(**json.loads(path.read_text()))

    def first(self, steps: int) -> "Workload":
        return replace(self, chats=self.chats[:steps], prompt_ids=self.prompt_ids[:steps])

    def save(self, path: Path) -> Path:
        path.write_text(json.dumps(asdict(self)))
        return path
