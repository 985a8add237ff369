"""On-disk checkpoints of a long run, so that the same command resumes after an interruption."""

import hashlib
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from claimwatch.models.nn.arrays import FloatArray, NamedArrays
from claimwatch.models.nn.config import Encoder
from claimwatch.models.nn.devices import get_default_device
from claimwatch.models.text.transformer_encoder import TransformerEncoder
from claimwatch.schemas.errors import ClaimwatchError

_TEXTS_PER_COMMIT = 2048


class CheckpointCache:
    """The results of completed steps. Each file is named by a hash of all its inputs, so a stale one is never read."""

    def __init__(self, directory: Path, on_progress: Callable[[str], None] = lambda _: None) -> None:
        self.directory, self.device = directory, get_default_device()
        self.progress_prefix = ""
        self._on_progress = on_progress
        self._encoders: dict[Encoder, CachedEncoder] = {}
        self._package_version = version("claimwatch")

    def report_progress(self, message: str) -> None:
        self._on_progress(self.progress_prefix + message)

    def load_or_compute(self, inputs: Sequence[object], compute: Callable[[], NamedArrays]) -> NamedArrays:
        """Return the stored result for `inputs`, or store and return `compute()`.

        `inputs` are JSON-serialisable values, which may contain arrays at any depth.
        """
        key = msgspec.json.encode([self._package_version, inputs], enc_hook=_describe_array)
        path = self.directory / f"{hashlib.sha256(key).hexdigest()[:32]}.safetensors"
        try:
            return safetensors.numpy.load_file(path)
        except (FileNotFoundError, safetensors.SafetensorError):  # Not computed yet, or interrupted while writing.
            arrays = {name: np.ascontiguousarray(array) for name, array in compute().items()}
        self.directory.mkdir(parents=True, exist_ok=True)
        safetensors.numpy.save_file(arrays, path)
        return arrays

    def get_encoder(self, config: Encoder) -> "CachedEncoder":
        """Return the encoder for `config`, loading it on first use."""
        if config not in self._encoders:
            encoder = CachedEncoder(config, self)
            self._encoders[config] = self._encoders[encoder.pinned_config] = encoder
        return self._encoders[config]


@contextmanager
def guard_directory_writes(directory: Path) -> Iterator[None]:
    """Create `directory` and check that it is writable. A write error, here or in the block, raises ClaimwatchError."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
        yield
    except (OSError, sqlite3.OperationalError) as error:
        path, cause = getattr(error, "filename", None) or directory, getattr(error, "strerror", None) or error
        raise ClaimwatchError(
            f"{path}: cannot write there ({cause}). Give another directory, or free disk space."
        ) from error


@contextmanager
def open_checkpoint_cache(
    directory: Path, on_progress: Callable[[str], None], *, keep: bool
) -> Iterator[CheckpointCache]:
    """Yield a cache in `directory`. Unless `keep`, it is deleted if the block succeeds, or fails with no checkpoint."""
    with guard_directory_writes(directory):
        try:
            yield CheckpointCache(directory, on_progress)
        finally:
            if not keep and not any(directory.iterdir()):
                directory.rmdir()
        if not keep and directory.exists():
            shutil.rmtree(directory)


def _describe_array(array: NDArray[Any]) -> object:
    return str(array.dtype), array.shape, hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


class CachedEncoder:
    """A `TransformerEncoder` that encodes each text once. It stores float16 vectors in SQLite, keyed by text hash."""

    def __init__(self, config: Encoder, cache: CheckpointCache) -> None:
        cache.report_progress(f"loading {config.name}")
        self._encoder = TransformerEncoder(config, cache.device)
        self._cache = cache
        self.pinned_config = msgspec.structs.replace(config, revision=self._encoder.revision or config.revision)
        """`config`, with the revision that was loaded."""
        self.vocabulary = self._encoder.get_vocabulary()

    def encode_posts(self, texts: Sequence[str]) -> FloatArray:
        return self._load_or_encode("posts", self._encoder.encode_posts, texts)

    def encode_texts(self, texts: Sequence[str]) -> FloatArray:
        return self._load_or_encode("words", self._encoder.encode_texts, texts)

    def _load_or_encode(
        self, namespace: str, encode: Callable[[Sequence[str]], FloatArray], texts: Sequence[str]
    ) -> FloatArray:
        salt = msgspec.json.encode([self.pinned_config, namespace])
        keys = {text: hashlib.blake2b(salt + text.encode(), digest_size=16).digest() for text in texts}
        self._cache.directory.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._cache.directory / "vectors.sqlite", timeout=60)) as database:
            database.execute("create table if not exists vectors (key blob primary key, vector blob)")
            query = "select vector from vectors where key = ?"
            blobs = {text: row[0] for text, key in keys.items() if (row := database.execute(query, [key]).fetchone())}
            missing_texts = sorted(keys.keys() - blobs.keys(), key=lambda text: (len(text), text))
            for start in range(0, len(missing_texts), _TEXTS_PER_COMMIT):
                self._cache.report_progress(f"encoding {namespace}: {start:,} of {len(missing_texts):,}")
                batch = missing_texts[start : start + _TEXTS_PER_COMMIT]
                blobs.update(zip(batch, (vector.tobytes() for vector in encode(batch).astype(np.float16)), strict=True))
                with database:
                    rows = [(keys[text], blobs[text]) for text in batch]
                    database.executemany("replace into vectors values (?, ?)", rows)
        vectors = np.frombuffer(b"".join(blobs[text] for text in texts), np.float16)
        return vectors.reshape(len(texts), -1).astype(np.float32)
