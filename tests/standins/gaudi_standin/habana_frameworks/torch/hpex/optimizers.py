"""Intel's AdamW counts steps by group, and adds epsilon to the uncorrected second moment."""

import torch

from habana_frameworks.torch.core import record


class FusedAdamW(torch.optim.Optimizer):
    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-6, weight_decay=0.0):
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )

    @torch.no_grad()
    def step(self):
        record("FusedAdamW")
        for group in self.param_groups:
            group["step"] = count = group.get("step", 0) + 1
            (beta1, beta2), rate = group["betas"], group["lr"]
            size = rate * (1 - beta2**count) ** 0.5 / (1 - beta1**count)
            for weight in group["params"]:
                first = self.state[weight]["exp_avg"].lerp_(weight.grad, 1 - beta1)
                second = self.state[weight]["exp_avg_sq"].lerp_(weight.grad**2, 1 - beta2)
                weight.mul_(1 - rate * group["weight_decay"])
                weight.sub_(size * first / (second.sqrt() + group["eps"]))
