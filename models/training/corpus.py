"""Labelled threads as arrays, their labels, and validation folds."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedKFold

from claimwatch.models.nn.arrays import IndexArray, StringArray
from claimwatch.models.nn.prefixes import truncate_trees
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR
from claimwatch.schemas.threads import Thread

MIN_EXAMPLES_PER_LABEL = 5
MIN_EVENTS = 3
MAX_LABELS = 50
_RUMOUR_SYNONYMS = {RUMOUR, "1", "yes", "fake", "false", "unverified", "hoax", "misinformation", "conspiracy", "spam"}
_RUMOUR_SPELLINGS = ("rumour", "rumor", "rumours", "rumors")
_LABELS_BY_SPELLING = {
    **dict.fromkeys(_RUMOUR_SPELLINGS, RUMOUR),
    **dict.fromkeys([prefix + word for prefix in ("non", "not") for word in _RUMOUR_SPELLINGS], NON_RUMOUR),
}


def normalize_label(label: str) -> str:
    """Normalise case and whitespace, and map spellings of "rumour" and "non-rumour" to those two labels."""
    label = " ".join(label.lower().split())
    return _LABELS_BY_SPELLING.get(re.sub(r"[ _-]", "", label), label)


def get_label(thread: Thread) -> str:
    """Return the claim's normalised label; "" if the claim has no label or no text."""
    claim = thread.posts[0]
    return normalize_label(claim.archive_label or "") if claim.text.strip() else ""


def get_event(thread: Thread) -> str:
    """Return the claim's event, without a split prefix: RumourEval has "train/ferguson" and "dev/ferguson"."""
    return (thread.posts[0].community or "").rpartition("/")[2]


def is_dev_thread(thread: Thread) -> bool:
    """Return whether the thread is in the development set that the archive's authors defined."""
    return thread.source == "rumoureval" and (thread.posts[0].community or "").startswith("dev/")


def count_labels(threads: Sequence[Thread]) -> Counter[str]:
    return Counter(label for thread in threads if (label := get_label(thread)))


def validate_labels(threads: Sequence[Thread]) -> tuple[str, ...]:
    """Return the sorted labels of `threads`. Raises ClaimwatchError if a classifier cannot be trained on them."""
    counts = count_labels(threads)
    if not counts:
        raise ClaimwatchError(f"None of the {len(threads):,} claims has a label. Give each claim one, in `label`.")
    if len(counts) == 1:
        raise ClaimwatchError(f'Every labelled claim is "{min(counts)}". Training needs at least two different labels.')
    if len(counts) > MAX_LABELS:
        raise ClaimwatchError(
            f"There are {len(counts):,} distinct labels, and the limit is {MAX_LABELS}. Check the `label` column."
        )
    if rare := [f"{label!r} has {count}" for label, count in sorted(counts.items()) if count < MIN_EXAMPLES_PER_LABEL]:
        raise ClaimwatchError(
            f"Too few examples: each label needs at least {MIN_EXAMPLES_PER_LABEL} claims, but {', '.join(rare)}. "
            "Add claims, or merge or correct those labels."
        )
    return tuple(sorted(counts))


def select_rumour_labels(counts: Counter[str], requested_labels: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the labels whose total probability is `p_rumour`: those requested, else by name, else the rarest."""
    labels = set(counts)
    if requested_labels:
        selected = {normalize_label(label) for label in requested_labels}
        if not selected < labels:
            raise ClaimwatchError(f"--rumour must name some, but not all, of the labels: {', '.join(sorted(labels))}.")
    elif labels == {"true", "false"}:
        raise ClaimwatchError(
            'The labels "true" and "false" may mean that a claim is a rumour, or that it is accurate. '
            "Give --rumour true for the first, or --rumour false for the second."
        )
    elif NON_RUMOUR in labels:
        selected = labels - {NON_RUMOUR}
    elif not (selected := labels & _RUMOUR_SYNONYMS) or selected == labels:
        selected = {min(labels, key=lambda label: (counts[label], label))}
    return tuple(sorted(selected))


class Corpus:
    """Concatenated threads, with texts deduplicated by (text, is claim).

    Attributes:
        texts, is_claim: [text_count]. The distinct texts.
        text_indices, parents: [post_count]. Each post's index in `texts`, and its parent's index within its thread.
        starts, sizes: [thread_count]. The index of each thread's first post, and its post count.
        claim_rows: [thread_count]. The index of each thread's claim among the texts for which `is_claim` is true.
        events: [thread_count].
    """

    def __init__(self, threads: Sequence[Thread]) -> None:
        index_by_text: dict[tuple[str, bool], int] = {}
        self.text_indices = np.array(
            [
                index_by_text.setdefault((post.text, post_index == 0), len(index_by_text))
                for thread in threads
                for post_index, post in enumerate(thread.posts)
            ]
        )
        self.texts = [text for text, _ in index_by_text]
        self.is_claim = np.array([is_claim for _, is_claim in index_by_text])
        self.parents = np.concatenate([thread.parents for thread in threads])
        self.sizes = np.array([len(thread.posts) for thread in threads])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.claim_rows = (np.cumsum(self.is_claim) - 1)[self.text_indices[self.starts]]
        self.events = np.array([get_event(thread) for thread in threads])

    def get_prefixes(self, thread_indices: IndexArray, sizes: IndexArray) -> tuple[IndexArray, IndexArray]:
        """Return the text indices and parents of the first `sizes[i]` posts of each thread `thread_indices[i]`."""
        post_indices, parents = truncate_trees(self.parents, self.starts[thread_indices], sizes)
        return self.text_indices[post_indices], parents


def assign_event_folds(events: StringArray, y: IndexArray, max_fold_count: int) -> IndexArray | None:
    """Return each row's fold, keeping each event in one fold.

    Returns None if there are fewer than `MIN_EVENTS` events, or a training set would have under two rows of a label.
    """
    if (event_count := len(set(events))) < MIN_EVENTS:
        return None
    folds = _to_fold_indices(GroupKFold(min(max_fold_count, event_count)).split(y, y, events), len(y))
    has_all_labels = all(np.bincount(y[folds != fold], minlength=y.max() + 1).min() >= 2 for fold in set(folds))
    return folds if has_all_labels else None


def assign_random_folds(y: IndexArray, fold_count: int, seed: int) -> IndexArray:
    """Return each row's fold, stratified by the labels `y`."""
    return _to_fold_indices(StratifiedKFold(fold_count, shuffle=True, random_state=seed).split(y, y), len(y))


def _to_fold_indices(splits: Iterable[tuple[IndexArray, IndexArray]], row_count: int) -> IndexArray:
    folds = np.empty(row_count, np.int64)
    for fold, (_, held_out_rows) in enumerate(splits):
        folds[held_out_rows] = fold
    return folds
