"""Trains the published methods, and prints the tables of results in `docs/methods.md`.

Each job takes one thread. What has been finished is kept in `--out`, and is not run again.
After you change a scenario, delete its folder there.
"""

import argparse
import json
import os
import signal
import subprocess
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from binary import BINARY, MISSING, ROOT, Record, read_lines

SEEDS = (0, 1, 2)
HERE = Path(__file__).parent
DATA = ROOT / "scenarios/data"


@dataclass(frozen=True)
class Method:
    """An entry of `methods.toml`, which says what the fields mean."""

    name: str
    folder: Path
    score: str = "accuracy"
    roles: list[str] = field(default_factory=list)
    own_score: dict[str, str] = field(default_factory=dict)
    without: dict[str, list[str]] = field(default_factory=dict)
    baseline: Record | None = None

    @property
    def scenario(self) -> Path:
        return ROOT / f"scenarios/{self.name}.toml"

    def seed(self, seed: int) -> Path:
        return self.folder / f"seed-{seed}"


def command(*words: object, overrides: list[str] | None = None) -> list[str]:
    options = [word for override in overrides or [] for word in ("--set", override)]
    return [str(BINARY), "--quiet", *map(str, words), "--device", "cpu", *options]


def coevo(*words: object, overrides: list[str] | None = None) -> None:
    done = subprocess.run(command(*words, overrides=overrides), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"coevo {words[0]} {words[1]} failed:\n{done.stderr}")


def training_seconds(run: Path) -> float:
    """The warm-up and the steps, without the evaluations."""
    log = run / "metrics.jsonl"
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    rows = [json.loads(line) for line in lines]
    return sum(row.get("warm_up_seconds", 0) + row.get("step_seconds", 0) for row in rows)


def train(method: Method) -> None:
    for seed in SEEDS:
        # The checkpoint of step 0 is kept, so that the frozen runs need no warm-up of their own.
        overrides = [f"seed={seed}", "train.checkpoint_every=1000"]
        coevo("run", method.scenario, "--out", method.seed(seed), "--resume", overrides=overrides)
    for role in method.roles:
        out = method.folder / role
        if out.exists():
            coevo("run", out, "--resume")
        else:
            frozen = [f"roles.{role}.frozen=true"]
            coevo("fork", method.seed(0), "--step", 0, "--out", out, overrides=frozen)
    for part, overrides in method.without.items():
        coevo(
            "run", method.scenario, "--out", method.folder / part, "--resume", overrides=overrides
        )
    if method.baseline is not None and not (method.folder / "baseline/eval.json").exists():
        train_baseline(method, method.baseline)


def train_baseline(method: Method, baseline: Record) -> None:
    """Trains until it has taken as long as the method's seed 0 did, and then evaluates."""
    out = method.folder / "baseline"
    file = HERE / f"baselines/{baseline['file']}.toml" if "file" in baseline else method.scenario
    overrides = ["train.steps=100000", *baseline.get("set", [])]
    if "data" in baseline:
        for key, split in [("tasks", "training"), ("evals.held_out.tasks", "held-out")]:
            files = [str(DATA / f"{name}-{split}.jsonl") for name in baseline["data"]]
            overrides.append(f"{key}.file={json.dumps(files)}")
    budget = training_seconds(method.seed(0))
    words = command("run", file, "--out", out, "--resume", overrides=overrides)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and training_seconds(out) < budget:
            time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    if training_seconds(out) < budget:
        raise SystemExit(f"the baseline of {method.name} failed:\n{errors}")
    coevo("eval", out)


def estimates(run: Path, metric: str) -> list[Record]:
    """`EVALUATION/METRIC` with its interval, each time that it was measured."""
    name, metric = metric.split("/")
    notes = (note.get("evaluation", {}) for note in read_lines(run / "notes.jsonl"))
    return [note["estimates"][metric] for note in notes if note.get("name") == name]


def percent(estimate: Record) -> str:
    return f"{100 * estimate['mean']:.0f}"


def is_above(higher: Record, lower: Record) -> bool:
    """Whether the 95% intervals are apart."""
    return bool(higher["low"] > lower["high"])


def marked(text: str, holds: bool) -> str:
    return text if holds else f"**{text}**"


def results(method: Method) -> str:
    runs = [estimates(method.seed(seed), f"held_out/{method.score}") for seed in SEEDS]
    rises = [marked(f"{percent(r[0])} → {percent(r[-1])}", is_above(r[-1], r[0])) for r in runs]
    baseline = ""
    if method.baseline is not None:
        played = json.loads((method.folder / "baseline/eval.json").read_text())["evaluations"]
        baseline = percent(played["held_out"][method.score])
    seconds = training_seconds(method.seed(0))
    cells = [f"`{method.name}`", *rises, baseline, runs[0][0]["episodes"], f"{seconds:.0f}"]
    return row(cells)


def contributions(method: Method) -> list[str]:
    rows = []
    for part in [*method.roles, *method.without]:
        metric = method.own_score.get(part, f"held_out/{method.score}")
        whole = estimates(method.seed(0), metric)[-1]
        frozen = estimates(method.folder / part, metric)[-1]
        name = part + (f", by `{metric}`" if part in method.own_score else "")
        without = marked(percent(frozen), is_above(whole, frozen))
        rows.append(row([f"`{method.name}`", name, percent(whole), without]))
    return rows


def verdicts(method: Method) -> list[str]:
    if "verdicts" not in tomllib.loads(method.scenario.read_text())["evals"]:
        return []
    runs = [estimates(method.seed(seed), "verdicts/fair_checks") for seed in SEEDS]
    cells = [marked(f"{percent(r[0])} → {percent(r[-1])}", r[-1]["low"] > 0.5) for r in runs]
    return [row([f"`{method.name}`", *cells])]


def row(cells: list[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def table(header: list[object], rows: list[str]) -> None:
    print(row(header), "|" + "---|" * len(header), *rows, sep="\n", end="\n\n")


def main() -> None:
    listed = tomllib.loads((HERE / "methods.toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("runs/methods"))
    parser.add_argument("--jobs", type=int, default=2, help="how many scenarios train at once")
    args = parser.parse_args()
    if not BINARY.exists():
        parser.error(MISSING)
    if unknown := [name for name in args.names if name not in listed]:
        parser.error(f"methods.toml has no {', '.join(unknown)}")
    os.environ["RAYON_NUM_THREADS"] = "1"
    methods = [Method(name, args.out / name, **listed[name]) for name in args.names or listed]
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(train, methods))

    seeds: list[object] = [f"Seed {seed}" for seed in SEEDS]
    header = ["Scenario", *seeds, "Single agent", "Episodes", "Seconds"]
    table(header, [results(method) for method in methods])
    header = ["Scenario", "Role", "All trained", "With it frozen"]
    table(header, [line for method in methods for line in contributions(method)])
    table(["Scenario", *seeds], [line for method in methods for line in verdicts(method)])


if __name__ == "__main__":
    main()
