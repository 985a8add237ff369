"""What the scorer, the explainer and the evaluation know of a rumour model. Does not import torch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from claimwatch.models.nn.arrays import DoubleArray, FloatArray, IndexArray
from claimwatch.models.nn.prediction_types import Predictions, ThreadPrefixes

if TYPE_CHECKING:
    import torch


class LabelSet(NamedTuple):
    """The classes that a model distinguishes."""

    names: tuple[str, ...]
    rumour_names: tuple[str, ...]
    """`p_rumour` is the total probability of these."""
    priors: tuple[float, ...] | None
    """Weights to divide out of the probabilities to compare classes in data with unknown proportions, if any."""


class RumourModel(Protocol):
    """A loaded bundle. It keeps no state between calls, and is thread-safe."""

    name: str
    device: "torch.device"
    label_set: LabelSet
    training_fingerprints: NDArray[np.int64]
    """The `compute_fingerprints` hashes of the training claims."""

    def encode_posts(self, texts: Sequence[str], is_claim: Sequence[bool]) -> FloatArray:
        """Return an opaque row per post, which depends only on that post. An empty text is a deleted post."""

    def predict_prefixes(self, threads: Sequence[ThreadPrefixes]) -> Predictions:
        """Predict each listed prefix of each thread, in time and memory linear in the prefixes' total size."""

    def predict_with_probabilities(self, threads: Sequence[ThreadPrefixes]) -> tuple[Predictions, DoubleArray]:
        """Return `predict_prefixes(threads)`, and the probability of each label: [row_count, label_count]."""

    def get_stance_indices(self, vectors: FloatArray, parents: IndexArray) -> IndexArray:
        """Return each post's index in `STANCES`; -1 for a claim, for a deleted post, and without a stance model."""


def build_standalone_threads(claim_vectors: FloatArray) -> list[ThreadPrefixes]:
    """Return a thread with no replies for each row of `claim_vectors`."""
    parents = np.array([-1])
    return [ThreadPrefixes(vector[None], parents, [1]) for vector in claim_vectors]


def predict_standalone_claims(model: RumourModel, texts: Sequence[str]) -> tuple[Predictions, DoubleArray]:
    """Return `model.predict_with_probabilities` of each text as a claim with no replies."""
    return model.predict_with_probabilities(build_standalone_threads(model.encode_posts(texts, [True] * len(texts))))
