"""Displays the trending claims of `watch`, as a live table or as rows for another program."""

import sys
import textwrap
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from claimwatch.pipeline.console.output import OutputFormat, escape_for_terminal, log_progress, write_rows
from claimwatch.pipeline.feeds.trending import TREND_MINUTES, TrendingClaim
from claimwatch.schemas.labels import RUMOUR_DEFINITION

_PRINT_INTERVAL_SECONDS = 10
_MAX_PRINTED_TEXT_LENGTH = 100
_MAX_LIVE_TEXT_LENGTH = 300
_MIN_WIDTH_FOR_IDS = 170
_TABLE_FRAME_HEIGHT = 7
"""The terminal lines reserved for the title, header and borders."""
_UNREADABLE_TEXT = "model cannot read"
_PRINTED_COLUMNS = [name for name in TrendingClaim._fields if name != "readable"]
_STYLE_BY_LABEL = {"rumour": "bold yellow", "non-rumour": "green"}


class WatchUpdate(NamedTuple):
    claims: list[TrendingClaim]
    progress: str


def display_updates(updates: Iterable[WatchUpdate], output_format: OutputFormat) -> None:
    """Redraw the table on a terminal, or print it periodically in a pipe. CSV and JSON output each changed row."""
    if output_format != "table":
        write_rows(TrendingClaim._fields, _iter_changed_claims(updates), output_format)
        return
    update = WatchUpdate([], "")
    printed_claims = update.claims
    console = Console()
    if console.is_interactive:
        with Live(console=console, auto_refresh=False, transient=True, redirect_stderr=sys.stderr.isatty()) as live:
            for update in updates:
                live.update(render_live_table(update, *console.size), refresh=True)
    else:
        next_print_time = 0.0
        for update in updates:
            if time.monotonic() > next_print_time and update.claims != printed_claims:
                log_progress(f"{update.progress}.")
                _print_table(printed_claims := update.claims)
                next_print_time = time.monotonic() + _PRINT_INTERVAL_SECONDS
    if update.claims != printed_claims:
        _print_table(update.claims)


def render_live_table(update: WatchUpdate, width: int, height: int) -> Table:
    """Return a table of as many claims as fit a terminal of `width` columns and `height` lines."""
    table = Table(
        Column("posts", justify="right", no_wrap=True),
        Column(f"in {TREND_MINUTES} min", justify="right", no_wrap=True),
        Column("verdict", no_wrap=True),
        Column("p", justify="right", no_wrap=True),
        Column("change", justify="right", no_wrap=True),
        Column("claim", no_wrap=True, overflow="ellipsis", ratio=1),
        title=Text(f"{update.progress}. Ctrl-C stops."),
        caption=RUMOUR_DEFINITION,
        box=box.SIMPLE_HEAD,
        expand=True,
    )
    if shows_ids := width >= _MIN_WIDTH_FOR_IDS:
        table.add_column("id", style="dim", no_wrap=True)
    caption_height = len(textwrap.wrap(RUMOUR_DEFINITION, max(1, width)))
    for claim in update.claims[: max(1, height - _TABLE_FRAME_HEIGHT - caption_height)]:
        label = claim.label if claim.readable else _UNREADABLE_TEXT
        table.add_row(
            f"{claim.n_posts:,}",
            f"+{claim.gained:,}",
            Text(escape_for_terminal(label), _STYLE_BY_LABEL.get(label, "dim")),
            f"{claim.p_rumour:.2f}" if claim.readable else "",
            "" if claim.p_before is None or not claim.readable else f"{claim.p_rumour - claim.p_before:+.2f}",
            Text(escape_for_terminal(_truncate_text(claim.text, _MAX_LIVE_TEXT_LENGTH))),
            *([Text(escape_for_terminal(claim.claim_id))] if shows_ids else []),
        )
    return table


def _truncate_text(text: str, max_length: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def _print_table(claims: list[TrendingClaim]) -> None:
    write_rows(_PRINTED_COLUMNS, map(_build_printed_row, claims), "table")
    print(flush=True)


def _build_printed_row(claim: TrendingClaim) -> list[object]:
    cells = claim._asdict() | {"text": _truncate_text(claim.text, _MAX_PRINTED_TEXT_LENGTH)}
    if not claim.readable:
        cells |= {"label": _UNREADABLE_TEXT, "p_rumour": None, "p_before": None}
    return [cells[name] for name in _PRINTED_COLUMNS]


def _iter_changed_claims(updates: Iterable[WatchUpdate]) -> Iterator[TrendingClaim]:
    previous_claims: set[TrendingClaim] = set()
    for update in updates:
        yield from (claim for claim in update.claims if claim not in previous_claims)
        previous_claims = set(update.claims)
        sys.stdout.flush()
