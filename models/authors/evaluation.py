"""Evaluation of author models on users whose labels and posts are excluded from training."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace
from sklearn.model_selection import StratifiedKFold

from claimwatch.models.authors.classifier import (
    MIN_AUTHORS_PER_LABEL,
    AuthorClassifier,
    fit_author_classifier,
    hash_author_ids,
    require_both_labels,
)
from claimwatch.models.authors.config import CONVOLUTIONS, INPUT_TYPES, REPAIRS, SUBGRAPH_TYPES, AuthorRecipe, Network
from claimwatch.models.authors.graph import NORMAL, SPREADER, AuthorGraph
from claimwatch.models.classifiers.dataset import StatusCallback
from claimwatch.models.classifiers.metrics import compute_mcc
from claimwatch.models.nn.arrays import IndexArray
from claimwatch.schemas.errors import ClaimwatchError

FOLD_COUNT = 5


def evaluate_classifier(model: AuthorClassifier, graph: AuthorGraph, rows: IndexArray) -> float:
    """Return the MCC of `model` on the labelled users `rows`."""
    predicted = np.where(model.predict_scores(graph, rows) >= model.settings.cut, SPREADER, NORMAL).astype(np.int8)
    return float(compute_mcc(graph.labels[rows, None], predicted[:, None])[0])


def find_unseen_authors(model: AuthorClassifier, graph: AuthorGraph) -> IndexArray:
    """Return the rows of the labelled authors that `model` was not trained on."""
    rows = np.flatnonzero(graph.labels)
    rows = rows[~np.isin(hash_author_ids([graph.ids[row] for row in rows]), model.arrays["trained_on"])]
    if not len(rows):
        raise ClaimwatchError("No labelled author in the data is new to the model. Omit --model to cross-validate.")
    return rows


def iter_fold_models(
    recipe: AuthorRecipe, graph: AuthorGraph, repeats: int, report: StatusCallback, max_folds: int = FOLD_COUNT
) -> Iterator[AuthorClassifier]:
    """Run repeated stratified cross-validation. Yield each fold's model, with its test MCC in `settings`."""
    rows = np.flatnonzero(graph.labels)
    require_both_labels(graph, rows, MIN_AUTHORS_PER_LABEL * FOLD_COUNT // (FOLD_COUNT - 1))
    for seed in range(recipe.seed, recipe.seed + repeats):
        splits = StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=seed).split(rows, graph.labels[rows])
        for train_indices, test_indices in itertools.islice(splits, max_folds):
            train_rows, test_rows = rows[train_indices], rows[test_indices]
            model = fit_author_classifier(replace(recipe, seed=seed), graph.mask_authors(test_rows), train_rows, report)
            mcc = evaluate_classifier(model, graph, test_rows)
            model.settings = replace(model.settings, mcc=round(mcc, 3), tested_on=len(test_rows))
            yield model


def iter_paper_networks(graph: AuthorGraph, layer_counts: Sequence[int]) -> Iterator[Network]:
    """Yield the paper's grid. If every user is a target, its four subgraphs are equal, so only one is used."""
    subgraph_types = SUBGRAPH_TYPES[:1] if graph.target_mask.all() else SUBGRAPH_TYPES
    for values in itertools.product(subgraph_types, REPAIRS, INPUT_TYPES[:2], CONVOLUTIONS[:2], layer_counts):
        yield Network(*values, class_weights=False)
