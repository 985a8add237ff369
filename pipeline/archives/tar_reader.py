"""A streaming tar reader.

`tarfile` takes twice as long to unpack PHEME's 130,000 members as this reader and the parser together. It also keeps
every header in memory, and treats a truncation at a header as the end of the archive.
"""

import re
from collections.abc import Iterator
from tarfile import BLOCKSIZE, ReadError

from claimwatch.pipeline.archives.streams import CHUNK_BYTES, PeekableStream

_PAX_FIELD = re.compile(rb"(?:^|\n)\d+ (path|size)=([^\n]*)")
_REGULAR_FILE_TYPES = (b"0", b"\0", b"7")
_END_BLOCK = bytes(BLOCKSIZE)


def iter_tar_files(stream: PeekableStream) -> Iterator[tuple[str, PeekableStream | bytes]]:
    """Yield the name and content of each regular file of a ustar, GNU or pax archive.

    Raises:
        ReadError: The archive is truncated or corrupt, or contains a sparse file.
    """
    read = stream.open_buffered().read
    extended_header: dict[bytes, bytes] = {}
    is_at_end_marker = False
    while header := read(BLOCKSIZE):
        # Reading continues past the end marker, so that the decompressor verifies its checksum.
        if is_at_end_marker := header == _END_BLOCK[: len(header)]:
            continue
        if len(header) < BLOCKSIZE or header[257:262] != b"ustar":
            raise ReadError("invalid header")
        type_flag, size = header[156:157], _parse_size(header, extended_header)
        if size <= CHUNK_BYTES:
            data = read(size + -size % BLOCKSIZE)[:size]
            if type_flag == b"x":
                extended_header.update(_PAX_FIELD.findall(data))
            elif type_flag == b"L":
                extended_header[b"path"] = data.rstrip(b"\0")
            remaining_bytes = size - len(data)
            if type_flag in _REGULAR_FILE_TYPES:
                # The last line of a truncated file is dropped, because it could parse as a complete record.
                yield _parse_name(header, extended_header), data[: data.rfind(b"\n") + 1] if remaining_bytes else data
        else:
            remaining_bytes = size

            def read_content(max_bytes: int) -> bytes:
                nonlocal remaining_bytes
                chunk = read(min(max_bytes, remaining_bytes))
                if remaining_bytes and not chunk:
                    raise ReadError("truncated file")
                remaining_bytes -= len(chunk)
                return chunk

            if type_flag in _REGULAR_FILE_TYPES:
                yield _parse_name(header, extended_header), PeekableStream(read_content)
            while read_content(CHUNK_BYTES):
                pass
            read(-size % BLOCKSIZE)
        if remaining_bytes or type_flag == b"S":
            raise ReadError("truncated or sparse file")
        if extended_header and type_flag not in b"xLK":
            extended_header = {}
    if not is_at_end_marker:
        raise ReadError("missing end marker")


def _parse_size(header: bytes, extended_header: dict[bytes, bytes]) -> int:
    try:
        if b"size" in extended_header:
            return abs(int(extended_header[b"size"]))
        if header[124] == 0x80:  # GNU's base-256 encoding, for 8 GiB and more.
            return int.from_bytes(header[125:136])
        return abs(int(header[124:136].strip(b"\0 ") or b"0", 8))
    except ValueError:
        raise ReadError("invalid size") from None


def _parse_name(header: bytes, extended_header: dict[bytes, bytes]) -> str:
    name = extended_header.get(b"path")
    if name is None:
        name = header[:100].partition(b"\0")[0]
        if header[345] and header[262] == 0:  # ustar stores the directories of a long name in the prefix field.
            name = header[345:500].partition(b"\0")[0] + b"/" + name
    return name.decode(errors="replace")
