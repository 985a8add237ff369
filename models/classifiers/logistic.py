"""The loss and gradient of logistic regression over a sparse and a dense feature matrix.

Callers add their own penalty, feature scaling and optimiser. They stop before convergence, so the order of the
floating-point operations here determines the trained weights, and with them the names of trained bundles.
"""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, log_softmax

from claimwatch.models.nn.arrays import FloatArray


class Coefficients(NamedTuple):
    """A linear model's coefficients, or the gradient with respect to them."""

    sparse: FloatArray
    """[sparse_width, output_count]."""
    dense: FloatArray
    """[dense_width, output_count]."""
    bias: FloatArray
    """[output_count]."""


@dataclass(frozen=True)
class LogisticObjective:
    """The weighted cross-entropy of a linear model on one training set."""

    sparse_features: csr_array
    dense_features: FloatArray
    targets: FloatArray
    """[row_count, output_count], 0 or 1."""
    sample_weights: FloatArray
    """Broadcastable to `targets`; [row_count, 1] if `multinomial`."""
    _: KW_ONLY
    multinomial: bool = False
    """Use one softmax over the outputs, instead of an independent sigmoid per output."""
    offsets: FloatArray | float = 0.0
    """Constant logits that are added to the model's, such as those of an initial model."""

    def compute_loss_and_gradient(self, coefficients: Coefficients) -> tuple[float, Coefficients]:
        sparse, dense, bias = coefficients
        logits = self.offsets + self.dense_features @ dense + self.sparse_features @ sparse + bias
        if self.multinomial:
            log_probabilities = log_softmax(logits, axis=1)
            probabilities, losses = np.exp(log_probabilities), -log_probabilities * self.targets
        else:
            probabilities, losses = expit(logits), np.logaddexp(0, logits) - self.targets * logits
        errors = (probabilities - self.targets) * self.sample_weights
        gradient = Coefficients(self.sparse_features.T @ errors, (errors.T @ self.dense_features).T, errors.sum(0))
        return float((losses * self.sample_weights).sum(dtype=np.float64)), gradient
