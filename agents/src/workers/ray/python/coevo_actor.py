"""What runs on a worker's node."""

import contextlib
import hashlib
import importlib
import os
import shutil
import socket
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from coevo_collective import Collective, ray_store


def read_frame(stream: IO[bytes]) -> bytes:
    prefix = stream.read(8)
    length = int.from_bytes(prefix, "little")
    frame = stream.read(length)
    if len(prefix) < 8 or len(frame) < length:
        raise EOFError
    return frame


def write_frame(stream: IO[bytes], frame: bytes) -> None:
    stream.write(len(frame).to_bytes(8, "little"))
    stream.write(frame)
    stream.flush()


def sha256_hex(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass
class Program:
    """The coevo binary that workers run."""

    path: str
    handshake: str
    # These are set when the binary has to be sent to the nodes that lack it.
    sha256: str | None = None
    content: Any = None


class CoevoWorker:
    """The Ray actor, which owns one `coevo worker` process. Methods return a failure as text.

    It does one job at a time, but takes its part in a collective beside that.
    """

    def __init__(self, program: Program, cpus: int, in_collective: bool) -> None:
        if in_collective:
            # Importing takes seconds, which no deadline should include. `join` reports a failure.
            with contextlib.suppress(ImportError):
                importlib.import_module("torch").set_num_threads(1)
        self.program = program
        self.cpus = cpus
        self.child: subprocess.Popen[bytes] | None = None
        # The names of the objects that the process has loaded.
        self.loaded: set[str] = set()
        # By name, what a broadcast has brought and the gradients that wait to be summed.
        self.held: dict[str, bytes] = {}
        self.collective: Collective | None = None
        self.addresses: dict[str, dict[str, bytes]] = defaultdict(dict)

    def launch(self, stderr: IO[bytes]) -> subprocess.Popen[bytes]:
        import ray

        path = shutil.which(self.program.path) or self.program.path
        with tempfile.TemporaryDirectory(prefix="coevo-worker-") as folder:
            wanted = self.program.sha256
            if wanted and not (
                os.access(path, os.X_OK) and sha256_hex(Path(path).read_bytes()) == wanted
            ):
                # The process keeps running after this file is deleted, so a worker that is killed
                # leaves nothing behind.
                path = f"{folder}/coevo"
                Path(path).write_bytes(ray.get(self.program.content))
                Path(path).chmod(0o700)
            return subprocess.Popen(
                [path, "worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=os.environ | {"RAYON_NUM_THREADS": str(self.cpus)},
            )

    def exchange(self, *frames: bytes) -> bytes:
        assert self.child
        assert self.child.stdin
        assert self.child.stdout
        for frame in frames:
            write_frame(self.child.stdin, frame)
        return read_frame(self.child.stdout)

    def fail(self, cause: str) -> str:
        """Kills the process, and describes the failure with the end of its standard error."""
        if self.child:
            self.child.kill()
            cause += f" (exit status {self.child.wait()})"
            self.stderr.seek(0)
            cause += "\n" + self.stderr.read()[-2000:].decode(errors="replace")
        self.child = None
        return f"`{self.program.path} worker` on {socket.gethostname()} {cause}".strip()

    def start(self) -> str | None:
        if self.child:
            return None
        self.loaded = set()
        self.stderr = tempfile.TemporaryFile()
        try:
            self.child = self.launch(self.stderr)
            handshake = self.exchange().decode(errors="replace")
        except (OSError, EOFError, OverflowError, MemoryError) as error:
            advice = "install this coevo there, and name it with --worker-program"
            return self.fail(f"did not start as a worker; {advice}: {error!r}")
        if handshake != self.program.handshake:
            return self.fail(f"is {handshake}, but the driver is {self.program.handshake}")
        return None

    def forget(self, keep: set[str]) -> None:
        for name in set(self.held) - keep:
            self.held.pop(name, None)

    def work(
        self, name: str, job: bytes, needs: dict[str, Any], keep: set[str], hold: set[str]
    ) -> tuple[bytes, int] | str | None:
        """Returns the response, and the length of the gradient, which stays here under `name`.

        The process unloads what is not in `keep`, and this actor forgets what is not in `hold`.
        `None` means that an object in `needs` is not here, and came without its reference.
        """
        import ray

        if failure := self.start():
            return failure
        missing = [each for each in needs if each not in self.loaded]
        if any(each not in self.held and needs[each] is None for each in missing):
            return None
        loads = [self.held.pop(each, None) or ray.get(needs[each]) for each in missing]
        self.loaded = (self.loaded & keep) | needs.keys()
        self.forget(hold)
        try:
            response = self.exchange(*loads, job)
            self.held[name] = gradient = self.exchange()
        except (OSError, EOFError):
            return self.fail("ended")
        return response, len(gradient)

    def gradient(self, name: str) -> bytes | None:
        return self.held.get(name)

    def publish(self, group: str, key: str, address: bytes) -> None:
        self.addresses[group][key] = address

    def published(self, group: str) -> dict[str, bytes]:
        return dict(self.addresses[group])

    def collectively(self, method: str, *arguments: object) -> tuple[str | None, Any]:
        """Returns a failure or a result. This failure is not the worker's own."""
        try:
            return None, getattr(self, method)(*arguments)
        except Exception as error:  # torch and Ray raise many classes when a peer is gone.
            return f"{socket.gethostname()}: {error!r}", None

    def join(self, host: Any, group: str, rank: int, size: int, seconds: float) -> None:
        self.collective = Collective(ray_store(host, group, seconds), rank, size, seconds)

    def broadcast(self, name: str, source: list[Any], length: int, keep: set[str]) -> None:
        import ray

        assert self.collective
        self.forget(keep)
        content = ray.get(source[0]) if source else None
        self.held[name] = bytes(self.collective.broadcast(content, length))

    def reduce_scatter(self, names: list[str], holders: list[int], length: int) -> bytes:
        assert self.collective
        return self.collective.reduce_scatter([self.held[name] for name in names], holders, length)
