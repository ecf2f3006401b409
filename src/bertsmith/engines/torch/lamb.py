"""LAMB: Adam's step, rescaled for each matrix to a fraction of that matrix's norm."""

from typing import Any

import torch


class Lamb(torch.optim.Optimizer):
    """Its state and these two attributes have fused AdamW's names. The engine fills in both."""

    grad_scale: torch.Tensor
    found_inf: torch.Tensor

    def __init__(self, groups: Any, betas: tuple[float, float], eps: float) -> None:
        super().__init__(groups, {"betas": betas, "eps": eps})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        finite = 1 - self.found_inf  # a factor, since a branch would make the host wait
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for weight in group["params"]:
                state, gradient = self.state[weight], weight.grad / self.grad_scale
                gradient = torch.where(finite > 0, gradient, 0)
                step = float(state["step"].add_(1))
                exp_avg = state["exp_avg"].lerp_(gradient, (1 - beta1) * finite)
                exp_avg_sq = state["exp_avg_sq"].lerp_(gradient.square(), (1 - beta2) * finite)
                denominator = (exp_avg_sq / (1 - beta2**step)).sqrt_().add_(group["eps"])
                update = (exp_avg / (1 - beta1**step)).div_(denominator)
                update.add_(weight, alpha=group["weight_decay"])
                if weight.ndim > 1:
                    w_norm, u_norm = weight.square().sum().sqrt(), update.square().sum().sqrt()
                    update *= torch.where((w_norm > 0) & (u_norm > 0), w_norm / u_norm, 1.0)
                weight.addcmul_(update, finite, value=-group["lr"])
