"""Checks that two builds of coevo print and write the same things, byte for byte.

It is the test for a change that must not alter results. It trains every shipped scenario for two
steps on a tiny random model, and takes a small league through each mode of the training loop. Only
clock readings and the scratch folder's path may differ.

    python bench/same_results.py OLD_BINARY NEW_BINARY [--keep FOLDER]
"""

import argparse
import filecmp
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TINY = "{ init = { layers = 1, hidden = 16, heads = 2, context = 4096 } }"
CLOCK = re.compile(rb'("(?:[\w/]*_seconds|time)": ?)[\d.e+-]+')
# The logs hold clock readings, so their lengths vary, and with them the checksum of `state.json`.
LOG_LENGTHS = re.compile(rb'"logs":\[[^]]*\]|^\w+  state\.json$', re.MULTILINE)
# These show `metrics.jsonl` in other forms, with its clock readings.
SKIPPED = re.compile(r"report\.html$|metrics\.csv$|events\.out\.tfevents|\.lock$")

LEAGUE_MODES = {
    "synchronous": [],
    "stale": ["train.max_staleness=3", "train.replay=1"],
    "alternating": ["league.alternate.every=2", "train.max_staleness=1"],
    "two-workers": ["models.tiny.device='cpu,cpu'"],
}


def overrides(settings: list[str]) -> list[str]:
    return [word for setting in settings for word in ("--set", setting)]


def commands() -> Iterator[list[str]]:
    for file in sorted(ROOT.glob("scenarios/*.toml")):
        scenario = tomllib.loads(file.read_text())
        settings = ["train.steps=2", "train.tasks_per_step=2", "log.every=1"]
        settings += [f"evals.{name}.episodes=2" for name in scenario.get("evals", {})]
        settings += ["audit.budget=20"] if "audit" in scenario else []
        settings += [f"models.smol={TINY}"] if "smol" in scenario["models"] else []
        for name, policy in scenario["policies"].items():
            # A random model earns equal rewards, so only an entropy bonus moves its weights.
            learns = policy.get("train") != "frozen" and policy.get("head") != "value"
            settings += [f"policies.{name}.entropy=0.1"] if learns else []
            settings += [f"policies.{name}.warm_up.steps=1"] if "warm_up" in policy else []
        yield ["check", file.stem, *overrides(settings)]
        yield ["run", file.stem, "--out", file.stem, *overrides(settings)]
    yield ["eval", "kuhn-poker"]
    for mode, settings in LEAGUE_MODES.items():
        yield ["run", "league.toml", "--out", mode, *overrides(settings)]
    yield ["run", "synchronous", "--resume", "--set", "train.steps=10"]
    yield ["eval", "synchronous", "--exploit", "writer", "--budget", "3"]
    yield ["eval", "stale", "--untrained", "critic"]
    yield ["export", "synchronous", "--policy", "red", "--merge", "--out", "merged"]


def record(binary: Path, folder: Path) -> None:
    """Leaves in `folder` all that the commands write and print, without what may differ."""
    folder.mkdir(parents=True)
    shutil.copy(ROOT / "checks/scenarios/league.toml", folder)
    for number, command in enumerate(commands()):
        environment = {**os.environ, "RAYON_NUM_THREADS": "1"}
        done = subprocess.run([binary, *command], cwd=folder, env=environment, capture_output=True)
        # With a random model a role may never get a reward, which ends its run with status 1.
        if done.returncode not in (0, 1):
            sys.exit(f"{binary} {' '.join(command)}\n{done.stderr.decode()}")
        (folder / f"{number}-{command[0]}.exit-{done.returncode}").write_bytes(done.stdout)
    for file in [path for path in folder.rglob("*") if path.is_file()]:
        if SKIPPED.search(file.name):
            file.unlink()
        elif file.suffix != ".safetensors":
            text = file.read_bytes().replace(bytes(folder), b"")
            file.write_bytes(LOG_LENGTHS.sub(b"", CLOCK.sub(rb"\1", text)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("--keep", type=Path, help="keep the files here, and reuse its `old`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        old = folder / "old"
        new = folder / "new"
        if not old.exists():
            record(arguments.old.resolve(), old)
        shutil.rmtree(new, ignore_errors=True)
        record(arguments.new.resolve(), new)
        names = {
            str(path.relative_to(side))
            for side in (old, new)
            for path in side.rglob("*")
            if path.is_file()
        }
        same, different, missing = filecmp.cmpfiles(old, new, sorted(names), shallow=False)
    for name in different + missing:
        print(f"differs: {name}")
    print(f"{len(same)} of {len(names)} files are the same")
    return 1 if different or missing else 0


if __name__ == "__main__":
    sys.exit(main())
