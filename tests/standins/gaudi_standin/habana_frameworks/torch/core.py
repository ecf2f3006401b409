"""A Gaudi card that computes on the CPU, and fails on what a real one would not forgive.

Until this is imported PyTorch has no `hpu`, as on a real host. What it sees goes to STANDIN_LOG.
"""

import os
from pathlib import Path

import torch
from torch.optim import optimizer

if os.environ.get("PT_HPU_LAZY_MODE") not in ("0", "1"):
    raise RuntimeError("PT_HPU_LAZY_MODE must be set before habana_frameworks is imported")
LAZY = os.environ["PT_HPU_LAZY_MODE"] == "1"
MAX_SHAPES = 4
_LOWERED = {"layer_norm", "softmax", "linear"}  # among those of Intel's own list
if _list := os.environ.get("PT_HPU_AUTOCAST_LOWER_PRECISION_OPS_LIST"):
    _LOWERED = set(Path(_list).read_text().splitlines())

_unmarked = []
_seen = set()
_shapes = {}
_to, _backward, _autocast = torch.Tensor.to, torch.Tensor.backward, torch.autocast


def record(what):
    if what not in _seen:
        _seen.add(what)
        with open(os.environ["STANDIN_LOG"], "a") as log:
            print(what, file=log)


def mark_step():
    if not LAZY:
        raise RuntimeError("mark_step has no place in eager mode")
    record("mark_step")
    _unmarked.clear()


def _need_mark(before):
    if _unmarked:
        raise RuntimeError(f"no mark_step between {_unmarked[0]} and {before}")


def _count_shape(kind, shape):
    shapes = _shapes.setdefault(kind, set())
    shapes.add(shape)
    if len(shapes) > MAX_SHAPES:
        raise RuntimeError(f"more shapes than promised: {sorted(shapes)}")


def _moved(tensor, *arguments, **options):
    if arguments and str(arguments[0]) == "hpu":
        _need_mark("the next input")
        record("moved")
        arguments = ("cpu", *arguments[1:])
    return _to(tensor, *arguments, **options)


def _graph_shapes(node, seen):
    """The shape of every value in the backward graph, which a card would compile for."""
    if node is None or node in seen:
        return []
    seen.add(node)
    own = [tuple(metadata.shape) for metadata in node._input_metadata]
    return own + [s for earlier, _ in node.next_functions for s in _graph_shapes(earlier, seen)]


def _backward_checked(tensor, *arguments, **options):
    _need_mark("another backward pass")
    _count_shape("backward", tuple(_graph_shapes(tensor.grad_fn, set())))
    _backward(tensor, *arguments, **options)
    _unmarked.extend(["the backward pass"] * LAZY)


def _autocast_on_card(kind, dtype=None, enabled=True):
    if kind == "hpu" and enabled:
        if dtype != torch.bfloat16 or "linear" not in _LOWERED:
            raise RuntimeError(f"no autocast to {dtype} on hpu")
        record("bfloat16")
        for operator in sorted({"layer_norm", "softmax"} & _LOWERED):
            record(f"{operator} in bfloat16")
    return _autocast("cpu", dtype, enabled)


def _compile(function, backend, dynamic):
    if LAZY or backend != "hpu_backend" or dynamic is not False:
        raise RuntimeError("compile in eager mode only, with hpu_backend and fixed shapes")

    def count(graph, inputs):
        record("compiled")
        shapes = tuple(tuple(value.shape) for value in inputs if isinstance(value, torch.Tensor))
        _count_shape(("graph", torch.is_grad_enabled(), len(shapes)), shapes)
        return graph

    return _real_compile(function, backend=count, dynamic=False)


_real_compile = torch.compile
torch.Tensor.to, torch.Tensor.backward = _moved, _backward_checked
torch.compile = _compile
torch.autocast = _autocast_on_card
optimizer.register_optimizer_step_pre_hook(lambda *_: _need_mark("the update"))
optimizer.register_optimizer_step_post_hook(lambda *_: _unmarked.extend(["the update"] * LAZY))
