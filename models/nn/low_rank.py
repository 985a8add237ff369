"""Low-rank adaptation (LoRA, Hu and others, 2021) of a frozen network's linear layers."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class LowRankLinear(nn.Module):
    """Computes `base(x) + up(down(x))`. `up` starts at zero, so the initial output is that of `base`."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.base(x) + self.up(self.down(x))
        return output


def add_adapters(blocks: Iterable[nn.Module], rank: int) -> None:
    """Replace each linear layer in `blocks` by a `LowRankLinear`."""
    for block in blocks:
        for name, module in list(block.named_modules()):
            if isinstance(module, nn.Linear):
                block.set_submodule(name, LowRankLinear(module, rank))


@torch.no_grad()
def merge_adapters(network: nn.Module) -> None:
    """Add each adapter to its base weights and remove it, so that inference costs the same as without adapters."""
    for name, module in list(network.named_modules()):
        if isinstance(module, LowRankLinear):
            module.base.weight = nn.Parameter(module.base.weight + module.up.weight @ module.down.weight, False)
            network.set_submodule(name, module.base)
