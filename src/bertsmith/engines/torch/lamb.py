"""LAMB: Adam's step, rescaled for each matrix to a share of that matrix's own size."""

from typing import Any

import torch


class Lamb(torch.optim.Optimizer):
    """Its state has AdamW's names, and the engine fills it in for both."""

    def __init__(self, groups: Any, betas: tuple[float, float], eps: float) -> None:
        super().__init__(groups, {"betas": betas, "eps": eps})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for weight in group["params"]:
                state, gradient = self.state[weight], weight.grad
                step = float(state["step"].add_(1))
                first = state["exp_avg"].lerp_(gradient, 1 - beta1)
                second = state["exp_avg_sq"].lerp_(gradient.square(), 1 - beta2)
                spread = (second / (1 - beta2**step)).sqrt_().add_(group["eps"])
                change = (first / (1 - beta1**step)).div_(spread)
                change.add_(weight, alpha=group["weight_decay"])
                if weight.ndim > 1:
                    size, length = weight.square().sum().sqrt(), change.square().sum().sqrt()
                    change *= torch.where((size > 0) & (length > 0), size / length, 1.0)
                weight.sub_(change, alpha=group["lr"])
