"""Joins a coevo driver to its workers through Ray, and reads nothing of what passes between them.

A message on standard input or output is two frames, a JSON header and a payload. In:
    {"put": NAME}, {"drop": NAME}  an order that workers may need, for the object store
    {"job": ID, "worker": N, "needs": [NAME], "keep": [NAME]}  an order that has an answer, and
                                   that makes its worker forget all that is not in `keep`
Out: {"ready": [SIZE]} or {"refused": CAUSE} first; then {"done": [ID, WORKER]}, {"lost": TEXT} and
{"failed": CAUSE}. The end of the input ends the workers.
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
import traceback
from collections.abc import Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

CONNECT_SECONDS = 30
# A share that takes this many workers with it is taken to be the cause.
MOST_TRIES = 4


class Refusal(Exception):
    """What the user can mend."""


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


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass
class Program:
    path: str
    greeting: str
    # Without these, every node has the program.
    sha256: str | None = None
    content: Any = None


class CoevoWorker:
    """The Ray actor, which owns one `coevo worker`. A failure is returned as text."""

    def __init__(self, program: Program, cpus: int) -> None:
        self.program, self.cpus = program, cpus
        self.child: subprocess.Popen[bytes] | None = None
        self.held: set[str] = set()

    def launch(self, errors: IO[bytes]) -> subprocess.Popen[bytes]:
        import ray

        path = shutil.which(self.program.path) or self.program.path
        with tempfile.TemporaryDirectory(prefix="coevo-worker-") as folder:
            wanted = self.program.sha256
            if wanted and not (
                os.access(path, os.X_OK) and digest(Path(path).read_bytes()) == wanted
            ):
                # It runs on after its file has gone, so a killed worker leaves nothing behind.
                path = f"{folder}/coevo"
                Path(path).write_bytes(ray.get(self.program.content))
                Path(path).chmod(0o700)
            return subprocess.Popen(
                [path, "worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=os.environ | {"RAYON_NUM_THREADS": str(self.cpus)},
            )

    def exchange(self, *frames: bytes) -> bytes:
        assert self.child
        assert self.child.stdin
        assert self.child.stdout
        for frame in frames:
            write_frame(self.child.stdin, frame)
        return read_frame(self.child.stdout)

    def failure(self, cause: str) -> str:
        if self.child:
            self.child.kill()
            cause += f" (exit status {self.child.wait()})"
            self.errors.seek(0)
            cause += "\n" + self.errors.read()[-2000:].decode(errors="replace")
        self.child = None
        return f"`{self.program.path} worker` on {socket.gethostname()} {cause}".strip()

    def start(self) -> str | None:
        if self.child:
            return None
        self.held, self.errors = set(), tempfile.TemporaryFile()
        try:
            self.child = self.launch(self.errors)
            greeting = self.exchange().decode(errors="replace")
        except (OSError, EOFError, OverflowError, MemoryError) as error:
            advice = "install this coevo there, and name it with --worker-program"
            return self.failure(f"did not start as a worker; {advice}: {error!r}")
        if greeting != self.program.greeting:
            return self.failure(f"is {greeting}, but the driver is {self.program.greeting}")
        return None

    def work(self, job: bytes, needs: dict[str, Any], keep: set[str]) -> bytes | str:
        import ray

        if failure := self.start():
            return failure
        orders = ray.get([order for name, order in needs.items() if name not in self.held])
        self.held = (self.held & keep) | needs.keys()
        try:
            return self.exchange(*orders, job)
        except (OSError, EOFError):
            return self.failure("ended")


def connect(address: str, cpus: int) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        # Despite its name, this is what keeps every server on loopback, on Linux too.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray
    except ImportError as error:
        raise Refusal(
            f"--ray needs the `ray` package, which {sys.executable} cannot import ({error}): "
            "run `pip install ray`, or name another Python in COEVO_PYTHON"
        ) from None
    options: dict[str, Any] = {}
    if address == "local":
        from ray._private.node import Node

        # Even with no dashboard and no usage reports, its process asks clouds' metadata servers.
        Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
        options = {"num_cpus": cpus, "include_dashboard": False}
    try:
        if address not in ("local", "auto"):
            # Ray itself would go on trying for minutes.
            host, _, port = address.removeprefix("ray://").rpartition(":")
            if not (host and port.isdigit()):
                raise Refusal(f"--ray takes local, auto or HOST:PORT, not `{address}`")
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS / 3).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except Refusal:
        raise
    except Exception as error:  # Ray names a wrong version or a missing token in many classes.
        raise Refusal(f"cannot join the Ray cluster at {address}: {error}") from None


def size_groups(placement: dict[str, Any], cuda: bool) -> list[dict[str, Any]]:
    """For each group, whether a worker has a GPU, and its CPUs."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    groups, given = placement["groups"], placement["cpus"]
    willing = sum(group["workers"] for group in groups if group["gpu"] is not False)
    spare = cuda and sum(node.get("GPU", 0) for node in nodes) >= willing
    gpus = [spare if group["gpu"] is None else group["gpu"] for group in groups]
    # A worker with a GPU needs one core. The others get as many of the rest as lets them all fit.
    others = sum(group["workers"] for group, gpu in zip(groups, gpus, strict=True) if not gpu)
    room = [max(0, node.get("CPU", 0) - any(gpus) * node.get("GPU", 0)) for node in nodes]
    cpus = 1
    while others and sum(free // (cpus + 1) for free in room) >= others:
        cpus += 1
    return [{"gpu": gpu, "cpus": given or (1 if gpu else cpus)} for gpu in gpus]


class Bridge:
    def __init__(self, output: IO[bytes], patience: int) -> None:
        self.output, self.patience = output, patience
        self.objects: dict[str, Any] = {}
        self.actors: list[Any] = []
        # For each worker, its group's numbers.
        self.groups: list[range] = []
        self.down: set[int] = set()
        self.last_failure = ""
        self.revived = asyncio.Condition()
        self.tasks: set[asyncio.Task[None]] = set()

    def tell(self, kind: str, value: object, payload: bytes = b"") -> None:
        write_frame(self.output, json.dumps({kind: value}).encode())
        write_frame(self.output, payload)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        async def reported() -> None:
            try:
                await work
            except Refusal as error:
                self.tell("failed" if self.objects else "refused", str(error))
            except Exception:
                cause = f"Ray failed:\n{traceback.format_exc()}"
                self.tell("failed" if self.objects else "refused", cause)

        # The loop holds its tasks only weakly.
        task = asyncio.create_task(reported())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def start(self, settings: dict[str, Any]) -> None:
        import ray

        placement = settings["placement"]
        sizes = size_groups(placement, settings["cuda"])
        program = Program(placement["program"], settings["greeting"])
        if not program.path:
            content = Path(settings["binary"]).read_bytes()
            program = Program(
                settings["binary"], program.greeting, digest(content), ray.put(content)
            )
        actor: Any = ray.remote(CoevoWorker)
        for group, size in zip(placement["groups"], sizes, strict=True):
            cpus, gpu = size["cpus"], size["gpu"]
            numbers = range(len(self.actors), len(self.actors) + group["workers"])
            sized = actor.options(
                num_cpus=cpus, num_gpus=int(gpu), max_restarts=-1, scheduling_strategy="SPREAD"
            )
            self.groups += [numbers] * len(numbers)
            self.actors += [sized.remote(program, cpus) for _ in numbers]
        starting = asyncio.gather(*(actor.start.remote() for actor in self.actors))
        try:
            failures = await asyncio.wait_for(starting, self.patience)
        except asyncio.TimeoutError:  # noqa: UP041 (another class before Python 3.11)
            has = ray.cluster_resources()
            needs = " or ".join(f"{s['cpus']} CPUs{' and a GPU' * s['gpu']}" for s in sizes)
            raise Refusal(
                f"Ray did not start {len(self.actors)} workers in {self.patience} s; "
                f"each needs {needs}, and the cluster has {has.get('CPU', 0):g} CPUs and "
                f"{has.get('GPU', 0):g} GPUs, some of which may be in use"
            ) from None
        if failure := next(filter(None, failures), None):
            raise Refusal(failure)
        self.tell("ready", sizes)

    async def revive(self, number: int) -> None:
        """Ray restarts the actor when a node has room for it, and this call waits until then."""
        start = self.actors[number].start.options(max_task_retries=-1)
        while failure := await start.remote():
            self.last_failure = f": {failure}"
            await asyncio.sleep(5)
        async with self.revived:
            self.down.discard(number)
            self.revived.notify_all()

    async def stand_in(self, number: int) -> int:
        """The worker itself if it is up. The lost are dealt out to the rest of their group."""
        group = self.groups[number]
        async with self.revived:
            some = self.revived.wait_for(lambda: not self.down.issuperset(group))
            try:
                await asyncio.wait_for(some, self.patience)
            except asyncio.TimeoutError:  # noqa: UP041
                cause = f"every worker is lost, and Ray restarted none in {self.patience} s"
                raise Refusal(cause + self.last_failure) from None
        if number not in self.down:
            return number
        up = sorted(set(group) - self.down)
        return up[sorted(self.down.intersection(group)).index(number) % len(up)]

    async def run(self, header: dict[str, Any], job: bytes, needs: dict[str, Any]) -> None:
        from ray.exceptions import RayError

        tries = 0
        while tries < MOST_TRIES:
            number = await self.stand_in(header["worker"])
            actor = self.actors[number]
            try:
                # A stand-in may have died with the same node, which is no fault of the share.
                answer = await actor.start.remote() if tries else None
                if not answer:
                    tries += 1
                    answer = await actor.work.remote(job, needs, set(header["keep"]))
            except RayError as error:
                answer = str(getattr(error, "cause", None) or error).strip().partition("\n")[0]
            if isinstance(answer, bytes):
                return self.tell("done", [header["job"], number], answer)
            self.tell(
                "lost", f"Ray worker {number} was lost, and its share is done again: {answer}"
            )
            if number not in self.down:
                self.down.add(number)
                self.spawn(self.revive(number))
        raise Refusal(
            f"{MOST_TRIES} workers were lost on one share, perhaps for lack of memory: {answer}"
        )

    def obey(self, header: dict[str, Any], payload: bytes) -> None:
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
            self.obey(*await asyncio.to_thread(read))


def main() -> None:
    settings = json.loads(sys.argv[1])
    # Whatever Ray prints must stay out of the messages.
    bridge = Bridge(os.fdopen(os.dup(1), "wb"), settings["patience"])
    os.dup2(2, 1)
    address, cpus = (settings["placement"][key] for key in ("address", "cpus"))
    count = sum(group["workers"] for group in settings["placement"]["groups"])

    def give_up() -> None:
        bridge.tell("refused", f"no Ray cluster answered at {address} in {CONNECT_SECONDS} s")
        os._exit(1)

    timer = threading.Timer(CONNECT_SECONDS, give_up)
    timer.daemon = True
    if address != "local":
        timer.start()
    try:
        connect(address, max(count * (cpus or 1), settings["cores"]))
        timer.cancel()
        # Ray's own handler would leave us waiting for input, and the driver for answers.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        asyncio.run(bridge.serve(settings))
    except Refusal as error:
        bridge.tell("refused", str(error))
    except EOFError:
        pass


if __name__ == "__main__":
    main()
