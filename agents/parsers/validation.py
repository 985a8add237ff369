"""Validation and normalisation that apply in every format: ids, counts, text and size."""

import re
from collections.abc import Iterable

import msgspec

from claimwatch.schemas.items import MAX_ID_BYTES, MAX_ITEM_BYTES, DeadLetter, Item, Post, Skipped

MAX_RECORD_BYTES = 16 * 1024 * 1024
"""The limit for one line, row or payload. A twarc2 page of 500 posts with every expansion takes a few MB."""
TOO_LARGE = f"the record is larger than {MAX_RECORD_BYTES >> 20} MiB"
NOT_UTF8 = "the record is not UTF-8; save the file as UTF-8"

NOT_A_POST = Skipped("not_a_post")
FILTERED = Skipped("filtered")

NULL_MARKERS = frozenset(
    {"", "-", "null", "NULL", "none", "None", "nan", "NaN", "NA", "n/a", "N/A", "#N/A", "<NA>", "\\N"}
)
"""How databases, spreadsheets and pandas write a missing value."""

Scalar = str | int | float | None
"""The JSON types that an id, a count or a timestamp may have after conversion by other tools."""

_MAX_EXACT_FLOAT = 2**53
_NUL_OR_SURROGATE = re.compile("[\0\ud800-\udfff]")
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([,.'’\s])\d{3}(?:\1\d{3})*")
_AMBIGUOUS_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")
_SCIENTIFIC_ID = re.compile(r"\d(?:[.,]\d+)?[eE]\+\d+")
_FLOAT_ID = re.compile(r"(\d+)[.,]0+")
_TEXT_ESCAPED_ID = re.compile(r"""=\"(\d+)\"|'(\d+)""")


class InvalidRecordError(Exception):
    """One record is unusable. The message is stored as a dead-letter reason, and never contains post text."""


class InvalidFileError(InvalidRecordError):
    """A defect that affects a whole file, so that skipping only this record would give a wrong result."""


def parse_id(value: object, name: str = "id") -> str:
    """Return `value` as an id string, with every digit of an integer. `name` identifies the field in errors."""
    if type(value) is str and value:
        if len(value) > MAX_ID_BYTES // 4 and len(value.encode()) > MAX_ID_BYTES:
            raise InvalidRecordError(f"{name} is longer than {MAX_ID_BYTES} bytes")
        return value
    if type(value) is int:
        return parse_id(str(value), name)
    if type(value) is float and value.is_integer():
        if abs(value) >= _MAX_EXACT_FLOAT:
            raise create_rounded_id_error(name, repr(value))
        return str(int(value))
    raise InvalidRecordError(
        f"{name} is missing" if value in (None, "") else f"{name} is neither text nor a whole number"
    )


def parse_optional_id(value: object, name: str) -> str | None:
    return None if value is None or value == "" else parse_id(value, name)


def normalize_id(value: object, name: str, nullable: bool = True) -> str | None:
    """Parse an id that a spreadsheet or pandas may have reformatted. Posts and labelled data sets both use this rule.

    ` 12 `, `12.0`, `12,00`, `'12` and `="12"` all become `12`. A blank value gives None, and so does one of
    `NULL_MARKERS` if `nullable`.

    Raises:
        InvalidFileError: Digits were lost: `value` is in scientific notation, or is a float of 2**53 or more.
    """
    if value is None:
        return None
    if type(value) is str and not value.isdigit():
        value = value.strip()
        if not value or (nullable and value in NULL_MARKERS):
            return None
        if value[0] in "0123456789='":
            if _SCIENTIFIC_ID.fullmatch(value):
                raise create_rounded_id_error(name, value)
            if match := _FLOAT_ID.fullmatch(value):
                if float(match[1]) >= _MAX_EXACT_FLOAT:
                    raise create_rounded_id_error(name, value)
                value = match[1]
            elif match := _TEXT_ESCAPED_ID.fullmatch(value):
                value = match[1] or match[2]
    return parse_id(value, name)


def create_rounded_id_error(name: str, value: str) -> InvalidFileError:
    return InvalidFileError(
        f"{name} {quote_value(value)} was rounded by a spreadsheet, or by a tool that took it for a number."
        " Export the column as text"
    )


def parse_count(value: object) -> int | None:
    """Return a reply or repost count in [0, 2**31), or None for any other value, such as early Twitter's "100+"."""
    if type(value) is not int:
        if isinstance(value, str) and not value.isdigit():
            if _AMBIGUOUS_THOUSANDS.fullmatch(value := value.strip()):
                return None
            match = _GROUPED_DIGITS.fullmatch(value)
            value = value.replace(match[1], "") if match else value.replace(",", ".")
        try:
            value = int(float(value)) if isinstance(value, str | float) else -1
        except ValueError, OverflowError:
            return None
    return value if 0 <= value < 2**31 else None


def unescape_entities(text: str) -> str:
    """Decode the four HTML entities that X and Reddit write. `html.unescape` would turn a URL's `&copy=1` to `©=1`."""
    if "&" not in text:
        return text
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", '"').replace("&amp;", "&")


def sanitize_text(text: str) -> str:
    """Replace each NUL and lone surrogate, which Postgres cannot store, with U+FFFD."""
    return _NUL_OR_SURROGATE.sub("\ufffd", text)


def escape_unprintable(text: str) -> str:
    """Replace each unprintable character with its escape sequence, for use in a message."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quote_value(value: str) -> str:
    """Return `value` for an error message: truncated to 40 characters, escaped, and in double quotes."""
    return f'"{escape_unprintable(value[:40])}{"…" if len(value) > 40 else ""}"'


def join_distinct_lines(parts: Iterable[str | None]) -> str | None:
    """Join the distinct, non-empty `parts` with newlines. Return None if there are none."""
    return "\n".join(dict.fromkeys(filter(None, parts))) or None


def validate_item(item: Item, location: str) -> Item:
    """Return `item`, or a dead letter at `location` if it violates an invariant of `schemas.items`."""
    if type(item) is Post and item.seen_at is None and {item.parent_id, item.root_id} <= {None, item.id}:
        return DeadLetter(location, "a claim needs a time, and its date is missing, unreadable or impossible")
    if len(msgspec.msgpack.encode(item)) > MAX_ITEM_BYTES:
        return DeadLetter(location, f"the post is larger than {MAX_ITEM_BYTES >> 10} KiB")
    return item
