"""One file of a labelled data set. An invalid row is an error, because skipping it would silently change a result."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from claimwatch.agents.parsers.columns import normalize_column_name
from claimwatch.agents.parsers.json_decoding import decode_json
from claimwatch.agents.parsers.validation import InvalidRecordError, escape_unprintable, normalize_id
from claimwatch.pipeline.archives import csv_reader, json_records
from claimwatch.pipeline.archives.containers import ArchiveMember
from claimwatch.pipeline.archives.file_reader import HEAD_BYTES, OFFICE_MAGICS, UTF16_BOMS
from claimwatch.pipeline.archives.input_path import STDIN_PATH, InputPath
from claimwatch.pipeline.archives.streams import PeekableStream
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter

type NumberedRecord = tuple[int, dict[str, Any]]
"""A record's first line number, and its values by normalised column name."""

_DOCUMENTATION_FILE = re.compile(r"(?i)(?:readme|licen[cs]e|copying).*|.*\.(?:md|pdf|py|ipynb|html)")
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class DatasetFile:
    """A CSV or JSON file. Its `stream` is valid only until the next file is requested."""

    def __init__(self, member: ArchiveMember) -> None:
        self.name = escape_unprintable(member.name)
        self.base_name = member.path.rpartition("/")[2]
        self.stream = member.open_stream()
        self.stream.skip_prefix(codecs.BOM_UTF8)
        self.head = self.stream.peek(HEAD_BYTES)
        if self.head.startswith(UTF16_BOMS + OFFICE_MAGICS):
            raise ClaimwatchError(f'{self.name}: the file is a spreadsheet, or UTF-16 text. Save it as "CSV UTF-8".')
        self.is_json = self.head.lstrip().startswith((b"{", b"["))

    def create_error(self, line_number: int, cause: object) -> ClaimwatchError:
        return ClaimwatchError(f"{self.name}, line {line_number}: {cause}.")

    def find_header(self, predicate: Callable[[list[str]], object]) -> csv_reader.Header | None:
        """Return the first candidate header whose normalised column names satisfy `predicate`."""
        for header in () if self.is_json else csv_reader.iter_candidate_headers(self.head):
            if predicate(list(map(normalize_column_name, header.names))):
                return header
        return None

    def iter_rows(self, header: csv_reader.Header, text_column: str = "") -> Iterator[NumberedRecord]:
        """Yield the CSV rows below `header`, with stripped cells. `text_column` is a normalised name."""
        names = list(map(normalize_column_name, header.names))
        if duplicates := [name for name in names if name and names.count(name) > 1]:
            raise self.create_error(header.line_number, f"two columns are named {duplicates[0]}. Rename one")
        raw_text_column = header.names[names.index(text_column)] if text_column else ""
        for line_number, row in csv_reader.iter_rows(self.stream, header, raw_text_column):
            if isinstance(row, InvalidRecordError):
                raise self.create_error(line_number, row)
            if row is not None:
                cells = {name: row[raw_name].strip() for name, raw_name in zip(names, header.names, strict=True)}
                yield line_number, cells

    def peek_json_keys(self) -> set[str]:
        """Return the normalised keys of the first JSON object, or none if it is invalid or larger than `head`."""
        with suppress(InvalidRecordError, json_records.ObjectTooLargeError):
            for _, payload in json_records.iter_json_objects(PeekableStream.from_bytes(self.head)):
                return set(map(normalize_column_name, decode_json(payload, _decode_object)))
        return set()

    def iter_objects(self) -> Iterator[NumberedRecord]:
        """Yield the objects of a JSON array or of JSON Lines."""
        line_number = 1
        try:
            for line_number, payload in json_records.iter_json_objects(self.stream):
                record = decode_json(payload, _decode_object)
                yield line_number, {normalize_column_name(key): value for key, value in record.items()}
        except InvalidRecordError as error:
            raise self.create_error(line_number, error) from None
        except json_records.ObjectTooLargeError as error:
            raise self.create_error(error.line_number, "a JSON object is too large, or is never closed") from None

    def parse_id(self, line_number: int, value: object) -> str:
        """Return the required id `value`, normalised as a post's id is. A placeholder such as `-` is missing."""
        try:
            record_id = normalize_id(value, "the id", nullable=False)
        except InvalidRecordError as error:
            raise self.create_error(line_number, error) from None
        if record_id is None or not any(map(str.isalnum, record_id)):
            raise self.create_error(line_number, "the id is missing")
        return record_id


def iter_dataset_files(paths: Sequence[Path]) -> Iterator[DatasetFile]:
    """Yield the files under `paths`, through directories, compression, tar and zip, except documentation.

    Standard input is skipped: it can be read only once, and is left for `Archive`.
    """
    for path in paths:
        if str(path) == STDIN_PATH:
            continue
        for member in InputPath(path).iter_members():
            if isinstance(member, DeadLetter):
                raise ClaimwatchError(f"{member.location}: the file is cut short or damaged. Copy it again.")
            if not _DOCUMENTATION_FILE.fullmatch(member.path.rpartition("/")[2]):
                yield DatasetFile(member)
