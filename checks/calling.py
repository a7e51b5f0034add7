"""Calls a scenario's function through the binary, from a scripted role."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import binary

SCENARIO = """
functions.f = {function}
tasks.file = "tasks.jsonl"
train = {{ steps = 1, tasks_per_step = {count} }}
roles.caller.script = {script}
turns = [{{ role = "caller", prompt = "{{{{ task.n }}}}" }}]
"""


class RunFailedError(Exception):
    """Its text is the exit status, a colon, and what coevo said."""


def call(
    folder: Path,
    function: binary.Record,
    calls: Sequence[Sequence[object]],
    environment: dict[str, str] | None = None,
) -> list[object]:
    """What the function returns for each list of arguments. All the calls go out together."""
    assert binary.BINARY.is_file(), binary.MISSING
    rows = [json.dumps({"n": n, "arguments": arguments}) for n, arguments in enumerate(calls)]
    (folder / "tasks.jsonl").write_text("\n".join(rows), "utf-8")
    scenario = SCENARIO.format(
        function=binary.inline_toml(function),
        count=len(calls),
        script=json.dumps("{{ f(*task.arguments) | tojson }}"),
    )
    (folder / "scenario.toml").write_text(scenario, "utf-8")
    out = Path(tempfile.mkdtemp(dir=folder))
    ended = subprocess.run(
        [binary.BINARY, "run", folder / "scenario.toml", "--out", out],
        env={**os.environ, **(environment or {})},
        capture_output=True,
        text=True,
        timeout=600,
    )
    if ended.returncode != 0:
        raise RunFailedError(f"{ended.returncode}: {ended.stderr}")
    turns = binary.read_lines(out / "turns.jsonl")
    turns.sort(key=lambda turn: int(turn["messages"][0]["content"]))
    return [json.loads(turn["text"]) for turn in turns]
