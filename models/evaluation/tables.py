"""An evaluation result as tables. Their names and columns are the output format of `claimwatch evaluate`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from claimwatch.models.evaluation.cross_validation import EvaluationResult
from claimwatch.models.evaluation.metrics import (
    RESAMPLE_COUNT,
    bootstrap_macro_f1,
    compute_accuracy_by_coverage,
    compute_calibration_error,
    compute_f1_per_label,
    compute_reliability_bins,
    summarize_samples,
)
from claimwatch.models.evaluation.predictions import MAIN_MODEL_NAME, MINUTE_CUTOFFS, REPLY_CUTOFFS, ThreadPredictions
from claimwatch.models.nn.arrays import BoolArray, IndexArray, StringArray
from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR, STANCES, UNDETERMINED

_MAX_EVENT_ROWS = 50
_COVERAGES = [step / 10 for step in range(1, 11)]


class Table(NamedTuple):
    name: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


def build_tables(result: EvaluationResult) -> Iterator[Table]:
    summary_row = [result.protocol, result.claim_count, result.training_overlap_count]
    yield Table("run", ["protocol", "claims", "trained_on"], [summary_row])
    if predictions := result.predictions:
        yield _build_score_table(predictions)
        if len(set(predictions.events)) > 1:
            yield _build_event_table(predictions)
        yield from _build_early_detection_tables(predictions)
        yield from _build_verdict_tables(predictions)
    if len(result.stance_pairs):
        yield _build_stance_table(result.stance_pairs)


def build_everyday_table(verdicts_by_source: Mapping[str, Sequence[str]]) -> Table:
    """Return the fraction of each verdict, per source and in total."""
    labels, rows = (RUMOUR, UNDETERMINED, NON_RUMOUR), []
    for source, verdicts in [*verdicts_by_source.items(), ("all", list(chain(*verdicts_by_source.values())))]:
        counts = Counter(verdicts)
        rows.append([source, len(verdicts), *(counts[label] / len(verdicts) for label in labels)])
    return Table("everyday", ["source", "posts", *labels], rows)


def _build_score_table(predictions: ThreadPredictions) -> Table:
    """The column `behind` is the main model's macro-F1 minus the row's."""
    true_labels, labels_by_model = predictions.true_labels, predictions.labels_by_model
    samples = bootstrap_macro_f1(true_labels, list(labels_by_model.values()), resample_count=RESAMPLE_COUNT)
    rows = [
        [
            name,
            float((labels == true_labels).mean()),
            *summarize_samples(scores),
            *([None] * 3 if name == MAIN_MODEL_NAME else summarize_samples(samples[:, 0] - scores)),
        ]
        for (name, labels), scores in zip(labels_by_model.items(), samples.T, strict=True)
    ]
    columns = ["model", "accuracy", "macro_f1", "low", "high", "behind", "behind_low", "behind_high"]
    return Table("scores", columns, rows)


def _build_event_table(predictions: ThreadPredictions) -> Table:
    def build_row(name: str, mask: BoolArray, groups: StringArray | None = None) -> list[Any]:
        true_labels, labels = predictions.true_labels[mask], predictions.labels_by_model[MAIN_MODEL_NAME][mask]
        scores = summarize_samples(bootstrap_macro_f1(true_labels, [labels], groups, RESAMPLE_COUNT)[:, 0])
        rumour_fraction, accuracy = float(predictions.is_rumour[mask].mean()), float((true_labels == labels).mean())
        return [name, len(true_labels), rumour_fraction, accuracy, *scores]

    events = predictions.events
    rows = [build_row(event, events == event) for event, _ in Counter(events.tolist()).most_common(_MAX_EVENT_ROWS)]
    rows.append(build_row("pooled, events resampled", np.ones(len(events), bool), events))
    return Table("events", ["event", "claims", "rumours", "accuracy", "macro_f1", "low", "high"], rows)


def _build_early_detection_tables(predictions: ThreadPredictions) -> Iterator[Table]:
    accuracies = (predictions.early_labels == predictions.true_labels[:, None]).mean(0).tolist()
    scores = bootstrap_macro_f1(predictions.true_labels, list(predictions.early_labels.T))[0].tolist()
    rows = list(zip(REPLY_CUTOFFS + MINUTE_CUTOFFS, accuracies, scores, strict=True))
    yield Table("by_replies", ["replies", "accuracy", "macro_f1"], rows[: len(REPLY_CUTOFFS)])
    yield Table("by_minutes", ["minutes", "accuracy", "macro_f1"], rows[len(REPLY_CUTOFFS) :])


def _build_verdict_tables(predictions: ThreadPredictions) -> Iterator[Table]:
    p_rumour, is_rumour = predictions.p_rumour, predictions.is_rumour
    bins, is_decided = compute_reliability_bins(p_rumour, is_rumour), predictions.verdicts != UNDETERMINED
    is_correct = ((predictions.verdicts == RUMOUR) == is_rumour)[is_decided]
    accuracy = float(is_correct.mean()) if len(is_correct) else None
    row = [compute_calibration_error(bins), float(is_decided.mean()), accuracy]
    yield Table("verdicts", ["calibration_error", "decided", "accuracy"], [row])
    yield Table("calibration", ["from_p", "claims", "mean_p", "rumours"], bins)
    accuracies = compute_accuracy_by_coverage(p_rumour, is_rumour, _COVERAGES)
    yield Table("coverage", ["decided", "accuracy"], list(zip(_COVERAGES, accuracies, strict=True)))


def _build_stance_table(stance_pairs: IndexArray) -> Table:
    (true_stances, predicted_stances), stance_count = stance_pairs.T, len(STANCES)
    cell_counts = np.bincount(true_stances * stance_count + predicted_stances, minlength=stance_count**2)
    confusion = cell_counts.reshape(stance_count, stance_count)
    scores = np.nan_to_num(compute_f1_per_label(confusion)).tolist()
    rows = [[stance, int(confusion[index].sum()), scores[index], None, None] for index, stance in enumerate(STANCES)]
    samples = bootstrap_macro_f1(true_stances, [predicted_stances], resample_count=RESAMPLE_COUNT)
    rows.append(["macro", len(stance_pairs), *summarize_samples(samples[:, 0])])
    return Table("stances", ["stance", "replies", "f1", "low", "high"], rows)
