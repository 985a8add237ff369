"""The paper's MLP classifiers over frozen vectors (sections 3 and 5). It specifies no widths or learning rates."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from claimwatch.models.artifacts.task_bundle_files import add_key_prefix, select_by_key_prefix
from claimwatch.models.authors.config import AUTHOR_WIDTH
from claimwatch.models.classifiers.dataset import ABSENT, DISCUSSES, PROMOTES, Levels
from claimwatch.models.classifiers.early_stopping import export_weights, load_weights, train_with_early_stopping
from claimwatch.models.classifiers.thresholds import to_level_probabilities
from claimwatch.models.nn.arrays import FloatArray, IndexArray, NamedArrays
from claimwatch.models.topics.config import Method

_HIDDEN_WIDTH = 128
_AUTHOR_HIDDEN_WIDTH = 16
_DROPOUT = 0.1
_MAX_BATCH_SIZE = 256
_LEARNING_RATE = 3e-3
_MAX_EPOCHS = 300


def _create_mlp(input_width: int, output_width: int) -> nn.Module:
    return nn.Sequential(
        nn.Dropout(_DROPOUT),
        nn.Linear(input_width, _HIDDEN_WIDTH),
        nn.Tanh(),
        nn.Dropout(_DROPOUT),
        nn.Linear(_HIDDEN_WIDTH, output_width),
    )


class _TwoTowers(nn.Module):
    """A text tower, an author tower for the last `AUTHOR_WIDTH` columns, and an MLP over both outputs."""

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        self.text = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(input_width - AUTHOR_WIDTH, _HIDDEN_WIDTH), nn.Tanh())
        self.author = nn.Sequential(nn.Linear(AUTHOR_WIDTH, _AUTHOR_HIDDEN_WIDTH), nn.Tanh())
        self.both = _create_mlp(_HIDDEN_WIDTH + _AUTHOR_HIDDEN_WIDTH, output_width)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.both(torch.cat([self.text(x[:, :-AUTHOR_WIDTH]), self.author(x[:, -AUTHOR_WIDTH:])], 1))
        return logits


def _create_networks(method: Method, input_width: int, category_count: int) -> dict[str, nn.Module]:
    """Return untrained networks, keyed by their tensor key prefix."""
    if method == "two-step":
        return {"mentions": _create_mlp(input_width, category_count), "stance": _create_mlp(input_width, 1)}
    return {"levels": (_TwoTowers if method == "two-towers" else _create_mlp)(input_width, 3 * category_count)}


def fit_networks(
    method: Method, vectors: FloatArray, levels: Levels, train_rows: IndexArray, validation_rows: IndexArray
) -> NamedArrays:
    """`two-step` detects the categories, then one stance per text. The other methods fit a softmax per category."""
    networks, x = _create_networks(method, vectors.shape[1], levels.shape[1]), torch.from_numpy(vectors)
    if method != "two-step":
        _train_mlp(networks["levels"], x, torch.from_numpy(levels - ABSENT).long(), train_rows, validation_rows)
    else:
        _train_mlp(networks["mentions"], x, torch.from_numpy(levels > ABSENT).float(), train_rows, validation_rows)
        if (levels[train_rows] == DISCUSSES).any():
            has_mention = levels.max(1) > ABSENT
            stance_targets = torch.from_numpy((levels == PROMOTES).any(1)).float()[:, None]
            if has_mention[validation_rows].any():
                validation_rows = validation_rows[has_mention[validation_rows]]
            _train_mlp(networks["stance"], x, stance_targets, train_rows[has_mention[train_rows]], validation_rows)
        else:
            del networks["stance"]
    arrays: NamedArrays = {}
    for name, network in networks.items():
        arrays |= add_key_prefix(name, export_weights(network))
    return arrays


def _train_mlp(network: nn.Module, x: Tensor, y: Tensor, train_rows: IndexArray, validation_rows: IndexArray) -> None:
    """A floating-point `y` holds binary targets; an integer `y` holds one of three classes per category."""
    optimiser = torch.optim.Adam(network.parameters(), _LEARNING_RATE, fused=True)
    batch_size = min(_MAX_BATCH_SIZE, 1 + len(train_rows) // 16)

    def compute_loss(rows: Tensor) -> Tensor:
        logits = network(x.index_select(0, rows))
        if y.is_floating_point():
            return functional.binary_cross_entropy_with_logits(logits, y[rows])
        return functional.cross_entropy(logits.view(len(rows), 3, -1), y[rows])

    def train_epoch() -> None:
        for rows in torch.split(torch.from_numpy(train_rows)[torch.randperm(len(train_rows))], batch_size):
            optimiser.zero_grad()
            torch.autograd.backward(compute_loss(rows))
            optimiser.step()

    train_with_early_stopping(
        network, train_epoch, lambda: compute_loss(torch.from_numpy(validation_rows)), _MAX_EPOCHS
    )


@torch.no_grad()
def predict_network_probabilities(
    method: Method, arrays: NamedArrays, vectors: FloatArray, category_count: int
) -> FloatArray:
    """Return [text_count, category_count, 3]. `arrays` contains the result of `fit_networks`."""
    logits = {}
    for name, network in _create_networks(method, vectors.shape[1], category_count).items():
        if weights := select_by_key_prefix(name, arrays):
            load_weights(network, weights)
            logits[name] = network(torch.from_numpy(vectors))
    if method != "two-step":
        return np.asarray(logits["levels"].view(len(vectors), 3, category_count).softmax(1).transpose(1, 2))
    p_promotion = logits["stance"].sigmoid().numpy() if "stance" in logits else np.ones(1)
    return to_level_probabilities(logits["mentions"].sigmoid().numpy(), p_promotion)
