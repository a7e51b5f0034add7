"""Runs a command and measures its time and peak memory."""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Usage:
    seconds: float
    processor_seconds: float
    """Also of the children that it waited for."""
    peak_bytes: int
    """Resident memory on the CPU, device memory on a GPU."""
    output: str


class CommandError(RuntimeError):
    pass


def measure(command: list[str], device: str = "cpu", timeout: float | None = None) -> Usage:
    # A child inherits its parent's peak resident size, so a small process must stand in between.
    result = subprocess.run(
        [sys.executable, __file__, device, json.dumps(timeout), *command],
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        raise CommandError(f"{' '.join(command)} failed:\n{result.stderr[-4000:]}")
    return Usage(**json.loads(result.stdout))


def nvidia_smi(device: str, query: str) -> list[list[str]]:
    index = device.removeprefix("cuda:")
    command = ["nvidia-smi", f"--id={index}", query, "--format=csv,noheader,nounits"]
    return [line.split(", ") for line in subprocess.check_output(command, text=True).splitlines()]


def device_mebibytes(device: str) -> int:
    return int(nvidia_smi(device, "--query-gpu=memory.used")[0][0])


def watch_device(child: subprocess.Popen[bytes], device: str, idle: int) -> int:
    own = rise = 0
    while child.poll() is None:
        for pid, used in nvidia_smi(device, "--query-compute-apps=pid,used_memory"):
            if pid == str(child.pid) and used.isdigit():
                own = max(own, int(used))
        rise = max(rise, device_mebibytes(device) - idle)
        time.sleep(0.02)
    # In a container nvidia-smi may list the host's process ids, or none.
    return (own or rise) * 2**20


def give_up(child: subprocess.Popen[bytes], timeout: float) -> None:
    child.kill()
    sys.exit(f"\nstopped after {timeout:.0f} s")


def main() -> None:
    device, limit, *command = sys.argv[1:]
    idle = 0 if device == "cpu" else device_mebibytes(device)
    with tempfile.NamedTemporaryFile() as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=output)
        if timeout := json.loads(limit):
            signal.signal(signal.SIGALRM, lambda *_: give_up(child, timeout))
            signal.setitimer(signal.ITIMER_REAL, timeout)
        if device == "cpu":
            child.wait()
            unit = 1 if sys.platform == "darwin" else 1024
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit
        else:
            peak = watch_device(child, device, idle)
        wall, times = time.perf_counter() - start, os.times()
        processor = times.children_user + times.children_system
        usage = Usage(wall, processor, peak, Path(output.name).read_text())
    if child.returncode != 0:
        sys.exit(f"exit status {child.returncode}")
    print(json.dumps(asdict(usage)))


if __name__ == "__main__":
    main()
