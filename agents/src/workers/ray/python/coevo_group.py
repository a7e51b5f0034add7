"""Workers that can take over each other's jobs: which are up, and calling them by a deadline."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from coevo_cluster import UserError

# A worker has hung once a job has taken this many times as long as the slowest so far, and
# at least `deadline` seconds.
DEADLINE_FACTOR = 4
# With fewer workers, the driver sums the gradients as fast, and needs no PyTorch on the nodes.
MIN_COLLECTIVE_WORKERS = 3
# After so many failures in a row, with no worker lost, the workers cannot reach each other.
MAX_COLLECTIVE_FAILURES = 3


@dataclass
class Supervisor:
    """What all the groups share."""

    worker_timeout: int
    deadline: int
    send: Callable[[str, object], None]
    spawn: Callable[[Coroutine[Any, Any, None]], None]
    slowest_job: float = 0.0


class Group:
    def __init__(self, actors: dict[int, Any], supervisor: Supervisor) -> None:
        self.actors = actors
        self.supervisor = supervisor
        # The workers that are lost and not yet restarted.
        self.down: set[int] = set()
        self.losses = 0
        self.last_failure = ""
        self.restarted = asyncio.Condition()
        # A worker does one job at a time, so a deadline starts only when the job has its turn.
        self.turns = {number: asyncio.Lock() for number in actors}
        self.has_collective = len(actors) >= MIN_COLLECTIVE_WORKERS
        self.collective_turn = asyncio.Lock()
        # The workers in the collective, by rank, and how many collectives there have been.
        self.members: list[int] = []
        self.joins = 0
        self.collective_failures = 0

    def up(self) -> list[int]:
        return [number for number in self.actors if number not in self.down]

    def lose(self, number: int, cause: str) -> None:
        if number not in self.down:
            self.down.add(number)
            self.losses += 1
            self.members = []
            self.collective_failures = 0
            text = f"Ray worker {number} was lost, and its share is done again: {cause}"
            self.supervisor.send("lost", text)
            self.supervisor.spawn(self.restart(number))

    async def restart(self, number: int) -> None:
        """Ray restarts the actor when a node has room for it, and this call waits until then."""
        start = self.actors[number].start.options(max_task_retries=-1)
        # A job that is under way there ends first.
        async with self.turns[number]:
            pass
        while failure := await start.remote():
            self.last_failure = f": {failure}"
            await asyncio.sleep(5)
        async with self.restarted:
            self.down.discard(number)
            self.restarted.notify_all()

    async def pick_worker(self, number: int) -> int:
        """Returns `number` if it is up. Lost workers' jobs are spread over the rest."""
        if number not in self.down:
            return number
        seconds = self.supervisor.worker_timeout
        async with self.restarted:
            try:
                await asyncio.wait_for(self.restarted.wait_for(self.up), seconds)
            except TimeoutError:
                cause = f"every worker is lost, and Ray restarted none in {seconds} s"
                raise UserError(cause + self.last_failure) from None
        if number not in self.down:
            return number
        up = self.up()
        return up[sorted(self.down).index(number) % len(up)] if up else number

    async def call(self, number: int, method: str, *arguments: object, tries: int = 0) -> Any:
        """A failure is returned as text, and the worker is then lost."""
        result = await self.by_deadline(number, method, arguments, tries)
        if isinstance(result, str):
            self.lose(number, result)
        return result

    async def by_deadline(
        self, number: int, method: str, arguments: tuple[object, ...], tries: int
    ) -> Any:
        import ray
        from ray.exceptions import RayError

        shared = self.supervisor
        # Each try has longer, in case the job is only slow.
        least = shared.deadline * 2**tries
        answer = asyncio.ensure_future(getattr(self.actors[number], method).remote(*arguments))
        began = time.monotonic()
        # Other workers' jobs can raise the deadline meanwhile.
        while (
            left := began + max(least, DEADLINE_FACTOR * shared.slowest_job) - time.monotonic()
        ) > 0:
            if (await asyncio.wait([answer], timeout=left))[0]:
                try:
                    result = answer.result()
                except RayError as error:
                    return str(getattr(error, "cause", None) or error).strip().partition("\n")[0]
                if method == "work":
                    shared.slowest_job = max(shared.slowest_job, time.monotonic() - began)
                return result
        answer.cancel()
        ray.kill(self.actors[number], no_restart=False)
        return f"it gave no answer in {time.monotonic() - began:.0f} s"

    async def collectively(
        self, method: str, arguments: Callable[[list[int]], list[tuple[object, ...]]]
    ) -> list[Any] | None:
        """Calls the method on every worker that is up, and returns their results by rank.

        `arguments` gives each member's, and is passed the members. `None` means that the caller
        has to do without the collective.
        """
        async with self.collective_turn:
            members = self.up()
            if not (self.has_collective and members):
                return None
            if members != self.members:
                self.joins += 1
                # The others give up before the deadline, so that only a hung worker misses it.
                seconds = self.supervisor.deadline / 2
                host, size = self.actors[members[0]], len(members)
                places = [(host, str(self.joins), rank, size, seconds) for rank in range(size)]
                if await self.call_each(members, "join", places) is None:
                    return None
                self.members = members
            return await self.call_each(members, method, arguments(members))

    async def call_each(
        self, members: list[int], method: str, arguments: list[Any]
    ) -> list[Any] | None:
        """Returns at the first failure, since the others may then wait for a long time."""
        results: dict[int, Any] = {}
        first_failure: asyncio.Future[str | None] = asyncio.Future()
        losses = self.losses

        async def call(number: int, own: tuple[object, ...]) -> None:
            answer = await self.call(number, "collectively", method, *own)
            failure, results[number] = (answer, None) if isinstance(answer, str) else answer
            is_last = len(results) == len(members)
            if (failure or is_last) and not first_failure.done():
                first_failure.set_result(failure)
            # Only the last answer shows that no member has hung, which would explain the failure.
            if is_last and losses == self.losses and (cause := first_failure.result()):
                self.count_failure(cause)

        for number, own in zip(members, arguments, strict=True):
            self.supervisor.spawn(call(number, own))
        if await first_failure:
            self.members = []
            return None
        if method != "join":
            self.collective_failures = 0
        return [results[number] for number in members]

    def count_failure(self, cause: str) -> None:
        self.collective_failures += 1
        if self.collective_failures == MAX_COLLECTIVE_FAILURES:
            self.has_collective = False
            self.supervisor.send(
                "warning",
                "the driver now sums the gradients itself, which is slow with many workers. They "
                "need `pip install torch` on every node, and must be able to connect to each "
                f"other: {cause}",
            )
