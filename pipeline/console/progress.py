"""Progress on standard error: a bar on a terminal, and otherwise a periodic line."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from claimwatch.pipeline.console.output import log_progress, progress_logger

_LOG_INTERVAL_SECONDS = 15

type ProgressCallback = Callable[[int, int | None, str], None]
"""Takes the completed amount, the total if it is known, and a description."""


@contextmanager
def open_progress_bar(title: str) -> Iterator[ProgressCallback]:
    """Yield a function that reports progress. It shows nothing outside `print_progress`."""
    if not (progress_logger.handlers and sys.stderr.isatty()):
        logged_at = time.monotonic()

        def log_periodically(completed: int, total: int | None, description: str) -> None:
            nonlocal logged_at
            if time.monotonic() - logged_at > _LOG_INTERVAL_SECONDS:
                logged_at = time.monotonic()
                percentage = f"{completed / total:.0%}, " if total else ""
                log_progress(f"{title}: {percentage}{description}")

        yield log_periodically
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = (title, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "{task.description}")
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False) as progress:
        task = progress.add_task("", total=None)
        yield lambda completed, total, text: progress.update(task, completed=completed, total=total, description=text)
