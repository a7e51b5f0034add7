"""Times a workload's sampling with llama.cpp's `llama-batched-bench`."""

import json
import re
import subprocess
from statistics import fmean

from machine import cores
from meter import Usage, measure
from workload import Workload


def build(program: str) -> str:
    result = subprocess.run([program, "--version"], capture_output=True, text=True, check=True)
    version = re.search(r"version: (.*)", result.stdout + result.stderr)
    return version[1] if version else "of unknown version"


def seconds_by_step(
    program: str, settings: dict[str, object], work: Workload, timeout: float | None
) -> tuple[list[float], Usage]:
    """Reads each prompt once and decodes all sequences together. Choosing tokens is not counted."""
    prompts = len(work.prompt_ids[0])
    sequences = prompts * work.samples
    length = round(fmean(len(ids) for step in work.prompt_ids for ids in step))
    options = settings | {
        "--threads": cores(),
        "--n-gpu-layers": 0,
        "--ctx-size": length + sequences * work.reply_tokens,
        "-npp": length,
        # The first token of a reply comes from reading the prompt.
        "-ntg": work.reply_tokens - 1,
        "-npl": ",".join([str(sequences)] * len(work.prompt_ids)),
        "--output-format": "jsonl",
    }
    # The program shares one prompt among all sequences or none, so one is timed and multiplied.
    command = [program, "-pps", "--kv-unified"]
    command += [str(word) for option in options.items() for word in option]
    usage = measure(command, timeout=timeout)
    steps = [json.loads(line) for line in usage.output.splitlines() if line.startswith("{")]
    assert [step["pl"] for step in steps] == [sequences] * len(work.prompt_ids)
    return [prompts * step["t_pp"] + step["t_tg"] for step in steps], usage
