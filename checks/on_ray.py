"""What the checks on Ray have in common."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import binary
from ray_cluster import ADDRESS, Cluster
from setting import SCENARIOS

SPLIT = SCENARIOS / "split.toml"


def until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 180
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def on(workers: int, address: str = ADDRESS, device: str = "cpu") -> list[object]:
    return ["--ray", address, "--workers", workers, "--device", device]


def finish(command: list[Any]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def succeed(command: list[Any]) -> str:
    result = finish(command)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stderr


def rows(run: Path) -> list[binary.Record]:
    return binary.read_lines(run / "metrics.jsonl")


def results(run: Path) -> list[bytes]:
    """All that must not depend on where the shares were done."""
    weights = sorted((run / "checkpoints/step-000024").rglob("*.safetensors"))
    assert len(weights) == 4
    return [path.read_bytes() for path in [run / "turns.jsonl", *weights]]


def children(cluster: Cluster, node: str) -> list[int]:
    return [pid for pid, words in cluster.processes(node).items() if words[1:] == ["worker"]]


def actors(cluster: Cluster, node: str) -> list[int]:
    processes = cluster.processes(node).items()
    return [pid for pid, words in processes if words and words[0].startswith("ray::Coevo")]
