"""A real Ray cluster in a private network: a head with no CPUs, and worker nodes with one each."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from network import Network, kill, private_network

RAY = str(Path(sys.executable).with_name("ray"))
HEAD = "127.0.0.2"
ADDRESS = f"{HEAD}:6379"
DASHBOARD = f"http://{HEAD}:8265"


@dataclass
class Cluster:
    network: Network
    home: Path
    token: str = field(default_factory=secrets.token_hex)

    def command(self, *arguments: object, node: str = "driver") -> list[str]:
        """The command that runs a program in the cluster's network. The models must be cached."""
        environment = {
            "HOME": self.home,
            "HF_HOME": os.environ.get("HF_HOME", Path.home() / ".cache/huggingface"),
            "HF_HUB_OFFLINE": 1,
            "RAY_AUTH_TOKEN": self.token,
            "RAY_TMPDIR": self.home,
            "RAY_USAGE_STATS_ENABLED": 0,
            "COEVO_PYTHON": sys.executable,
            # Every process of a node inherits this, and can be found by it.
            "TEST_NODE": node,
        }
        settings = (f"{name}={value}" for name, value in environment.items())
        # Ray starts dozens of Pythons, and times out if each must compile it afresh.
        env = ["env", "--unset=PYTHONDONTWRITEBYTECODE"]
        return [*self.network.enter, *env, *settings, *map(str, arguments)]

    def start_node(self, ip: str, *options: str, hidden: Path | None = None) -> None:
        """The node sees the folder `hidden` as empty."""
        hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
        start = [RAY, "start", f"--node-ip-address={ip}", f"--object-store-memory={2**30}"]
        start += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
        command = self.command(*(hide if hidden else []), *start, *options, node=ip)
        # The node's processes would hold a pipe open.
        with tempfile.TemporaryFile("w+") as log:
            if subprocess.run(command, stdout=log, stderr=log, timeout=300).returncode:
                log.seek(0)
                raise RuntimeError(f"the Ray node {ip} did not start:\n{log.read()}")

    def add_worker_node(self, ip: str, hidden: Path | None = None, cpus: int = 1) -> None:
        self.start_node(ip, f"--address={ADDRESS}", f"--num-cpus={cpus}", hidden=hidden)

    def processes(self, node: str) -> dict[int, list[str]]:
        found = {}
        for pid, arguments in self.network.processes().items():
            with contextlib.suppress(OSError):
                if f"TEST_NODE={node}\0".encode() in Path(f"/proc/{pid}/environ").read_bytes():
                    found[pid] = arguments
        return found

    def kill_node(self, ip: str) -> None:
        for pid in self.processes(ip):
            kill(pid)


@contextlib.contextmanager
def no_cluster() -> Iterator[Cluster]:
    """The network alone."""
    # Ray's sockets lie under it, and their paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as home, private_network() as network:
        yield Cluster(network, Path(home))


@contextlib.contextmanager
def head(*, jobs: bool = False) -> Iterator[Cluster]:
    with no_cluster() as cluster:
        # Without this file, a head asks clouds' metadata servers where it is.
        (cluster.home / "ray_bootstrap_config.yaml").write_text("{}")
        dashboard = [f"--include-dashboard={jobs}", f"--dashboard-host={HEAD}"]
        cluster.start_node(HEAD, "--head", "--num-cpus=0", "--disable-usage-stats", *dashboard)
        yield cluster
