"""The measurements of workers on Ray, and of sampling that runs ahead."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import binary
import model_folder
import ray_cluster
from binary import Record, Run
from efficiency import efficiency
from measurements import HERE, Bench, per_step, secret_keepers_results
from table import Row, faster, seconds

OnRay = Callable[[str, str, int, Record], Run]


@contextlib.contextmanager
def on_ray(bench: Bench) -> Iterator[OnRay]:
    """Gives a function that runs a scenario, into a named folder, on so many one-core workers."""
    model_folder.download()
    with ray_cluster.head() as cluster:
        for node in range(2):
            cluster.add_worker_node(f"127.0.0.{3 + node}")

        def run(scenario: str, name: str, count: int, overrides: Record) -> Run:
            options = ["--ray", ray_cluster.ADDRESS, "--workers", count, "--worker-cpus", 1]
            return binary.run(
                scenario,
                bench.scratch / name,
                "cpu",
                overrides,
                lambda command: cluster.command(*command, *options),
            )

        yield run


def workers(bench: Bench) -> Iterator[Row]:
    with on_ray(bench) as run:
        scenario, tasks = str(HERE / "speed.toml"), {"train.tasks_per_step": 16}
        one, two = (run(scenario, f"workers-{count}", count, tasks) for count in (1, 2))
    work = "`speed.toml` with 16 tasks, a step on two one-core workers"
    yield faster(work, per_step(two), "one", per_step(one), 1.6)


def ray_secret_keeper(bench: Bench) -> Iterator[Row]:
    with on_ray(bench) as run:
        ours = run("secret-keeper", "ray-secret-keeper", 2, {})
    yield Row("`secret-keeper` on two workers, whole run", f"{ours.usage.seconds:.0f} s")
    yield from secret_keepers_results(ours)


def staleness(bench: Bench) -> Iterator[Row]:
    def run(name: str, wait: float, most: int, steps: int) -> Run:
        tool = [sys.executable, str(HERE / "slow_tool.py"), str(wait)]
        overrides: Record = {
            "functions.slow": {"command": tool, "processes": 32, "timeout": 600},
            "turns.solver.reward": "slow(solver)",
            "train.max_staleness": most,
            "train.steps": steps,
        }
        return bench.coevo(name, "speed.toml", overrides)

    computing = per_step(run("no-wait", 0, 0, 3))
    # Whole runs by the clock, since work that runs ahead falls outside any one step's time.
    waiting, ahead = (run(f"wait-{most}", computing, most, 8).usage.seconds for most in (0, 1))
    work = f"8 steps of `speed.toml` with a tool as slow as a step ({seconds(computing)})"
    yield faster(f"{work}, at staleness 1", ahead, "staleness 0", waiting, 1.4)


MEASUREMENTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "workers": workers,
    "efficiency": efficiency,
    "ray-secret-keeper": ray_secret_keeper,
    "staleness": staleness,
}
