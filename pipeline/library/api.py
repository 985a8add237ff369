"""The public functions. They need no servers, print nothing, and leave the environment variables unchanged."""

import os
import warnings
from collections.abc import Mapping
from typing import Any, Literal

from claimwatch.models.artifacts.bundle_files import read_bundle
from claimwatch.models.rumours import loading
from claimwatch.models.rumours.interface import RumourModel
from claimwatch.pipeline.archives import thread_builder
from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.summary import IngestSummary
from claimwatch.pipeline.archives.thread_filter import Selection
from claimwatch.pipeline.console.output import escape_for_terminal
from claimwatch.pipeline.library.inputs import Source, to_archive_inputs, to_read_options
from claimwatch.pipeline.library.scoring import score_archive
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.settings import DEFAULT_MODEL
from claimwatch.schemas.threads import Thread

_VARIABLES_SET_BY_IMPORTS = {"KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK", "TORCHINDUCTOR_CACHE_DIR"}
"""scikit-learn and torch set these when sentence-transformers imports them."""


class DroppedInputWarning(UserWarning):
    """Some records or files of the input could not be read, and are not in the result."""


class Results[T](list[T]):
    """A list, with the counts of what happened to each record of the input."""

    summary: IngestSummary


def score(
    source: Source,
    *,
    model: str | os.PathLike[str] | RumourModel | None = DEFAULT_MODEL,
    history: bool = False,
    window_seconds: int | None = None,
    source_name: str | None = None,
    columns: Mapping[str, str] | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
) -> Results[dict[str, Any]]:
    """Score each claim in `source`, and return one dict per row of the `score` command, for `pandas.DataFrame`.

    A rumour is a checkable claim that spreads without verification: the kind that a fact-checker or moderator would
    want to see. It may well be true. Chatter, opinion, jokes, debunks and news attributed to a named source are not
    rumours. In a row whose `readable` is false, the model cannot read the claim, and `p_rumour` is no evidence.

    Args:
        source: A file, directory or archive; several of them; or a pandas DataFrame with one post per row.
        model: "fast", "accurate", a directory made by `claimwatch train`, or the result of `load_model`.
        history: Return a row for each window in which a thread grew, instead of one row per claim.
        window_seconds: The length of a window. The default is CLAIMWATCH_WINDOW_SECONDS, or 60.
        source_name: Put all posts in this one source, as `--source` does.
        columns: Maps our field names to yours, as `--columns` does: {"id": "msg_id", "text": "body.text"}.
        date_order: The order of day and month in dates such as 01/02/2024.

    Raises:
        ClaimwatchError: The input or the model cannot be used.

    Warns:
        DroppedInputWarning: Some records or files could not be read.
    """
    if window_seconds is not None and not (window_seconds >= 1 and window_seconds == int(window_seconds)):
        raise ClaimwatchError(f"window_seconds must be a positive integer, not {window_seconds!r}.")
    archive = Archive(to_archive_inputs(source), to_read_options(source_name, columns, date_order))
    model = DEFAULT_MODEL if model is None else model
    model = load_model(model) if isinstance(model, str | os.PathLike) else model
    with score_archive(
        archive, model, Selection(), history=history, window_seconds=window_seconds and int(window_seconds)
    ) as scored:
        rows = Results(dict(zip(scored.columns, row, strict=True)) for row in scored.rows)
    return _attach_summary(rows, scored.builder.summary)


def read_threads(
    source: Source,
    *,
    source_name: str | None = None,
    columns: Mapping[str, str] | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
) -> Results[Thread]:
    """Return the reply trees in `source`, ordered by source and claim id. The arguments are those of `score`."""
    summaries: list[IngestSummary] = []
    inputs, options = to_archive_inputs(source), to_read_options(source_name, columns, date_order)
    threads = Results(thread_builder.read_threads(inputs, options, summaries.append))
    return _attach_summary(threads, summaries[0])


def load_model(model: str | os.PathLike[str] = DEFAULT_MODEL, *, device: str | None = None) -> RumourModel:
    """Load a bundle once, to pass to several calls of `score`.

    Args:
        model: "fast", "accurate", or a directory made by `claimwatch train`.
        device: A torch device, such as "cpu" or "cuda:1". The default is the GPU if there is one.
    """
    files, original_variables = read_bundle(os.fspath(model)), set(os.environ)
    try:
        return loading.load_model(files, device)
    finally:
        for variable in _VARIABLES_SET_BY_IMPORTS - original_variables:
            os.environ.pop(variable, None)


def _attach_summary[T](results: Results[T], summary: IngestSummary) -> Results[T]:
    """Set `results.summary`, and warn the public function's caller of any dropped input."""
    results.summary, messages = summary, []
    if summary.dead_letters:
        first, count = summary.dead_letters[0], summary.outcomes["dead_letter"]
        messages.append(f"{count:,} record(s) could not be read. The first is {first.location}: {first.reason}")
    if summary.ignored_files:
        first_file, count = summary.ignored_files[0], len(summary.ignored_files)
        messages.append(f"{count:,} file(s) are in no known format. The first is {first_file}")
    if not results:
        messages.append("The input has no claim: no post was read that answers no other post")
    for message in messages:
        warnings.warn(escape_for_terminal(message), DroppedInputWarning, stacklevel=3)
    return results
