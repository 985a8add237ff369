"""Loads and caches rumour models. Importing this module does not import torch or a database client."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple

from cachetools import LRUCache

from claimwatch.models.artifacts.bundle_files import BundleFiles
from claimwatch.models.rumours.interface import RumourModel
from claimwatch.models.rumours.loading import load_model

if TYPE_CHECKING:
    from claimwatch.infra.clients.postgres import Connection, Database

_MAX_TORCH_THREADS = 8


def configure_torch_environment() -> None:
    """Set the environment variables that tune torch for inference, except those that are already set.

    Torch gets half of the cores, and its idle threads sleep: its default, to spin on every core, is very slow on a
    busy host. Only a process entry point may call this, and it must do so before torch is imported.
    """
    os.environ.setdefault("OMP_NUM_THREADS", str(min(_MAX_TORCH_THREADS, max(1, (os.cpu_count() or 1) // 2))))
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "32")  # Kernels are cached per shape, and the default 1,024 use over 100 MB.


class LoadedBundle(NamedTuple):
    files: BundleFiles
    model: RumourModel


def load_bundle_for_activation(database: Database, name_or_path: str) -> LoadedBundle:
    """Find the stored, shipped or local bundle `name_or_path`, and load it to verify that it can run.

    Pass the result's `files` to `activate_bundle`. Call this outside any transaction: loading can take longer than
    the timeout for idle transactions.

    Raises:
        ClaimwatchError: The bundle does not exist or is invalid.
    """
    from claimwatch.pipeline.storage.model_registry import find_bundle

    with database.transaction() as connection:
        files = find_bundle(connection, name_or_path)
    return LoadedBundle(files, load_model(files))


class BundleCache:
    """A thread-safe LRU cache of up to `max_size` models, loaded from the bundles that are stored in the database."""

    def __init__(self, open_transaction: Callable[[], AbstractContextManager[Connection]], max_size: int) -> None:
        """`open_transaction` is called on each cache miss, in the thread that called `get_model`."""
        self._open_transaction = open_transaction
        self._models: LRUCache[str, RumourModel] = LRUCache(max_size)
        self._lock = threading.Lock()

    def get_model(self, name: str) -> RumourModel:
        """Return the model with the full bundle name `name`. A load does not block lookups in other threads."""
        with self._lock:
            model = self._models.get(name)
        if model is None:
            from claimwatch.pipeline.storage.model_registry import read_stored_bundle

            with self._open_transaction() as connection:
                files = read_stored_bundle(connection, name)
            model = load_model(files)
            self.add_model(model)
        return model

    def add_model(self, model: RumourModel) -> None:
        """Cache a `model` that is already loaded. Its bundle must be stored, because the entry can be evicted."""
        with self._lock:
            self._models[model.name] = model
