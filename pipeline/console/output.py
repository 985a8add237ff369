"""Writes rows and messages as a table, CSV or JSON, escaped so that post text cannot act as a command or formula."""

import csv
import itertools
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, TextIO

import msgspec

OutputFormat = Literal["table", "csv", "json"]
type Rows = Iterable[Sequence[object]]

progress_logger = logging.Logger("claimwatch")
"""Outside the logger hierarchy, so that a program that logs at INFO level does not receive progress messages."""

_CONTROL_CHARACTERS = "\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
_UNSAFE_IN_TERMINAL = re.compile(f"[\x00-\x1f{_CONTROL_CHARACTERS}]")
_UNSAFE_IN_CSV = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_UNSAFE_IN_JSON = re.compile(f"[{_CONTROL_CHARACTERS}]")
_FORMULA_PREFIX = re.compile(r"(?![+-]?[\d.]+$)(?:\s*[=+\-@]|[\t\r])")
_ROWS_PER_BATCH = 1000
_MAX_COLUMN_WIDTH = 80
_encode_json = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(escape_for_terminal(record.getMessage()), file=sys.stderr, flush=True)


def log_progress(message: str) -> None:
    """Report progress to the user. The message is discarded outside `print_progress`."""
    progress_logger.info("%s", message)


@contextmanager
def print_progress() -> Iterator[None]:
    """Print progress messages and bars on standard error for the duration of the block."""
    previous_handlers, progress_logger.handlers = progress_logger.handlers, [_StderrHandler()]
    try:
        yield
    finally:
        progress_logger.handlers = previous_handlers


def escape_for_terminal(text: str) -> str:
    """Return `text` on one line, with control and bidirectional characters replaced by escape sequences."""
    return text if text.isprintable() else _UNSAFE_IN_TERMINAL.sub(_escape_match, text)


def escape_for_spreadsheet(text: str) -> str:
    """Escape control characters, and prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    text = text if text.isprintable() else _UNSAFE_IN_CSV.sub(_escape_match, text)
    return text if text[:1].isalnum() or not _FORMULA_PREFIX.match(text) else f"'{text}"


def format_json_line(value: object) -> str:
    line = _encode_json(value).decode()
    return line if line.isprintable() else _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


def write_rows(columns: Sequence[str], rows: Rows, output_format: OutputFormat, stream: TextIO | None = None) -> None:
    """Stream `rows` to `stream` (default: standard output). Only `json` preserves every text exactly."""
    stream = stream or sys.stdout
    if output_format == "json":
        names = _deduplicate_names(columns)
        stream.writelines(format_json_line(dict(zip(names, row, strict=True))) + "\n" for row in rows)
    elif output_format == "csv":
        cells = (
            [v if type(v) in _CSV_NATIVE_TYPES else _CSV_FORMATTERS.get(type(v), _format_cell)(v) for v in row]
            for row in rows
        )
        csv.writer(stream, lineterminator="\r\n").writerows(
            itertools.chain([map(escape_for_spreadsheet, columns)], cells)
        )
    else:
        _write_table(columns, iter(rows), stream)


def _write_table(columns: Sequence[str], rows: Rows, out: TextIO) -> None:
    """The first batch of rows determines the column widths. Formatting by column is much faster than by row."""
    from rich.cells import cell_len

    first_batch = list(itertools.islice(rows, _ROWS_PER_BATCH))
    numeric_flags = [any(type(row[i]) in (int, float, Decimal) for row in first_batch) for i in range(len(columns))]
    formatted_columns = [_format_column(column) for column in zip(columns, *first_batch, strict=True)]
    widths = [min(_MAX_COLUMN_WIDTH, max(map(cell_len, column))) for column in formatted_columns]
    for column, width in zip(formatted_columns, widths, strict=True):
        column.insert(1, "-" * width)
    while formatted_columns:
        padded_columns = []
        for column, width, is_numeric in zip(formatted_columns, widths, numeric_flags, strict=True):
            lengths = [width if cell.isascii() else width + len(cell) - cell_len(cell) for cell in column]
            padded_columns.append(map(str.rjust if is_numeric else str.ljust, column, lengths, strict=True))
        out.writelines("  ".join(cells).rstrip() + "\n" for cells in zip(*padded_columns, strict=True))
        formatted_columns = [
            _format_column(column) for column in zip(*itertools.islice(rows, _ROWS_PER_BATCH), strict=True)
        ]


def _format_column(column: Iterable[object]) -> list[str]:
    return [_TABLE_FORMATTERS.get(type(value), _format_other)(value) for value in column]


def _format_float(value: float) -> str:
    return f"{value:.3f}" if abs(value) >= 0.001 or not value else f"{value:.1e}"


def _format_time(value: datetime) -> str:
    return value.astimezone(UTC).isoformat(" ")[:19] + "Z" if value.tzinfo else value.isoformat()


def _format_other(value: object) -> str:
    return _format_float(value) if isinstance(value, float) else escape_for_terminal(_format_cell(value))


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat()
    return format_json_line(value) if isinstance(value, list | tuple | dict | bool) else str(value)


def _deduplicate_names(columns: Sequence[str]) -> list[str]:
    """Add a suffix to repeated names, which a join can produce and a JSON object would overwrite."""
    names: list[str] = []
    for column in columns:
        candidates = itertools.chain([column], (f"{column}_{n}" for n in itertools.count(2)))
        names.append(next(name for name in candidates if name not in names))
    return names


def _escape_match(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


_CSV_NATIVE_TYPES = {int, float, type(None)}
"""Types that the csv module formats correctly."""
_CSV_FORMATTERS: dict[type, Callable[[Any], str]] = {str: escape_for_spreadsheet, datetime: datetime.isoformat}
_TABLE_FORMATTERS: dict[type, Callable[[Any], str]] = {
    str: escape_for_terminal,
    int: str,
    float: _format_float,
    datetime: _format_time,
}
