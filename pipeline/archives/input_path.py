"""Reads the files of one input in a single pass, and computes the input's checksum while reading."""

import hashlib
import io
import os
import stat
import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path

from claimwatch.agents.parsers.validation import escape_unprintable
from claimwatch.pipeline.archives.containers import ArchiveMember, is_system_file, unpack_member
from claimwatch.pipeline.archives.streams import CHUNK_BYTES, PeekableStream
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter

STDIN_PATH = "-"

type _MembersThenChecksum = Generator[ArchiveMember | DeadLetter, None, str]


@dataclass(frozen=True)
class NamedStream:
    """A binary stream that is read like a file: in any format, possibly compressed."""

    name: str
    """Replaces the file name in messages and dead-letter locations."""
    stream: io.Reader[bytes]
    """Read once, from its current position to its end. It need not be seekable, and it is not closed."""

    def __post_init__(self) -> None:
        if isinstance(self.stream, io.TextIOBase):
            raise ClaimwatchError(
                f'{escape_unprintable(self.name)}: the stream is in text mode. Open it with mode "rb", or use'
                " io.BytesIO."
            )


class InputPath:
    """A file, a directory, a `NamedStream`, or standard input for `STDIN_PATH`.

    The checksum of a file or stream is its SHA-256. That of a directory is the SHA-256 of the lines that `sha256sum`
    prints for its files, with relative paths, in reading order.
    """

    def __init__(self, path: str | os.PathLike[str] | NamedStream) -> None:
        self._input = path if isinstance(path, NamedStream) else Path(path)
        if self._input == Path(STDIN_PATH):
            self._input = NamedStream("standard input", sys.stdin.buffer)
        self.name = str(self._input) if isinstance(self._input, Path) else self._input.name
        try:
            self._is_directory = isinstance(self._input, Path) and stat.S_ISDIR(self._input.stat().st_mode)
        except FileNotFoundError, NotADirectoryError:
            raise ClaimwatchError(
                f"{escape_unprintable(self.name)}: no such file or directory. Check the path."
            ) from None
        except OSError as error:
            raise _create_read_error(self.name, error) from None
        self.read_bytes = 0
        self.sha256 = ""
        """Set when `iter_members` is exhausted."""

    @cached_property
    def total_bytes(self) -> int | None:
        """None for a pipe or a stream. For a directory, this calls `stat` on every file."""
        if self._is_directory:
            return sum(entry.stat().st_size for entry in _walk_directory(self.name))
        return self._input.stat().st_size if isinstance(self._input, Path) and self._input.is_file() else None

    def iter_members(self) -> Iterator[ArchiveMember | DeadLetter]:
        if isinstance(self._input, NamedStream):
            # The name is not used as the member's path, so it never matches the layout of a data set.
            self.sha256 = yield from self._unpack_stream(self.name, STDIN_PATH, self._input.stream.read, None)
        elif not self._is_directory:
            self.sha256 = yield from self._unpack_file(self.name, self._input.absolute().as_posix())
        else:
            prefix = os.path.join(self._input, "")  # noqa: PTH118
            absolute_directory = self._input.resolve().as_posix()
            digest = hashlib.sha256()
            for entry in _walk_directory(prefix):
                relative_path = entry.path[len(prefix) :]
                checksum = yield from self._unpack_file(entry.path, f"{absolute_directory}/{relative_path}")
                digest.update(os.fsencode(f"{checksum}  {relative_path}\n"))
            self.sha256 = digest.hexdigest()

    def _unpack_file(self, name: str, absolute_path: str) -> _MembersThenChecksum:
        try:
            descriptor = os.open(name, os.O_RDONLY)
        except OSError as error:
            raise _create_read_error(name, error) from None
        try:
            read = partial(os.read, descriptor)
            if self._is_directory and (size := os.fstat(descriptor).st_size) <= CHUNK_BYTES:
                # A data set has 100,000 small files, and creating a stream for each costs more than parsing it.
                content = _read_chunk(name, read, size)
                self.read_bytes += len(content)
                yield from unpack_member(ArchiveMember(name, absolute_path, content))
                return hashlib.sha256(content).hexdigest()
            disk_path = Path(name) if Path(name).is_file() else None
            return (yield from self._unpack_stream(name, absolute_path, read, disk_path))
        finally:
            os.close(descriptor)

    def _unpack_stream(
        self, name: str, path: str, read: Callable[[int], bytes], disk_path: Path | None
    ) -> _MembersThenChecksum:
        digest = hashlib.sha256()

        def read_and_hash(size: int) -> bytes:
            data = _read_chunk(name, read, size)
            digest.update(data)
            self.read_bytes += len(data)
            return data

        yield from unpack_member(ArchiveMember(name, path, PeekableStream(read_and_hash)), disk_path)
        while read_and_hash(CHUNK_BYTES):
            pass
        return digest.hexdigest()


def _walk_directory(directory: str, ancestors: frozenset[tuple[int, int]] = frozenset()) -> Iterator[os.DirEntry[str]]:
    """Yield the files under `directory`, sorted by name. Follow symbolic links, except those to an ancestor."""
    try:
        status = os.stat(directory)  # noqa: PTH116
        if (device_and_inode := (status.st_dev, status.st_ino)) in ancestors:
            return
        with os.scandir(directory) as unsorted_entries:
            entries = sorted(unsorted_entries, key=attrgetter("name"))
        for entry in entries:
            if is_system_file(entry.name):
                continue
            if entry.is_file():
                yield entry
            elif entry.is_dir():
                yield from _walk_directory(entry.path, ancestors | {device_and_inode})
            elif entry.is_symlink():
                entry.stat()  # Raises for a dangling link, because data that the user expects is missing.
    except OSError as error:
        raise _create_read_error(str(error.filename or directory), error) from None


def _read_chunk(name: str, read: Callable[[int], bytes], size: int) -> bytes:
    try:
        return read(size)
    except OSError as error:
        raise _create_read_error(name, error) from None


def _create_read_error(name: str, error: OSError) -> ClaimwatchError:
    return ClaimwatchError(
        f"{escape_unprintable(name)}: cannot be read ({error.strerror or error}). Check the path and its permissions."
    )
