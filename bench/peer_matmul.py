"""Prints PyTorch's best matrix rate in GFLOP/s: f32 on the CPU, bf16 on a GPU.

python bench/peer_matmul.py DEVICE
"""

import sys
import time

import torch

from machine import cores

# The model's own shapes, and square ones that suit any kernel.
SHAPES = [(1024, 576, 1536), (1024, 1536, 576), (1024, 1024, 1024), (2048, 2048, 2048)]
GPU_SHAPES = [(8192, 8192, 8192)]
TRIALS = 10


def rate(rows: int, inner: int, columns: int, device: str) -> float:
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    left, right, out = (
        torch.randn(shape, dtype=dtype, device=device)
        for shape in [(rows, inner), (columns, inner), (rows, columns)]
    )
    seconds = []
    for _ in range(TRIALS):
        start = time.perf_counter()
        torch.mm(left, right.T, out=out)
        if device != "cpu":
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - start)
    return 2 * rows * inner * columns / min(seconds) / 1e9


def main() -> None:
    (device,) = sys.argv[1:]
    torch.set_num_threads(cores())
    print(max(rate(*shape, device) for shape in (SHAPES if device == "cpu" else GPU_SHAPES)))


if __name__ == "__main__":
    main()
