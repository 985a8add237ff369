import torch

from claimwatch.models.classifiers.early_stopping import train_with_early_stopping


def test_training_stops_seven_epochs_after_the_best_and_restores_it():
    network, losses = torch.nn.Linear(1, 1), iter([5, 3, 4, 2, 2, 3, 3, 3, 3, 3, 3, 0])
    network.bias.data.zero_()
    train_with_early_stopping(network, lambda: network.bias.data.add_(1), lambda: torch.tensor(next(losses)), 100)
    assert (network.bias.item(), list(losses)) == (4, [0])
