"""Converts platforms' timestamps to microseconds since the epoch, or to None if they are invalid or out of range."""

from datetime import UTC, datetime

from claimwatch.schemas.timestamps import SECOND, to_microseconds, validate_timestamp

_MONTH_NAMES = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH_NUMBERS = {name: f"{number:02}" for number, name in enumerate(_MONTH_NAMES, 1)}
_SNOWFLAKE_EPOCH_MS = 1_288_834_974_657
_TID_ALPHABET = "234567abcdefghijklmnopqrstuvwxyz"


def from_datetime(value: datetime) -> int | None:
    """A naive `value` is interpreted as UTC."""
    return validate_timestamp(to_microseconds(value if value.tzinfo else value.replace(tzinfo=UTC)))


def from_iso(text: object) -> int | None:
    try:
        return from_datetime(datetime.fromisoformat(text)) if isinstance(text, str) else None
    except ValueError:
        return None


def from_epoch(value: object) -> int | None:
    """Parse seconds, milliseconds, microseconds or nanoseconds. For dates after 1973, the magnitude gives the unit."""
    try:
        if isinstance(value, str):
            value = int(value) if value.isdigit() else float(value)
        if type(value) is not int and type(value) is not float:
            return None
        if value >= 1e17:
            return validate_timestamp(int(value) // 1000)
        # 1e11 to 3e11 is read as seconds, so that the placeholder year 9999 is not taken for milliseconds of the 1970s.
        return validate_timestamp(round(value * (SECOND if value < 3e11 else 1000 if value < 3e14 else 1)))
    except ValueError, OverflowError:
        return None


def from_twitter(text: object) -> int | None:
    """Parse `Wed Jan 07 11:11:33 +0000 2015`, or the ISO or epoch time that another tool converted it to."""
    if isinstance(text, str) and len(text) == 30 and (month := _MONTH_NUMBERS.get(text[4:7])):
        return from_iso(f"{text[26:]}-{month}-{text[8:10]}T{text[11:19]}{text[20:25]}")
    return from_iso(text) or from_epoch(text)


def from_snowflake(post_id: str) -> int | None:
    """Extract the timestamp of an X snowflake id. Shorter ids were sequential, and contain none."""
    if not (15 < len(post_id) < 21 and post_id.isdecimal()):
        return None
    return validate_timestamp(((int(post_id) >> 22) + _SNOWFLAKE_EPOCH_MS) * 1000)


def from_tid(key: str) -> int | None:
    """Extract the timestamp of a Bluesky record key (TID), which comes from its creator's clock."""
    if len(key) != 13 or key.strip(_TID_ALPHABET):
        return None
    tid = sum(_TID_ALPHABET.index(digit) << 5 * index for index, digit in enumerate(reversed(key)))
    return validate_timestamp(tid >> 10)
