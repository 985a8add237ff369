"""Records a feed's raw payloads to an archive, one per line."""

import bz2
import fcntl
import gzip
import lzma
import os
import stat
from collections.abc import Callable, Sequence
from compression import zstd
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path

from claimwatch.schemas.errors import ClaimwatchError

_COMPRESSOR_BY_SUFFIX: dict[str, Callable[[bytes], bytes]] = {
    ".gz": partial(gzip.compress, compresslevel=1),
    ".zst": zstd.compress,
    ".bz2": bz2.compress,
    ".xz": partial(lzma.compress, preset=0),
}


class Recorder:
    """Appends payloads to a file, with the compression that its suffix names.

    Each write is one complete compressed frame. A partial frame would make all later frames unreadable, so the byte
    range of each write is first stored in a hidden journal file, and the next run truncates an unfinished write.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._journal_path = path.with_name(f".{path.name}.writing")
        self._compress = _COMPRESSOR_BY_SUFFIX.get(path.suffix.lower(), bytes)
        try:
            self._file = open(path, "ab", opener=partial(os.open, mode=0o600))  # noqa: SIM115
            self._is_regular_file = stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
            if self._is_regular_file:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._repair_file()
        except BlockingIOError:
            self.close()
            raise ClaimwatchError(f"Another feed is recording to {path}. Give --record a different file.") from None
        except OSError as error:
            raise self._create_write_error(error) from None

    def _repair_file(self) -> None:
        file_stat = os.fstat(self._file.fileno())
        with suppress(FileNotFoundError, ValueError):
            inode, start_offset, end_offset = map(int, self._journal_path.read_text().split())
            if inode == file_stat.st_ino and start_offset < file_stat.st_size < end_offset:
                self._file.truncate(start_offset)
        self._journal_path.unlink(missing_ok=True)
        if file_stat.st_size:
            self.write_payloads([b""])  # The file's last line may lack a newline.

    def write_payloads(self, payloads: Sequence[bytes]) -> None:
        """Append `payloads`, and block until they are on disk."""
        frame = self._compress(b"\n".join([*(payload.replace(b"\n", b" ") for payload in payloads), b""]))
        try:
            if self._is_regular_file:
                file_stat = os.fstat(self._file.fileno())
                end_offset = file_stat.st_size + len(frame)
                self._journal_path.write_text(f"{file_stat.st_ino} {file_stat.st_size} {end_offset}")
            self._file.write(frame)
            self._file.flush()
            if self._is_regular_file:
                os.fsync(self._file)
                self._journal_path.unlink()
        except OSError as error:
            raise self._create_write_error(error) from None

    def close(self) -> None:
        with suppress(OSError):  # `write_payloads` has already raised this error.
            self._file.close()

    def _create_write_error(self, error: OSError) -> ClaimwatchError:
        return ClaimwatchError(f"Cannot record to {self._path}: {error.strerror}. Give --record a different file.")


def open_recorder(path: Path | None) -> AbstractContextManager[Recorder | None]:
    """Return a context manager that yields a `Recorder` for `path`, or None if `path` is None."""
    return closing(Recorder(path)) if path else nullcontext()
