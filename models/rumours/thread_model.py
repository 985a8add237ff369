"""The model in a format-1 bundle: SAMGAT over the reply tree, added to a linear classifier of the claim."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from claimwatch.models.artifacts.bundle_files import BundleFiles, read_manifest
from claimwatch.models.nn.arrays import BoolArray, DoubleArray, FloatArray, IndexArray, concatenate_ranges
from claimwatch.models.nn.devices import get_default_device, run_with_oom_retry
from claimwatch.models.nn.prediction_types import Predictions, ThreadPrefixes
from claimwatch.models.nn.tree_batch import TreeBatch, iter_batch_slices
from claimwatch.models.rumours.heads import EncodeFunction, compute_softmax
from claimwatch.models.rumours.interface import LabelSet
from claimwatch.models.rumours.weights import ModelWeights
from claimwatch.models.text.transformer_encoder import TransformerEncoder
from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR, STANCES, UNDETERMINED

_TEXT_BATCH_SIZE = 2048
_FLOAT64_MIN_NODES = 20_000
"""A tree of this size is computed in float64: in float32, the order of its replies would affect the result."""

# The columns of a post's vector. SAMGAT's projection starts at the last, and the claim head's logits follow it.
_IS_READABLE_COLUMN, _STANCE_TO_REPLY_COLUMN, _STANCE_TO_CLAIM_COLUMN, _PROJECTION_COLUMN = range(4)


class ThreadModel:
    """A `RumourModel`. A claim that it cannot read is `undetermined` with `p_rumour` 0.5.

    Args:
        files: The bundle, as `read_bundle` returns it.
        device: A torch device. The default is a GPU if there is one.
        encode: Replaces the bundle's transformer, for a caller that caches its vectors.
    """

    def __init__(self, files: BundleFiles, device: str | None = None, *, encode: EncodeFunction | None = None) -> None:
        self.name = files.name
        self.manifest = read_manifest(files.name, files.files)
        self.weights = ModelWeights.from_bundle_files(files, self.manifest)
        self.device = torch.device(device or get_default_device())
        self.training_fingerprints = self.weights.training_fingerprints
        recipe, labels, training = self.manifest.recipe, self.manifest.labels, self.manifest.training
        priors = tuple(training.labels[label] for label in labels) if training.by_event else None
        self.label_set = LabelSet(labels, self.manifest.rumour_labels, priors)
        if recipe.transformer != "nothing" and encode is None:
            encode = TransformerEncoder(recipe.encoder, str(self.device), bfloat16=recipe.bfloat16).encode_posts
        self._encode = encode
        self._projection = self.weights.graph_network.attention_layers[0].project.weight.detach().T.clone()
        self._network = self.weights.graph_network.requires_grad_(False).to(self.device)
        self._logits_column = _PROJECTION_COLUMN + self._projection.shape[1]
        self._is_rumour_label = np.isin(self.manifest.labels, self.manifest.rumour_labels)
        self.vector_width = self._logits_column + len(self.manifest.labels)

    def encode_posts(self, texts: Sequence[str], is_claim: Sequence[bool]) -> FloatArray:
        vectors = np.zeros((len(texts), self.vector_width), np.float32)
        claim_mask = np.asarray(is_claim, dtype=bool)
        for start in range(0, len(texts), _TEXT_BATCH_SIZE):
            rows = slice(start, start + _TEXT_BATCH_SIZE)
            self._fill_vectors(vectors[rows], texts[rows], claim_mask[rows])
        return vectors

    def _fill_vectors(self, vectors: FloatArray, texts: Sequence[str], is_claim: BoolArray) -> None:
        claims, inputs, stances = self.weights.feature_extractor.extract_features(texts, is_claim, self._encode)
        vectors[:, _STANCE_TO_REPLY_COLUMN:_PROJECTION_COLUMN] = stances
        vectors[:, _PROJECTION_COLUMN : self._logits_column] = (torch.from_numpy(inputs) @ self._projection).numpy()
        vectors[is_claim, self._logits_column :] = self.weights.claim_head(claims)
        vectors[is_claim, _IS_READABLE_COLUMN] = claims.vocabulary_coverage > self.manifest.calibration.familiarity

    def predict_prefixes(self, threads: Sequence[ThreadPrefixes]) -> Predictions:
        return self.predict_with_probabilities(threads)[0]

    def predict_with_probabilities(self, threads: Sequence[ThreadPrefixes]) -> tuple[Predictions, DoubleArray]:
        logits, stance_counts, is_readable = self._compute_logits(threads)
        probabilities, is_rumour = compute_softmax(logits), self._is_rumour_label
        probabilities[~is_readable] = 0.5 / np.where(is_rumour, is_rumour.sum(), (~is_rumour).sum())
        p_rumour = probabilities[:, is_rumour].sum(1).clip(max=1)
        is_decided = is_readable & (np.maximum(p_rumour, 1 - p_rumour) >= self.manifest.calibration.confidence)
        labels = np.where(is_decided, np.where(p_rumour > 0.5, RUMOUR, NON_RUMOUR), UNDETERMINED).tolist()
        return Predictions(p_rumour, labels, stance_counts, is_readable), probabilities

    def compute_log_odds(self, threads: Sequence[ThreadPrefixes]) -> tuple[DoubleArray, IndexArray | None]:
        """Return each prefix's log-odds of being a rumour, whether or not it is readable, and its stance counts."""
        logits, stance_counts, _ = self._compute_logits(threads)
        rumour_logits, other_logits = logits[:, self._is_rumour_label], logits[:, ~self._is_rumour_label]
        log_odds = np.logaddexp.reduce(rumour_logits, 1) - np.logaddexp.reduce(other_logits, 1)
        return np.asarray(log_odds), stance_counts

    def get_stance_indices(self, vectors: FloatArray, parents: IndexArray) -> IndexArray:
        stances = np.where(parents == 0, vectors[:, _STANCE_TO_CLAIM_COLUMN], vectors[:, _STANCE_TO_REPLY_COLUMN])
        return stances.astype(np.int64)

    def _compute_logits(self, threads: Sequence[ThreadPrefixes]) -> tuple[DoubleArray, IndexArray | None, BoolArray]:
        """Return each prefix's calibrated logits, its stance counts, and whether its claim is readable."""
        vectors = np.concatenate([np.empty((0, self.vector_width), np.float32), *(t.vectors for t in threads)])
        parents = np.concatenate([np.empty(0, np.int64), *(thread.parents for thread in threads)])
        post_counts = np.array([len(thread.parents) for thread in threads], np.int64)
        prefix_counts = np.array([len(thread.sizes) for thread in threads], np.int64)
        starts = np.repeat(np.cumsum(post_counts) - post_counts, prefix_counts)
        sizes = np.array([size for thread in threads for size in thread.sizes], np.int64)

        calibration, claim_vectors = self.manifest.calibration, vectors[starts]
        claim_logits = claim_vectors[:, self._logits_column :]
        graph_logits = self._compute_graph_logits(vectors, parents, starts, sizes)
        logits = calibration.direct * claim_logits + calibration.graph * graph_logits + calibration.bias

        stance_counts = None
        if self.weights.feature_extractor.stance_head is not None:
            one_hot_stances = self.get_stance_indices(vectors, parents)[:, None] == np.arange(len(STANCES))
            cumulative_counts = np.cumsum(one_hot_stances, axis=0)
            stance_counts = cumulative_counts[starts + sizes - 1] - cumulative_counts[starts]
        return logits, stance_counts, claim_vectors[:, _IS_READABLE_COLUMN] > 0

    @torch.inference_mode()
    def _compute_graph_logits(
        self, vectors: FloatArray, parents: IndexArray, starts: IndexArray, sizes: IndexArray
    ) -> DoubleArray:
        projections = torch.from_numpy(vectors[:, _PROJECTION_COLUMN : self._logits_column].copy()).to(self.device)

        def run_batch(prefix_indices: IndexArray) -> torch.Tensor:
            batch_sizes = sizes[prefix_indices]
            post_indices = concatenate_ranges(starts[prefix_indices], batch_sizes)
            batch = TreeBatch(parents[post_indices], batch_sizes, self.device)
            inputs = projections.index_select(0, torch.from_numpy(post_indices).to(self.device))
            if batch_sizes.max() >= _FLOAT64_MIN_NODES:
                return copy.deepcopy(self._network).double().forward(inputs.double(), batch).logits
            return self._network.forward(inputs, batch).logits

        logits, all_indices = np.empty((len(sizes), len(self.manifest.labels))), np.arange(len(sizes))
        for rows in iter_batch_slices(sizes, projections.shape[1], self.device.type):
            logits[rows] = run_with_oom_retry(run_batch, all_indices[rows]).cpu().numpy()
        return logits
