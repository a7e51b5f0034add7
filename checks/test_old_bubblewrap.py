"""The Python tool with a bubblewrap before 0.7, which has no --size, as Ubuntu 22.04's has not."""

import json
import os
import shutil
import subprocess

import binary

SCENARIO = """
functions.python.tool = "python"
roles.coder.script = "{{ python('print(6 * 7)') }} {{ python('open(\\"/tmp/x\\", \\"w\\")') }}"
turns = [{ role = "coder" }]
train = { steps = 1, tasks_per_step = 1 }
"""

WRAPPER = """#!/bin/sh
[ "$1" = --help ] && { echo "usage: bwrap [OPTIONS...] [--] COMMAND [ARGS...]"; exit 0; }
for word; do [ "$word" = --size ] && { echo "bwrap: Unknown option --size" >&2; exit 1; }; done
exec REAL "$@"
"""


def test_code_runs_and_cannot_fill_the_memory_through_tmp(tmp_path):
    wrapper = tmp_path / "bwrap"
    wrapper.write_text(WRAPPER.replace("REAL", shutil.which("bwrap")))
    wrapper.chmod(0o755)
    (tmp_path / "s.toml").write_text(SCENARIO)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = [binary.BINARY, "run", "s.toml", "--out", "run"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    text = json.loads((tmp_path / "run/turns.jsonl").read_text())["text"]
    assert text.startswith("42 error: ")
    assert "Read-only" in text
