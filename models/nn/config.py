"""Training recipes and the bundle manifest. Does not import torch.

The structs in this module are bundle format 1, and are frozen: do not add, remove, rename or reorder a field, and do
not change a default. A bundle's name contains a hash of its manifest as these structs re-encode it, so any such change
renames stored bundles, and stored verdicts refer to bundles by name. The fields are also the names that `--set` takes.
A new field needs a new `FORMAT_VERSION`, with its own structs.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from claimwatch.schemas.errors import ClaimwatchError

FORMAT_VERSION = 1
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"

Fraction = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=1024)]
PositiveFloat = Annotated[float, Meta(gt=0)]
EncoderScope = Literal["nothing", "claims", "posts"]


class _Config(Struct, frozen=True, forbid_unknown_fields=True):
    """Base of the format-1 structs. Their field names, order and defaults are frozen: see the module docstring."""


class Architecture(_Config, frozen=True):
    """SAMGAT's dimensions, with a switch for each component. The defaults are the authors' published settings."""

    layers: Annotated[int, Meta(ge=1, le=8)] = 2
    heads: Annotated[int, Meta(ge=1, le=32)] = 8
    width: Annotated[int, Meta(ge=1, le=256)] = 64
    weighted_heads: bool = True
    """Equation 6. If false, the last layer averages its heads like the other layers (5)."""
    dynamic: bool = True
    """Equation 11. If false, the original GAT attention (8)."""
    drop_key: Fraction = 0.6
    p_a: Annotated[int, Meta(ge=0)] = 5
    """Equation 14. 0 keeps every neighbour."""
    cardinality: bool = True
    """The second sum of equation 15."""
    max_cardinality: Count = 32
    post_attention: bool = True
    """Equations 21 and 22."""
    event_attention: bool = True
    """Equations 23 to 26. If false, mean pooling (7)."""
    q: Fraction = 0.005
    """Equation 27. 0 keeps every post."""


class Relations(_Config, frozen=True):
    """The auxiliary loss, equations 16 to 20. The authors give no values for the three ratios r."""

    eta: Fraction = 0.3
    p_n: float = 0.5
    y_s: Fraction = 0.4
    r_c: Fraction = 0.8
    r_s: Fraction = 0.8
    r_n: Fraction = 0.8
    edge_weight: float = 1.0
    sibling_weight: float = 0.01


class Encoder(_Config, frozen=True):
    """A pretrained sentence-transformers model."""

    name: str
    revision: str | None = None
    taps: tuple[Count, ...] = ()
    """Indices of the hidden layers whose mean token vectors are concatenated. If empty, the model's own output."""
    prompt: str = ""


E5_SMALL = Encoder("intfloat/e5-small-v2", "ffb93f3bd4047442299a41ebb6fa998a38507c52", (6, 9, 12), "query: ")
MINILM = Encoder("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41")


_DOUBT_WORDS = (
    "source sources sourced evidence proof prove citation credible reliable "
    "confirm confirms confirmed confirming confirmation unconfirmed "
    "verify verified verifying verification unverified official officially "
    "rumor rumors rumour rumours hoax fake false untrue debunked misinformation incorrect inaccurate misleading "
    "speculation speculating speculate denied denies true sure accurate correct legit "
    "report reports reported reporting reportedly alleged allegedly apparently conflicting"
)


class Recipe(_Config, frozen=True):
    """All training settings. The defaults are the recipe `fast`."""

    encoder: Encoder = E5_SMALL
    """The source of the static word vectors, which are computed once, in training."""
    transformer: EncoderScope = "nothing"
    """Which texts the encoder also runs on at inference. With "posts", its vectors are SAMGAT's only input."""
    bfloat16: bool = True
    """Run inference in bfloat16 on a CPU that supports it. Such CPUs agree exactly, and other devices approximately."""
    distil: bool = True
    """If `transformer` is "nothing", initialise the claim head by distillation from the encoder."""
    word_width: Count = 192
    new_events: bool = True
    """Optimise for unseen events: validate on held-out events, and discount the words that only one event uses."""
    direct: bool = True
    """Use a claim head: a linear classifier from the claim to the logits. SAMGAT then learns its residual."""
    penalties: Annotated[tuple[PositiveFloat, ...], Meta(min_length=1)] = (
        1000.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1
    )  # fmt: skip
    """The claim head's candidate L2 penalties, tried in this order."""
    doubt_words: tuple[str, ...] = tuple(_DOUBT_WORDS.split())
    """Lower-case words about verification. Whether a reply contains one is an input of SAMGAT."""
    graph_words: Annotated[tuple[Annotated[int, Meta(ge=0)], ...], Meta(min_length=1)] = (0, 32)
    """Candidate counts of leading word-vector dimensions that SAMGAT also reads. Validation selects one."""
    architecture: Architecture = Architecture(heads=2, width=16, max_cardinality=8)
    relations: Relations | None = Relations()
    folds: Annotated[int, Meta(ge=2, le=5)] = 4
    rounds: Count = 4
    """The number of folds on which the graph network is validated."""
    epochs: Count = 8
    """The maximum epoch count. Validation selects the count that is used."""
    batch: Count = 120
    learning_rate: PositiveFloat = 3e-3
    weight_decay: Fraction = 0.0
    prefixes: Fraction = 0.5
    """The fraction of threads that each epoch truncates to a random prefix."""
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0


RECIPES = {
    "fast": Recipe(),
    "accurate": Recipe(transformer="claims"),
    "known-events": Recipe(transformer="claims", new_events=False),
    "paper": Recipe(
        encoder=MINILM,
        transformer="posts",
        new_events=False,
        direct=False,
        architecture=Architecture(),
        rounds=1,
        epochs=12,
        learning_rate=5e-4,
        weight_decay=1e-4,
    ),
}


def apply_overrides[T: Struct](recipe: T, overrides: Sequence[str]) -> T:
    """Apply `overrides` such as "architecture.heads=4". A value is parsed as JSON, or else taken as a string."""
    fields = msgspec.to_builtins(recipe)
    for override in overrides:
        path, separator, value = override.partition("=")
        *section_names, key = path.strip().split(".")
        section = fields
        for name in section_names:
            section = section.get(name) if isinstance(section, dict) else None
        if not separator or not isinstance(section, dict) or key not in section:
            raise ClaimwatchError(
                f"--set {override}: write NAME=VALUE, with a name from the recipe in any bundle.json."
            )
        try:
            section[key] = msgspec.json.decode(value)
        except msgspec.DecodeError:
            section[key] = value
    try:
        return msgspec.convert(fields, type(recipe))
    except msgspec.ValidationError as error:
        raise ClaimwatchError(f"--set: a recipe value is not valid ({error}). Correct that value.") from error


class Calibration(_Config, frozen=True):
    """The mapping from logits to a verdict, fitted on held-out folds of the training data."""

    direct: float
    graph: float
    bias: tuple[float, ...]
    """The probabilities are softmax(direct · the claim head's logits + graph · SAMGAT's logits + bias)."""
    confidence: Fraction
    """A claim is `undetermined` unless `p_rumour` or its complement reaches this threshold."""
    familiarity: float
    """A claim is `undetermined` unless its vocabulary coverage exceeds this threshold."""


class Training(_Config, frozen=True):
    """The bundle's training data, and the hyperparameters and scores from validation."""

    sources: dict[str, int]
    labels: dict[str, int]
    events: int
    stances: dict[str, int]
    """The number of replies that the stance head was trained on, by source."""
    base: str | None
    by_event: bool
    """Whether the validation folds were whole events."""
    penalty: float
    graph_words: int
    epochs: int
    macro_f1: float
    accuracy: float


class Manifest(_Config, frozen=True):
    """A bundle's `bundle.json`."""

    format: int
    name: Annotated[str, Meta(pattern=NAME_PATTERN)]
    recipe: Recipe
    labels: Annotated[tuple[str, ...], Meta(min_length=2)]
    rumour_labels: tuple[str, ...]
    """`p_rumour` is the total probability of these labels."""
    calibration: Calibration
    training: Training
    checksums: dict[str, str] = {}
