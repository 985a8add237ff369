import csv
import io
import json
import re
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from claimwatch.pipeline.console.output import write_rows

CONTROL_CHARACTER = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
texts = st.text(st.sampled_from("\x1b\x07\x9b\u202e\n\r\t\x00[2J=@+-,\"' a1é漢"))


def format_rows(columns, rows, output_format):
    stream = io.StringIO(newline="")
    write_rows(columns, rows, output_format, stream)
    return stream.getvalue()


@given(texts)
def test_a_table_cell_is_one_line_without_control_characters(text):
    table = format_rows(["text"], [[text]], "table")
    assert table.count("\n") == 3 and not CONTROL_CHARACTER.search(table)


@given(texts)
def test_json_gives_the_exact_text_without_control_characters(text):
    line = format_rows(["text"], [[text]], "json")
    assert json.loads(line) == {"text": text} and not CONTROL_CHARACTER.search(line)


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-2+3", "'-2+3"),
        ("-12", "-12"),
        (-1.5, "-1.5"),
        ("a\r=b", "a\r=b"),
    ],
)
def test_a_spreadsheet_is_given_no_formula(value, cell):
    assert list(csv.reader(io.StringIO(format_rows(["a", "b"], [[value, None]], "csv"), newline=""))) == [
        ["a", "b"],
        [cell, ""],
    ]


def test_json_keeps_both_of_two_columns_with_one_name():
    assert json.loads(format_rows(["id", "id"], [[1, 2]], "json")) == {"id": 1, "id_2": 2}


def test_a_long_table_keeps_the_widths_of_its_first_rows():
    timestamp = datetime(2024, 3, 1, 11, 0, 5, 7, timezone(timedelta(hours=1)))
    rows = [["漢字", 12, 0.25, timestamp, True]] * 2500 + [["é", None, 1e-5, None, ["a"]]]
    lines = format_rows(["text", "n", "p", "at", "other"], rows, "table").splitlines()
    assert lines[:2] == ["text   n      p  at                    other", "----  --  -----  --------------------  -----"]
    assert lines[2:-1] == ["漢字  12  0.250  2024-03-01 10:00:05Z  true"] * 2500
    assert lines[-1] == 'é         1.0e-05                        ["a"]'
