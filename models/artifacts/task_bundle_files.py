"""Topic and author bundles: JSON settings and tensors, in the container of `bundle_files`."""

import re
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import safetensors.numpy

from claimwatch.models.artifacts.bundle_files import (
    CARD_FILE,
    MANIFEST_FILE,
    WEIGHTS_FILE,
    BundleFiles,
    assemble_bundle,
    compute_bundle_name,
    compute_checksum,
    create_bundle_error,
    decode_manifest,
    read_files,
    verify_checksum,
    verify_format,
    write_bundle,
)
from claimwatch.models.nn.arrays import NamedArrays
from claimwatch.schemas.errors import ClaimwatchError

type Task = Literal["described topics", "topics", "authors"]
_FORMAT_VERSION = 1
_MAX_NAME_LENGTH = 64


class _TaskManifest(msgspec.Struct):
    """Bundle names depend on these fields, their order and their defaults. A rumour manifest has no `task`."""

    format: int
    task: str = "rumours"
    name: str = ""
    checksum: str = ""
    settings: Any = None


def pack_task_bundle(task: Task, name: str, settings: object, arrays: NamedArrays) -> BundleFiles:
    weights = safetensors.numpy.save({key: np.ascontiguousarray(value) for key, value in arrays.items()})
    name = re.sub(r"[^\w.-]+", "-", name)[:_MAX_NAME_LENGTH] or "model"
    manifest = _TaskManifest(_FORMAT_VERSION, task, name, compute_checksum(weights), msgspec.to_builtins(settings))
    return assemble_bundle(manifest, {WEIGHTS_FILE: weights})


def get_task(bundle: BundleFiles) -> str:
    return decode_manifest(bundle.name, bundle.files, _TaskManifest).task


def unpack_task_bundle[T](bundle: BundleFiles, task: Task, settings_type: type[T]) -> tuple[T, NamedArrays]:
    """Verify `bundle`, and return its settings and tensors.

    Raises:
        ClaimwatchError: The bundle is invalid, or is not a model of `task`.
    """
    manifest = decode_manifest(bundle.name, bundle.files, _TaskManifest)
    if manifest.task != task:
        raise ClaimwatchError(f"{bundle.name} is a model of {manifest.task}. Make one with `claimwatch {task} train`.")
    verify_format(bundle.name, manifest.format, _FORMAT_VERSION)
    verify_checksum(bundle.name, bundle.files, WEIGHTS_FILE, manifest.checksum)
    try:
        return msgspec.convert(manifest.settings, settings_type), safetensors.numpy.load(bundle.files[WEIGHTS_FILE])
    except (msgspec.ValidationError, safetensors.SafetensorError) as error:
        raise create_bundle_error(bundle.name, str(error)) from error


def read_task_bundle(directory: Path) -> BundleFiles:
    """Read the bundle in `directory`. Its checksum is verified by `unpack_task_bundle`."""
    files = read_files(directory, (MANIFEST_FILE, WEIGHTS_FILE))
    return BundleFiles(compute_bundle_name(decode_manifest(str(directory), files, _TaskManifest)), files)


def prepare_output_directory(directory: Path, force: bool) -> None:
    """Create `directory` before training, so that errors come early. An existing bundle in it requires `force`."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        has_bundle = any((directory / name).exists() for name in (MANIFEST_FILE, WEIGHTS_FILE, CARD_FILE))
    except OSError as error:
        raise ClaimwatchError(f"Cannot use {directory}: {error.strerror}. Give --out a writable directory.") from None
    if has_bundle and not force:
        raise ClaimwatchError(f"{directory} already contains a bundle. Give another --out, or replace it with --force.")


def write_task_bundle(bundle: BundleFiles, directory: Path, card: str) -> None:
    """Write `bundle`, and the Markdown model `card` beside it."""
    try:
        write_bundle(bundle, directory)
        (directory / CARD_FILE).write_bytes(card.encode())
    except OSError as error:
        raise ClaimwatchError(f"Cannot write to {directory}: {error.strerror}. Give --out another directory.") from None


def add_key_prefix(prefix: str, arrays: NamedArrays) -> NamedArrays:
    return {f"{prefix}.{key}": value for key, value in arrays.items()}


def select_by_key_prefix(prefix: str, arrays: NamedArrays) -> NamedArrays:
    """Return the arrays under `prefix`, with the prefix removed: the inverse of `add_key_prefix`."""
    return {key.removeprefix(f"{prefix}."): value for key, value in arrays.items() if key.startswith(f"{prefix}.")}
