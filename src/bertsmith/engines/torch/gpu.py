"""PyTorch's side of the GPU probe."""

import re

import torch


def build_info() -> tuple[str | None, list[float]]:
    """Its version of CUDA, and the compute capabilities that it has code for."""
    if not torch.version.cuda:
        return None, []
    flags = torch._C._cuda_getArchFlags() or ""  # get_arch_list is empty without a usable driver
    return torch.version.cuda, [int(number) / 10 for number in re.findall(r"sm_(\d+)", flags)]


def run_test_op() -> None:
    """A matmul needs cuBLAS, and the rest PyTorch's own kernels."""
    values = torch.ones(8, 8, device="cuda", requires_grad=True)
    (values @ values).softmax(-1).square().sum().backward()  # type: ignore[no-untyped-call]
    torch.cuda.synchronize()
