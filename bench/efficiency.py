"""What a step on Ray costs besides the workers' arithmetic, and a model of it for large clusters.

Each worker has 8 tasks of `speed.toml`. A stand-in has the model's tokenizer and an adapter of the
same size, so the messages are real, but computes so little that one machine can run many workers.
"""

import ctypes
import math
import subprocess
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import fmean, linear_regression, quantiles

import binary
import model_folder
import ray_cluster
from binary import Record
from measurements import HERE, Bench, per_step
from ray_cluster import Cluster
from table import Row

COUNTS = (4, 8, 16, 32)
NODES = [f"127.0.0.{3 + node}" for node in range(4)]
TASKS_EACH = 8
STEPS = 5
LINK_BYTES_PER_SECOND = 10e9 / 8
TARGET = 0.8


def processor_clocks(cluster: Cluster) -> dict[str, list[int]]:
    """The cores are shared, so the wall clock cannot tell a process's work from its waiting."""
    clocks: dict[str, list[int]] = {"driver": [], "actor": []}
    for node in ["driver", *NODES]:
        for pid, words in cluster.processes(node).items():
            if node == "driver" or words[0].startswith("ray::Coevo"):
                clock = ctypes.c_int()
                if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
                    clocks["driver" if node == "driver" else "actor"].append(clock.value)
    return clocks


def read_clocks(clocks: dict[str, list[int]]) -> dict[str, float]:
    seconds = {kind: sum(map(time.clock_gettime, own)) for kind, own in clocks.items()}
    return seconds | {"actor": seconds["actor"] / len(clocks["actor"]), "wall": time.monotonic()}


def idle_rate(readings: list[dict[str, float]], kind: str) -> float:
    """The share of a core that Ray's and Gloo's timers use while there is nothing to do.

    In most seconds the process only waits for the workers. Taking the lower quartile of the seconds
    errs toward counting waiting as work.
    """
    rates = ((b[kind] - a[kind]) / (b["wall"] - a["wall"]) for a, b in pairwise(readings))
    return quantiles(rates, n=4)[0]


def measure_steps(cluster: Cluster, model: Path, out: Path, count: int) -> Record:
    """Means over the steps after the first, which also forms the group, and before the last."""
    settings = {
        "models.smol.source": model,
        "policies.student.rank": model_folder.STAND_IN_RANK,
        # The file has few questions, and equal prompts would share their work.
        "tasks.draw.number": list(range(1000)),
        "turns.solver.prompt": "{{ task.number }} {{ task.question }}",
        "train.tasks_per_step": TASKS_EACH * count,
        "train.steps": STEPS + 2,
    }
    command = binary.command(HERE / "speed.toml", out, "cpu", settings)
    options = ["--ray", ray_cluster.ADDRESS, "--workers", count, "--worker-cpus", 1]
    with subprocess.Popen(cluster.command(*command, *options), stdout=subprocess.DEVNULL) as driver:

        def ends_step(step: int, seconds: float) -> bool:
            """Waits for the end of the step, for at most this long."""
            deadline = time.monotonic() + seconds
            while binary.steps_done(out) < step:
                if driver.poll() is not None:
                    raise RuntimeError(f"the run on {count} workers failed")
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.01)
            return True

        ends_step(0, math.inf)
        clocks = processor_clocks(cluster)
        ends_step(1, math.inf)
        readings = [read_clocks(clocks)]
        while not ends_step(1 + STEPS, 1):
            readings.append(read_clocks(clocks))
        last = read_clocks(clocks)
    rows = binary.read_lines(out / "metrics.jsonl")[2:]
    step = {key: (last[key] - readings[0][key]) / STEPS for key in last}
    for kind in clocks:
        step[f"{kind} idle"] = idle_rate(readings, kind)
        step[f"{kind} work"] = step[kind] - step[f"{kind} idle"] * step["wall"]
    return step | {
        "sent": fmean(row["total/worker_sent_bytes"] for row in rows),
        "received": fmean(row["total/worker_received_bytes"] for row in rows),
    }


def overhead(measured: list[Record], adapter_bytes: int, count: int, times: list[str]) -> float:
    """Seconds in a step for the network and these `times`, if nothing overlaps with anything."""

    def line(key: str) -> float:
        slope, intercept = linear_regression(COUNTS, [each[key] for each in measured])
        return intercept + max(slope, 0) * count

    # Gloo broadcasts along a binomial tree, and each worker then sends one gradient in slices.
    among_workers = (math.ceil(math.log2(count)) + 1) * adapter_bytes
    network = (line("sent") + line("received") + among_workers) / LINK_BYTES_PER_SECOND
    return sum(map(line, times)) + network


def efficiency(bench: Bench) -> Iterator[Row]:
    threads = ["env", "RAYON_NUM_THREADS=1"]
    tasks: Record = {"train.tasks_per_step": TASKS_EACH}
    alone = binary.run(HERE / "speed.toml", bench.scratch / "alone", "cpu", tasks, threads.__add__)
    share = per_step(alone)
    adapter_bytes = next(alone.folder.glob("checkpoints/step-*/student.safetensors")).stat().st_size
    yield Row(f"A step of {TASKS_EACH} tasks on one core, without Ray", f"{share:.1f} s")

    model = model_folder.stand_in(bench.model, bench.scratch / "stand-in")
    measured = []
    with ray_cluster.head() as cluster:
        for node in NODES:
            cluster.add_worker_node(node, cpus=max(COUNTS) // len(NODES))
        for count in COUNTS:
            step = measure_steps(cluster, model, bench.scratch / f"workers-{count}", count)
            measured.append(step)
            yield Row(
                f"A step on {count} workers",
                f"{step['wall']:.0f} s, {step['sent'] / 1e6:.1f} MB sent, "
                f"{step['received'] / 1e6:.1f} MB received; "
                + "; ".join(
                    f"{kind} {step[kind]:.3f} s, of which {step[f'{kind} work']:.3f} s is work"
                    for kind in ("driver", "actor")
                ),
            )
    # Here a step lasts longer with each worker, because they share the cores. On a cluster it does
    # not, so the timers run for only as long as a share takes.
    timers = share * max(each["driver idle"] + each["actor idle"] for each in measured)
    for count in (32, 64, 256, 1024):
        lost = timers + overhead(measured, adapter_bytes, count, ["driver work", "actor work"])
        kept = share / (share + lost)
        with_waiting = overhead(measured, adapter_bytes, count, ["driver", "actor"])
        yield Row(
            f"{count} workers, by the model",
            f"{lost:.2f} s lost, {kept:.0%} efficient; a share must take "
            f"{lost * TARGET / (1 - TARGET):.1f} s for {TARGET:.0%}",
            f"If waiting counted as work: {share / (share + with_waiting):.0%}",
            target=f"at least {TARGET:.0%}",
            met=kept >= TARGET if count == 256 else None,
        )
