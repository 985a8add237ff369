"""The interface that keyword taggers and trained topic classifiers share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol


class Tag(NamedTuple):
    """One topic of a text. The field names are output columns of `topics predict`."""

    topic: str
    score: float
    stance: Literal["discusses", "promotes"] | None
    """None if the model was not trained on stances."""


class Tagger(Protocol):
    name: str
    categories: tuple[str, ...]

    def tag_texts(self, texts: Sequence[str]) -> list[list[Tag]]: ...
