"""A stand-in for CUDA's runtime. Device memory is host memory; work waits for a synchronize."""

import ctypes
from enum import IntEnum

cudaError_t = IntEnum("cudaError_t", {"cudaSuccess": 0, "cudaErrorInvalidValue": 1})
cudaMemcpyKind = IntEnum("cudaMemcpyKind", "cudaMemcpyHostToDevice cudaMemcpyDeviceToHost")
OK = cudaError_t.cudaSuccess

memory, queued = {}, []


def cudaMalloc(size):
    block = ctypes.create_string_buffer(size)
    memory[ctypes.addressof(block)] = block
    return OK, ctypes.addressof(block)


def cudaFree(address):
    del memory[address]
    return (OK,)


def cudaMemcpyAsync(target, source, size, kind, stream):
    device = target if kind == cudaMemcpyKind.cudaMemcpyHostToDevice else source
    if device not in memory or size > len(memory[device]):
        return (cudaError_t.cudaErrorInvalidValue,)
    queued.append(lambda: ctypes.memmove(target, source, size))
    return (OK,)


def cudaStreamCreate():
    return OK, 1


def cudaStreamSynchronize(stream):
    while queued:
        queued.pop(0)()
    return (OK,)


def cudaStreamDestroy(stream):
    return (OK,)
