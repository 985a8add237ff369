"""Reads the files of the `.tar.xz` archives in a directory, without extracting them."""

import csv
import io
import lzma
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from claimwatch.schemas.errors import ClaimwatchError

_PHEME_REPLY_SAMPLING_INTERVAL = 8


class DataDirectory:
    """Decompresses each archive once, and caches its files in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._files_by_archive: dict[str, dict[str, bytes]] = {}

    def check_archives(self, archives: Iterable[str]) -> None:
        missing = sorted({path.name for path in map(self._get_path, archives) if not path.is_file()})
        if missing:
            raise ClaimwatchError(f"The data directory {self._path} lacks {', '.join(missing)}.")

    def read_files(self, archive: str, pattern: str) -> list[tuple[str, bytes]]:
        """Return the path and content of each file in `archive` whose path matches `*/pattern`, sorted by path."""
        if archive not in self._files_by_archive:
            self._files_by_archive[archive] = _decompress_archive(self._get_path(archive))
        files = sorted(item for item in self._files_by_archive[archive].items() if fnmatchcase(item[0], f"*/{pattern}"))
        if not files:
            raise ClaimwatchError(f"{self._get_path(archive)} has no file that matches {pattern}.")
        return files

    def read_lines(self, archive: str, pattern: str) -> Iterator[tuple[str, str]]:
        """Yield the file's path and the line, for each line that is not blank."""
        for path, content in self.read_files(archive, pattern):
            yield from ((path, line) for line in content.decode("utf-8-sig", "replace").split("\n") if line.strip())

    def read_rows(
        self,
        archive: str,
        pattern: str,
        *,
        delimiter: str = ",",
        columns: list[str] | None = None,
        encoding: str = "utf-8-sig",
    ) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield the file's path and the row, for each CSV row. Pass `columns` if the files have no header."""
        for path, content in self.read_files(archive, pattern):
            stream = io.StringIO(content.decode(encoding, "replace"), newline="")
            yield from ((path, row) for row in csv.DictReader(stream, columns, restval="", delimiter=delimiter))

    def _get_path(self, archive: str) -> Path:
        return self._path / f"{archive}.tar.xz"


def _decompress_archive(path: Path) -> dict[str, bytes]:
    files = {}
    try:
        with tarfile.open(path, "r:xz") as archive:
            for member in archive:
                if member.isfile() and _is_needed(member.name) and (stream := archive.extractfile(member)):
                    files[f"/{member.name}"] = stream.read()
    except (OSError, EOFError, lzma.LZMAError, tarfile.TarError) as error:
        raise ClaimwatchError(f"{path} is not a readable .tar.xz archive: {error}.") from error
    return files


def _is_needed(member_name: str) -> bool:
    """Exclude hidden files, and most of PHEME's replies, which take 400 MB."""
    if member_name.rpartition("/")[2].startswith("."):
        return False
    return "/reactions/" not in member_name or zlib.crc32(member_name.encode()) % _PHEME_REPLY_SAMPLING_INTERVAL == 0
