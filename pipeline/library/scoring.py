"""Scores an archive without servers: the implementation of `claimwatch.score` and of the `score` command."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from claimwatch.agents.storage.temporary_database import open_temporary_database
from claimwatch.models.artifacts.bundle_files import BundleFiles
from claimwatch.models.rumours.loading import load_model
from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.thread_builder import ThreadBuilder
from claimwatch.pipeline.archives.thread_filter import Selection
from claimwatch.pipeline.scoring.offline import score_trees
from claimwatch.schemas.settings import DEFAULT_WINDOW_SECONDS, Settings
from claimwatch.schemas.timestamps import SECOND

if TYPE_CHECKING:
    from claimwatch.models.rumours.interface import RumourModel

_CURRENT_COLUMNS = ["claim_id", "n_posts", "label", "p_rumour", "readable"]
_STANCE_COLUMNS = ["n_support", "n_deny", "n_query", "n_comment"]
_HISTORY_COLUMNS = ["claim_id", "as_of", "n_posts", "label", "p_rumour", *_STANCE_COLUMNS, "readable"]


class ScoredArchive(NamedTuple):
    columns: list[str]
    rows: Iterator[tuple[Any, ...]]
    """Computed batch by batch, so memory does not grow with the archive."""
    builder: ThreadBuilder
    """Its summary is complete when `rows` is exhausted."""


@contextmanager
def score_archive(
    archive: Archive,
    model: BundleFiles | RumourModel,
    selection: Selection,
    *,
    history: bool,
    window_seconds: int | None = None,
) -> Iterator[ScoredArchive]:
    """Read `archive`, and yield its verdicts. A bundle is loaded after reading, so that bad input fails quickly.

    `window_seconds` defaults to the setting CLAIMWATCH_WINDOW_SECONDS.
    """
    window = (window_seconds or Settings.from_environment().window_seconds or DEFAULT_WINDOW_SECONDS) * SECOND
    with open_temporary_database() as database:
        builder = ThreadBuilder(database).read_archive(archive)
        loaded_model = load_model(model) if isinstance(model, BundleFiles) else model
        verdicts = score_trees(loaded_model, builder.iter_trees(selection), window, history)
        columns = ["source"] * (len(builder.stores) > 1) + (_HISTORY_COLUMNS if history else _CURRENT_COLUMNS)
        yield ScoredArchive(columns, map(attrgetter(*columns), verdicts), builder)
