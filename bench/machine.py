"""The hardware and library versions that a table of results was measured on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from binary import BINARY
from meter import measure, nvidia_smi


def cores() -> int:
    """coevo uses every core that it may run on, so each peer is given as many threads."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.machine()


def describe(device: str) -> str:
    hardware = f"{processor()}, {cores()} cores"
    if device != "cpu":
        hardware += f", {nvidia_smi(device, '--query-gpu=name')[0][0]}"
    software = [measure([str(BINARY), "--version"]).output.strip()]
    software += [f"{name} {version(name)}" for name in ("torch", "transformers", "peft", "trl")]
    return f"{hardware}. {', '.join(software)}."
