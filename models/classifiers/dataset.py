"""Texts with a level (absent, discusses or promotes) for each category."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from claimwatch.models.nn.arrays import IndexArray

type Levels = NDArray[np.int8]
type StatusCallback = Callable[[str], None]
"""Receives a short description of the current step of a long computation."""

CANNOT_DETERMINE, ABSENT, DISCUSSES, PROMOTES = range(4)
"""MediaEval's level numbers. Binary labels use ABSENT and PROMOTES."""
TRAIN, VALIDATION, TEST = "train", "validation", "test"
_MIN_AUTHORS_FOR_GROUPING = 20


class TextDataset(NamedTuple):
    ids: list[str]
    texts: list[str]
    categories: tuple[str, ...]
    levels: Levels
    """[text_count, category_count]."""
    splits: list[str]
    """Each text's split in the published data set: TRAIN, VALIDATION or TEST."""
    authors: list[str] | None = None

    @classmethod
    def from_texts(cls, texts: list[str]) -> "TextDataset":
        """Return a data set with no ids and no categories."""
        return cls([""] * len(texts), texts, (), np.empty((len(texts), 0), np.int8), [TRAIN] * len(texts))

    def get_groups(self) -> list[str] | None:
        """Return each text's cross-validation group, which is its author; None if there are too few authors."""
        if self.authors is None or len(set(self.authors)) < _MIN_AUTHORS_FOR_GROUPING:
            return None
        return [author or f" {row}" for row, author in enumerate(self.authors)]

    def select_rows(self, rows: IndexArray) -> "TextDataset":
        def select_values(values: list[str]) -> list[str]:
            return [values[row] for row in rows]

        ids, texts, splits = map(select_values, (self.ids, self.texts, self.splits))
        authors = self.authors and select_values(self.authors)
        return TextDataset(ids, texts, self.categories, self.levels[rows], splits, authors)

    def get_split_rows(self, *split_names: str) -> IndexArray:
        return np.flatnonzero(np.isin(self.splits, split_names))
