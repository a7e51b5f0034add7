"""What a step on Ray costs besides the workers' arithmetic, and a model of it for large clusters.

Each worker has 8 tasks of `speed.toml`. A stand-in has the model's tokenizer and an adapter of the
same size, so the messages are real, but computes so little that one machine can run many workers.
"""

import math
import os
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, linear_regression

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


def processor_ticks(cluster: Cluster) -> Counter[str]:
    """So far. The cores are shared, so the clock cannot tell a process's work from its waiting."""
    ticks: Counter[str] = Counter()
    for node in ["driver", *NODES]:
        for pid, words in cluster.processes(node).items():
            if node == "driver" or words[0].startswith("ray::Coevo"):
                fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                ticks["driver" if node == "driver" else "actors"] += sum(map(int, fields[11:13]))
    return ticks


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
    log, readings = out / "metrics.jsonl", []
    with subprocess.Popen(cluster.command(*command, *options), stdout=subprocess.DEVNULL) as driver:
        for step in (1, 1 + STEPS):
            while not (log.exists() and log.read_bytes().count(b"\n") > step):
                if driver.poll() is not None:
                    raise RuntimeError(f"the run on {count} workers failed")
                time.sleep(0.01)
            readings.append(processor_ticks(cluster))
    used, rows = readings[1] - readings[0], binary.read_lines(log)[2:]
    ticks_per_second = os.sysconf("SC_CLK_TCK")
    return {
        "driver": used["driver"] / ticks_per_second / STEPS,
        "actor": used["actors"] / ticks_per_second / STEPS / count,
        "sent": fmean(row["total/worker_sent_bytes"] for row in rows),
        "received": fmean(row["total/worker_received_bytes"] for row in rows),
    }


def overhead(measured: list[Record], adapter_bytes: int, count: int) -> float:
    """Seconds in a step, if nothing overlaps with anything else."""

    def line(key: str) -> float:
        slope, intercept = linear_regression(COUNTS, [each[key] for each in measured])
        return intercept + max(slope, 0) * count

    # Gloo broadcasts along a binomial tree, and each worker then sends one gradient in slices.
    among_workers = (math.ceil(math.log2(count)) + 1) * adapter_bytes
    network = (line("sent") + line("received") + among_workers) / LINK_BYTES_PER_SECOND
    return line("driver") + line("actor") + network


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
                f"{step['sent'] / 1e6:.1f} MB sent, {step['received'] / 1e6:.1f} MB received, "
                f"{step['driver']:.3f} s in the driver, {step['actor']:.3f} s in each actor",
            )
    for count in (32, 64, 256, 1024):
        lost = overhead(measured, adapter_bytes, count)
        kept = share / (share + lost)
        yield Row(
            f"{count} workers, by the model",
            f"{lost:.2f} s lost, {kept:.0%} efficient; a share must take "
            f"{lost * TARGET / (1 - TARGET):.1f} s for {TARGET:.0%}",
            target=f"at least {TARGET:.0%}",
            met=kept >= TARGET if count == 256 else None,
        )
