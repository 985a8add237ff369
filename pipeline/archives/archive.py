"""Reads the items of all input paths."""

import re
from collections.abc import Iterator, Sequence
from os import PathLike

from msgspec import Struct

from claimwatch.agents.parsers.validation import escape_unprintable
from claimwatch.pipeline.archives.containers import ArchiveMember
from claimwatch.pipeline.archives.file_reader import FORMATS_HINT, FileReader, FormatBatch, UnknownFormatError
from claimwatch.pipeline.archives.input_path import InputPath, NamedStream
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.archives.research_datasets import ResearchDatasetReader
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter, Edit, Item, Post

type ArchiveInput = str | PathLike[str] | NamedStream
"""A file, a directory, `-` for standard input, or an open binary stream."""

_MAX_BATCH_ITEMS = 1000
_MAX_BATCH_CHARACTERS = 4_000_000
_DAMAGED_BEFORE_FIRST_POST = "the file is cut short or damaged before its first post. Download it again"
_DOCUMENTATION_FILE = re.compile(
    r"(?:^|/)(?:readme|licen[cs]e|copying|notice|citation)[^/]*$|\.md$",
    re.IGNORECASE,
)


class InputSummary(Struct, frozen=True):
    """What was read from one input. It is stored with the run, so the field names are stored keys."""

    path: str
    sha256: str
    bytes: int
    formats: tuple[str, ...]


class Archive:
    """A single-use iterable of `(source, items)` batches, in file order and in constant memory.

    An invalid record becomes a dead letter. Iteration raises `ClaimwatchError`, possibly after some batches, if an
    input has no file in a known format, or a file has a defect that would make all of it read incorrectly.
    """

    def __init__(self, paths: Sequence[ArchiveInput], options: ReadOptions) -> None:
        self._paths = [InputPath(path) for path in paths]
        self._options = options
        self._unseen_fields: set[str] | None = None
        self.inputs: list[InputSummary] = []
        """One entry for each input that has been read completely."""
        self.ignored_files: list[str] = []
        """The files inside directories and containers that are in no known format."""

    @property
    def total_bytes(self) -> int | None:
        """The size before decompression, or None if an input is a pipe or a stream."""
        sizes = [path.total_bytes for path in self._paths]
        return None if None in sizes else sum(filter(None, sizes))

    @property
    def read_bytes(self) -> int:
        return sum(path.read_bytes for path in self._paths)

    def __iter__(self) -> Iterator[tuple[str, list[Item]]]:
        for path in self._paths:
            format_names: dict[str, None] = {}
            batch_format, source, character_count = None, "", 0
            batch: list[Item] = []
            for item_format, items in self._read_path(path):
                if (
                    item_format is not batch_format
                    or len(batch) >= _MAX_BATCH_ITEMS
                    or character_count > _MAX_BATCH_CHARACTERS
                ):
                    format_names[item_format.name] = None
                    if batch:
                        yield source, batch
                    batch_format, source = item_format, self._options.source or item_format.source
                    batch, character_count = [], 0
                batch += items
                for item in items:
                    if type(item) is Post or type(item) is Edit:
                        character_count += len(item.text)
            if batch:
                yield source, batch
            name = escape_unprintable(path.name)
            self.inputs.append(InputSummary(name, path.sha256, path.read_bytes, tuple(format_names)))
        if self._unseen_fields:
            field = min(self._unseen_fields)
            raise ClaimwatchError(
                f"--columns {field}={escape_unprintable(self._options.columns[field])}: no record has such a field."
                f" Correct the name, or write {field}= if the records have no {field}."
            )

    def _read_path(self, path: InputPath) -> Iterator[FormatBatch]:
        path_name = escape_unprintable(path.name)
        item_format = None
        container_errors: list[DeadLetter] = []  # Deferred until a format, and so a source, is known.
        first_cause = None
        try:
            with ResearchDatasetReader() as dataset_reader:
                for member in path.iter_members():
                    if isinstance(member, DeadLetter):
                        container_errors.append(member)
                        continue
                    batches = dataset_reader.read_member(member)
                    try:
                        for item_format, items in self._read_file(member) if batches is None else batches:
                            yield item_format, items
                    except UnknownFormatError as error:
                        name = escape_unprintable(member.name)
                        if member.name == path.name:
                            raise ClaimwatchError(error.format_message(name)) from None
                        if not _DOCUMENTATION_FILE.search(name):
                            self.ignored_files.append(name)
                            first_cause = first_cause or error.format_message(name)
                for item_format, items in dataset_reader.iter_deferred_batches():
                    yield item_format, items
        except OSError as error:  # `InputPath` has already converted the errors of reading the input.
            raise ClaimwatchError(
                f"{path_name}: cannot write a temporary file ({error.strerror}). Set TMPDIR to a directory with free"
                " space."
            ) from None
        if item_format is None and container_errors:
            raise ClaimwatchError(f"{container_errors[0].location}: {_DAMAGED_BEFORE_FIRST_POST}.")
        if item_format is None:
            raise ClaimwatchError(
                f"{path_name}: no file in it contains posts in a known format. {first_cause or FORMATS_HINT + '.'}"
            )
        if container_errors:
            yield item_format, [*container_errors]

    def _read_file(self, member: ArchiveMember) -> Iterator[FormatBatch]:
        stream = member.open_stream()
        reader = FileReader(member.name, stream, self._options)
        try:
            yield from reader
        except UnknownFormatError:
            if stream.is_damaged:
                raise UnknownFormatError(_DAMAGED_BEFORE_FIRST_POST) from None
            raise
        if self._unseen_fields is None:
            self._unseen_fields = reader.unseen_fields
        self._unseen_fields &= reader.unseen_fields
