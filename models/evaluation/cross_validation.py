"""The two evaluation protocols: cross-validate a recipe on an archive, or test a trained model on all of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from claimwatch.models.evaluation.baselines import (
    NamedProbabilities,
    predict_with_ablations,
    predict_with_baselines,
    predict_with_claim_head,
)
from claimwatch.models.evaluation.predictions import (
    ThreadPredictions,
    concatenate_predictions,
    predict_label_names,
    predict_stances,
    predict_threads,
)
from claimwatch.models.nn.arrays import BoolArray, IndexArray
from claimwatch.models.nn.config import Recipe
from claimwatch.models.rumours.interface import RumourModel
from claimwatch.models.rumours.thread_model import ThreadModel
from claimwatch.models.text.checkpoint_cache import CheckpointCache
from claimwatch.models.text.static_embeddings import compute_fingerprints
from claimwatch.models.training.corpus import (
    assign_event_folds,
    assign_random_folds,
    count_labels,
    get_event,
    get_label,
    is_dev_thread,
    select_rumour_labels,
    validate_labels,
)
from claimwatch.models.training.train import select_stance_threads
from claimwatch.models.training.trainer import Trainer
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.labels import NON_RUMOUR
from claimwatch.schemas.threads import Thread

MAX_EVENT_FOLDS, RANDOM_FOLDS = 10, 5
_MAX_LISTED_VALUES = 20


class EvaluationResult(NamedTuple):
    protocol: str
    """A description of the protocol, for display."""
    claim_count: int
    training_overlap_count: int
    """The number of test claims whose fingerprint is in the training data of the model that predicted them."""
    predictions: ThreadPredictions | None
    """None if the archive has only stance labels."""
    stance_pairs: IndexArray
    """As `predict_stances` returns them."""


class EvaluationPlan(NamedTuple):
    recipe: Recipe
    split: str | None = None
    """One of dev, events and random. The default is the first of those that the archive supports."""
    rumour_labels: Sequence[str] = ()
    baselines: bool = False
    ablations: bool = False


class _Splits(NamedTuple):
    by_event: bool
    protocol: str
    test_masks: list[BoolArray]


def filter_by_events(threads: Sequence[Thread], events: Sequence[str]) -> list[Thread]:
    """Return the threads of `events`; all threads if `events` is empty."""
    known_events = {get_event(thread) for thread in threads}
    if unknown_events := set(events) - known_events:
        listing = ", ".join(sorted(known_events - {""})[:_MAX_LISTED_VALUES]) or "none"
        raise ClaimwatchError(f'--event: no claim has the event "{min(unknown_events)}". The events are: {listing}.')
    return [thread for thread in threads if not events or get_event(thread) in events]


def cross_validate(
    threads: Sequence[Thread],
    plan: EvaluationPlan,
    cache: CheckpointCache,
    stance_archive: Sequence[Thread] | None = None,
) -> EvaluationResult:
    """Train and test once per split. No test thread or held-out event is used in training, even for stances."""
    labels, rumour_labels = validate_labels(threads), select_rumour_labels(count_labels(threads), plan.rumour_labels)
    threads = [thread for thread in threads if get_label(thread)]
    splits = _build_splits(threads, labels, plan)
    all_stance_threads = select_stance_threads(threads, stance_archive)
    split_predictions, stance_pairs, overlap_count = [], [], 0
    for split_number, test_mask in enumerate(splits.test_masks, 1):
        cache.progress_prefix = f"split {split_number} of {len(splits.test_masks)}: "
        training_threads = [threads[index] for index in np.flatnonzero(~test_mask)]
        test_threads = [threads[index] for index in np.flatnonzero(test_mask)]
        test_ids = {thread.posts[0].id for thread in test_threads}
        test_events = {get_event(thread) for thread in test_threads if splits.by_event}
        stance_threads = [
            thread
            for thread in all_stance_threads
            if thread.posts[0].id not in test_ids and get_event(thread) not in test_events
        ]
        try:
            if missing_labels := set(labels) - set(count_labels(training_threads)):
                raise ClaimwatchError(f'no claim has the label "{min(missing_labels)}". Try --split random.')
            trainer = Trainer(training_threads, plan.recipe, cache, stance_threads=stance_threads)
        except ClaimwatchError as error:
            raise ClaimwatchError(f"In the training set of split {split_number}: {error}") from error
        model = ThreadModel(trainer.train_bundle("split", rumour_labels), encode=trainer.encode_posts)
        predictions = predict_threads(model, test_threads)
        for name, probabilities in _predict_with_other_models(trainer, model, test_threads, plan):
            predictions.labels_by_model[name] = predict_label_names(model, probabilities)
        split_predictions.append(predictions)
        stance_pairs.append(predict_stances(model, test_threads))
        overlap_count += _count_training_overlap(model, test_threads)
    predictions = concatenate_predictions(split_predictions)
    claim_count = len(predictions.true_labels)
    return EvaluationResult(splits.protocol, claim_count, overlap_count, predictions, np.concatenate(stance_pairs))


def evaluate_model(
    model: RumourModel, threads: Sequence[Thread], rumour_labels: Sequence[str] = ()
) -> EvaluationResult:
    """Test `model` on `threads`; only on the dev set if there is one, since the rest may be its stance training set."""
    dev_threads = [thread for thread in threads if is_dev_thread(thread)]
    threads, protocol = dev_threads or threads, f"{model.name} on the {'dev set' if dev_threads else 'whole archive'}"
    counts, stance_pairs = count_labels(threads), predict_stances(model, threads)
    labelled_threads, predictions = [thread for thread in threads if get_label(thread)], None
    has_model_labels = set(counts) <= set(model.label_set.names)
    if rumour_labels or (NON_RUMOUR in counts and not has_model_labels):
        predictions = predict_threads(model, labelled_threads, select_rumour_labels(counts, rumour_labels))
    elif counts and has_model_labels:
        predictions = predict_threads(model, labelled_threads)
    elif not len(stance_pairs):
        listing = ", ".join(sorted(counts)[:_MAX_LISTED_VALUES])
        raise ClaimwatchError(
            f"The archive has {f'the labels {listing}' if counts else 'no labelled claim'}, and {model.name} predicts "
            f"{', '.join(model.label_set.names)}. "
            "Use those labels, or name with --rumour the labels that mean a rumour."
        )
    test_threads = labelled_threads if predictions else threads
    overlap_count = _count_training_overlap(model, test_threads)
    return EvaluationResult(protocol, len(test_threads), overlap_count, predictions, stance_pairs)


def _predict_with_other_models(
    trainer: Trainer, model: ThreadModel, threads: Sequence[Thread], plan: EvaluationPlan
) -> NamedProbabilities:
    yield from predict_with_claim_head(trainer, threads)
    if plan.baselines:
        yield from predict_with_baselines(trainer, threads, model.manifest.training.graph_words)
    if plan.ablations:
        yield from predict_with_ablations(trainer, threads, model.manifest.rumour_labels)


def _build_splits(threads: Sequence[Thread], labels: Sequence[str], plan: EvaluationPlan) -> _Splits:
    y = np.array([labels.index(get_label(thread)) for thread in threads])
    is_dev = np.array([is_dev_thread(thread) for thread in threads])
    events = np.array([get_event(thread) for thread in threads])
    if plan.split in (None, "dev") and is_dev.any():
        return _Splits(False, "trained on the archive's training set, tested on its dev set", [is_dev])
    if plan.split in (None, "events") and (folds := assign_event_folds(events, y, MAX_EVENT_FOLDS)) is not None:
        protocol = "one event left out" if len(set(events)) <= MAX_EVENT_FOLDS else "groups of events left out"
        fold_count = folds.max() + 1
        return _Splits(True, f"{protocol}, {fold_count} splits", [folds == fold for fold in range(fold_count)])
    if plan.split in (None, "random"):
        folds = assign_random_folds(y, RANDOM_FOLDS, plan.recipe.seed)
        return _Splits(False, f"random {RANDOM_FOLDS}-fold", [folds == fold for fold in range(RANDOM_FOLDS)])
    requirement = "RumourEval's dev set" if plan.split == "dev" else "three events or more, with no label in only one"
    raise ClaimwatchError(f"--split {plan.split} needs {requirement}. Try --split random.")


def _count_training_overlap(model: RumourModel, threads: Sequence[Thread]) -> int:
    fingerprints = compute_fingerprints([thread.posts[0].text for thread in threads])
    return int(np.isin(fingerprints, model.training_fingerprints).sum())
