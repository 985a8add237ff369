"""The rule by which a language code selects a post's `lang`, in Python and in SQL."""

import re
from collections.abc import Iterable


def split_language_codes(text: str) -> tuple[str, ...]:
    """Return the codes in `text`, which separates them by commas or whitespace."""
    return tuple(re.findall(r"[^,\s]+", text))


def build_language_pattern(codes: Iterable[str]) -> str:
    """Return a regular expression, for `re.match` or Postgres's `~`, that matches each of `codes` and its varieties.

    `en` matches `EN`, `en-GB` and `en_GB`, but not `enm`.
    """
    alternatives = ("[-_]".join(map(re.escape, re.split("[-_]", code))) for code in codes)
    return rf"(?i)^(?:{'|'.join(alternatives)})(?:[-_]|\Z)"
