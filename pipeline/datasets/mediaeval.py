"""The task files of MediaEval 2022 FakeNews. They are parsed by position: a tweet's commas and quotes are unescaped."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from claimwatch.agents.parsers.validation import MAX_RECORD_BYTES, NOT_UTF8, TOO_LARGE, sanitize_text
from claimwatch.pipeline.archives.isolated_csv import create_csv_reader
from claimwatch.pipeline.datasets.dataset_file import DatasetFile

CATEGORIES = (
    "suppressed-cures",
    "mind-control",
    "antivax",
    "fake-virus",
    "intentional-pandemic",
    "harmful-radiation",
    "population-reduction",
    "new-world-order",
    "satanism",
)
USER_FILE = re.compile(r"(?i)user[_ -]?(?:info|graph)")
"""The names of the profile and graph files, which all tasks share."""

_TASK_FILE = re.compile(r"(?i)task[_ -]?([123])[_ -]?(dev|test)")
_ID = r"""(\d[\d.Ee+]*|'\d+|="\d+")"""
_LEVEL = r"([123])(?:\.0)?"
_USER_LABEL = r"([12])(?:\.0)?"
_LAYOUTS = {
    (1, True): ([_ID, *[_LEVEL] * 9], "a tweet id, nine labels from 1 to 3, and the text"),
    (2, True): ([_ID, _USER_LABEL], "a user id, and the label 1 or 2"),
    (3, True): ([_ID, *[_LEVEL] * 9, _ID, _USER_LABEL], "a tweet id, nine labels, a user id, its label, and the text"),
    (1, False): ([_ID], "a tweet id and the text"),
    (2, False): ([_ID], "a user id"),
    (3, False): ([_ID, _ID], "a tweet id, a user id and the text"),
}
"""By task and whether it is labelled: the patterns of the cells before the text, and a description for errors."""
_ROW_START = re.compile(rf'\s*"?{_ID}"? *(?P<delimiter>[,;\t|]|$)')
_QUOTED_TEXT = re.compile(r'"((?:[^"]|"")*+)"')
_ALPHANUMERIC = re.compile(r"[^\W_]")


class TaskRow(NamedTuple):
    tweet_id: str = ""
    text: str = ""
    levels: tuple[int, ...] = ()
    """One for each of `CATEGORIES`, or empty if the file is unlabelled."""
    user_id: str | None = None
    user_label: int = 0


def get_task_number(file: DatasetFile) -> int | None:
    """Return 1, 2 or 3 according to the name of `file`, or None if it is not a task file."""
    return int(match[1]) if (match := _TASK_FILE.search(file.base_name)) else None


def is_test_file(file: DatasetFile) -> bool:
    return bool((match := _TASK_FILE.search(file.base_name)) and match[2].lower() == "test")


def iter_task_rows(file: DatasetFile, task: int) -> Iterator[TaskRow]:
    """Yield the rows of `file`. A test file is labelled if its first row is."""
    row_pattern, is_labelled, layout_description, delimiter = None, True, "", ","
    header, header_lines = "", set()
    for line_number, line in _iter_lines(file):
        if row_pattern is None:
            if not (row_start := _ROW_START.match(line)):
                header_lines.add(header := line)
                continue
            delimiter = row_start["delimiter"] or ","
            is_labelled = not is_test_file(file) or bool(_compile_row_pattern(task, True, delimiter).fullmatch(line))
            row_pattern = _compile_row_pattern(task, is_labelled, delimiter)
            layout_description = _LAYOUTS[task, is_labelled][1]
        if not (match := row_pattern.fullmatch(line)):
            if line in header_lines:
                continue
            raise file.create_error(line_number, f"a row of task {task} is one line with {layout_description}")
        id_cell, *cells = match.groups()
        if task == 2:
            yield TaskRow(user_id=file.parse_id(line_number, id_cell), user_label=int(cells[0]) if is_labelled else 0)
            continue
        text = cells.pop().strip()
        if header.count(delimiter) > len(cells) + 1:  # A spreadsheet added columns, so it also quoted the text.
            text = "".join(next(create_csv_reader([text.replace("\r", " ")], delimiter=delimiter))[:1])
        elif quoted_text := _QUOTED_TEXT.fullmatch(text):
            text = quoted_text[1].replace('""', '"').strip()
        levels, user_cells = (tuple(map(int, cells[:9])), cells[9:]) if is_labelled else ((), cells)
        user_id = file.parse_id(line_number, user_cells[0]) if user_cells else None
        user_label = int(user_cells[1]) if user_cells[1:] else 0
        yield TaskRow(file.parse_id(line_number, id_cell), text, levels, user_id, user_label)
    if row_pattern is None:
        raise file.create_error(1, "no row starts with an id")


def _compile_row_pattern(task: int, is_labelled: bool, delimiter: str) -> re.Pattern[str]:
    separator = re.escape(delimiter)
    cells = separator.join(f' *"?{cell}"? *' for cell in _LAYOUTS[task, is_labelled][0])
    return re.compile(cells + (f"{separator}*" if task == 2 else f"{separator}(.*)"))


def _iter_lines(file: DatasetFile) -> Iterator[tuple[int, str]]:
    """Yield the non-blank lines. A lone CR ends a line only in a file without LF; otherwise it is part of a tweet."""
    newline = "\n" if b"\n" in file.head else "\r"
    text = io.TextIOWrapper(io.BufferedReader(file.stream), "utf-8", "surrogateescape", newline)
    for line_number, line in enumerate(iter(lambda: text.readline(MAX_RECORD_BYTES + 1), ""), 1):
        if len(line) > MAX_RECORD_BYTES or sanitize_text(line := line.replace("\0", " ")) != line:
            raise file.create_error(line_number, TOO_LARGE if len(line) > MAX_RECORD_BYTES else NOT_UTF8)
        if _ALPHANUMERIC.search(line):
            yield line_number, line.strip("\r\n\ufeff")
