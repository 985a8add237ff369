"""Free-form dates, as written by people and spreadsheets."""

import re
from datetime import UTC, datetime
from typing import Literal

from dateutil import parser as dateutil_parser

from claimwatch.agents.parsers import timestamps
from claimwatch.agents.parsers.validation import InvalidFileError, quote_value
from claimwatch.schemas.timestamps import SECOND, validate_timestamp

DateOrder = Literal["dmy", "mdy"]

_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d{1,8})?[eE]\+\d+")
_COMPACT_ISO = re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d(?:\d{4}|\d{6})?")
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([-/. ]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_REDUNDANT_ZONE_NAME = re.compile(r"(?:GMT|UTC) ?(?=[+-]\d)|\(.*\)$|\[.*\]$")
_ZONE_OFFSET_HOURS = {"UTC": 0, "GMT": 0, "UT": 0, "Z": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONE_OFFSET_HOURS |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_INVALID_DEFAULT = datetime(1, 1, 1, tzinfo=UTC)
"""Supplies the parts that a text lacks, so that a time without a date is out of range."""
_UNIX_EPOCH_SERIAL_DAY = 25_569
_MIN_SERIAL_DAY, _MAX_SERIAL_DAY = 32_874, 73_051  # 1990 and 2100, as spreadsheet serial days.
_FIRST_COMPONENT = {"dmy": "day", "mdy": "month"}


class AmbiguousDateError(InvalidFileError):
    """A date such as 01/02/2024 was read while the order of day and month was unknown."""


class DateParser:
    """Parses the dates of one file or topic.

    With `infer_format`, earlier values determine how later ones are read: an unambiguous date such as 13/01/2024 sets
    `order`, and the first number decides between spreadsheet serial days and epoch times.
    """

    def __init__(self, order: DateOrder | None, infer_format: bool) -> None:
        self.order = order
        self._infer_format = infer_format
        self._uses_serial_days: bool | None = None

    def parse_date(self, value: object) -> int | None:
        """Return microseconds since the epoch, or None if `value` is missing, unparsable or out of range."""
        if isinstance(value, int | float):
            value = str(value)
        if not isinstance(value, str) or not (text := value.strip()) or len(text) > 100:
            return None
        if _NUMBER.fullmatch(text):
            return self._parse_number(text.replace(",", "."))
        return timestamps.from_iso(text) or self._parse_free_form(text)

    def _parse_number(self, text: str) -> int | None:
        if _COMPACT_ISO.fullmatch(text):
            return timestamps.from_iso(f"{text[:8]}T{text[8:] or '00'}")
        # As epoch seconds, a serial day would be a time on 1 January 1970. A file that counts seconds from zero also
        # passes through that range, so the file's first number decides.
        uses_serial_days = self._uses_serial_days
        if uses_serial_days is None:
            uses_serial_days = _MIN_SERIAL_DAY <= float(text) < _MAX_SERIAL_DAY
            if self._infer_format:
                self._uses_serial_days = uses_serial_days
        if uses_serial_days and float(text) < _MAX_SERIAL_DAY:
            return validate_timestamp(round((float(text) - _UNIX_EPOCH_SERIAL_DAY) * 86_400) * SECOND)
        return timestamps.from_epoch(text)

    def _parse_free_form(self, text: str) -> int | None:
        if _SCIENTIFIC.fullmatch(text):
            raise InvalidFileError(
                f"the time {quote_value(text)} was rounded by a spreadsheet. Export the column as text"
            )
        if text.startswith("0000"):
            return None
        if match := _YEAR_LAST.search(text):
            text = f"{self._to_iso_date(match)} {text[: match.start()]} {text[match.end() :].lstrip(',T ')}".strip()
            text = text.replace("  ", " ")
        try:
            # dateutil follows POSIX and reads GMT+1 as UTC-01:00, but people and JavaScript mean UTC+01:00.
            return timestamps.from_twitter(text) or timestamps.from_datetime(
                dateutil_parser.parse(
                    _REDUNDANT_ZONE_NAME.sub(" ", text), default=_INVALID_DEFAULT, tzinfos=_get_zone_offset
                )
            )
        except ValueError, ArithmeticError:
            return None

    def _to_iso_date(self, match: re.Match[str]) -> str:
        """Convert a match of `_YEAR_LAST` to YYYY-MM-DD."""
        first, second, year = int(match[1]), int(match[3]), int(match[4])
        if len(match[4]) == 2:
            year += 2000 if year < 70 else 1900
        order = self.order
        if (first > 12) != (second > 12):
            order = "dmy" if first > 12 else "mdy"
            if self.order not in (None, order):
                raise InvalidFileError(
                    f"the date {quote_value(match[0])} has the {_FIRST_COMPONENT[order]} first, unlike the dates"
                    " before it or --date-order. Spell all dates one way, best as 2024-01-31"
                )
        elif order is None and match[2] == ".":  # No country writes month.day.year.
            order = "dmy"
        elif order is None and first != second and 0 < first <= 12 and second > 0:
            raise AmbiguousDateError(
                f"the date {quote_value(match[0])} may have the day or the month first."
                " Say which with --date-order dmy or --date-order mdy"
            )
        if self._infer_format:
            self.order = order
        day, month = (first, second) if order == "dmy" else (second, first)
        return f"{year:04}-{month:02}-{day:02}"


def _get_zone_offset(name: str | None, offset: int | None) -> int:
    """Return the UTC offset in seconds. This is dateutil's `tzinfos` callback."""
    if offset is not None or name is None:
        return offset or 0
    if name not in _ZONE_OFFSET_HOURS:
        raise InvalidFileError(
            f"the time zone {quote_value(name)} is unknown or has several meanings. Write its offset, as +05:30"
        )
    return _ZONE_OFFSET_HOURS[name] * 3600
