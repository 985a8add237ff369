"""Evaluation of topic recipes: on the published test split if there is one, else by repeated cross-validation."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from claimwatch.models.authors.graph import AuthorGraph
from claimwatch.models.classifiers.dataset import TEST, TRAIN, VALIDATION, StatusCallback, TextDataset
from claimwatch.models.classifiers.metrics import compute_mcc
from claimwatch.models.classifiers.splits import assign_stratified_folds
from claimwatch.models.classifiers.thresholds import predict_levels
from claimwatch.models.nn.arrays import DoubleArray, FloatArray, IndexArray
from claimwatch.models.topics.classifier import Examples, TopicClassifier, fit_topic_classifier
from claimwatch.models.topics.config import POOLINGS, Method, TextEncoder, TopicRecipe
from claimwatch.models.topics.layer_pooling import LayerEncoder, pool_layers

FOLD_COUNT = 5
_GRID_METHODS: tuple[Method, ...] = ("one-step", "two-step")
type Scores = DoubleArray
"""MCC, of shape [run_count, category_count]."""


class GridPoint(NamedTuple):
    recipe: TopicRecipe
    scores: Scores


class Experiment:
    """Trains and evaluates recipes on one data set, which is encoded at most once per encoder."""

    def __init__(
        self,
        dataset: TextDataset,
        graph: AuthorGraph | None,
        report: StatusCallback,
        cache_directory: Path | None = None,
        bf16: bool = False,
    ) -> None:
        self.dataset, self.graph, self.report = dataset, graph, report
        self._cache_directory, self._bf16 = cache_directory, bf16
        self._encodings: dict[TextEncoder, tuple[TextEncoder, FloatArray]] = {}
        """By encoder: its pinned config, and the layer vectors of all texts."""

    def prepare_examples(self, recipe: TopicRecipe) -> tuple[TopicRecipe, Examples]:
        """Return `recipe` with its encoder pinned to the loaded revision, and the examples to train it on."""
        texts = self.dataset.texts
        if not recipe.uses_frozen_vectors:
            if recipe.method == "fine-tuned":
                recipe = replace(recipe, encoder=LayerEncoder(recipe.encoder).pinned_config)
            return recipe, Examples(self.dataset, np.empty((len(texts), 0), np.float32), self.graph)
        if recipe.encoder not in self._encodings:
            encoder = LayerEncoder(recipe.encoder, self._bf16)
            layer_vectors = encoder.encode_with_cache(texts, self._cache_directory, self.report)
            self._encodings[recipe.encoder] = encoder.pinned_config, layer_vectors
        pinned_config, layer_vectors = self._encodings[recipe.encoder]
        examples = Examples(self.dataset, pool_layers(layer_vectors, recipe.pooling), self.graph)
        return replace(recipe, encoder=pinned_config), examples

    def run_split(
        self, recipe: TopicRecipe, examples: Examples, train_rows: IndexArray, test_rows: IndexArray
    ) -> tuple[TopicClassifier, FloatArray]:
        """Return a model of `train_rows` and its probabilities for `test_rows`. Test-only authors are masked."""
        train_examples, test_examples = examples.select_rows(train_rows), examples.select_rows(test_rows)
        if examples.graph is not None and test_examples.dataset.authors:
            test_only_authors = set(test_examples.dataset.authors) - set(train_examples.dataset.authors or ())
            train_graph = examples.graph.mask_authors(examples.graph.get_rows(test_only_authors))
            train_examples = train_examples._replace(graph=train_graph)
        model = fit_topic_classifier(recipe, train_examples, self.report, self._bf16)
        return model, model.predict_probabilities(test_examples)

    def evaluate_recipe(self, recipe: TopicRecipe, repeats: int) -> Scores:
        """Recipes with the same seed are evaluated on the same splits."""
        recipe, examples = self.prepare_examples(recipe)
        scores = []
        for seed, train_rows, test_rows in self._iter_splits(recipe.seed, repeats, self.dataset.get_split_rows(TEST)):
            model, probabilities = self.run_split(replace(recipe, seed=seed), examples, train_rows, test_rows)
            scores.append(compute_mcc(self.dataset.levels[test_rows], model.to_levels(probabilities)))
        return np.array(scores)

    def evaluate_grid(self, base_recipe: TopicRecipe, repeats: int) -> Iterator[GridPoint]:
        """Cross-validate the paper's grid, without the test split. Each model is scored without and with abstention."""
        splits = list(self._iter_splits(base_recipe.seed, repeats, np.empty(0, np.int64)))
        for pooling, method in itertools.product(POOLINGS, _GRID_METHODS):
            recipe = replace(base_recipe, method=method, pooling=pooling, cannot_determine=True)
            recipe, examples = self.prepare_examples(recipe)
            scores, abstention_scores = [], []
            for run_number, (seed, train_rows, test_rows) in enumerate(splits, 1):
                self.report(f"{pooling}, {method}: run {run_number} of {len(splits)}")
                model, probabilities = self.run_split(replace(recipe, seed=seed), examples, train_rows, test_rows)
                actual = self.dataset.levels[test_rows]
                scores.append(compute_mcc(actual, predict_levels(probabilities, model.arrays.get("cuts"))))
                abstention_scores.append(compute_mcc(actual, model.to_levels(probabilities)))
            yield GridPoint(replace(recipe, cannot_determine=False), np.array(scores))
            yield GridPoint(recipe, np.array(abstention_scores))

    def _iter_splits(
        self, first_seed: int, repeats: int, test_rows: IndexArray
    ) -> Iterator[tuple[int, IndexArray, IndexArray]]:
        """Yield (seed, train rows, test rows). If `test_rows` is empty, each seed gives `FOLD_COUNT` splits."""
        rows = self.dataset.get_split_rows(TRAIN, VALIDATION)
        for seed in range(first_seed, first_seed + repeats):
            if len(test_rows):
                yield seed, rows, test_rows
            else:
                subset = self.dataset.select_rows(rows)
                folds = assign_stratified_folds(subset.levels, FOLD_COUNT, seed, subset.get_groups())
                yield from ((seed, rows[folds != fold], rows[folds == fold]) for fold in np.unique(folds))
