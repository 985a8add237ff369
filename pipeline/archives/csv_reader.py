"""Reads CSV and TSV as written by spreadsheets, pandas and people, and recovers from malformed rows."""

import io
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from claimwatch.agents.parsers.validation import (
    MAX_RECORD_BYTES,
    NOT_UTF8,
    TOO_LARGE,
    InvalidRecordError,
    sanitize_text,
)
from claimwatch.pipeline.archives.isolated_csv import CsvError, create_csv_reader
from claimwatch.pipeline.archives.streams import CHUNK_BYTES, PeekableStream

DELIMITERS = ",;\t|"
_MAX_HEADER_LINE_NUMBER = 50
_SURROGATE_ESCAPE = re.compile("[\udc80-\udcff]")

type Row = dict[str, str] | InvalidRecordError | None
"""Cells by column name, the error of a malformed row, or None for a repetition of the header."""


class Header(NamedTuple):
    line_number: int
    delimiter: str
    names: list[str]
    is_padded: bool
    """Whether a space follows each delimiter."""


def iter_candidate_headers(head: bytes) -> Iterator[Header]:
    """Yield a header for each of the first lines of `head` and each delimiter that occurs in that line."""
    lines = io.StringIO(head.decode(errors="replace"), newline="")
    for line_number, line in enumerate(islice(lines, _MAX_HEADER_LINE_NUMBER), 1):
        for delimiter in DELIMITERS:
            if delimiter in line:
                cells = next(create_csv_reader([line], delimiter=delimiter, skipinitialspace=True))
                names = [cell.strip() for cell in cells]
                while names and not names[-1]:
                    names.pop()
                yield Header(line_number, delimiter, names, delimiter + " " in line)


def iter_rows(stream: PeekableStream, header: Header, text_column: str) -> Iterator[tuple[int, Row]]:
    """Yield each non-blank row below `header`, with the number of its first line.

    If `text_column` is the last column, surplus cells are joined into it.
    """
    text = io.TextIOWrapper(stream.open_buffered(), "utf-8", errors="surrogateescape", newline="")
    names, column_count = header.names, len(header.names)
    text_index = names.index(text_column) if text_column in names else 0
    for line_number, cells, raw_text in _iter_records(text.readline, header):
        if isinstance(cells, InvalidRecordError):
            yield line_number, cells
            continue
        if not any(map(str.strip, cells)):
            continue
        if stream.is_damaged and not raw_text.endswith(("\n", "\r")):
            yield line_number, InvalidRecordError("the row is cut short")
            continue
        if not raw_text.isascii() and _SURROGATE_ESCAPE.search(raw_text):
            yield line_number, InvalidRecordError(NOT_UTF8)
            continue
        if "\0" in raw_text:
            cells = list(map(sanitize_text, cells))
        while len(cells) > column_count and not cells[-1].strip():
            cells.pop()
        if len(cells) > column_count and text_index == column_count - 1:  # Unquoted text contains the delimiter.
            cells[text_index:] = [(header.delimiter + " " * header.is_padded).join(cells[text_index:])]
        if text_index < len(cells) < column_count and raw_text.endswith(("\n", "\r")):  # Trailing cells are omitted.
            cells += [""] * (column_count - len(cells))
        if len(cells) != column_count:
            yield line_number, InvalidRecordError(f"the row has {len(cells)} cells, and the header has {column_count}")
        elif cells[-1].strip() == names[-1] and [cell.strip('\ufeff" ') for cell in cells] == names:
            yield line_number, None
        else:
            yield line_number, dict(zip(names, cells, strict=True))


def _iter_records(
    readline: Callable[[int], str], header: Header
) -> Iterator[tuple[int, list[str] | InvalidRecordError, str]]:
    """Yield the first line number, the cells and the raw text of each record.

    An unclosed quote would consume all later rows. So when a record fails to parse, only its first line is rejected,
    and its other lines are parsed again. Each line is retried at most once, which keeps the work linear.
    """
    retry_lines: deque[str] = deque()
    record_lines: list[str] = []
    record_size = 0

    def iter_lines() -> Iterator[str]:
        nonlocal record_size
        while line := retry_lines.popleft() if retry_lines else readline(MAX_RECORD_BYTES + 1):
            record_lines.append(line)
            record_size += len(line)
            if record_size > MAX_RECORD_BYTES:
                while line and not line.endswith(("\n", "\r")):
                    line = readline(CHUNK_BYTES)
                raise CsvError(TOO_LARGE)
            yield line

    for _ in range(header.line_number):
        readline(MAX_RECORD_BYTES)
    line_number, last_retried_line = header.line_number + 1, 0
    tab_count = len(header.names) - 1 if header.delimiter == "\t" else 0
    while True:
        reader = create_csv_reader(
            iter_lines(), delimiter=header.delimiter, skipinitialspace=header.is_padded, strict=True
        )
        try:
            for cells in reader:
                if (
                    len(record_lines) > 1
                    and tab_count > 1
                    and all(_is_complete_tsv_row(line, tab_count) for line in record_lines)
                ):
                    raise CsvError("two unmatched quotes enclose complete rows")
                yield line_number, cells, "".join(record_lines)
                line_number, record_size = line_number + len(record_lines), 0
                record_lines.clear()
            return
        except CsvError:
            last_line = line_number + len(record_lines) - 1
            if line_number < last_retried_line < last_line:
                reason = f"a quote is not closed, and lines {line_number} to {last_line} cannot be told apart"
                yield line_number, InvalidRecordError(reason), ""
                line_number = last_line + 1
            else:
                yield line_number, _split_unquoted_line(record_lines[0], header), record_lines[0]
                retry_lines.extendleft(reversed(record_lines[1:]))
                line_number, last_retried_line = line_number + 1, max(last_retried_line, last_line)
            record_size = 0
            record_lines.clear()


def _is_complete_tsv_row(line: str, tab_count: int) -> bool:
    """Return whether `line` has all cells, has a digit (of an id or a date), and does not continue a quoted cell."""
    return line.count("\t") == tab_count and not line.startswith(("\t", '"\t')) and any(map(str.isdigit, line))


def _split_unquoted_line(line: str, header: Header) -> list[str] | InvalidRecordError:
    """Split a line from a writer that never quotes, in which one cell happens to start with a quotation mark."""
    if len(line) > MAX_RECORD_BYTES:
        return InvalidRecordError(TOO_LARGE)
    cells = line.rstrip("\r\n").split(header.delimiter)
    is_complete = line.count('"') % 2 == 0 or (header.delimiter == "\t" and line.endswith("\n"))
    if is_complete and len(cells) == len(header.names) and sum('"' in cell for cell in cells) == 1:
        return cells
    return InvalidRecordError("a quote is misplaced or not closed, or the row is cut short")
