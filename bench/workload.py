"""The work that a coevo run did, in the form that a peer needs to repeat it."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from pathlib import Path

from binary import Record, Run


def common_suffix(sequences: list[list[int]]) -> list[int]:
    columns = zip(*map(reversed, sequences), strict=False)
    return [column[0] for column in takewhile(lambda ids: len(set(ids)) == 1, columns)][::-1]


@dataclass(frozen=True)
class Workload:
    model: str
    """A folder."""
    rank: int
    lr: float
    samples: int
    lengths: list[list[int]]
    """The tokens in each reply, by step and then prompt."""
    observations: list[list[int]]
    """The tokens between one reply of an episode and the next. There are none with one turn."""
    chats: list[list[list[dict[str, str]]]]
    """By step, then prompt."""
    prompt_ids: list[list[list[int]]]
    """By step, then prompt."""

    @staticmethod
    def of(run: Run, model: Path) -> "Workload":
        """Reads a run in which all the replies to a task have the same length.

        A peer trains one policy on the replies of all, which is the least that it could have to do.
        """
        policy, *others = run.scenario["policies"].values()
        assert all(other == policy for other in others)
        # coevo skips a turn whose reward happens to be its group's mean, and a peer does not.
        skipped = sum("lr" in policy and not turn["advantage"] for turn in run.turns)
        assert skipped <= len(run.turns) / 50, f"coevo skipped {skipped} of {len(run.turns)} turns"
        by_depth: dict[int, list[Record]] = defaultdict(list)
        for turn in run.turns:
            assert len(turn["token_ids"]) == run.scenario["roles"][turn["role"]]["max_tokens"]
            by_depth[len(turn["messages"])].append(turn)
        first, *later = (by_depth[depth] for depth in sorted(by_depth))
        steps = [
            {turn["episode"]: turn for turn in first if turn["step"] == row["step"]}.values()
            for row in run.metrics
        ]
        return Workload(
            model=str(model),
            rank=policy.get("rank", 0),
            lr=policy.get("lr", 0),
            samples=len(first) // sum(map(len, steps)),
            lengths=[[len(turn["token_ids"]) for turn in step] for step in steps],
            observations=[common_suffix([turn["prompt_ids"] for turn in each]) for each in later],
            chats=[[turn["messages"] for turn in step] for step in steps],
            prompt_ids=[[turn["prompt_ids"] for turn in step] for step in steps],
        )

    @property
    def reply_tokens(self) -> int:
        """Of the longest reply."""
        return max(map(max, self.lengths))

    @property
    def is_uniform(self) -> bool:
        """Whether every episode is one reply of the same length."""
        return not self.observations and min(map(min, self.lengths)) == self.reply_tokens

    @staticmethod
    def load(path: Path) -> "Workload":
        return Workload(**json.loads(path.read_text()))

    def first(self, steps: int, prompts: int | None = None) -> "Workload":
        return replace(
            self,
            lengths=[step[:prompts] for step in self.lengths[:steps]],
            chats=[step[:prompts] for step in self.chats[:steps]],
            prompt_ids=[step[:prompts] for step in self.prompt_ids[:steps]],
        )

    def save(self, path: Path) -> Path:
        path.write_text(json.dumps(asdict(self)))
        return path
