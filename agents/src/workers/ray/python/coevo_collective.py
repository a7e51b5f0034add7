"""One worker's place in a Gloo group, through which workers share weights and sum gradients."""

# Ray sends this module without the names that only a nested class's annotations use.
from __future__ import annotations

import time
from datetime import timedelta
from typing import Any

POLL_SECONDS = 0.1


def ray_store(host: Any, prefix: str, seconds: float) -> Any:
    """Where the workers exchange their addresses. torch's own store would open another port."""
    import ray
    from torch.distributed import Store  # type: ignore[attr-defined]

    known: dict[str, bytes] = {}

    class RayStore(Store):
        def set(self, key: str, value: Any) -> None:
            ray.get(host.publish.remote(prefix, key, bytes(value)), timeout=seconds)

        def wait(self, keys: list[str], *_: object) -> None:
            deadline = time.monotonic() + seconds
            while not known.keys() >= set(keys):
                if time.monotonic() > deadline:
                    raise TimeoutError("another worker did not join")
                time.sleep(POLL_SECONDS)
                known.update(ray.get(host.published.remote(prefix), timeout=seconds))

        def get(self, key: str) -> bytes:
            self.wait([key])
            return known[key]

    return RayStore()


class Collective:
    """Every member must call the same methods in the same order."""

    def __init__(self, store: Any, rank: int, size: int, seconds: float) -> None:
        import ray
        import torch.distributed

        gloo: Any = torch.distributed.ProcessGroupGloo
        options = gloo._Options()
        # By default Gloo listens at the host name's address, which need not be the cluster's.
        address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        options._devices = [gloo.create_device(hostname=address)]
        options._timeout = timedelta(seconds=seconds)
        # The group does not keep the store's Python half alive.
        self.store = store
        self.group = gloo(store, rank, size, options)
        self.size = size

    def broadcast(self, content: bytes | None, length: int) -> bytearray:
        """Gives every member the content, which only rank 0 has."""
        import torch

        buffer = bytearray(content or length)
        self.group.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), 0).wait()
        return buffer

    def reduce_scatter(self, own: list[bytes], holders: list[int], length: int) -> bytes:
        """Returns this rank's slice of the sum of all the shares, which are `length` bytes of f32.

        `holders` has the rank that holds each share. Gloo's own sum would add in an order that
        depends on who holds what. So Gloo only moves the slices, and they are added in the order
        of the shares: the sum has the same bits when a worker is lost, and without Ray.
        """
        import torch

        width = -(-length // (4 * self.size))
        padded = bytearray().join(share.ljust(4 * width * self.size, b"\0") for share in own)
        shares = torch.frombuffer(padded, dtype=torch.float32) if own else torch.empty(0)
        # [rank, own share, width]
        sent = shares.view(len(own), self.size, width).transpose(0, 1).contiguous()
        received = torch.empty(len(holders), width)
        counts = [holders.count(rank) for rank in range(self.size)]
        self.group.alltoall_base(
            received, sent.view(-1, width), counts, [len(own)] * self.size
        ).wait()

        share_of_row = sorted(range(len(holders)), key=holders.__getitem__)
        first, *others = sorted(range(len(holders)), key=share_of_row.__getitem__)
        result = bytearray(4 * width)
        total = torch.frombuffer(result, dtype=torch.float32).copy_(received[first])
        for row in others:
            total += received[row]
        return bytes(result)
