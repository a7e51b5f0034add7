"""Has TRL, transformers and llama.cpp repeat a run's work, each with its fastest settings."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import llama_cpp
from meter import Usage, measure
from sweep import Settings, describe, fastest
from workload import Workload

HERE = Path(__file__).resolve().parent
PRECISIONS = ["float32", "bfloat16"]


@dataclass(frozen=True)
class Timing:
    peer: str
    """The program and its settings."""
    seconds: float
    """Of a step."""
    peak_bytes: int


def warm_mean(by_step: Iterable[float]) -> float:
    """The first step also pays for allocations, so it counts only if it is the only one."""
    steps = list(by_step)
    return fmean(steps[1:] or steps)


def script(name: str, device: str, *arguments: object, timeout: float | None = None) -> Usage:
    return measure([sys.executable, str(HERE / name), *map(str, arguments)], device, timeout)


def tuned(
    peer: str,
    name: str,
    choices: Mapping[str, Sequence[object]],
    works: tuple[Workload, Workload],
    device: str,
    scratch: Path,
) -> Timing:
    """Tunes a peer on the first of `works`, and times it on the second."""
    trial, work = works

    def run(part: Workload, settings: Settings, timeout: float | None) -> Timing:
        path = part.save(scratch / "workload.json")
        usage = script(name, device, path, device, json.dumps(settings), timeout=timeout)
        seconds = warm_mean(json.loads(usage.output))
        return Timing(f"{peer} ({describe(settings)})", seconds, usage.peak_bytes)

    best = fastest(choices, lambda settings, timeout: run(trial, settings, timeout).seconds)
    return run(work, best, None)


def trl(work: Workload, device: str, scratch: Path, trial_prompts: int | None = None) -> Timing:
    """Tunes on one step. Where that takes minutes, `trial_prompts` says how much of it to use."""
    trial = work.first(1, trial_prompts)
    sequences = len(trial.chats[0]) * work.samples
    choices: dict[str, Sequence[object]] = {
        "precision": PRECISIONS,
        "micro-batch": [size for size in (8, 2, 4, 16, 32, 64) if sequences % size == 0],
        "checkpointing": ["off", "on"],
    }
    if device != "cpu":
        # A GPU's first step is mostly warming up, and f32 and checkpointing can only cost it time.
        trial = work.first(2)
        choices = {
            "precision": ["bfloat16"],
            "sampling": ["vLLM"] if find_spec("vllm") else ["generate", "static cache"],
            "micro-batch": [size for size in (32, 64) if sequences % size == 0] or [sequences],
            "checkpointing": ["off"],
        }
    return tuned("TRL", "peer_trl.py", choices, (trial, work), device, scratch)


def generate(work: Workload, device: str, scratch: Path) -> Timing:
    choices = {"precision": PRECISIONS}
    return tuned(
        "transformers' `generate`",
        "peer_generate.py",
        choices,
        (work.first(1), work),
        device,
        scratch,
    )


def llama(program: str, work: Workload, formats: list[str], scratch: Path) -> Timing:
    """Has no adapter, and does not choose tokens."""
    for weights in formats:
        script("write_gguf.py", "cpu", work.model, scratch / f"{weights}.gguf", weights)

    def run(part: Workload, settings: Settings, timeout: float | None) -> tuple[float, Usage]:
        options = {
            "--model": scratch / f"{settings['weights']}.gguf",
            "--flash-attn": settings["flash attention"],
            "--ubatch-size": settings["micro-batch"],
        }
        by_step, usage = llama_cpp.seconds_by_step(program, options, part, timeout)
        return warm_mean(by_step), usage

    choices: dict[str, Sequence[object]] = {
        # llama.cpp hands a product to BLAS from 32 rows on, which can be slower than its own code.
        "micro-batch": [512, 64, 16, 8],
        "weights": formats,
        "flash attention": ["on", "off"],
    }
    best = fastest(choices, lambda settings, timeout: run(work.first(1), settings, timeout)[0])
    seconds, usage = run(work, best, None)
    peer = f"llama.cpp {llama_cpp.build(program)} ({describe(best)})"
    return Timing(peer, seconds, usage.peak_bytes)
