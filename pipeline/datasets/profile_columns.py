"""Converts a column of a table of users to numeric features."""

import math
import re
import zlib
from collections.abc import Sequence

import numpy as np

from claimwatch.agents.parsers.date_parser import DateParser
from claimwatch.agents.parsers.validation import InvalidRecordError, parse_count, quote_value
from claimwatch.models.nn.arrays import FloatArray
from claimwatch.models.topics.keyword_tagger import normalize_text
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.datasets.dataset_file import DatasetFile
from claimwatch.schemas.timestamps import SECOND

_BOOLEANS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_MISSING_MARKERS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "none", "null"})
_DATE_COLUMN = re.compile(r"date$|^date|createdat")
_GROUPED_DIGITS = re.compile(r"\d{1,3}(?:[,. '\xa0\u202f]\d{3}){2,}|\d{1,3}[ '\xa0\u202f]\d{3}")
_AMBIGUOUS_PERIOD = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_DECIMAL_COMMA = re.compile(r"-?\d+,(?:\d{1,2}|\d{4,})")


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING_MARKERS


def parse_number(cell: str, delimiter: str = ",") -> float | None:
    """Return None if `cell` is not a number or a boolean, or is ambiguous: 1,234, or 1.234 if `delimiter` is ";"."""
    if delimiter == ";" and _AMBIGUOUS_PERIOD.fullmatch(cell):
        return None
    try:
        value = float(cell)
    except ValueError:
        if _DECIMAL_COMMA.fullmatch(cell):
            return float(cell.replace(",", "."))
        return parse_count(cell) if _GROUPED_DIGITS.fullmatch(cell) else _BOOLEANS.get(cell.lower())
    return value if abs(value) < 1e30 else None


def parse_column(
    file: DatasetFile,
    name: str,
    line_numbers: Sequence[int],
    cells: Sequence[str],
    options: ReadOptions,
    delimiter: str,
) -> tuple[FloatArray, bool]:
    """Return the values of `cells`, with NaN for missing ones, and whether the column is categorical.

    As in the paper, a date becomes its timestamp (in days), and a category becomes its hash.
    """
    distinct_cells = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)]
    is_date = bool(_DATE_COLUMN.search(name))
    is_boolean = all(cell.lower() in _BOOLEANS for cell in distinct_cells)  # Among other words, NO is Norway.
    word_count = sum(any(map(str.isalpha, cell)) and not cell[0].isdigit() for cell in distinct_cells)
    is_categorical = not is_date and not is_boolean and word_count > len(distinct_cells) / 2
    value_by_cell: dict[str, float | None]
    if is_date:
        value_by_cell = _parse_epoch_days(file, line_numbers, cells, distinct_cells, options)
    elif is_categorical:
        value_by_cell = {cell: zlib.crc32(normalize_text(cell).encode()) / 2**32 for cell in distinct_cells}
    else:
        value_by_cell = {cell: parse_number(cell, delimiter) for cell in distinct_cells}
    for cell, value in value_by_cell.items():
        if value is None:
            expected = "a date such as 2020-03-31" if is_date else "a plain number such as 1234.5"
            cause = f"{name} is {quote_value(cell)}. Write {expected}, or leave it empty"
            raise file.create_error(line_numbers[cells.index(cell)], cause)
    return np.array([value_by_cell.get(cell, math.nan) for cell in cells], np.float32), is_categorical


def _parse_epoch_days(
    file: DatasetFile,
    line_numbers: Sequence[int],
    cells: Sequence[str],
    distinct_cells: list[str],
    options: ReadOptions,
) -> dict[str, float | None]:
    date_parser = DateParser(options.date_order, infer_format=True)
    days_by_cell: dict[str, float | None] = {}
    for is_last_pass in (False, True):  # A later date may determine the order of day and month in an earlier one.
        for cell in [cell for cell in distinct_cells if cell not in days_by_cell]:
            try:
                timestamp = date_parser.parse_date(cell)
                days_by_cell[cell] = None if timestamp is None else timestamp / SECOND / 86_400
            except InvalidRecordError as error:
                if is_last_pass:
                    raise file.create_error(line_numbers[cells.index(cell)], error) from None
    return days_by_cell
