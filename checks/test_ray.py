"""Runs on a real Ray cluster of a head and two worker nodes, in a network with only loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from safetensors.numpy import load_file

import binary
import ray_cluster
from binary import steps_done
from network import kill
from on_ray import SPLIT, actors, children, finish, on, results, rows, succeed, until
from ray_cluster import DASHBOARD, RAY
from setting import SCENARIOS

BARE, STOCKED = "127.0.0.3", "127.0.0.4"
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F"}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """A copy of the binary, which one node cannot see."""
    return shutil.copy(binary.BINARY, tmp_path_factory.mktemp("driver") / "coevo")


@pytest.fixture(scope="module")
def cluster(program):
    with ray_cluster.head(jobs=True) as cluster:
        cluster.add_worker_node(BARE, hidden=program.parent)
        cluster.add_worker_node(STOCKED)
        yield cluster


@pytest.fixture(scope="module")
def in_process(tmp_path_factory):
    """By the number of workers, the same run without Ray."""
    folder = tmp_path_factory.mktemp("here")
    for count in (1, 2, 3):
        devices = ",".join(["cpu"] * count)
        succeed([binary.BINARY, "run", SPLIT, "--out", folder / str(count), "--device", devices])
    return {count: results(folder / str(count)) for count in (1, 2, 3)}


def test_a_private_ray_keeps_to_loopback_and_ends_with_the_run(in_process, tmp_path):
    with ray_cluster.no_cluster() as alone:
        out, listeners = tmp_path / "run", set()
        run = alone.command(binary.BINARY, "run", SPLIT, "--out", out, *on(3, "local"))
        with subprocess.Popen(run) as driver:
            while driver.poll() is None:
                listeners |= alone.network.listeners()
                time.sleep(0.1)
        assert driver.returncode == 0
        assert results(out) == in_process[3]
        # A snapshot that plays again is not sent again: a step has two new versions, and its jobs.
        sizes = [path.stat().st_size for path in out.glob("checkpoints/*24/*.safetensors")]
        assert sum(row["total/worker_sent_bytes"] for row in rows(out)) < 24 * (sum(sizes) + 20_000)
        assert listeners
        assert listeners <= LOOPBACK
        assert alone.network.attempts_to_leave() == 0
        until(lambda: not alone.network.processes())


def test_two_workers_give_a_local_runs_turns_and_gradient(cluster, program, tmp_path):
    local = binary.run(SCENARIOS / "chat.toml", tmp_path / "local", "cpu", {"train.steps": 1})
    out = tmp_path / "ray"
    run = [program, "run", SCENARIOS / "chat.toml", "--set", "train.steps=1", "--out", out]
    succeed(cluster.command(*run, *on(2)))
    assert (out / "turns.jsonl").read_bytes() == (local.folder / "turns.jsonl").read_bytes()
    # After one step, AdamW's first moment is a tenth of the clipped gradient.
    [path] = (local.folder / "checkpoints/step-000001/optimizers").iterdir()
    ours, theirs = load_file(path), load_file(out / path.relative_to(local.folder))
    names = [name for name in ours if name.endswith(".first")]
    size = sum((ours[name] ** 2).sum() for name in names) ** 0.5
    gap = sum(((ours[name] - theirs[name]) ** 2).sum() for name in names) ** 0.5
    print(f"{path.stem}: the gradients differ by {gap / size:.1e}")
    assert 0 < gap < 1e-4 * size
    norm = f"{path.stem}/grad_norm"
    assert rows(out)[1][norm] == pytest.approx(local.metrics[0][norm], rel=1e-5)
    # Each version went once, however many workers and jobs needed it.
    adapter = (out / f"checkpoints/step-000001/{path.name}").stat().st_size
    assert adapter * 0.9 < sum(row["total/worker_sent_bytes"] for row in rows(out)) < adapter * 1.1


def test_a_job_can_pin_each_model_to_a_worker(cluster, program, in_process, tmp_path):
    run = [program, "run", SPLIT, "--set", "models.one.workers=1", "--out", tmp_path / "run"]
    succeed(
        cluster.command(RAY, "job", "submit", f"--address={DASHBOARD}", "--", *run, *on(2, "auto"))
    )
    assert results(tmp_path / "run") == in_process[1]


def test_a_lost_driver_resumes_with_other_workers_or_none(cluster, program, tmp_path):
    out = tmp_path / "run"
    for layout, step in [(on(2), 3), (on(1), 9)]:
        run = cluster.command(program, "run", SPLIT, "--out", out, "--resume", *layout)
        with subprocess.Popen(run) as driver:
            until(lambda step=step: steps_done(out) >= step or driver.poll() is not None)
            driver.kill()
        assert driver.returncode == -signal.SIGKILL
        until(lambda: not (children(cluster, BARE) or children(cluster, STOCKED)))
        until(lambda: not cluster.processes("driver"))
    succeed([program, "run", out, "--resume", "--device", "cpu"])
    assert [row["step"] for row in rows(out)] == list(range(25))
    episodes = [
        (t["step"], t["episode"], t["node"]) for t in binary.read_lines(out / "turns.jsonl")
    ]
    assert episodes == [(s, e, n) for s in range(1, 25) for e in range(6) for n in range(12)]


@pytest.mark.parametrize("hung", ["worker", "actor"])
def test_a_hung_worker_is_found_and_changes_nothing(cluster, program, in_process, tmp_path, hung):
    out = tmp_path / "run"
    run = cluster.command("COEVO_RAY_DEADLINE=5", program, "run", SPLIT, "--out", out, *on(2))
    with subprocess.Popen(run) as driver:
        until(lambda: steps_done(out) >= 2)
        [stopped] = children(cluster, STOCKED) if hung == "worker" else actors(cluster, STOCKED)
        os.kill(stopped, signal.SIGSTOP)
        assert driver.wait(300) == 0
    assert results(out) == in_process[2]
    assert "it gave no answer in" in (out / "notes.jsonl").read_text()
    until(lambda: stopped not in cluster.network.processes())


def test_what_cannot_work_is_refused_with_its_cause(cluster, program, tmp_path):
    older = tmp_path / "older"
    older.write_text("#!/bin/sh\nprintf '\\013\\0\\0\\0\\0\\0\\0\\0coevo 0.0.1'\n")
    older.chmod(0o755)
    bare_python = tmp_path / "python"
    bare_python.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    bare_python.chmod(0o755)
    for environment, options, words in [
        ([], [*on(1), "--worker-program", older], "is coevo 0.0.1, but the driver is coevo"),
        ([], [*on(1), "--worker-program", "absent"], "install this coevo there"),
        ([f"COEVO_PYTHON={bare_python}"], on(1), "pip install ray"),
        (["COEVO_PYTHON=absent"], on(1), "--ray needs Python"),
        ([], on(1, "127.0.0.1:9"), "cannot join the Ray cluster at 127.0.0.1:9"),
        ([], on(1, "somewhere"), "local, auto or HOST:PORT"),
        (["COEVO_RAY_PATIENCE=5m"], on(1), "takes whole seconds"),
        (["COEVO_RAY_PATIENCE=2"], on(3), "the cluster has 2 CPUs"),
    ]:
        run = [program, "run", SPLIT, "--out", tmp_path / "run", *options]
        result = finish(cluster.command(*environment, *run))
        assert (result.returncode, words in result.stderr) == (2, True), result.stderr
        assert not (tmp_path / "run").exists()


def test_lost_workers_and_a_lost_node_change_nothing(cluster, program, in_process, tmp_path):
    """It leaves the cluster a node short, and so comes last."""
    out = tmp_path / "run"
    with subprocess.Popen(cluster.command(program, "run", SPLIT, "--out", out, *on(2))) as driver:
        until(lambda: steps_done(out) >= 2)
        [shipped], [own] = children(cluster, BARE), children(cluster, STOCKED)
        assert "coevo-worker-" in cluster.network.processes()[shipped][0]
        assert cluster.network.processes()[own][0] == str(program)
        # A stopped worker holds its step open, so each loss is in the middle of one.
        os.kill(own, signal.SIGSTOP)
        time.sleep(5)
        os.kill(shipped, signal.SIGSTOP)
        kill(own)
        until(lambda: set(children(cluster, STOCKED)) - {own})
        assert steps_done(out) < 24
        cluster.kill_node(BARE)
        # Then the last actor, which leaves no worker until Ray has restarted it.
        done = steps_done(out)
        until(lambda: steps_done(out) > done)
        [actor] = actors(cluster, STOCKED)
        kill(actor)
        assert driver.wait(300) == 0
    assert results(out) == in_process[2]
    redone = [row["total/worker_redone"] for row in rows(out)]
    notes = [json.dumps(note) for note in binary.read_lines(out / "notes.jsonl")]
    assert sum(redone) == sum("was lost" in note for note in notes) >= 3
