"""The speed that no trainer can pass: the device's best matrix rate over the arithmetic needed.

Run by itself, it prints that rate, in operations a second, for a device and a precision.
"""

import sys
import time

from bertsmith.models.config import Architecture


def count_flops(model: Architecture, lengths: list[int]) -> float:
    """Of every layer's matrix products on real tokens, forward and backward."""
    weights = 4 * model.hidden**2 + 2 * model.hidden * model.intermediate
    return 6.0 * model.layers * sum(n * weights + 2 * n**2 * model.hidden for n in lengths)


def peak_matmul_flops(device: str, precision: str) -> float:
    import torch

    best = 0.0
    for size in (4096, 8192) if device == "cuda" else (1024, 2048):
        left, right, product = torch.randn(3, size, size, device=device).to(
            getattr(torch, precision)
        )
        for _ in range(20):
            began = time.perf_counter()
            torch.mm(left, right, out=product)[0, 0].item()
            best = max(best, 2 * size**3 / (time.perf_counter() - began))
    return best


if __name__ == "__main__":
    print(peak_matmul_flops(*sys.argv[1:]))
