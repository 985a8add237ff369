"""The options that control how an archive is read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from claimwatch.agents.parsers.columns import FIELDS, normalize_column_name
from claimwatch.agents.parsers.validation import quote_value
from claimwatch.schemas.errors import ClaimwatchError

_MAX_SOURCE_NAME_LENGTH = 100


@dataclass(frozen=True)
class ReadOptions:
    """The field names are stored in `runs.settings`, and are part of the resume fingerprint."""

    source: str | None = None
    """The source of every post, instead of each format's default."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """Maps a name in `FIELDS` to a column name or dotted path in custom records."""
    date_order: Literal["dmy", "mdy"] | None = None
    """The order of day and month in dates such as 01/02/2024."""


def validate_source_name(name: str | None) -> str | None:
    """Return `name` without surrounding spaces, or None for None."""
    if name is None:
        return None
    if not (name.isprintable() and 0 < len(name.strip()) <= _MAX_SOURCE_NAME_LENGTH):
        raise ClaimwatchError(
            f"{quote_value(name)} is not a valid source name. Use 1 to {_MAX_SOURCE_NAME_LENGTH} printable characters"
        )
    return name.strip()


def parse_columns(text: str) -> dict[str, str]:
    """Parse a `--columns` value such as `id=msg_id,text=body.text`. `parent_id=` declares that field absent."""
    return normalize_columns(map(_split_assignment, filter(str.strip, text.split(","))))


def _split_assignment(assignment: str) -> tuple[str, str]:
    key, separator, column = assignment.partition("=")
    if not separator:
        raise ClaimwatchError(
            f"--columns: {assignment!r} has no '='. Write FIELD=COLUMN, as in id=msg_id,text=body.text"
        )
    return key, column


def normalize_columns(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Convert `(field, column)` pairs to `ReadOptions.columns`, with each field spelled as in `FIELDS`."""
    field_by_normalized_name = {normalize_column_name(name): name for name in FIELDS} | {"event": "community"}
    columns: dict[str, str] = {}
    for key, column in pairs:
        field_name = field_by_normalized_name.get(normalize_column_name(key))
        if field_name is None:
            raise ClaimwatchError(
                f"--columns: {key.strip()!r} is not a field. Write FIELD=COLUMN, where FIELD is one of:"
                f" {', '.join(FIELDS)}"
            )
        if field_name in columns:
            raise ClaimwatchError(f"--columns: {field_name} is given twice. Remove one")
        columns[field_name] = column.strip()
    return columns
