"""Runs on three nodes, whose workers sum their gradients among themselves."""

import os
import random
import signal
import subprocess
import time
from collections import Counter

import pytest

import binary
import ray_cluster
from binary import steps_done
from network import kill
from on_ray import SPLIT, actors, children, on, results, rows, succeed, until

NODES = ["127.0.0.3", "127.0.0.4", "127.0.0.5"]
AHEAD = ["--set", "train.max_staleness=2", "--set", "train.replay=1"]


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster.head() as cluster:
        for node in NODES:
            cluster.add_worker_node(node)
        yield cluster


@pytest.fixture(scope="module")
def in_process(tmp_path_factory):
    """The same runs without Ray: one that waits for each update, and one that samples ahead."""
    folder = tmp_path_factory.mktemp("here")
    for name, devices, settings in [("waits", 3, []), ("ahead", 3, AHEAD), ("two", 2, [])]:
        device = ",".join(["cpu"] * devices)
        succeed(
            [binary.BINARY, "run", SPLIT, "--out", folder / name, "--device", device, *settings]
        )
    found = {name: results(folder / name) for name in ("waits", "ahead")}
    # Otherwise, equal bytes would say nothing about the order of a sum.
    assert results(folder / "two") != found["waits"]
    return found


def gradients_received(run):
    """In a step, as a multiple of the size of both policies."""
    size = sum(path.stat().st_size for path in run.glob("checkpoints/*24/*.safetensors"))
    return max(row["total/worker_received_bytes"] for row in rows(run)) / size


def test_the_driver_gets_one_gradient_with_a_local_runs_bits(cluster, in_process, tmp_path):
    out = tmp_path / "run"
    run = [binary.BINARY, "run", SPLIT, "--out", out, *on(3, device="cpu+cpu")]
    assert "sums the gradients" not in succeed(cluster.command(*run))
    assert results(out) == in_process["waits"]
    # The replies count too.
    assert 0.9 < gradients_received(out) < 1.5


def test_without_torch_the_driver_sums_to_the_same_bits(in_process, tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError('No module named torch')")
    out = tmp_path / "run"
    with ray_cluster.no_cluster() as alone:
        run = [binary.BINARY, "run", SPLIT, "--out", out, *on(3, "local")]
        message = succeed(alone.command(f"PYTHONPATH={tmp_path}", *run))
    assert message.count("pip install torch") == 1
    assert results(out) == in_process["waits"]
    assert gradients_received(out) > 2.7


def test_a_hung_member_of_the_collective_is_replaced(cluster, in_process, tmp_path):
    out = tmp_path / "run"
    run = [binary.BINARY, "run", SPLIT, "--out", out, *on(3)]
    with subprocess.Popen(cluster.command("COEVO_RAY_DEADLINE=8", *run)) as driver:
        until(lambda: steps_done(out) >= 2)
        [stopped] = actors(cluster, NODES[1])
        os.kill(stopped, signal.SIGSTOP)
        assert driver.wait(300) == 0
    assert results(out) == in_process["waits"]
    assert sum(row["total/worker_redone"] for row in rows(out)) == 1
    until(lambda: stopped not in cluster.network.processes())


def test_a_sweep_on_ray_has_the_runs_of_a_local_one(cluster, tmp_path):
    sweep = [binary.BINARY, "sweep", SPLIT, "--over", "policies.first.lr=0.01,0.03"]
    succeed([*sweep, "--out", tmp_path / "here", "--device", "cpu,cpu"])
    succeed(cluster.command(*sweep, "--out", tmp_path / "ray", *on(2)))
    here, ray = (
        [results(log.parent) for log in sorted((tmp_path / name).rglob("turns.jsonl"))]
        for name in ("here", "ray")
    )
    assert here == ray
    assert here[0] != here[1]


def victims(cluster, kind):
    if kind == "bridge":
        return [
            pid for pid, words in cluster.processes("driver").items() if "coevo_bridge" in words
        ]
    find = children if kind == "worker" else actors
    return [pid for node in NODES for pid in find(cluster, node)]


def kill_until_it_ends(cluster, command, out, rng, kills):
    """Starts or resumes a run, and kills parts of it. Returns whether it finished."""
    with subprocess.Popen(cluster.command(*command)) as driver:
        if rng.random() < 0.25:
            time.sleep(rng.uniform(0, 5))
            driver.kill()
            kills["driver, as it starts"] += driver.wait() != 0
        first = steps_done(out)
        until(lambda: steps_done(out) != first or driver.poll() is not None)
        while driver.poll() is None:
            goal = steps_done(out) + rng.randint(1, 2)
            until(lambda goal=goal: steps_done(out) >= goal or driver.poll() is not None)
            time.sleep(rng.uniform(0, 0.1))
            kind = rng.choices(["driver", "bridge", "worker", "actor"], [2, 1, 5, 3])[0]
            pids = [driver.pid] if kind == "driver" else victims(cluster, kind)
            if driver.poll() is not None or steps_done(out) >= 23 or not pids:
                continue
            kill(rng.choice(pids))
            kills[kind] += 1
            if kind in ("driver", "bridge"):
                return driver.wait(60) == 0
        # The loss of a worker never ends a run.
        assert driver.returncode in (0, -signal.SIGKILL)
    return driver.returncode == 0


def test_fifty_kills_change_no_byte(cluster, in_process, tmp_path):
    kills, rng = Counter(), random.Random(0)
    for number in range(50):
        name, settings = [("waits", []), ("ahead", AHEAD)][number % 2]
        out = tmp_path / str(number)
        command = [binary.BINARY, "run", SPLIT, "--out", out, "--resume", *settings, *on(3)]
        while not kill_until_it_ends(cluster, command, out, rng, kills):
            until(lambda: not (cluster.processes("driver") or victims(cluster, "worker")))
        assert results(out) == in_process[name]
        assert [row["step"] for row in rows(out)] == list(range(25))
        if number and kills.total() >= 50 and len(+kills) == 5:
            print(f"{number + 1} runs survived {dict(kills)}")
            return
    pytest.fail(f"too few kills: {kills}")
