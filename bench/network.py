"""A network namespace with only loopback, so that what runs in it can reach no other address."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# Brings loopback up with SIOCSIFFLAGS, and keeps the namespace until its input ends.
HOLDER = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
print(flush=True)
sys.stdin.read()
"""


class Network:
    def __init__(self, holder: int) -> None:
        self.holder = holder
        self.enter = ["nsenter", f"--target={holder}", "--user", "--net", "--preserve-credentials"]
        """Put before a command."""

    def processes(self) -> dict[int, list[str]]:
        """The arguments of each living process in it."""
        own, found = Path(f"/proc/{self.holder}/ns/net").readlink(), {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (folder / "ns/net").readlink() == own and int(folder.name) != self.holder:
                    found[int(folder.name)] = (folder / "cmdline").read_text().split("\0")[:-1]
        return found

    def listeners(self) -> set[str]:
        """The local address of each listening TCP socket, in the kernel's hexadecimal."""
        tables = Path(f"/proc/{self.holder}/net").glob("tcp*")
        rows = (line.split() for table in tables for line in table.read_text().splitlines()[1:])
        return {row[1].partition(":")[0] for row in rows if row[3] == "0A"}

    def attempts_to_leave(self) -> int:
        """How often anything has asked for a route to an IPv4 address outside."""
        lines = Path(f"/proc/{self.holder}/net/snmp").read_text().splitlines()
        names, values = (line.split() for line in lines if line.startswith("Ip:"))
        return int(values[names.index("OutNoRoutes")])


def kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def private_network() -> Iterator[Network]:
    """Whatever is left in it at the end is killed."""
    command = ["unshare", "--map-root-user", "--net", sys.executable, "-c", HOLDER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not (holder.stdout and holder.stdout.readline()):
            raise RuntimeError("cannot make a network namespace; user namespaces must be allowed")
        network = Network(holder.pid)
        try:
            yield network
        finally:
            while left := network.processes():
                for pid in left:
                    kill(pid)
