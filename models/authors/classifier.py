"""The author classifier: a linear model, a graph network, or a blend of their logits."""

import itertools
import zlib
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.model_selection import train_test_split

from claimwatch.models.artifacts.bundle_files import BundleFiles
from claimwatch.models.artifacts.task_bundle_files import (
    add_key_prefix,
    pack_task_bundle,
    select_by_key_prefix,
    unpack_task_bundle,
)
from claimwatch.models.authors import features
from claimwatch.models.authors.config import AuthorRecipe, Network
from claimwatch.models.authors.graph import NORMAL, SPREADER, AuthorGraph
from claimwatch.models.authors.network import run_network, train_network
from claimwatch.models.classifiers.dataset import ABSENT, PROMOTES, StatusCallback
from claimwatch.models.classifiers.tfidf_logistic import (
    FeatureScales,
    TfidfInputs,
    TfidfLogistic,
    compute_log_losses,
    compute_out_of_fold_logits,
    fit_tfidf_logistic,
)
from claimwatch.models.classifiers.thresholds import select_thresholds, to_level_probabilities
from claimwatch.models.nn.arrays import BoolArray, DoubleArray, FloatArray, IndexArray, NamedArrays
from claimwatch.schemas.errors import ClaimwatchError

MIN_AUTHORS_PER_LABEL = 8
_VALIDATION_FRACTION = 0.2
_MAX_LINEAR_TRAINING_ROWS = 20_000
_PREDICTION_BATCH_SIZE = 50_000
_MAX_SCALED_INPUT = 8
_DENSE_SCALE = 0.1
_OWN_TERM_SCALES = (0.5, 1.5, 4.0)
_NEIGHBOUR_TERM_RATIOS = (0.0, 0.5, 1.0)
"""Candidate scales of the edge-derived term blocks, relative to the scale of the user's own terms."""


class AuthorSettings(Struct, frozen=True):
    """The settings in an author bundle. The field names are keys of `bundle.json`."""

    recipe: AuthorRecipe
    profile: tuple[str, ...]
    cut: float
    """The decision threshold: a score at or above it is flagged."""
    mcc: float = 0.0
    tested_on: int = 0
    """The number of held-out authors on which `mcc` was measured."""


class AuthorClassifier:
    def __init__(self, settings: AuthorSettings, arrays: NamedArrays, name: str = "") -> None:
        self.settings, self.arrays, self.name = settings, arrays, name

    @classmethod
    def from_bundle(cls, bundle: BundleFiles) -> "AuthorClassifier":
        return cls(*unpack_task_bundle(bundle, "authors", AuthorSettings), bundle.name)

    def to_bundle(self, name: str) -> BundleFiles:
        return pack_task_bundle("authors", name, self.settings, self.arrays)

    @property
    def caveat(self) -> str:
        """The statement of accuracy that must accompany the model's scores."""
        return (
            f"The model's MCC is {self.settings.mcc:.3f} (0 is chance, 1 is perfect), on {self.settings.tested_on:,} "
            "held-out authors of its training data. Expect less on other data."
        )

    def predict_scores(self, graph: AuthorGraph, rows: IndexArray) -> FloatArray:
        """Return the probability of SPREADER for `rows`, which must be distinct and within `graph.target_mask`."""
        recipe, graph = self.settings.recipe, graph.select_fields(self.settings.profile)
        logits = np.zeros((len(rows), 2), np.float32)  # Of the linear model, and of the network.
        if recipe.method != "paper" and len(rows):
            linear_model = TfidfLogistic(**select_by_key_prefix("linear", self.arrays))
            dense = _compute_dense_features(recipe, graph)
            for start in range(0, len(rows), _PREDICTION_BATCH_SIZE):
                batch = slice(start, start + _PREDICTION_BATCH_SIZE)
                logits[batch, 0] = linear_model(_build_linear_inputs(recipe, graph, dense, rows[batch]))[:, 0]
        if self.arrays["blend"][1] and len(rows):
            network_arrays = select_by_key_prefix("network", self.arrays)
            logits[:, 1] = compute_network_outputs(recipe.network, network_arrays, graph)[1][rows]
        return _apply_blend(logits, self.arrays["blend"])


def fit_author_classifier(
    recipe: AuthorRecipe, graph: AuthorGraph, rows: IndexArray, report: StatusCallback
) -> AuthorClassifier:
    """Train on the labels of `rows` only. The epoch count, feature scales and threshold are selected within them."""
    require_both_labels(graph, rows, MIN_AUTHORS_PER_LABEL)
    arrays: NamedArrays = {"blend": np.array([0, 1, 0], np.float32)}
    arrays["trained_on"] = np.unique(hash_author_ids([graph.ids[row] for row in rows]))
    if recipe.method != "no-graph":
        network_arrays, validation_rows = fit_network(recipe.network, graph, rows, recipe.seed, report)
        arrays |= add_key_prefix("network", network_arrays)
    if recipe.method == "paper":
        return AuthorClassifier(AuthorSettings(recipe, graph.fields, 0.5), arrays)

    if len(rows) > _MAX_LINEAR_TRAINING_ROWS:
        rows, _ = train_test_split(
            rows, train_size=_MAX_LINEAR_TRAINING_ROWS, stratify=graph.labels[rows], random_state=recipe.seed
        )
    y, logits = graph.labels[rows] == SPREADER, np.zeros((len(rows), 2), np.float32)
    linear_inputs = _build_linear_inputs(recipe, graph, _compute_dense_features(recipe, graph), rows)
    linear_model, logits[:, 0] = _fit_linear_model(recipe, linear_inputs, y[:, None], report)
    is_held_out = np.ones(len(rows), bool)
    if recipe.method == "blend":
        logits[:, 1] = compute_network_outputs(recipe.network, network_arrays, graph)[1][rows]
        is_held_out = np.isin(rows, validation_rows)
    arrays |= add_key_prefix("linear", linear_model._asdict())
    arrays["blend"] = _fit_blend(logits[is_held_out], y[is_held_out])
    probabilities = to_level_probabilities(_apply_blend(logits, arrays["blend"])[:, None], np.ones(1))
    threshold = select_thresholds(probabilities, np.where(y, PROMOTES, ABSENT).astype(np.int8)[:, None])[0, 0]
    return AuthorClassifier(AuthorSettings(recipe, graph.fields, float(threshold)), arrays)


def hash_author_ids(ids: Sequence[str]) -> NDArray[np.uint32]:
    """Return the hashes by which a bundle identifies its training authors."""
    return np.array([zlib.crc32(author_id.encode()) for author_id in ids], np.uint32)


def require_both_labels(graph: AuthorGraph, rows: IndexArray, min_count: int) -> None:
    normal_count, spreader_count = ((graph.labels[rows] == label).sum() for label in (NORMAL, SPREADER))
    if min(normal_count, spreader_count) < min_count:
        raise ClaimwatchError(
            f"Training needs at least {min_count} authors with each label, but the data has {normal_count} normal "
            f"authors and {spreader_count} spreaders. Label more claims or users."
        )


def fit_network(
    config: Network, graph: AuthorGraph, rows: IndexArray, seed: int, report: StatusCallback
) -> tuple[NamedArrays, IndexArray]:
    """Return the network's arrays, and the subset of `rows` that was used only for early stopping."""
    require_both_labels(graph, rows, MIN_AUTHORS_PER_LABEL)
    training_rows, validation_rows = train_test_split(
        rows, test_size=_VALIDATION_FRACTION, stratify=graph.labels[rows], random_state=seed
    )
    users, incoming = graph.extract_subgraph(config.graph, config.repair)
    inputs = features.compute_node_inputs(graph, config.features, users)
    split = np.searchsorted(users, training_rows), np.searchsorted(users, validation_rows)
    scaling = features.fit_scaling(inputs, config.features)
    y = graph.labels[users] == SPREADER
    weights = train_network(config, incoming, _scale_inputs(inputs, scaling), y, split, seed, report)
    return add_key_prefix("weights", weights) | {"scaling": scaling}, validation_rows


def compute_network_outputs(config: Network, arrays: NamedArrays, graph: AuthorGraph) -> tuple[FloatArray, FloatArray]:
    """Return every user's vector and logit. Users outside the network's subgraph get zeros."""
    users, incoming = graph.extract_subgraph(config.graph, config.repair)
    inputs = _scale_inputs(features.compute_node_inputs(graph, config.features, users), arrays["scaling"])
    outputs = run_network(config, select_by_key_prefix("weights", arrays), incoming, inputs)
    vectors, logits = (np.zeros((len(graph.ids), *output.shape[1:]), np.float32) for output in outputs)
    vectors[users], logits[users] = outputs
    return vectors, logits


def _scale_inputs(inputs: FloatArray, scaling: FloatArray) -> FloatArray:
    """Scale `inputs` in place. Clipping keeps an outlier from dominating its neighbours' aggregates."""
    inputs -= scaling[0]
    inputs *= scaling[1]
    return np.clip(inputs, -_MAX_SCALED_INPUT, _MAX_SCALED_INPUT, out=inputs)


def _compute_dense_features(recipe: AuthorRecipe, graph: AuthorGraph) -> FloatArray:
    if recipe.method == "blend":
        return features.compute_structure_features(graph)
    return features.compute_profile_features(graph)


def _build_linear_inputs(recipe: AuthorRecipe, graph: AuthorGraph, dense: FloatArray, rows: IndexArray) -> TfidfInputs:
    counts = features.count_author_terms(graph, rows, use_text=recipe.text, use_edges=recipe.method == "blend")
    return TfidfInputs(counts, dense[rows])


def _fit_linear_model(
    recipe: AuthorRecipe, inputs: TfidfInputs, y: BoolArray, report: StatusCallback
) -> tuple[TfidfLogistic, FloatArray]:
    """Return the model with the best feature scales, and its out-of-fold logits."""
    label_mask, dense_scales = np.ones_like(y), np.full(inputs.dense.shape[1], _DENSE_SCALE)
    ratios = _NEIGHBOUR_TERM_RATIOS if recipe.method == "blend" else (0.0,)
    candidates = [
        FeatureScales((scale, scale / 3, scale, *[scale * ratio] * 3), dense_scales)
        for scale, ratio in itertools.product(_OWN_TERM_SCALES, ratios)
    ]
    candidate_logits = compute_out_of_fold_logits(inputs, y, label_mask, candidates, seed=recipe.seed, report=report)
    best_index = int(np.argmin([compute_log_losses(logits, y, label_mask).sum() for logits in candidate_logits]))
    return fit_tfidf_logistic(inputs, y, label_mask, [candidates[best_index]])[0], candidate_logits[best_index, :, 0]


def _fit_blend(logits: FloatArray, y: BoolArray) -> FloatArray:
    """Return non-negative weights for the two columns of `logits`, and a bias. The prior is the linear model alone."""

    def compute_loss(blend: DoubleArray) -> float:
        blended_logits = logits @ blend[:2] + blend[2]
        return float((np.logaddexp(0, blended_logits) - y * blended_logits).sum() + np.square(blend - [1, 0, 0]).sum())

    result = minimize(compute_loss, [1.0, 0.0, 0.0], bounds=[(0, None), (0, None), (None, None)])
    return np.asarray(result.x, np.float32)


def _apply_blend(logits: FloatArray, blend: FloatArray) -> FloatArray:
    return np.asarray(expit(logits @ blend[:2] + blend[2]))
