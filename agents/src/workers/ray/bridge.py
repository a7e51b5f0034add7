"""Connects a coevo driver to its workers through Ray, without reading what passes between them.

A message on standard input or output is two frames: a JSON header and a payload. A frame is its
length in 8 little-endian bytes, and then its content.

The driver sends:
    {"put": NAME}   Put the payload, a request that loads a model or a version, in the object store.
    {"drop": NAME}  Take that object out again.
    {"job": ID, "worker": N, "needs": [NAME], "keep": [NAME]}
                    Have the worker load the objects in `needs` and answer the payload. The worker
                    forgets every object that is not in `keep`.
The bridge first sends {"ready": [RESOURCES]} or {"refused": CAUSE}. After that it sends
{"done": [ID, WORKER]}, {"lost": TEXT} and {"failed": CAUSE}. When the input ends, the workers stop.
"""

import asyncio
import hashlib
import json
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

CONNECT_SECONDS = 30
# When this many workers are lost on one job, the job itself is assumed to be the cause.
MAX_TRIES = 4
# A worker has hung once a job has taken this many times as long as the slowest so far, and
# at least `deadline` seconds.
DEADLINE_FACTOR = 4


class UserError(Exception):
    """A problem that the user can put right. It is reported without a traceback."""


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
    """The Ray actor, which owns one `coevo worker` process. Methods return a failure as text."""

    def __init__(self, program: Program, cpus: int) -> None:
        self.program = program
        self.cpus = cpus
        self.child: subprocess.Popen[bytes] | None = None
        # The names of the objects that the process has loaded.
        self.loaded: set[str] = set()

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

    def work(self, job: bytes, needs: dict[str, Any], keep: set[str]) -> bytes | str:
        import ray

        if failure := self.start():
            return failure
        loads = ray.get([load for name, load in needs.items() if name not in self.loaded])
        self.loaded = (self.loaded & keep) | needs.keys()
        try:
            return self.exchange(*loads, job)
        except (OSError, EOFError):
            return self.fail("ended")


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
    gpus_wanted = sum(group["workers"] for group in groups if group["gpu"] is not False)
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


class Bridge:
    def __init__(self, output: IO[bytes], worker_timeout: int, deadline: int) -> None:
        self.output = output
        self.worker_timeout = worker_timeout
        self.deadline = deadline
        self.objects: dict[str, Any] = {}
        self.actors: list[Any] = []
        # For each worker, the numbers of all the workers in its group.
        self.groups: list[range] = []
        # The workers that are lost and not yet restarted.
        self.down: set[int] = set()
        self.last_failure = ""
        # A worker does one job at a time, so a deadline starts only when the job has its turn.
        self.turns: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.slowest_job = 0.0
        self.restarted = asyncio.Condition()
        self.tasks: set[asyncio.Task[None]] = set()

    def send(self, kind: str, value: object, payload: bytes = b"") -> None:
        write_frame(self.output, json.dumps({kind: value}).encode())
        write_frame(self.output, payload)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        async def report_errors() -> None:
            try:
                await work
            except UserError as error:
                self.send("failed" if self.objects else "refused", str(error))
            except Exception:
                cause = f"Ray failed:\n{traceback.format_exc()}"
                self.send("failed" if self.objects else "refused", cause)

        # The event loop holds only weak references to its tasks.
        task = asyncio.create_task(report_errors())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def start(self, settings: dict[str, Any]) -> None:
        import ray

        placement = settings["placement"]
        sizes = assign_resources(placement, settings["cuda"])
        program = Program(placement["program"], settings["handshake"])
        if not program.path:
            content = Path(settings["binary"]).read_bytes()
            program = Program(
                settings["binary"], program.handshake, sha256_hex(content), ray.put(content)
            )
        actor: Any = ray.remote(CoevoWorker)
        for group, size in zip(placement["groups"], sizes, strict=True):
            cpus = size["cpus"]
            gpu = size["gpu"]
            numbers = range(len(self.actors), len(self.actors) + group["workers"])
            sized = actor.options(
                num_cpus=cpus, num_gpus=int(gpu), max_restarts=-1, scheduling_strategy="SPREAD"
            )
            self.groups += [numbers] * len(numbers)
            self.actors += [sized.remote(program, cpus) for _ in numbers]
        starting = asyncio.gather(*(actor.start.remote() for actor in self.actors))
        try:
            failures = await asyncio.wait_for(starting, self.worker_timeout)
        except asyncio.TimeoutError:  # noqa: UP041 (another class before Python 3.11)
            total = ray.cluster_resources()
            needs = " or ".join(f"{s['cpus']} CPUs{' and a GPU' * s['gpu']}" for s in sizes)
            raise UserError(
                f"Ray did not start {len(self.actors)} workers in {self.worker_timeout} s; "
                f"each needs {needs}, and the cluster has {total.get('CPU', 0):g} CPUs and "
                f"{total.get('GPU', 0):g} GPUs, some of which may be in use"
            ) from None
        if failure := next(filter(None, failures), None):
            raise UserError(failure)
        self.send("ready", sizes)

    async def restart(self, number: int) -> None:
        """Ray restarts the actor when a node has room for it, and this call waits until then."""
        start = self.actors[number].start.options(max_task_retries=-1)
        while failure := await start.remote():
            self.last_failure = f": {failure}"
            await asyncio.sleep(5)
        async with self.restarted:
            self.down.discard(number)
            self.restarted.notify_all()

    async def pick_worker(self, number: int) -> int:
        """Returns `number` if it is up. Lost workers' jobs are spread over the rest of a group."""
        group = self.groups[number]
        async with self.restarted:
            any_up = self.restarted.wait_for(lambda: not self.down.issuperset(group))
            try:
                await asyncio.wait_for(any_up, self.worker_timeout)
            except asyncio.TimeoutError:  # noqa: UP041
                cause = f"every worker is lost, and Ray restarted none in {self.worker_timeout} s"
                raise UserError(cause + self.last_failure) from None
        if number not in self.down:
            return number
        up = sorted(set(group) - self.down)
        return up[sorted(self.down.intersection(group)).index(number) % len(up)]

    async def call(self, number: int, method: Any, *arguments: object, tries: int) -> Any:
        """A failure is returned as text. A worker that misses its deadline is killed."""
        import ray
        from ray.exceptions import RayError

        # Each try has longer, in case the job is only slow.
        least = self.deadline * DEADLINE_FACTOR**tries
        answer = asyncio.ensure_future(method.remote(*arguments))
        began = time.monotonic()
        # Other workers' jobs can raise the deadline meanwhile.
        while (
            left := began + max(least, DEADLINE_FACTOR * self.slowest_job) - time.monotonic()
        ) > 0:
            if (await asyncio.wait([answer], timeout=left))[0]:
                try:
                    result = answer.result()
                except RayError as error:
                    return str(getattr(error, "cause", None) or error).strip().partition("\n")[0]
                self.slowest_job = max(self.slowest_job, time.monotonic() - began)
                return result
        answer.cancel()
        ray.kill(self.actors[number], no_restart=False)
        return f"it gave no answer in {time.monotonic() - began:.0f} s"

    async def run(self, header: dict[str, Any], job: bytes, needs: dict[str, Any]) -> None:
        tries = 0
        while tries < MAX_TRIES:
            number = await self.pick_worker(header["worker"])
            actor = self.actors[number]
            async with self.turns[number]:
                if number in self.down:
                    continue
                # The replacement may have died with the same node. That does not count as a try.
                answer = await self.call(number, actor.start, tries=0) if tries else None
                if not answer:
                    keep = set(header["keep"])
                    answer = await self.call(number, actor.work, job, needs, keep, tries=tries)
                    tries += 1
                if isinstance(answer, bytes):
                    return self.send("done", [header["job"], number], answer)
                self.down.add(number)
            self.send(
                "lost", f"Ray worker {number} was lost, and its share is done again: {answer}"
            )
            self.spawn(self.restart(number))
        raise UserError(
            f"{MAX_TRIES} workers were lost on one share, which may lack memory or time: {answer}"
        )

    def handle(self, header: dict[str, Any], payload: bytes) -> None:
        import ray

        if "put" in header:
            self.objects[header["put"]] = ray.put(payload)
        elif "drop" in header:
            del self.objects[header["drop"]]
        else:
            needs = {name: self.objects[name] for name in header["needs"]}
            self.spawn(self.run(header, payload, needs))

    async def serve(self, settings: dict[str, Any]) -> None:
        def read() -> tuple[Any, bytes]:
            return json.loads(read_frame(sys.stdin.buffer)), read_frame(sys.stdin.buffer)

        self.spawn(self.start(settings))
        while True:
            self.handle(*await asyncio.to_thread(read))


def main() -> None:
    settings = json.loads(sys.argv[1])
    # Standard output is redirected to standard error, so that nothing Ray prints gets into the
    # messages.
    bridge = Bridge(os.fdopen(os.dup(1), "wb"), settings["worker_timeout"], settings["deadline"])
    os.dup2(2, 1)
    placement = settings["placement"]
    address = placement["address"]
    workers = sum(group["workers"] for group in placement["groups"])

    def give_up() -> None:
        bridge.send("refused", f"no Ray cluster answered at {address} in {CONNECT_SECONDS} s")
        os._exit(1)

    timer = threading.Timer(CONNECT_SECONDS, give_up)
    timer.daemon = True
    if address != "local":
        timer.start()
    try:
        connect(address, max(workers * (placement["cpus"] or 1), settings["cores"]))
        timer.cancel()
        # With Ray's own handler, the bridge would go on waiting for input after SIGTERM, and the
        # driver would go on waiting for answers.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        asyncio.run(bridge.serve(settings))
    except UserError as error:
        bridge.send("refused", str(error))
    except EOFError:
        pass


if __name__ == "__main__":
    main()
