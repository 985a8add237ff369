"""Fine-tuning of the transformer, with a linear head on the mean of its last layer."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from claimwatch.models.classifiers.dataset import StatusCallback
from claimwatch.models.classifiers.early_stopping import export_weights, train_with_early_stopping
from claimwatch.models.nn.arrays import BoolArray, FloatArray, IndexArray, NamedArrays
from claimwatch.models.topics.layer_pooling import LAST_MEAN_INDEX, LayerEncoder, pool_layers

_MAX_EPOCHS = 3
_BATCH_SIZE = 16
_LEARNING_RATE_TIMES_WIDTH = 0.04
"""Gives 5e-5 for BERT-base, and twice that for MiniLM."""
_HEAD_LEARNING_RATE = 2e-3


def train_encoder(
    encoder: LayerEncoder,
    texts: list[str],
    y: BoolArray,
    label_mask: BoolArray,
    train_rows: IndexArray,
    validation_rows: IndexArray,
    report: StatusCallback,
) -> NamedArrays:
    """Fine-tune `encoder` in place, with its token embeddings frozen.

    Returns the head's weights, and the trained encoder weights in float16 under the prefix "encoder.".
    """
    head = nn.Linear(encoder.width, y.shape[1]).to(encoder.device)
    prior_odds = ((y & label_mask)[train_rows].sum(0) + 1) / ((~y & label_mask)[train_rows].sum(0) + 1)
    head.bias.data.copy_(torch.from_numpy(np.log(prior_odds)))
    encoder.model.get_input_embeddings().requires_grad_(False)
    parameters = {name: value for name, value in encoder.model.named_parameters() if value.requires_grad}
    parameter_groups: list[dict[str, object]] = [
        {"params": list(parameters.values())},
        {"params": list(head.parameters()), "lr": _HEAD_LEARNING_RATE},
    ]
    optimiser = torch.optim.AdamW(parameter_groups, _LEARNING_RATE_TIMES_WIDTH / encoder.width, fused=True)
    batch_count = math.ceil(len(train_rows) / _BATCH_SIZE)
    step_count = _MAX_EPOCHS * batch_count
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(10 * (step + 1), step_count - step) / step_count
    )
    token_ids = encoder.tokenize_texts(texts)
    token_counts = np.array(list(map(len, token_ids)))
    targets, loss_weights = (torch.from_numpy(mask).float().to(encoder.device) for mask in (y, label_mask))

    def compute_loss(vectors: Tensor, rows: IndexArray) -> Tensor:
        return functional.binary_cross_entropy_with_logits(head(vectors), targets[rows], loss_weights[rows])

    def train_epoch() -> None:
        # Sorting by length limits padding; the jitter varies the batches between epochs.
        order = train_rows[np.argsort(token_counts[train_rows] * (1 + 0.2 * torch.rand(len(train_rows)).numpy()))]
        for start in (torch.randperm(batch_count) * _BATCH_SIZE).tolist():
            report(f"fine-tuning: step {scheduler.last_epoch + 1:,} of {step_count:,}")
            rows = order[start : start + _BATCH_SIZE]
            optimiser.zero_grad()
            vectors = encoder.forward([token_ids[row] for row in rows])[:, LAST_MEAN_INDEX]
            torch.autograd.backward(compute_loss(vectors, rows))
            optimiser.step()
            scheduler.step()

    def compute_validation_loss() -> Tensor:
        vectors = pool_layers(encoder.encode_texts([texts[row] for row in validation_rows]), "last-mean")
        return compute_loss(torch.from_numpy(vectors).to(encoder.device), validation_rows)

    train_with_early_stopping(nn.ModuleList([encoder.model, head]), train_epoch, compute_validation_loss, _MAX_EPOCHS)
    encoder_weights = {f"encoder.{name}": value.detach().cpu().half().numpy() for name, value in parameters.items()}
    return export_weights(head) | encoder_weights


def compute_fine_tuned_logits(encoder: LayerEncoder, weights: NamedArrays, texts: list[str]) -> FloatArray:
    """Apply the head in `weights`. `encoder` must already have the fine-tuned weights."""
    logits: FloatArray = pool_layers(encoder.encode_texts(texts), "last-mean") @ weights["weight"].T + weights["bias"]
    return logits
