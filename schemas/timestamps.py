"""Timestamps are integers: microseconds since the Unix epoch."""

import time
from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
_MAX_FUTURE_OFFSET = 366 * 86_400 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + _MICROSECOND * microseconds


def to_microseconds(aware_datetime: datetime) -> int:
    return (aware_datetime - _EPOCH) // _MICROSECOND


def get_current_microseconds() -> int:
    return time.time_ns() // 1000


def validate_timestamp(microseconds: int | None) -> int | None:
    """Return `microseconds` if it is after the epoch and less than a year in the future, and otherwise None."""
    if microseconds is not None and 0 < microseconds < time.time_ns() // 1000 + _MAX_FUTURE_OFFSET:
        return microseconds
    return None
