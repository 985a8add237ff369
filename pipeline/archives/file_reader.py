"""Detects the format of one uncompressed file, and parses it into items."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from claimwatch.agents.parsers import twarc_csv
from claimwatch.agents.parsers.date_parser import AmbiguousDateError
from claimwatch.agents.parsers.dispatch import MASTODON, Format, PayloadParser
from claimwatch.agents.parsers.json_decoding import MAX_VALUES
from claimwatch.agents.parsers.validation import (
    MAX_RECORD_BYTES,
    NOT_A_POST,
    InvalidFileError,
    InvalidRecordError,
    create_rounded_id_error,
    escape_unprintable,
    quote_value,
    validate_item,
)
from claimwatch.pipeline.archives import csv_reader, json_records
from claimwatch.pipeline.archives.containers import ZIP_MAGIC
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.archives.streams import PeekableStream
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter, Item, Post

CUSTOM_CSV = Format("custom-csv", "custom")
TWARC_CSV = Format("twarc2-csv", "x")

HEAD_BYTES = 64 * 1024
"""The prefix of a file from which its format is detected."""
OFFICE_MAGICS = (ZIP_MAGIC, b"\xd0\xcf\x11\xe0")
UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
FORMATS_HINT = "docs/formats.md lists the formats"

_MAX_LEADING_UNRECOGNISED_RECORDS = 1000
"""If more records than this at the start of a file are unrecognised, the file is in no known format."""
_DATE_LOOKAHEAD_BYTES = 32 * 1024 * 1024
_MULTILINE_JSON = re.compile(
    rb"""\s*(?: \[\s*[{\]]                 # an array
              | \{[ \t\r]*\n               # an indented object
              | \{[^\n]*[,\[{]\r?\n\s*"    # an object that continues on the next line
              | \{[^\n\r]*\}\r\{ )         # lines that end in a lone CR""",
    re.VERBOSE,
)
_JSON_LINE = re.compile(rb'^[ \t]*\{\s*"', re.MULTILINE)
_SERVER_SENT_EVENT = re.compile(rb"^event: ?[\w.]+\s*\n(?:id:.*\n)?data:", re.MULTILINE)

type FormatBatch = tuple[Format, list[Item]]


class UnknownFormatError(Exception):
    """A file is in no known format. The message gives the cause and the remedy, without the file's name."""

    def format_message(self, file_name: str) -> str:
        return f"{file_name}{',' if str(self).startswith('line ') else ':'} {self}."


class FileReader:
    """An iterable of one file's items. Iteration raises `UnknownFormatError` only before the first batch."""

    def __init__(self, name: str, stream: PeekableStream, options: ReadOptions) -> None:
        self._name = escape_unprintable(name)
        self._stream = stream
        self._columns = options.columns
        self._parser = PayloadParser(options.columns, options.date_order, whole_file=True)

    @property
    def unseen_fields(self) -> set[str]:
        """The fields of `--columns` that no record of the file has had."""
        return self._parser.custom_parser.unseen_fields

    def __iter__(self) -> Iterator[FormatBatch]:
        self._stream.skip_prefix(codecs.BOM_UTF8)
        head = self._stream.peek(HEAD_BYTES)
        if head.startswith(OFFICE_MAGICS):
            raise UnknownFormatError('the file is a spreadsheet or a document. Save it as "CSV UTF-8"')
        if head.startswith(UTF16_BOMS):
            raise UnknownFormatError("the text is UTF-16. Save it as UTF-8")
        if len(head) < HEAD_BYTES and not head.strip():
            raise UnknownFormatError("the file is empty")
        if _MULTILINE_JSON.match(head):
            return self._read_json(json_records.iter_json_objects(self._stream))
        if head.lstrip().startswith(b"{"):
            return self._read_json(json_records.iter_json_lines(self._stream))
        if _SERVER_SENT_EVENT.search(head):
            return self._read_events()
        headers = list(csv_reader.iter_candidate_headers(head))
        for header in headers:
            if not self._columns and (names := twarc_csv.match_header(header.names)):
                return self._read_csv(header._replace(names=names), TWARC_CSV, "text")
            if not self._list_missing_fields(header):
                column_by_field = {field: key for field, key, _ in self._parser.custom_parser.get_layout(header.names)}
                return self._read_csv(header, CUSTOM_CSV, column_by_field.get("text", ""))
        if _JSON_LINE.search(head) or head.isspace():
            return self._read_json(json_records.iter_json_lines(self._stream))
        raise UnknownFormatError(self._describe_header_mismatch(headers))

    def _read_json(self, records: Iterator[tuple[int, bytes]]) -> Iterator[FormatBatch]:
        parser = self._parser

        def parse_payload(payload: bytes, location: str) -> list[Item]:
            return parser.parse_payload(payload, location)[1]

        leading_items: list[Item] = []  # From the records before the first recognised one.
        try:
            for items in self._parse_records(records, parse_payload):
                if parser.format is None:
                    leading_items += items
                    if len(leading_items) > _MAX_LEADING_UNRECOGNISED_RECORDS:
                        break
                elif leading_items:
                    yield parser.format, leading_items + items
                    leading_items = []
                else:
                    yield parser.format, items
        except json_records.ObjectTooLargeError as error:
            raise ClaimwatchError(
                f"{self._name}, line {error.line_number}: a JSON object is larger than {MAX_RECORD_BYTES >> 20} MiB,"
                f" has more than {MAX_VALUES:,} values, or is never closed. Write one post per line."
            ) from None
        if parser.format is None:
            first = next((item for item in leading_items if isinstance(item, DeadLetter)), None)
            cause = f"{first.location.rpartition(', ')[2]}: {first.reason}" if first else "the file has no records"
            raise UnknownFormatError(f"{cause}. {FORMATS_HINT}")

    def _read_events(self) -> Iterator[FormatBatch]:
        for line_number, (event, data) in json_records.iter_server_sent_events(self._stream):
            location = f"{self._name}, line {line_number}"
            if event:
                yield MASTODON, self._parser.parse_event(event, data, location)[1]
            else:
                yield MASTODON, [DeadLetter(location, "the line is not part of a whole event")]

    def _read_csv(self, header: csv_reader.Header, csv_format: Format, text_column: str) -> Iterator[FormatBatch]:
        parser, truncation_detector = self._parser, _TruncatedIdDetector()

        def parse_row(row: csv_reader.Row, location: str) -> list[Item]:
            if not isinstance(row, dict):
                return [DeadLetter(location, str(row)) if row else NOT_A_POST]
            try:
                if csv_format is TWARC_CSV:
                    items = twarc_csv.parse_row(row, parser.date_parser)
                else:
                    items = [parser.custom_parser.parse_record(row)]
            except InvalidFileError:
                raise
            except InvalidRecordError as error:
                return [DeadLetter(location, str(error))]
            if isinstance(items[-1], Post):
                truncation_detector.check_post(items[-1])
            return [validate_item(item, location) for item in items]

        yield csv_format, []  # A file with only a header is still in a known format.
        for items in self._parse_records(csv_reader.iter_rows(self._stream, header, text_column), parse_row):
            yield csv_format, items

    def _parse_records[R](
        self, records: Iterator[tuple[int, R]], parse: Callable[[R, str], list[Item]]
    ) -> Iterator[list[Item]]:
        """Yield the items of each record. At an ambiguous date, read ahead for a date that determines the order."""
        location = self._name
        try:
            for line_number, record in records:
                location = f"{self._name}, line {line_number}"
                try:
                    yield parse(record, location)
                except AmbiguousDateError:
                    buffered_records, buffered_size = [(line_number, record)], 0
                    for line_number, record in records:
                        buffered_records.append((line_number, record))
                        location = f"{self._name}, line {line_number}"
                        buffered_size += len(str(record))
                        with suppress(AmbiguousDateError):
                            parse(record, location)
                        if self._parser.date_parser.order or buffered_size > _DATE_LOOKAHEAD_BYTES:
                            break
                    for line_number, record in buffered_records:
                        location = f"{self._name}, line {line_number}"
                        yield parse(record, location)
        except InvalidFileError as error:
            raise ClaimwatchError(f"{location}: {error}.") from None

    def _list_missing_fields(self, header: csv_reader.Header) -> list[str]:
        """Return the fields that a custom table requires and `header` lacks."""
        present = {field for field, _, _ in self._parser.custom_parser.get_layout(header.names)}
        required = ["id", *(field for field, column in self._columns.items() if column)]
        if "op" not in present or "text" in present:  # A list of deletes requires only `id` and `op`.
            required += ["text", "seen_at" if "seen_at" in present else "created_at"]
            if "root_id" not in present and "parent_id" not in self._columns:
                required.append("parent_id")
        return [field for field in dict.fromkeys(required) if field not in present]

    def _describe_header_mismatch(self, headers: list[csv_reader.Header]) -> str:
        """Return the cause and the remedy for the candidate in `headers` that lacks the fewest fields."""
        best_header = min(headers, key=lambda header: len(self._list_missing_fields(header)), default=None)
        if best_header is None or not self._parser.custom_parser.get_layout(best_header.names):
            return (
                "not a known format. A table needs a header with id, parent_id, created_at and text, or --columns to"
                f" map its column names; {FORMATS_HINT}"
            )
        missing_fields = self._list_missing_fields(best_header)
        description = ", ".join(
            f"{field} ({quote_value(self._columns[field])})" if self._columns.get(field) else field
            for field in missing_fields
        )
        return (
            f"line {best_header.line_number}: the header has no column for {description}. Name it with --columns"
            f" {','.join(f'{field}=COLUMN' for field in missing_fields)}"
            + (", or write parent_id= if every row is a claim" if "parent_id" in missing_fields else "")
        )


class _TruncatedIdDetector:
    """Detects ids of which a spreadsheet kept 15 significant digits and zeroed the rest.

    One such id may be chance, so a column is rejected only if its first `_MIN_SUSPECT_IDS` long ids all end in zeros.
    """

    _MIN_SUSPECT_IDS = 3

    def __init__(self) -> None:
        self._suspect_ids: dict[str, set[str]] = {"id": set(), "parent_id": set()}

    def check_post(self, post: Post) -> None:
        for column, suspect_ids in list(self._suspect_ids.items()):
            value = getattr(post, column)
            if value is None or len(value) < 18 or not value.isdigit():
                continue
            if value[15:].strip("0"):
                del self._suspect_ids[column]
            elif "000" not in value[:15]:  # Synthetic round numbers are not suspect.
                suspect_ids.add(value)
                if len(suspect_ids) == self._MIN_SUSPECT_IDS:
                    raise create_rounded_id_error(column, value)
