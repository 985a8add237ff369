"""Formats timestamps and durations for a feed's messages."""

from claimwatch.schemas.timestamps import SECOND, to_datetime


def format_timestamp(microseconds: int) -> str:
    return f"{to_datetime(microseconds):%Y-%m-%d %H:%M:%S}Z"


def format_duration(microseconds: int) -> str:
    minutes, seconds = divmod(max(0, round(microseconds / SECOND)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
