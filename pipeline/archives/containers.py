"""Unpacks compressed streams, tar files and zip files, each detected by its magic bytes.

Nothing is written to disk under a name that comes from the archive.
"""

import bz2
import gzip
import io
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from compression import zstd
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, cast

from claimwatch.agents.parsers.validation import escape_unprintable
from claimwatch.pipeline.archives.streams import CHUNK_BYTES, CORRUPTION_ERRORS, PeekableStream
from claimwatch.pipeline.archives.tar_reader import iter_tar_files
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter

MAX_NESTING_DEPTH = 8
"""The limit on nested layers of compression and containers."""
ZIP_MAGIC = b"PK\3\4"

_EMPTY_ZIP_MAGIC = b"PK\5\6"
_BZIP2_MAGIC = re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)")
_ZSTD_MAGIC = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
_ZSTD_WINDOW_LOG = 31  # Reddit's dumps use a 2 GiB window, which decoders reject by default.
_DAMAGED = "the file is cut short or damaged; what came before the damage was read"


class ArchiveMember(NamedTuple):
    """One file. Its `content` is valid only until the next member is requested."""

    name: str
    """For messages: the input path as the user gave it, then the path inside it."""
    path: str
    """The absolute path with `/` separators, from which the layout of a data set is detected."""
    content: PeekableStream | bytes

    def create_child(self, name: str, content: PeekableStream | bytes) -> ArchiveMember:
        name = name.removeprefix("./")
        return ArchiveMember(f"{self.name}/{name}", f"{self.path}/{name}", content)

    def open_stream(self) -> PeekableStream:
        return PeekableStream.from_bytes(self.content) if isinstance(self.content, bytes) else self.content


def is_system_file(name: str) -> bool:
    """Return whether `name` is a hidden file or directory, or metadata of an operating system or office program."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def unpack_member(
    member: ArchiveMember, disk_path: Path | None = None, depth: int = 0
) -> Iterator[ArchiveMember | DeadLetter]:
    """Yield the plain files in `member`, or `member` itself, and a dead letter for each damaged stream.

    `disk_path` is the regular file that contains `member`, if there is one. With it, a zip file is not copied.
    """
    if isinstance(member.content, bytes) and member.content.startswith(b"{"):
        yield member
        return
    if depth > MAX_NESTING_DEPTH:
        raise ClaimwatchError(
            f"{escape_unprintable(member.name)}: more than {MAX_NESTING_DEPTH} layers of compression and archives."
            " Unpack it first."
        )
    stream = member.open_stream()
    head = stream.peek(tarfile.BLOCKSIZE)
    children: Iterator[ArchiveMember | DeadLetter]
    if decompressor := _open_decompressor(head, stream):
        children = unpack_member(member._replace(content=PeekableStream(decompressor.read1)), None, depth + 1)
    elif head[257:262] == b"ustar" and b"\0" in head:
        children = _unpack_tar(member, stream, depth + 1)
    elif head.startswith((ZIP_MAGIC, _EMPTY_ZIP_MAGIC)):
        children = _unpack_zip(member, stream, disk_path, depth + 1)
    else:
        children = iter([member._replace(content=stream)])
    dead_letter = DeadLetter(escape_unprintable(member.name), _DAMAGED)
    child = None
    for child in children:
        yield child
    if stream.is_damaged and child != dead_letter:  # An inner layer with the same name may have reported it.
        yield dead_letter


def _open_decompressor(head: bytes, stream: PeekableStream) -> io.BufferedIOBase | None:
    file = cast(IO[bytes], stream)
    if head.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if head.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(file)
    if _BZIP2_MAGIC.match(head):
        return bz2.BZ2File(file)
    if _ZSTD_MAGIC.match(head):
        return zstd.ZstdFile(file, options={zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG})
    return None


def _is_system_path(path: str) -> bool:
    return any(is_system_file(part) for part in path.split("/") if part not in (".", ".."))


def _unpack_tar(member: ArchiveMember, stream: PeekableStream, depth: int) -> Iterator[ArchiveMember | DeadLetter]:
    try:
        for name, content in iter_tar_files(stream):
            if not _is_system_path(name):
                yield from unpack_member(member.create_child(name, content), None, depth)
    except CORRUPTION_ERRORS:
        stream.is_damaged = True


def _unpack_zip(
    member: ArchiveMember, stream: PeekableStream, disk_path: Path | None, depth: int
) -> Iterator[ArchiveMember | DeadLetter]:
    name = escape_unprintable(member.name)
    with ExitStack() as stack:
        file: IO[bytes]
        if disk_path:
            file = stack.enter_context(disk_path.open("rb"))
        else:  # The central directory is at the end of a zip file, so it must be seekable.
            file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, file, CHUNK_BYTES)
        stream_offset = 0

        def read_entry(entry: IO[bytes], size: int) -> bytes:
            """Read from `entry`, and advance `stream`, which measures progress, to the offset of `file`."""
            nonlocal stream_offset
            while stream_offset < file.tell() and (chunk := stream.read1(CHUNK_BYTES)):
                stream_offset += len(chunk)
            return entry.read(size)

        try:
            zip_file = stack.enter_context(zipfile.ZipFile(file))
        except (*CORRUPTION_ERRORS, NotImplementedError, ValueError):
            yield DeadLetter(name, "the zip file is cut short or damaged, and its index is lost")
            return
        if "[Content_Types].xml" in zip_file.NameToInfo or "mimetype" in zip_file.NameToInfo:
            yield member._replace(content=ZIP_MAGIC)  # An office document is reported as one file.
            return
        for info in zip_file.infolist():
            if info.is_dir() or _is_system_path(info.filename):
                continue
            try:
                entry = zip_file.open(info)
            except RuntimeError, NotImplementedError:
                raise ClaimwatchError(
                    f"{name}: {escape_unprintable(info.filename)} is encrypted, or uses an unsupported compression"
                    " method. Unzip it first."
                ) from None
            except (*CORRUPTION_ERRORS, ValueError):
                yield DeadLetter(f"{name}/{escape_unprintable(info.filename)}", _DAMAGED)
                continue
            with entry:
                child = member.create_child(info.filename, PeekableStream(partial(read_entry, entry)))
                yield from unpack_member(child, None, depth)
