"""The paper's early stopping, and conversion of a network's weights to and from NumPy arrays."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from claimwatch.models.nn.arrays import NamedArrays

MAX_EPOCHS_WITHOUT_IMPROVEMENT = 7


def train_with_early_stopping(
    network: nn.Module, train_epoch: Callable[[], None], compute_validation_loss: Callable[[], Tensor], max_epochs: int
) -> None:
    """Call `train_epoch` until the validation loss stops improving, then restore the best weights of `network`."""
    best_loss, best_state, epochs_without_improvement = float("inf"), None, 0
    for _ in range(max_epochs):
        network.train()
        train_epoch()
        network.eval()
        with torch.no_grad():
            loss = compute_validation_loss().item()
        if loss < best_loss:
            best_loss, best_state, epochs_without_improvement = loss, copy.deepcopy(network.state_dict()), 0
        elif (epochs_without_improvement := epochs_without_improvement + 1) == MAX_EPOCHS_WITHOUT_IMPROVEMENT:
            break
    if best_state:
        network.load_state_dict(best_state)


def export_weights(network: nn.Module) -> NamedArrays:
    return {key: value.detach().cpu().numpy() for key, value in network.state_dict().items()}


def load_weights(network: nn.Module, weights: NamedArrays, strict: bool = True) -> None:
    """Load `weights`, and put `network` in evaluation mode."""
    network.load_state_dict({key: torch.tensor(value) for key, value in weights.items()}, strict)
    network.eval()
