"""A progress bar for computations that report their current step, but no total."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from claimwatch.pipeline.console.progress import open_progress_bar


@contextmanager
def open_status_bar(title: str) -> Iterator[Callable[[str], None]]:
    """Yield a function that sets the status text beside `title`."""
    with open_progress_bar(title) as update_bar:
        yield lambda status: update_bar(0, None, status)
