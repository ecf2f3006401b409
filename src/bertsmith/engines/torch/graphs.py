"""A forward and backward pass as a CUDA graph: one launch in place of a thousand.

Python takes longer to launch BERT's kernels than a recent GPU takes to run them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor, nn


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor


class GraphedPasses:
    """Captures `loss_of` and its backward pass once for each shape of the inputs."""

    def __init__(self, weights: Sequence[nn.Parameter]) -> None:
        self.weights = list(weights)
        # A graph writes to fixed addresses, so these outlive each update.
        self.gradients = [torch.zeros_like(weight) for weight in self.weights]
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._graphs: dict[tuple[Any, ...], _Graph] = {}
        self._most_tokens = 0

    def accumulate(
        self, loss_of: Callable[..., Tensor], arrays: Sequence[NDArray[Any]], seed: int
    ) -> Tensor:
        """Add to the weights' gradients, and return the loss. The first array has the tokens."""
        inputs = [torch.from_numpy(array) for array in arrays]
        shapes = tuple(array.shape for array in arrays)
        if shapes not in self._graphs:
            self._capture(shapes, loss_of, inputs)
        graph, static_inputs, loss = self._graphs[shapes]
        for static, values in zip(static_inputs, inputs, strict=True):
            static.copy_(values, non_blocking=True)
        fresh = self.weights[0].grad is None
        if fresh:
            torch._foreach_zero_(self.gradients)
        torch.cuda.manual_seed(seed)  # a replay takes dropout's seed from the generator
        graph.replay()
        if fresh:
            for weight, gradient in zip(self.weights, self.gradients, strict=True):
                weight.grad = gradient
        return loss.clone()  # the next replay, of any graph, may write over it

    def _capture(
        self, shapes: tuple[Any, ...], loss_of: Callable[..., Tensor], inputs: list[Tensor]
    ) -> None:
        # The graphs share their memory, but a larger pass cannot reuse a smaller one's blocks.
        if len(inputs[0]) > self._most_tokens:
            self._graphs.clear()
            self._most_tokens = len(inputs[0])
        pool = next((each.graph.pool() for each in self._graphs.values()), None)
        static = [x.cuda() if x.is_floating_point() else x.cuda().long() for x in inputs]
        graph = torch.cuda.CUDAGraph()
        try:
            # A run before the capture, in which libraries load and compilers compile.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._backward(loss_of(*static))
            # NCCL's own thread goes on calling CUDA meanwhile.
            with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                loss = loss_of(*static)
                torch._foreach_add_(self.gradients, self._backward(loss))
        except torch.OutOfMemoryError:
            self._graphs.clear()
            self._most_tokens = 0
            raise
        self._graphs[shapes] = _Graph(graph, static, loss.detach())

    def _backward(self, loss: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(loss, self.weights, materialize_grads=True)
