"""A forward-only byte stream with lookahead."""

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Buffer, Callable, Iterator
from compression.zstd import ZstdError
from typing import Self

from claimwatch.agents.parsers.validation import MAX_RECORD_BYTES

CHUNK_BYTES = 256 * 1024
CORRUPTION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, ZstdError, tarfile.TarError, zipfile.BadZipFile)
"""What decompressors and container readers raise for truncated or corrupt data."""


class PeekableStream(io.RawIOBase):
    """Wraps a `read` function. A corruption error ends the stream and sets `is_damaged`, so earlier data is kept."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._lookahead = io.BytesIO()
        self.is_damaged = False

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(io.BytesIO(content).read)

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer at the end of the stream, without consuming them."""
        head = self.read(size)
        self._lookahead = io.BytesIO(head + self._lookahead.read())
        return head

    def skip_prefix(self, prefix: bytes) -> None:
        """Consume `prefix` if the stream continues with it."""
        if self.peek(len(prefix)) == prefix:
            self.read(len(prefix))

    def read(self, size: int = CHUNK_BYTES, /) -> bytes:
        """Return the next `size` bytes, or fewer at the end of the stream."""
        chunks = []
        while size > 0 and (chunk := self.read1(size)):
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)

    def read1(self, size: int) -> bytes:
        """Return up to `size` bytes. The result is empty only at the end of the stream."""
        size = min(size, CHUNK_BYTES)
        if (data := self._lookahead.read(size)) or self.is_damaged:
            return data
        try:
            return self._read(size)
        except CORRUPTION_ERRORS:
            self.is_damaged = True
            return b""

    def readinto(self, buffer: Buffer, /) -> int:
        view = memoryview(buffer)
        data = self.read1(len(view))
        view[: len(data)] = data
        return len(data)

    def open_buffered(self) -> io.BufferedReader:
        """Return a buffered reader over the rest of the stream. Closing it does not close this stream."""
        return io.BufferedReader(PeekableStream(self.read1), CHUNK_BYTES)

    def iter_lines(self) -> Iterator[bytes]:
        """Yield each line with its terminator. Of a longer line, only `MAX_RECORD_BYTES` + 1 bytes are kept."""
        reader = self.open_buffered()
        while line := reader.readline(MAX_RECORD_BYTES + 1):
            remainder = line
            while len(line) > MAX_RECORD_BYTES and remainder and not remainder.endswith(b"\n"):
                remainder = reader.readline(CHUNK_BYTES)
            yield line
