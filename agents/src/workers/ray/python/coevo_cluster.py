"""Joining a Ray cluster, and dividing its processors among the workers."""

import logging
import os
import socket
import sys
from typing import Any

CONNECT_SECONDS = 30


class UserError(Exception):
    """A problem that the user can put right. It is reported without a traceback."""


def connect(address: str, cpus: int) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        # Despite its name, this is what keeps every server on loopback, on Linux too.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray
    except ImportError as error:
        raise UserError(
            f"--ray needs the `ray` package, which {sys.executable} cannot import ({error}): "
            "run `pip install ray`, or name another Python in COEVO_PYTHON"
        ) from None
    options: dict[str, Any] = {}
    if address == "local":
        from ray._private.node import Node

        # Even with the dashboard and usage reports turned off, the API server's process contacts
        # the cloud providers' metadata servers. So it is not started.
        Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
        options = {"num_cpus": cpus, "include_dashboard": False}
    try:
        if address not in ("local", "auto"):
            # Ray would retry a bad address for minutes, so it is checked here first.
            host, _, port = address.removeprefix("ray://").rpartition(":")
            if not (host and port.isdigit()):
                raise UserError(f"--ray takes local, auto or HOST:PORT, not `{address}`")
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS / 3).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except UserError:
        raise
    except Exception as error:  # Ray raises many classes for a wrong version or a missing token.
        raise UserError(f"cannot join the Ray cluster at {address}: {error}") from None


def assign_resources(placement: dict[str, Any], cuda: bool) -> list[dict[str, Any]]:
    """Decides, for each group, whether its workers have a GPU and how many CPUs each has."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    groups = placement["groups"]
    gpus_wanted = sum(
        group["workers"] * group["devices"] for group in groups if group["gpu"] is not False
    )
    enough_gpus = cuda and sum(node.get("GPU", 0) for node in nodes) >= gpus_wanted
    gpus = [enough_gpus if group["gpu"] is None else group["gpu"] for group in groups]
    # A worker with a GPU needs one core. The others each get as many of the remaining cores as
    # still lets them all fit.
    cpu_workers = sum(group["workers"] for group, gpu in zip(groups, gpus, strict=True) if not gpu)
    free_cpus = [max(0, node.get("CPU", 0) - any(gpus) * node.get("GPU", 0)) for node in nodes]
    cpus = 1
    while cpu_workers and sum(free // (cpus + 1) for free in free_cpus) >= cpu_workers:
        cpus += 1
    return [{"gpu": gpu, "cpus": placement["cpus"] or (1 if gpu else cpus)} for gpu in gpus]
