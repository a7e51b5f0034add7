"""Has TRL, transformers and llama.cpp repeat a run's work, each with its fastest settings."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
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
    """The first step also pays for allocations and caches, on either side."""
    return fmean(list(by_step)[1:])


def script(name: str, device: str, *arguments: object, timeout: float | None = None) -> Usage:
    return measure([sys.executable, str(HERE / name), *map(str, arguments)], device, timeout)


def tuned(
    peer: str,
    name: str,
    choices: Mapping[str, Sequence[object]],
    work: Workload,
    device: str,
    scratch: Path,
) -> Timing:
    """Tunes a peer on two steps. The winner may have been lucky, so it is timed again."""

    def run(part: Workload, settings: Settings, timeout: float | None) -> Timing:
        path = part.save(scratch / "workload.json")
        usage = script(name, device, path, device, json.dumps(settings), timeout=timeout)
        seconds = warm_mean(json.loads(usage.output))
        return Timing(f"{peer} ({describe(settings)})", seconds, usage.peak_bytes)

    best = fastest(choices, lambda settings, timeout: run(work.first(2), settings, timeout).seconds)
    return run(work, best, None)


def trl(work: Workload, device: str, scratch: Path) -> Timing:
    sequences = len(work.chats[0]) * work.samples
    choices: dict[str, Sequence[object]] = {
        "precision": PRECISIONS,
        "micro-batch": [size for size in (8, 2, 4, 16, 32, 64) if sequences % size == 0],
        "checkpointing": ["off", "on"],
    }
    return tuned("TRL", "peer_trl.py", choices, work, device, scratch)


def generate(work: Workload, device: str, scratch: Path) -> Timing:
    choices = {"precision": PRECISIONS}
    return tuned("transformers' `generate`", "peer_generate.py", choices, work, device, scratch)


def llama(program: str, work: Workload, scratch: Path) -> Timing:
    """Has no adapter, and does not choose tokens."""
    formats = ["F16", "BF16", "Q8_0"]
    for weights in formats:
        script("write_gguf.py", "cpu", work.model, scratch / f"{weights}.gguf", weights)

    def run(settings: Settings, timeout: float | None) -> tuple[float, Usage]:
        options = {
            "--model": scratch / f"{settings['weights']}.gguf",
            "--flash-attn": settings["flash attention"],
            "--ubatch-size": settings["micro-batch"],
        }
        by_step, usage = llama_cpp.seconds_by_step(program, options, work, timeout)
        return warm_mean(by_step), usage

    choices: dict[str, Sequence[object]] = {
        # llama.cpp hands a product to BLAS from 32 rows on, which can be slower than its own code.
        "micro-batch": [512, 64, 16, 8],
        "weights": formats,
        "flash attention": ["on", "off"],
    }
    best = fastest(choices, lambda settings, timeout: run(settings, timeout)[0])
    seconds, usage = run(best, None)
    peer = f"llama.cpp {llama_cpp.build(program)} ({describe(best)})"
    return Timing(peer, seconds, usage.peak_bytes)
