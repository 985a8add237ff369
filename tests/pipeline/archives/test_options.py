import pytest

from claimwatch.pipeline.archives.options import normalize_columns, parse_columns, validate_source_name
from claimwatch.schemas.errors import ClaimwatchError


def test_parse_columns():
    expected = {"id": "Msg ID", "text": "body.text", "parent_id": "", "community": "topic"}
    assert parse_columns("ID = Msg ID, text=body.text,parent_id=,event=topic,") == expected


@pytest.mark.parametrize(("text", "cause"), [("id", "no '='"), ("msg_id=id", "not a field"), ("id=a,id=b", "twice")])
def test_invalid_columns_raise(text, cause):
    with pytest.raises(ClaimwatchError, match=cause):
        parse_columns(text)


def test_normalize_columns_keeps_separators_inside_a_column_name():
    assert normalize_columns([("Parent ID", " a=b, c ")]) == {"parent_id": "a=b, c"}


@pytest.mark.parametrize(("name", "expected"), [(None, None), (" storm 2024 ", "storm 2024"), ("a" * 100, "a" * 100)])
def test_valid_source_name_is_stripped(name, expected):
    assert validate_source_name(name) == expected


@pytest.mark.parametrize("name", ["", "  ", "a" * 101, "a\nb", "\x1b[2J"])
def test_invalid_source_name_raises_with_an_escaped_value(name):
    with pytest.raises(ClaimwatchError, match="1 to 100 printable characters") as error_info:
        validate_source_name(name)
    assert str(error_info.value).isprintable()
