"""A stand-in for CUDA's runtime. Device memory is host memory; work waits for a synchronize."""

import ctypes
from enum import IntEnum

cudaError_t = IntEnum("cudaError_t", {"cudaSuccess": 0, "cudaErrorInvalidValue": 1})
cudaMemcpyKind = IntEnum("cudaMemcpyKind", "cudaMemcpyHostToDevice cudaMemcpyDeviceToHost")
_OK = cudaError_t.cudaSuccess

_memory, _queued, _allocations = {}, [], []


def cudaMalloc(size):
    _allocations.append(size)
    block = ctypes.create_string_buffer(size)
    _memory[ctypes.addressof(block)] = block
    return _OK, ctypes.addressof(block)


def cudaFree(devPtr):
    assert not _queued, "memory was freed under a running batch"
    del _memory[devPtr]
    return (_OK,)


def cudaMemcpyAsync(dst, src, count, kind, stream):
    device = dst if kind == cudaMemcpyKind.cudaMemcpyHostToDevice else src
    if device not in _memory or count > len(_memory[device]):
        return (cudaError_t.cudaErrorInvalidValue,)
    _queued.append(lambda: ctypes.memmove(dst, src, count))
    return (_OK,)


def cudaStreamCreate():
    return _OK, 1


def cudaStreamSynchronize(stream):
    while _queued:
        _queued.pop(0)()
    return (_OK,)


def cudaStreamDestroy(stream):
    return (_OK,)
