"""Runs the coevo binary and reads the folders it writes."""

import json
import os
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from meter import Usage, measure

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("COEVO", ROOT / "target/release/coevo")).resolve()
MISSING = f"{BINARY} does not exist: run `cargo build --release`, or set COEVO to the binary"

Record = dict[str, Any]


@dataclass(frozen=True)
class Run:
    folder: Path
    usage: Usage

    @cached_property
    def scenario(self) -> Record:
        return tomllib.loads((self.folder / "scenario.toml").read_text("utf-8"))

    @cached_property
    def turns(self) -> list[Record]:
        return read_lines(self.folder / "turns.jsonl")

    @cached_property
    def metrics(self) -> list[Record]:
        """One record per training step."""
        return [row for row in read_lines(self.folder / "metrics.jsonl") if row["step"] > 0]

    def turns_at(self, step: int) -> list[Record]:
        return [turn for turn in self.turns if turn["step"] == step]

    def export(self, policy: str, step: int, out: Path, *, merge: bool = False) -> Path:
        command = [str(BINARY), "export", str(self.folder), "--policy", policy]
        measure([*command, "--step", str(step), "--out", str(out), *(["--merge"] if merge else [])])
        return out


def command(scenario: Path | str, out: Path, device: str, overrides: Record) -> list[str]:
    words = [str(BINARY), "run", str(scenario), "--out", str(out), "--device", device]
    for key, value in overrides.items():
        words += ["--set", f"{key}={inline_toml(value)}"]
    return words


def run(
    scenario: Path | str,
    out: Path,
    device: str,
    overrides: Record | None = None,
    wrap: Callable[[list[str]], list[str]] = list,
) -> Run:
    """`wrap` can add to the command at either end."""
    return Run(out, measure(wrap(command(scenario, out, device, overrides or {})), device))


def inline_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {inline_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


def steps_done(run: Path) -> int:
    log = run / "metrics.jsonl"
    return log.read_bytes().count(b"\n") - 1 if log.exists() else -1


def read_lines(path: Path) -> list[Record]:
    with path.open("rb") as lines:
        return [json.loads(line) for line in lines]
