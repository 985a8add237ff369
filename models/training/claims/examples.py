"""Labelled claims as arrays, and their validation split."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from claimwatch.models.nn.arrays import BoolArray, DoubleArray, IndexArray, StringArray
from claimwatch.models.text.claim_text import normalize_claim
from claimwatch.models.training.corpus import get_event, get_label
from claimwatch.schemas.threads import Thread

_VALIDATION_FRACTION = 0.15
_MAX_VALIDATION_CLAIMS_PER_CLASS = 2500


class ClaimExamples(NamedTuple):
    texts: list[str]
    is_rumour: BoolArray
    communities: StringArray
    languages: StringArray
    """Primary language subtags, such as "pt"; "" where the language is unknown."""

    @classmethod
    def from_threads(cls, threads: Sequence[Thread], rumour_labels: Sequence[str]) -> Self:
        """Omits the claims that have no label or no text."""
        threads = [thread for thread in threads if get_label(thread)]
        return cls(
            [thread.posts[0].text for thread in threads],
            np.array([get_label(thread) in rumour_labels for thread in threads], bool),
            np.array([get_event(thread) for thread in threads], str),
            np.array([(t.posts[0].lang or "").lower().replace("_", "-").partition("-")[0] for t in threads], str),
        )

    def select_rows(self, rows: IndexArray | BoolArray) -> "ClaimExamples":
        indices = np.arange(len(self.texts))[rows]
        texts = [self.texts[index] for index in indices]
        return ClaimExamples(texts, self.is_rumour[indices], self.communities[indices], self.languages[indices])


def split_validation(examples: ClaimExamples, seed: int) -> tuple[ClaimExamples, ClaimExamples]:
    """Return training and validation examples. Each class is in both, and copies of a text are on one side."""
    keys, rng = [normalize_claim(text).casefold() for text in examples.texts], np.random.default_rng(seed)
    text_ids = np.unique(keys, return_inverse=True)[1]
    is_validation = np.zeros(len(text_ids), bool)
    for class_mask in (examples.is_rumour, ~examples.is_rumour):
        distinct = rng.permutation(np.unique(text_ids[class_mask]))
        count = int(np.clip(len(distinct) * _VALIDATION_FRACTION, 1, _MAX_VALIDATION_CLAIMS_PER_CLASS))
        is_validation |= np.isin(text_ids, distinct[:count])
    return examples.select_rows(~is_validation), examples.select_rows(is_validation)


def select_ordinary_masks(examples: ClaimExamples, communities: tuple[str, ...]) -> list[BoolArray]:
    """Return the non-rumours of each of `communities` that has some; or else one mask of all non-rumours."""
    masks = (~examples.is_rumour & (examples.communities == community) for community in communities)
    return [mask for mask in masks if mask.any()] or [~examples.is_rumour]


def compute_weights(examples: ClaimExamples, ordinary: tuple[str, ...], ordinary_weight: float | None) -> DoubleArray:
    """Return weights with a mean of 1, of which each class has half.

    The `ordinary` communities share `ordinary_weight` of the non-rumours' half equally. A mix has far more debunks and
    other hard non-rumours than a feed does, and with equal weights a model spends its capacity on them.
    """
    is_rumour = examples.is_rumour
    masks = select_ordinary_masks(examples, ordinary if ordinary_weight else ())
    weights = np.mean([mask / mask.sum() for mask in masks], 0)
    if ordinary_weight and (is_other := ~is_rumour & (weights == 0)).any():
        weights = ordinary_weight * weights + (1 - ordinary_weight) * is_other / is_other.sum()
    return np.asarray((weights + is_rumour / is_rumour.sum()) * len(weights) / 2)
