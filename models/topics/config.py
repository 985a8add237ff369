"""Training options of topic models. Struct fields are keys of `bundle.json`. Does not import torch."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

Pooling = Literal["pooler", "last-mean", "second-last-mean", "sum4-mean", "sum4-cls", "concat4-mean", "concat4-cls"]
Method = Literal["linear", "words", "fine-tuned", "one-step", "two-step", "joint", "concatenation", "two-towers"]
POOLINGS: tuple[Pooling, ...] = get_args(Pooling)
METHODS: tuple[Method, ...] = get_args(Method)
AUTHOR_METHODS: tuple[Method, ...] = ("joint", "concatenation", "two-towers")
"""The methods that also use features of a text's author."""
MLP_METHODS: tuple[Method, ...] = ("one-step", "two-step", "concatenation", "two-towers")
"""The paper's methods."""


class TextEncoder(Struct, frozen=True, forbid_unknown_fields=True):
    """A transformer on the Hugging Face hub, or in a local directory."""

    name: str
    revision: str | None = None
    tokens: Annotated[int, Meta(ge=2, le=8192)] = 256


MINILM = TextEncoder("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41")


class TopicRecipe(Struct, frozen=True, forbid_unknown_fields=True):
    method: Method = "linear"
    encoder: TextEncoder = MINILM
    pooling: Pooling = "sum4-mean"
    cannot_determine: bool = False
    """Abstain (level 0) below a confidence that is selected per category."""
    seed: int = 0

    @property
    def uses_frozen_vectors(self) -> bool:
        return self.method not in ("words", "fine-tuned")
