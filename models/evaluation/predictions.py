"""A model's predictions for labelled threads, obtained through the same methods that the scorer calls."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from claimwatch.models.nn.arrays import BoolArray, DoubleArray, IndexArray, StringArray
from claimwatch.models.nn.prediction_types import ThreadPrefixes
from claimwatch.models.nn.prefixes import truncate_thread
from claimwatch.models.rumours.interface import RumourModel
from claimwatch.models.training.corpus import get_event, get_label
from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR, STANCES
from claimwatch.schemas.threads import Thread

REPLY_CUTOFFS = (0, 1, 2, 5, 10, 20, 50)
MINUTE_CUTOFFS = (1, 5, 15, 30, 60, 120, 360, 1440)
MAIN_MODEL_NAME = "SAMGAT"
_MICROSECONDS_PER_MINUTE = 60_000_000


class ThreadPredictions(NamedTuple):
    """One row per thread."""

    true_labels: StringArray
    events: StringArray
    is_rumour: BoolArray
    p_rumour: DoubleArray
    verdicts: StringArray
    labels_by_model: dict[str, StringArray]
    """Each model's predicted labels, without abstention. `MAIN_MODEL_NAME` is first."""
    early_labels: StringArray
    """[thread_count, cutoff_count]: the main model's label at each of `REPLY_CUTOFFS`, then of `MINUTE_CUTOFFS`."""


def concatenate_predictions(parts: Sequence[ThreadPredictions]) -> ThreadPredictions:
    array_fields = set(ThreadPredictions._fields) - {"labels_by_model"}
    arrays = {field: np.concatenate([getattr(part, field) for part in parts]) for field in array_fields}
    labels_by_model = {
        name: np.concatenate([part.labels_by_model[name] for part in parts]) for name in parts[0].labels_by_model
    }
    return ThreadPredictions(labels_by_model=labels_by_model, **arrays)


def encode_threads(model: RumourModel, threads: Sequence[Thread]) -> list[ThreadPrefixes]:
    """Encode each thread, with the whole thread as its only prefix."""
    texts = [post.text for thread in threads for post in thread.posts]
    all_vectors = model.encode_posts(texts, [parent < 0 for thread in threads for parent in thread.parents])
    vectors_by_thread = np.split(all_vectors, np.cumsum([len(thread.posts) for thread in threads])[:-1])
    return [
        ThreadPrefixes(vectors, np.array(thread.parents), [len(vectors)])
        for vectors, thread in zip(vectors_by_thread, threads, strict=True)
    ]


def predict_label_names(model: RumourModel, probabilities: DoubleArray, *, binary: bool = False) -> StringArray:
    """Return one of the model's labels per row of `probabilities`; with `binary`, mapped to rumour or non-rumour."""
    names, rumour_names, priors = model.label_set
    labels = np.array(names)[(probabilities / (priors or 1)).argmax(1)]
    return np.where(np.isin(labels, rumour_names), RUMOUR, NON_RUMOUR) if binary else labels


def predict_threads(
    model: RumourModel, threads: Sequence[Thread], rumour_labels: Sequence[str] | None = None
) -> ThreadPredictions:
    """Predict each thread in full and at each cutoff.

    If the threads' labels differ from the model's, `rumour_labels` lists those that mean a rumour, and both sides are
    mapped to rumour or non-rumour.
    """
    true_labels, binary = np.array([get_label(thread) for thread in threads]), rumour_labels is not None
    is_rumour = np.isin(true_labels, rumour_labels or model.label_set.rumour_names)
    encoded_threads = encode_threads(model, threads)
    predictions, probabilities = model.predict_with_probabilities(encoded_threads)

    early_labels = []
    for sizes in zip(*map(_compute_cutoff_sizes, threads), strict=True):
        prefixes = [
            truncate_thread(thread.vectors, thread.parents, size)
            for thread, size in zip(encoded_threads, sizes, strict=True)
        ]
        early_labels.append(predict_label_names(model, model.predict_with_probabilities(prefixes)[1], binary=binary))
    return ThreadPredictions(
        true_labels=np.where(is_rumour, RUMOUR, NON_RUMOUR) if binary else true_labels,
        events=np.array([get_event(thread) for thread in threads]),
        is_rumour=is_rumour,
        p_rumour=predictions.p_rumour,
        verdicts=np.array(predictions.labels),
        labels_by_model={MAIN_MODEL_NAME: predict_label_names(model, probabilities, binary=binary)},
        early_labels=np.stack(early_labels, 1),
    )


def _compute_cutoff_sizes(thread: Thread) -> list[int]:
    """Return the thread's post count at each of `REPLY_CUTOFFS`, then at each of `MINUTE_CUTOFFS`."""
    times = thread.times
    return [
        *(min(reply_count + 1, len(thread.posts)) for reply_count in REPLY_CUTOFFS),
        *(bisect_right(times, times[0] + minutes * _MICROSECONDS_PER_MINUTE) for minutes in MINUTE_CUTOFFS),
    ]


def predict_stances(model: RumourModel, threads: Sequence[Thread]) -> IndexArray:
    """Return [reply_count, 2]: the labelled and the predicted index in `STANCES`, for each reply that has both."""
    threads = [thread for thread in threads if any(post.archive_stance for post in thread.posts)]
    pairs = [
        (STANCES.index(post.archive_stance), stance)
        for thread, encoded in zip(threads, encode_threads(model, threads) if threads else [], strict=True)
        for post, stance in zip(thread.posts, model.get_stance_indices(encoded.vectors, encoded.parents), strict=True)
        if post.archive_stance in STANCES and stance >= 0
    ]
    return np.array(pairs, np.int64).reshape(-1, 2)
