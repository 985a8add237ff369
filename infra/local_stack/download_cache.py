"""The download cache, which all home directories share."""

import os
import shutil
import ssl
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import platformdirs

from claimwatch.infra.local_stack.errors import StackError
from claimwatch.infra.local_stack.file_lock import FileLock

COMPLETION_MARKER = ".complete"


def get_cache_directory() -> Path:
    return Path(os.environ.get("CLAIMWATCH_CACHE") or platformdirs.user_cache_dir("claimwatch")).expanduser().resolve()


def is_complete(directory: Path, required_files: Sequence[str] = ()) -> bool:
    return all((directory / name).exists() for name in (COMPLETION_MARKER, *required_files))


def ensure_cached(directory: Path, populate: Callable[[Path], None], required_files: Sequence[str] = ()) -> Path:
    """Recreate `directory` with `populate`, unless it is complete and contains `required_files`. Return `directory`.

    A file lock serializes the callers. Completion is recorded by a marker file instead of an atomic rename, because
    conda packages embed their installation path.
    """
    try:
        if not is_complete(directory, required_files):
            directory.parent.mkdir(parents=True, exist_ok=True)
            with closing(FileLock(directory.with_name(directory.name + ".lock"))) as lock, lock.lock_exclusively():
                if not is_complete(directory, required_files):
                    shutil.rmtree(directory, ignore_errors=True)
                    directory.mkdir()
                    populate(directory)
                    (directory / COMPLETION_MARKER).touch()
    except OSError as error:
        raise StackError(
            f"Cannot download to {directory.parent}: {error.strerror}. Set CLAIMWATCH_CACHE to another directory."
        ) from error
    return directory


def find_ca_bundle() -> str | None:
    """Return the CA bundle that the standard environment variables name, or else the system's."""
    configured_paths = (os.environ.get(key) for key in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
    return next(filter(None, configured_paths), ssl.get_default_verify_paths().cafile)
