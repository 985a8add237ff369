"""The trained topic classifier: training, bundling and prediction for every method."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from msgspec import Struct

from claimwatch.models.artifacts.bundle_files import BundleFiles
from claimwatch.models.artifacts.task_bundle_files import (
    add_key_prefix,
    pack_task_bundle,
    select_by_key_prefix,
    unpack_task_bundle,
)
from claimwatch.models.authors.graph import AuthorGraph
from claimwatch.models.classifiers.dataset import DISCUSSES, VALIDATION, Levels, StatusCallback, TextDataset
from claimwatch.models.classifiers.early_stopping import load_weights
from claimwatch.models.classifiers.splits import assign_stratified_folds
from claimwatch.models.classifiers.tfidf_logistic import TfidfInputs, TfidfLogistic
from claimwatch.models.classifiers.thresholds import (
    apply_abstention,
    predict_levels,
    select_min_confidence,
    select_thresholds,
)
from claimwatch.models.nn.arrays import FloatArray, IndexArray, NamedArrays
from claimwatch.models.text.static_embeddings import compute_fingerprints
from claimwatch.models.text.tfidf import count_terms
from claimwatch.models.topics.author_features import compute_author_vectors, fit_author_encoder
from claimwatch.models.topics.config import AUTHOR_METHODS, MLP_METHODS, TopicRecipe
from claimwatch.models.topics.fine_tuning import compute_fine_tuned_logits, train_encoder
from claimwatch.models.topics.layer_pooling import LayerEncoder, pool_layers
from claimwatch.models.topics.linear import build_targets, compute_level_probabilities, fit_linear
from claimwatch.models.topics.mlp import fit_networks, predict_network_probabilities
from claimwatch.models.topics.tagger import Tag
from claimwatch.schemas.errors import ClaimwatchError

MIN_TRAINING_TEXTS = 20
_VALIDATION_FOLD_COUNT = 8
"""If the data has no validation split, one of this many folds is used."""
_ENCODING_BATCH_SIZE = 2048


class TopicSettings(Struct, frozen=True):
    """The settings in a topic bundle. The field names are keys of `bundle.json`."""

    recipe: TopicRecipe
    categories: tuple[str, ...]
    stances: bool
    """Whether the training data distinguished discussing from promoting."""
    texts: int
    """The number of training texts."""
    profile: tuple[str, ...] = ()
    """The author profile fields, for a method that uses them."""


class Examples(NamedTuple):
    """A data set with its encoded texts and its author graph."""

    dataset: TextDataset
    vectors: FloatArray
    """Pooled as the recipe specifies. Has no columns for a method without frozen vectors."""
    graph: AuthorGraph | None = None

    def select_rows(self, rows: IndexArray) -> "Examples":
        return Examples(self.dataset.select_rows(rows), self.vectors[rows], self.graph)


class TopicClassifier:
    """Thread-safe."""

    def __init__(self, settings: TopicSettings, arrays: NamedArrays, name: str = "") -> None:
        self.settings, self.arrays, self.name = settings, arrays, name
        self.categories = settings.categories
        self._encoder_lock = threading.Lock()  # Tokenizers are not thread-safe.

    @classmethod
    def from_bundle(cls, bundle: BundleFiles) -> "TopicClassifier":
        return cls(*unpack_task_bundle(bundle, "topics", TopicSettings), bundle.name)

    def to_bundle(self, name: str, training_texts: Sequence[str]) -> BundleFiles:
        """Only hashes of `training_texts` are stored."""
        arrays = self.arrays | {"trained_on": np.unique(compute_fingerprints(training_texts))}
        return pack_task_bundle("topics", name, self.settings, arrays)

    def find_training_texts(self, texts: Sequence[str]) -> IndexArray:
        """Return the indices of the `texts` that the model was trained on."""
        return np.flatnonzero(np.isin(compute_fingerprints(texts), self.arrays["trained_on"]))

    @cached_property
    def _encoder(self) -> LayerEncoder:
        encoder = LayerEncoder(self.settings.recipe.encoder)
        load_weights(encoder.model, select_by_key_prefix("tuned.encoder", self.arrays), strict=False)
        return encoder

    def encode_and_predict(
        self, dataset: TextDataset, graph: AuthorGraph | None = None, report: StatusCallback = lambda _: None
    ) -> FloatArray:
        """Encode the texts of `dataset`, and return the result of `predict_probabilities`."""
        recipe, texts = self.settings.recipe, dataset.texts
        if not (recipe.uses_frozen_vectors and texts):
            return self.predict_probabilities(Examples(dataset, np.empty((len(texts), 0), np.float32), graph))
        vectors = []
        for start in range(0, len(texts), _ENCODING_BATCH_SIZE):
            report(f"encoding: {start:,} of {len(texts):,} texts")
            with self._encoder_lock:
                layer_vectors = self._encoder.encode_texts(texts[start : start + _ENCODING_BATCH_SIZE])
            vectors.append(pool_layers(layer_vectors, recipe.pooling))
        return self.predict_probabilities(Examples(dataset, np.concatenate(vectors), graph))

    def predict_probabilities(self, examples: Examples) -> FloatArray:
        """Return [text_count, category_count, 3]: the probabilities of ABSENT, DISCUSSES and PROMOTES."""
        method, texts, dense = self.settings.recipe.method, examples.dataset.texts, examples.vectors
        if not texts:
            return np.empty((0, len(self.categories), 3), np.float32)
        if method in AUTHOR_METHODS:
            graph, author_ids = _require_authors(examples)
            graph, author_arrays = (
                graph.select_fields(self.settings.profile),
                select_by_key_prefix("authors", self.arrays),
            )
            dense = np.hstack([dense, compute_author_vectors(method, author_arrays, graph, author_ids)])
        if method in MLP_METHODS:
            return predict_network_probabilities(method, self.arrays, dense, len(self.categories))
        logits = TfidfLogistic(**select_by_key_prefix("linear", self.arrays))(TfidfInputs(count_terms(texts), dense))
        if method == "fine-tuned":
            tuned_weights = select_by_key_prefix("tuned", self.arrays)
            with self._encoder_lock:
                logits = (logits + compute_fine_tuned_logits(self._encoder, tuned_weights, texts)) / 2
        return compute_level_probabilities(logits, len(self.categories))

    def to_levels(self, probabilities: FloatArray) -> Levels:
        levels = predict_levels(probabilities, self.arrays.get("cuts"))
        if "confidence" in self.arrays:
            return apply_abstention(probabilities, levels, self.arrays["confidence"])
        return levels

    def tag_texts(self, texts: Sequence[str]) -> list[list[Tag]]:
        return self.to_tags(self.encode_and_predict(TextDataset.from_texts(list(texts))), texts)

    def to_tags(self, probabilities: FloatArray, texts: Sequence[str]) -> list[list[Tag]]:
        """Return each text's tags. A blank text gets none."""
        levels = self.to_levels(probabilities)
        tags: list[list[Tag]] = [[] for _ in texts]
        for row, column in zip(*np.nonzero(levels >= DISCUSSES), strict=True):
            if texts[row].strip():
                tag = Tag(self.categories[column], round(1 - float(probabilities[row, column, 0]), 3), None)
                if self.settings.stances:
                    tag = tag._replace(stance="discusses" if levels[row, column] == DISCUSSES else "promotes")
                tags[row].append(tag)
        return tags


def fit_topic_classifier(
    recipe: TopicRecipe, examples: Examples, report: StatusCallback, bf16: bool = False
) -> TopicClassifier:
    """Train on `examples`. The epoch count, feature scales and thresholds are selected within them."""
    dataset, method, dense = examples.dataset, recipe.method, examples.vectors
    texts, levels, category_count = dataset.texts, dataset.levels, len(dataset.categories)
    if len(texts) < MIN_TRAINING_TEXTS or (levels == levels[0]).all():
        raise ClaimwatchError(
            f"Training needs at least {MIN_TRAINING_TEXTS} texts, whose labels differ; the data has {len(texts)}. "
            "With fewer, describe the topics instead: `claimwatch topics use FILE.yaml`."
        )
    torch.manual_seed(recipe.seed)
    arrays: NamedArrays = {}
    profile_fields: tuple[str, ...] = ()
    if method in AUTHOR_METHODS:
        graph, author_ids = _require_authors(examples)
        author_arrays, profile_fields = fit_author_encoder(method, graph, author_ids, recipe.seed, report), graph.fields
        dense = np.hstack([dense, compute_author_vectors(method, author_arrays, graph, author_ids)])
        arrays |= add_key_prefix("authors", author_arrays)

    # Thresholds are selected on the `probabilities` of `selection_rows`.
    if method in MLP_METHODS:
        train_rows, validation_rows = _split_validation_rows(dataset, recipe.seed)
        arrays |= fit_networks(method, dense, levels, train_rows, validation_rows)
        if method == "two-step":
            arrays["cuts"] = np.full((2, category_count), 0.5, np.float32)
        selection_rows = train_rows  # As in the paper.
        probabilities = predict_network_probabilities(method, arrays, dense[selection_rows], category_count)
    else:
        inputs, selection_rows = TfidfInputs(count_terms(texts), dense), np.arange(len(texts))
        author_width = dense.shape[1] - examples.vectors.shape[1]
        linear_model, logits = fit_linear(inputs, levels, author_width, dataset.get_groups(), recipe.seed, report)
        if method == "fine-tuned":
            train_rows, selection_rows = _split_validation_rows(dataset, recipe.seed)
            encoder = LayerEncoder(recipe.encoder, bf16)
            tuned_weights = train_encoder(encoder, texts, *build_targets(levels), train_rows, selection_rows, report)
            tuned_logits = compute_fine_tuned_logits(encoder, tuned_weights, [texts[row] for row in selection_rows])
            logits = (logits[selection_rows] + tuned_logits) / 2
            arrays |= add_key_prefix("tuned", tuned_weights)
        probabilities = compute_level_probabilities(logits, category_count)
        arrays |= add_key_prefix("linear", linear_model._asdict())
        arrays["cuts"] = select_thresholds(probabilities, levels[selection_rows])
    if recipe.cannot_determine:
        predicted = predict_levels(probabilities, arrays.get("cuts"))
        arrays["confidence"] = select_min_confidence(probabilities, predicted, levels[selection_rows])
    has_stances = bool((levels == DISCUSSES).any())
    return TopicClassifier(TopicSettings(recipe, dataset.categories, has_stances, len(texts), profile_fields), arrays)


def _split_validation_rows(dataset: TextDataset, seed: int) -> tuple[IndexArray, IndexArray]:
    """Return the training rows and the validation rows."""
    is_validation = np.array(dataset.splits) == VALIDATION
    if is_validation.all() or not is_validation.any():
        is_validation = assign_stratified_folds(dataset.levels, _VALIDATION_FOLD_COUNT, seed, dataset.get_groups()) == 0
    return np.flatnonzero(~is_validation), np.flatnonzero(is_validation)


def _require_authors(examples: Examples) -> tuple[AuthorGraph, list[str]]:
    """Return the author graph, and each text's author id."""
    if examples.graph is None or examples.dataset.authors is None:
        raise ClaimwatchError(
            "This method needs each text's author and the author graph. Give archives of posts, or MediaEval's task 3 "
            "files. The stream accepts only text-only models."
        )
    return examples.graph, examples.dataset.authors
