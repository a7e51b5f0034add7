"""Logs a run's metrics to Weights & Biases.

The first line of input names the run's folder, and each later one says that a step has ended.
"""

import hashlib
import json
import os
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SETTINGS = ("policies", "roles", "league", "train")


def numbers(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    """Texts and tasks are left out, since they hold prompts and secrets."""
    for key, value in table.items():
        if isinstance(value, dict) and key != "examples":
            yield from numbers(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            yield prefix + key, value


def main() -> None:
    try:
        import wandb

        if os.environ.get("WANDB_MODE") not in ("offline", "disabled") and not wandb.login():
            raise RuntimeError("not logged in")
    except Exception as error:
        print(str(error).replace("\n", " "))
        return
    print("ready", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    if not (first := sys.stdin.readline()):
        return
    folder = Path(json.loads(first)).resolve()
    scenario = tomllib.loads((folder / "scenario.toml").read_text(encoding="utf-8"))
    started = json.loads((folder / "inputs/started.json").read_bytes())["time"]
    is_seed = folder.name.startswith("seed-")
    config = dict(numbers({key: scenario.get(key, {}) for key in SETTINGS}, ""))
    run = wandb.init(
        project=sys.argv[1],
        # A resumed run goes on with the same run there.
        id=hashlib.sha256(f"{folder} {started}".encode()).hexdigest()[:16],
        resume="allow",
        name=f"{folder.parent.name}/{folder.name}" if is_seed else folder.name,
        group=folder.parent.name if is_seed else None,
        config=config | {"scenario": scenario["name"], "seed": scenario["seed"]},
        dir=folder,
        settings=wandb.Settings(console="off", disable_git=True, x_disable_meta=True, quiet=True),
    )
    with run, (folder / "metrics.jsonl").open("rb") as log:

        def send_new_steps() -> None:
            while (line := log.readline()).endswith(b"\n"):
                metrics = json.loads(line)
                if (step := metrics.pop("step")) >= run.step:
                    run.log(metrics, step=step, commit=True)
            log.seek(-len(line), os.SEEK_CUR)

        for _ in sys.stdin:
            send_new_steps()
        send_new_steps()


main()
