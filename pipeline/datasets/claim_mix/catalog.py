"""The table of collections: each one's reader, archives, split fractions and caps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from claimwatch.pipeline.datasets.claim_mix import annotated_readers as annotated
from claimwatch.pipeline.datasets.claim_mix import fact_check_readers as fact_checks
from claimwatch.pipeline.datasets.claim_mix import ordinary_readers as ordinary
from claimwatch.pipeline.datasets.claim_mix import written_posts
from claimwatch.pipeline.datasets.claim_mix.data_directory import DataDirectory
from claimwatch.pipeline.datasets.claim_mix.examples import Example

MODEL_WRITTEN = "model-written"


@dataclass(frozen=True)
class Collection:
    name: str
    read_examples: Callable[[DataDirectory], Iterable[Example]]
    archives: tuple[str, ...]
    caps: tuple[int, int] | None
    """The rumours and non-rumours per language in train, before scaling to its target size. None keeps every text."""
    test_fraction: float = 0.0
    validation_fraction: float = 0.06
    max_validation_per_class: int | None = 300
    is_chronological: bool = False
    """If true, groups sort by date, and test and validation take the latest."""


def _define_ordinary_collection(
    name: str,
    read_examples: Callable[[DataDirectory], Iterable[Example]],
    test_fraction: float,
    caps: tuple[int, int] | None = None,
    is_chronological: bool = False,
) -> Collection:
    return Collection(name, read_examples, ("everyday",), caps, test_fraction, 0.15, None, is_chronological)


def _read_model_written(_: DataDirectory) -> Iterable[Example]:
    return written_posts.read_written_posts(written_posts.WRITTEN_POSTS_DIRECTORY)


COLLECTIONS = (
    _define_ordinary_collection("feed", ordinary.read_feed, 0.35),
    _define_ordinary_collection("news", ordinary.read_news, 0.25, is_chronological=True),
    _define_ordinary_collection("tweets", ordinary.read_tweets, 0.20, caps=(0, 700)),
    Collection("checkthat2025", fact_checks.read_checkthat2025, ("checkthat2025-task2",), (1300, 0)),
    Collection("snopes-tweets", fact_checks.read_snopes_tweets, ("checkthat2022-task2a",), (1200, 0)),
    Collection("snopes-claims", fact_checks.read_snopes_claims, ("checkthat2022-task2a",), (2400, 0)),
    Collection("factcheck-headlines", fact_checks.read_fact_check_headlines, ("factcheck-tweets",), (700, 500)),
    Collection("mide22", annotated.read_mide22, ("mide22",), (1200, 1200), test_fraction=0.25),
    Collection("checkthat2022", annotated.read_checkthat2022, ("checkthat2022-task1",), (450, 600)),
    Collection("covid-rumours", annotated.read_covid_rumours, ("covid19-rumor",), (800, 200)),
    Collection("constraint", annotated.read_constraint, ("constraint2021",), (800, 400)),
    Collection("drweibo", annotated.read_drweibo, ("drweibo",), (1100, 900)),
    Collection("pheme", annotated.read_pheme, ("pheme9",), (500, 500)),
    Collection("twitter15-16", annotated.read_twitter15_16, ("twitter15-16-replies", "pheme9"), (500, 400)),
    Collection("pan2024", annotated.read_pan2024, ("pan2024",), (350, 0)),
    Collection("replies", ordinary.read_replies, ("stance-pairs", "pheme9", "drweibo"), (0, 550)),
    Collection(MODEL_WRITTEN, _read_model_written, (), None),
)
"""A text that occurs in several collections is kept in the first."""
