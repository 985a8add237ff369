"""Implements `topics train`, `topics evaluate` and `topics predict`. Results are returned as tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from claimwatch.models.artifacts.task_bundle_files import write_task_bundle
from claimwatch.models.authors.graph import AuthorGraph
from claimwatch.models.classifiers.dataset import (
    ABSENT,
    PROMOTES,
    TEST,
    TRAIN,
    VALIDATION,
    Levels,
    StatusCallback,
    TextDataset,
)
from claimwatch.models.classifiers.metrics import compute_mcc
from claimwatch.models.topics.classifier import TopicClassifier
from claimwatch.models.topics.config import AUTHOR_METHODS, TopicRecipe
from claimwatch.models.topics.evaluation import Experiment
from claimwatch.models.topics.tagger import Tag, Tagger
from claimwatch.pipeline.console.output import log_progress
from claimwatch.schemas.errors import ClaimwatchError


class Table(NamedTuple):
    columns: list[str]
    rows: Sequence[Sequence[object]]


def require_labels(dataset: TextDataset) -> None:
    if not dataset.categories:
        raise ClaimwatchError('No text has a label. Add a column "labels", or see docs/topics.md for other layouts.')


def is_author_model(tagger: Tagger) -> bool:
    return isinstance(tagger, TopicClassifier) and tagger.settings.recipe.method in AUTHOR_METHODS


def train_topic_bundle(experiment: Experiment, recipe: TopicRecipe, output_directory: Path) -> None:
    """Train on the train and validation splits, evaluate on the test split if any, and write the bundle."""
    dataset = experiment.dataset
    recipe, examples = experiment.prepare_examples(recipe)
    train_rows, test_rows = dataset.get_split_rows(TRAIN, VALIDATION), dataset.get_split_rows(TEST)
    model, probabilities = experiment.run_split(recipe, examples, train_rows, test_rows)
    bundle = model.to_bundle(output_directory.resolve().name, dataset.select_rows(train_rows).texts)
    summary = [
        f"Trained on {len(train_rows):,} texts, with the method {recipe.method}: {', '.join(dataset.categories)}."
    ]
    if len(test_rows):
        mcc = compute_mcc(dataset.levels[test_rows], model.to_levels(probabilities)).mean()
        summary.append(f"Mean MCC on the {len(test_rows):,} test texts: {mcc:.3f}.")
    write_task_bundle(bundle, output_directory, "\n\n".join([f"# {bundle.name}", *summary]) + "\n")
    log_progress(" ".join([*summary, f"Wrote {bundle.name} to {output_directory}"]))


def predict_dataset_levels(
    tagger: Tagger, dataset: TextDataset, graph: AuthorGraph | None, report: StatusCallback
) -> Levels:
    """A keyword tagger has no stances, so each of its tags is PROMOTES, as for any binary label."""
    if isinstance(tagger, TopicClassifier):
        return tagger.to_levels(tagger.encode_and_predict(dataset, graph, report))
    levels = np.full((len(dataset.texts), len(tagger.categories)), ABSENT, np.int8)
    for row, tags in enumerate(tagger.tag_texts(dataset.texts)):
        levels[row, [tagger.categories.index(tag.topic) for tag in tags]] = PROMOTES
    return levels


def build_prediction_table(
    tagger: Tagger, dataset: TextDataset, graph: AuthorGraph | None, as_levels: bool, report: StatusCallback
) -> Table:
    """Return one row per tag, or with `as_levels` one row per text with a level for each category."""
    if as_levels:
        levels = predict_dataset_levels(tagger, dataset, graph, report).tolist()
        level_rows = [(text_id, *text_levels) for text_id, text_levels in zip(dataset.ids, levels, strict=True)]
        return Table(["id", *tagger.categories], level_rows)
    if isinstance(tagger, TopicClassifier):
        tags_by_text = tagger.to_tags(tagger.encode_and_predict(dataset, graph, report), dataset.texts)
    else:
        tags_by_text = tagger.tag_texts(dataset.texts)
    tag_rows = [(text_id, *tag) for text_id, tags in zip(dataset.ids, tags_by_text, strict=True) for tag in tags]
    return Table(["id", *Tag._fields], tag_rows)


def evaluate_model(tagger: Tagger, experiment: Experiment) -> Table:
    """Evaluate `tagger` on the test split, or on all texts if there is none. Its training texts are excluded."""
    dataset = experiment.dataset
    categories = [name for name in dataset.categories if name in tagger.categories]
    if not categories:
        raise ClaimwatchError(f"The model has none of these texts' categories: {', '.join(dataset.categories)}.")
    if len(test_rows := dataset.get_split_rows(TEST)):
        dataset = dataset.select_rows(test_rows)
    if isinstance(tagger, TopicClassifier) and len(training_rows := tagger.find_training_texts(dataset.texts)):
        if len(training_rows) == len(dataset.texts):
            raise ClaimwatchError("The model was trained on all these texts. Omit --model to cross-validate.")
        log_progress(f"Excluded {len(training_rows):,} texts that the model was trained on.")
        dataset = dataset.select_rows(np.setdiff1d(np.arange(len(dataset.texts)), training_rows))

    actual = dataset.levels[:, [dataset.categories.index(name) for name in categories]]
    predicted = predict_dataset_levels(tagger, dataset, experiment.graph, experiment.report)
    predicted = predicted[:, [tagger.categories.index(name) for name in categories]]
    if not (isinstance(tagger, TopicClassifier) and tagger.settings.stances):
        actual = np.where(actual > ABSENT, PROMOTES, ABSENT).astype(np.int8)
    actual_counts, predicted_counts = (actual > ABSENT).sum(0), (predicted > ABSENT).sum(0)
    true_positive_counts = ((actual > ABSENT) & (predicted > ABSENT)).sum(0)
    precision = true_positive_counts / np.maximum(predicted_counts, 1)
    recall = true_positive_counts / np.maximum(actual_counts, 1)
    metrics = compute_mcc(actual, predicted), precision, recall
    rows = zip(categories, actual_counts.tolist(), *(metric.tolist() for metric in metrics), strict=True)
    mean_row = "mean", len(actual), *(float(metric.mean()) for metric in metrics)
    return Table(["category", "texts", "mcc", "precision", "recall"], [*rows, mean_row])


def compare_recipes(experiment: Experiment, recipes: Sequence[TopicRecipe], repeats: int) -> Table:
    """Return an MCC column per recipe, on the same splits. The last row is the standard deviation over runs."""
    recipe_scores = [experiment.evaluate_recipe(recipe, repeats) for recipe in recipes]
    columns = [[*runs.mean(0).tolist(), float(runs.mean()), float(runs.mean(1).std())] for runs in recipe_scores]
    row_names = [*experiment.dataset.categories, "mean", "deviation"]
    return Table(["category", *(recipe.method for recipe in recipes)], list(zip(row_names, *columns, strict=True)))


def evaluate_paper_grid(experiment: Experiment, base_recipe: TopicRecipe, repeats: int) -> Table:
    """Return one row per configuration, by descending MCC."""
    points = sorted(experiment.evaluate_grid(base_recipe, repeats), key=lambda point: -point.scores.mean())
    rows = [
        (recipe.pooling, recipe.method, recipe.cannot_determine, float(scores.mean()), float(scores.mean(1).std()))
        for recipe, scores in points
    ]
    return Table(["pooling", "method", "cannot_determine", "mcc", "deviation"], rows)
