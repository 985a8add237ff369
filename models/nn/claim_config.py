"""Bundle format 2: the recipe and manifest of a multilingual claim model. Does not import torch.

A format-2 bundle's name hashes the stored bytes of its manifest, so adding a field with a default renames no bundle.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from claimwatch.models.nn.config import NAME_PATTERN, Count, Encoder, Fraction, PositiveFloat

CLAIM_FORMAT_VERSION = 2
MULTILINGUAL_MINILM = Encoder(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
)

OpenFraction = Annotated[float, Meta(gt=0, lt=1)]
NonNegativeInt = Annotated[int, Meta(ge=0)]


class _Config(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ClaimRecipe(_Config, frozen=True):
    """The training settings of a claim model. The fields are the names that `--set` takes."""

    network: Literal["adapter", "static"]
    """Low-rank adapters on the encoder; or a table of token vectors, pooling and one hidden layer."""
    epochs: Count
    batch: Count
    learning_rate: PositiveFloat
    encoder: Encoder = MULTILINGUAL_MINILM
    max_tokens: Annotated[int, Meta(ge=4, le=510)] = 64
    rank: Count = 16
    """The rank of each adapter."""
    adapted_layers: Count = 6
    """The number of the encoder's last layers that get adapters."""
    width: Count = 64
    """The width of a static token vector."""
    teacher_texts: NonNegativeInt = 8000
    """The maximum number of texts that `--teacher` labels."""
    replay: Fraction = 1.0
    """With `--from`, about this fraction of the base's own training claims is sampled, in proportion to weight."""
    rumour_rate: OpenFraction = 0.05
    """`p_rumour` is calibrated for a feed in which this fraction of the claims are rumours."""
    ordinary: tuple[str, ...] = ("feed", "news", "tweets")
    """The communities whose non-rumours resemble a feed. If the data has none of them, all non-rumours do."""
    ordinary_weight: OpenFraction | None = 0.85
    """Their share of the non-rumours' weight in training, in equal parts. None weights each claim alike."""
    max_flagged: OpenFraction = 0.015
    """The maximum fraction of each ordinary community's validation posts that is labelled `rumour`."""
    max_cleared: OpenFraction = 0.04
    """The maximum fraction of the validation rumours that is labelled `non-rumour`."""
    min_coverage: Fraction = 0.5
    """A claim is readable if at least this fraction of its letters are in tokens that occur in the training data."""
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0


CLAIM_RECIPES = {
    "multilingual-accurate": ClaimRecipe("adapter", epochs=1, batch=32, learning_rate=1.5e-3),
    "multilingual-fast": ClaimRecipe("static", epochs=4, batch=128, learning_rate=3e-3),
}


class ClaimCalibration(_Config, frozen=True):
    """The mapping from the network's logit to a verdict, fitted on validation claims."""

    scale: float
    bias: float
    """A claim's log-odds are `scale` · logit + `bias`. The thread model adds the replies' effect to them."""
    rumour_threshold: Fraction
    non_rumour_threshold: Fraction
    """A readable claim whose `p_rumour` is between the two thresholds is `undetermined`."""


class ClaimTraining(_Config, frozen=True):
    """The training data, including that of any base bundle, and the validation score."""

    communities: dict[str, int]
    languages: dict[str, int]
    labels: dict[str, int]
    base: str | None
    teacher: str | None
    thread_model: str
    validation_auc: float


class ClaimManifest(_Config, frozen=True):
    """A format-2 bundle's `bundle.json`."""

    format: int
    name: Annotated[str, Meta(pattern=NAME_PATTERN)]
    recipe: ClaimRecipe
    calibration: ClaimCalibration
    training: ClaimTraining
    checksums: dict[Annotated[str, Meta(pattern=NAME_PATTERN)], str] = {}
    """The SHA-256 of every other file of the bundle, by file name."""
