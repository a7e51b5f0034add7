"""Measures how long the scenario `replay` takes to reach an accuracy, with and without replays."""

import json
import os
import sys
from pathlib import Path

from binary import ROOT, read_lines
from methods import DATA, SEEDS, coevo, row, table

TARGET = 0.8
EVERY = 2
STEPS = 24
WAYS = {
    "Neither": ["train.replay=0", "train.max_staleness=0"],
    "Sampling two steps ahead": ["train.replay=0"],
    "Two replays": [],
}


def time_to_target(out: Path, overrides: list[str]) -> str:
    """Checkpoints are evaluated afterwards, since sampling would go on during an evaluation."""
    saving = [
        f"train.checkpoint_every={EVERY}",
        "train.keep_checkpoints=100",
        f"train.steps={STEPS}",
    ]
    development = json.dumps(str(DATA / "largest-development.jsonl"))
    overrides = [*overrides, *saving, f"evals.held_out.tasks.file={development}"]
    coevo("run", ROOT / "scenarios/replay.toml", "--out", out, "--resume", overrides=overrides)
    steps = read_lines(out / "metrics.jsonl")
    for step in range(EVERY, STEPS + 1, EVERY):
        coevo("eval", out, "--step", step)
        result = json.loads((out / "eval.json").read_text())["evaluations"]["held_out"]
        if result["accuracy"]["mean"] >= TARGET:
            seconds = sum(line.get("step_seconds", 0) for line in steps[: step + 1])
            return f"{seconds:.0f} s, {step} steps"
    return f"Not in {STEPS} steps"


def main() -> None:
    os.environ["RAYON_NUM_THREADS"] = "1"
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/replay-times")
    rows = []
    for number, (way, overrides) in enumerate(WAYS.items()):
        times = [time_to_target(folder / f"{number}-{s}", [*overrides, f"seed={s}"]) for s in SEEDS]
        rows.append(row([way, *times]))
    table(["", *(f"Seed {seed}" for seed in SEEDS)], rows)


if __name__ == "__main__":
    main()
