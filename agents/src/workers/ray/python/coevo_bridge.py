"""Connects a coevo driver to its workers through Ray, without reading what passes between them.

A message on standard input or output is two frames: a JSON header and a payload. A frame is its
length in 8 little-endian bytes, and then its content.

The driver sends:
    {"put": NAME}   Put the payload, a request that loads a model or a version, in the object store.
    {"drop": NAME}  Take that object out again.
    {"job": ID, "worker": N, "needs": [NAME], "keep": [NAME]}
                    Have the worker load the objects in `needs` and answer the payload. The worker
                    forgets every object that is not in `keep`. A gradient stays with the worker.
    {"sum": ID, "jobs": [ID]}
                    Send the gradients of these jobs, as {"term": ID} with a payload of f32: either
                    their sum, or each in turn. Then send {"summed": ID}.
The bridge first sends {"ready": [RESOURCES]} or {"refused": CAUSE}. After that it also sends
{"done": [ID, WORKER]}, {"lost": TEXT}, {"warning": TEXT} and {"failed": CAUSE}. When the input
ends, the workers stop.
"""

import asyncio
import json
import os
import signal
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import coevo_actor
import coevo_collective
from coevo_actor import CoevoWorker, Program, read_frame, sha256_hex, write_frame
from coevo_cluster import CONNECT_SECONDS, UserError, assign_resources, connect
from coevo_group import MIN_COLLECTIVE_WORKERS, Group, Supervisor

# When this many workers are lost on one job, the job itself is assumed to be the cause.
MAX_TRIES = 4
# An actor's threads. A call to a collective that has lost a member holds one until it times out.
ACTOR_THREADS = 16


@dataclass
class Stored:
    """An object in Ray's store."""

    reference: Any
    length: int
    broadcasts: dict[Group, asyncio.Task[object]] = field(default_factory=dict)


@dataclass
class Job:
    name: str
    group: Group
    # The worker that was asked, and then the one that answered.
    worker: int
    request: bytes
    needs: dict[str, Stored]
    keep: set[str]
    gradient_length: int = 0
    tries: int = 0


class Bridge:
    def __init__(self, output: IO[bytes], settings: dict[str, Any]) -> None:
        self.output = output
        self.supervisor = Supervisor(
            settings["worker_timeout"], settings["deadline"], self.send, self.spawn
        )
        self.objects: dict[str, Stored] = {}
        # The newest job's `keep`, which has what was put after an older job was sent.
        self.in_use: set[str] = set()
        # The group of each worker.
        self.groups: list[Group] = []
        # The jobs whose gradients wait to be summed, and the names of those by worker.
        self.unsummed: dict[int, Job] = {}
        self.gradients: dict[int, set[str]] = defaultdict(set)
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
        # The nodes have no copy of these modules.
        for module in (coevo_actor, coevo_collective):
            ray.cloudpickle.register_pickle_by_value(module)  # type: ignore[no-untyped-call]
        actor: Any = ray.remote(CoevoWorker)
        needs, starts = [], []
        for wanted, size in zip(placement["groups"], sizes, strict=True):
            cpus, gpus, count = size["cpus"], size["gpu"] * wanted["devices"], wanted["workers"]
            sized = actor.options(
                num_cpus=cpus,
                num_gpus=gpus,
                max_restarts=-1,
                max_concurrency=ACTOR_THREADS,
                scheduling_strategy="SPREAD",
                # The driver would report each call's progress to Ray's head.
                enable_task_events=False,
            )
            numbers = range(len(self.groups), len(self.groups) + count)
            in_collective = count >= MIN_COLLECTIVE_WORKERS
            actors = {number: sized.remote(program, cpus, in_collective) for number in numbers}
            self.groups += [Group(actors, self.supervisor)] * count
            starts += [each.start.options(max_task_retries=-1).remote() for each in actors.values()]
            needs.append(f"{cpus} CPUs" + f" and {gpus} GPUs" * bool(gpus))
        seconds = self.supervisor.worker_timeout
        try:
            failures = await asyncio.wait_for(asyncio.gather(*starts), seconds)
        except TimeoutError:
            total = ray.cluster_resources()
            raise UserError(
                f"Ray did not start {len(starts)} workers in {seconds} s; each needs "
                f"{' or '.join(needs)}, and the cluster has {total.get('CPU', 0):g} CPUs and "
                f"{total.get('GPU', 0):g} GPUs, some of which may be in use"
            ) from None
        if failure := next(filter(None, failures), None):
            raise UserError(failure)
        self.send("ready", sizes)

    def keep(self, job: Job, number: int) -> set[str]:
        """What the worker must not forget."""
        return self.in_use | job.keep | self.gradients[number]

    def broadcast(self, name: str, stored: Stored, job: Job) -> asyncio.Task[object]:
        """Spares the driver's node from sending a copy to each worker. It is done only once."""

        def arguments(members: list[int]) -> list[tuple[object, ...]]:
            return [
                (name, [stored.reference] * (rank == 0), stored.length, self.keep(job, number))
                for rank, number in enumerate(members)
            ]

        if job.group not in stored.broadcasts:
            broadcast = job.group.collectively("broadcast", arguments)
            stored.broadcasts[job.group] = asyncio.create_task(broadcast)
        return stored.broadcasts[job.group]

    async def run(self, job: Job) -> bytes:
        for name, stored in job.needs.items():
            await self.broadcast(name, stored, job)
        group, asked = job.group, job.worker
        references = {name: stored.reference for name, stored in job.needs.items()}
        answer = "its gradient was lost each time"
        while job.tries < MAX_TRIES:
            number = await group.pick_worker(asked)
            async with group.turns[number]:
                # The replacement may have died with the same node. That does not count as a try.
                if number in group.down or (job.tries and await group.call(number, "start")):
                    continue
                # The name is kept from now on, because a broadcast can come before the answer.
                self.gradients[number].add(job.name)
                # Ray tracks each borrower of a reference with more messages to the driver. So the
                # references are sent only to a worker that no broadcast has supplied.
                for needs in (dict.fromkeys(references), references):
                    arguments = job.name, job.request, needs, job.keep, self.keep(job, number)
                    answer = await group.call(number, "work", *arguments, tries=job.tries)
                    if answer is not None:
                        break
                job.tries += 1
                if not isinstance(answer, tuple) or not answer[1]:
                    self.gradients[number].discard(job.name)
                if isinstance(answer, tuple):
                    job.worker = number
                    response, job.gradient_length = answer
                    return bytes(response)
        raise UserError(
            f"{MAX_TRIES} workers were lost on one share, which may lack memory or time: {answer}"
        )

    async def answer(self, number: int, job: Job) -> None:
        response = await self.run(job)
        if job.gradient_length:
            self.unsummed[number] = job
        self.send("done", [number, job.worker], response)

    async def sum_among_workers(self, jobs: list[Job]) -> bytes | None:
        group, length = jobs[0].group, jobs[0].gradient_length

        def arguments(members: list[int]) -> list[tuple[object, ...]]:
            # A lost worker's share is asked of rank 0, which then fails.
            ranks = {number: rank for rank, number in enumerate(members)}
            holders = [ranks.get(job.worker, 0) for job in jobs]
            names: list[list[str]] = [[] for _ in members]
            for job, rank in zip(jobs, holders, strict=True):
                names[rank].append(job.name)
            return [(own, holders, length) for own in names]

        if len(jobs) < MIN_COLLECTIVE_WORKERS or any(job.worker in group.down for job in jobs):
            return None
        slices = await group.collectively("reduce_scatter", arguments)
        return None if slices is None else b"".join(slices)[:length]

    async def fetch_gradient(self, job: Job) -> bytes:
        """A gradient that was lost with its worker is computed again."""
        while True:
            if job.worker not in job.group.down:
                gradient = await job.group.call(job.worker, "gradient", job.name)
                if isinstance(gradient, bytes):
                    return gradient
            self.gradients[job.worker].discard(job.name)
            await self.run(job)

    async def sum(self, number: int, jobs: list[Job]) -> None:
        if jobs and (total := await self.sum_among_workers(jobs)):
            self.send("term", number, total)
        else:
            # Only a few are fetched at once, so that they need not all fit in the driver's memory.
            for first in range(0, len(jobs), MIN_COLLECTIVE_WORKERS):
                some = jobs[first : first + MIN_COLLECTIVE_WORKERS]
                for gradient in await asyncio.gather(*map(self.fetch_gradient, some)):
                    self.send("term", number, gradient)
        for job in jobs:
            self.gradients[job.worker].discard(job.name)
        self.send("summed", number)

    def handle(self, header: dict[str, Any], payload: bytes) -> None:
        import ray

        if "put" in header:
            self.objects[header["put"]] = Stored(ray.put(payload), len(payload))
        elif "drop" in header:
            del self.objects[header["drop"]]
        elif "sum" in header:
            jobs = [self.unsummed.pop(each) for each in header["jobs"] if each in self.unsummed]
            self.spawn(self.sum(header["sum"], jobs))
        else:
            number, worker = header["job"], header["worker"]
            needs = {name: self.objects[name] for name in header["needs"]}
            self.in_use = keep = set(header["keep"])
            job = Job(f"job {number}", self.groups[worker], worker, payload, needs, keep)
            self.spawn(self.answer(number, job))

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
    bridge = Bridge(os.fdopen(os.dup(1), "wb"), settings)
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
