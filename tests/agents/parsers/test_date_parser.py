from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claimwatch.agents.parsers.date_parser import AmbiguousDateError, DateParser
from claimwatch.agents.parsers.validation import InvalidFileError

TIMESTAMP = int(datetime(2015, 1, 17, 13, 30, tzinfo=UTC).timestamp()) * 10**6


def parse_date(value, order=None):
    return DateParser(order, infer_format=True).parse_date(value)


@pytest.mark.parametrize(
    "value",
    [
        *["2015-01-17T13:30:00Z", " 2015-01-17 13:30 ", "2015-01-17T14:30:00+01:00", "2015-01-17 13:30:00 UTC"],
        *["2015/01/17 13:30", "17/01/2015 13:30", "1/17/15 1:30 PM", "17.01.2015, 13:30", "17-01-2015 13:30:00"],
        *["13:30 17/1/2015", "Jan 17, 2015 1:30 pm", "17th January 2015 13:30", "17-Jan-15 13:30", "20150117133000"],
        *["Sat Jan 17 13:30:00 +0000 2015", "Sat, 17 Jan 2015 08:30:00 EST", "2015-01-17 13:30:00.000000000"],
        *["Sat Jan 17 2015 14:30:00 GMT+0100 (Central European Standard Time)", "2015-01-17 14:30 UTC+1"],
        *[
            TIMESTAMP // 10**6,
            TIMESTAMP / 10**6,
            str(TIMESTAMP // 1000),
            TIMESTAMP,
            TIMESTAMP * 1000,
            "42021.5625",
            "42021,5625",
        ],
    ],
)
def test_formats_of_one_timestamp(value):
    assert parse_date(value) == TIMESTAMP


@settings(derandomize=True, deadline=None)
@given(st.datetimes(datetime(1990, 1, 1), datetime(2025, 1, 1)).map(lambda d: d.replace(microsecond=0, tzinfo=UTC)))  # noqa: DTZ001
def test_explicit_date_order_round_trips(expected):
    for order, pattern in (("dmy", "%d/%m/%Y %H:%M:%S"), ("mdy", "%m/%d/%y %I:%M:%S %p")):
        assert parse_date(expected.strftime(pattern), order) == expected.timestamp() * 10**6


def test_ambiguous_date_raises():
    with pytest.raises(AmbiguousDateError, match=r'"01/02/2024".*--date-order'):
        parse_date("01/02/2024 10:00")
    assert parse_date("02/02/2024") == parse_date("2024-02-02")
    assert parse_date("01.02.2024") == parse_date("2024-02-01")


def test_date_order_is_inferred_for_a_file_but_not_for_a_topic():
    file_parser, topic_parser = DateParser(None, infer_format=True), DateParser(None, infer_format=False)
    assert file_parser.parse_date("13/02/2024") == topic_parser.parse_date("13/02/2024") == parse_date("2024-02-13")
    assert file_parser.parse_date("01/02/2024") == parse_date("2024-02-01")
    with pytest.raises(AmbiguousDateError):
        topic_parser.parse_date("01/02/2024")
    with pytest.raises(InvalidFileError, match="has the month first"):
        file_parser.parse_date("02/13/2024")


def test_relative_seconds_are_not_read_as_serial_days():
    date_parser = DateParser(None, infer_format=True)
    assert [date_parser.parse_date(60), date_parser.parse_date(42_021)] == [60 * 10**6, 42_021 * 10**6]


@pytest.mark.parametrize(("value", "cause"), [("1.42E+12", "rounded"), ("17 Jan 2015 13:30 IST", "time zone")])
def test_rounded_time_and_ambiguous_zone_raise(value, cause):
    with pytest.raises(InvalidFileError, match=cause):
        parse_date(value)


@pytest.mark.parametrize("value", ["13:30", "Monday", "31/02/2015", "00/00/0000", "0000-00-00 00:00:00", True, {}])
def test_non_date_gives_none(value):
    assert parse_date(value) is None
