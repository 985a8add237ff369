"""Bundles as bytes: the container that all models share, and the rumour model's files. Does not import torch.

A bundle is a JSON manifest plus data files whose checksums the manifest lists. It contains no code. In format 1, its
name hashes the re-encoded manifest, so any change to a manifest struct renames every stored bundle. In format 2, the
name hashes the manifest's stored bytes. A format-2 bundle contains a format-1 bundle, as its thread model.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
import safetensors

from claimwatch.models.nn.claim_config import CLAIM_FORMAT_VERSION, ClaimManifest
from claimwatch.models.nn.config import FORMAT_VERSION, Manifest
from claimwatch.schemas.errors import ClaimwatchError

SHIPPED_BUNDLES_DIRECTORY = Path(__file__).parents[1] / "bundles"
MANIFEST_FILE = "bundle.json"
WEIGHTS_FILE = "weights.safetensors"
WORDS_FILE = "words.txt"
CARD_FILE = "card.md"
CLAIM_WEIGHTS_FILE = "claim.safetensors"
TOKENIZER_FILE = "tokenizer.json.xz"
_THREAD_MANIFEST_FILE = "thread.json"
_RUMOUR_BUNDLE_FILES = (MANIFEST_FILE, WEIGHTS_FILE, WORDS_FILE)
_CLAIM_DATA_FILES = (CLAIM_WEIGHTS_FILE, TOKENIZER_FILE, _THREAD_MANIFEST_FILE, WEIGHTS_FILE, WORDS_FILE)
_TEXT_FILES = (MANIFEST_FILE, _THREAD_MANIFEST_FILE, WORDS_FILE)


class BundleFiles(NamedTuple):
    name: str
    """The manifest's name and a short hash of the manifest, such as "fast-1a2b3c4d"."""
    files: dict[str, bytes]
    """Contents by file name. The model card is excluded, so editing it does not rename the bundle."""


class _NamedManifest(Protocol):
    @property
    def name(self) -> str: ...


class _FormatHeader(msgspec.Struct):
    format: int


def create_bundle_error(location: str, cause: str) -> ClaimwatchError:
    return ClaimwatchError(f"{location}: not a usable model bundle: {cause}. Copy it again, or run `claimwatch train`.")


def read_files(directory: Path, file_names: Iterable[str]) -> dict[str, bytes]:
    try:
        return {name: (directory / name).read_bytes() for name in file_names}
    except OSError as error:
        cause = f"cannot read {Path(error.filename).name} ({error.strerror})"
        raise create_bundle_error(str(directory), cause) from error


def decode_manifest[T](location: str, files: dict[str, bytes], manifest_type: type[T]) -> T:
    try:
        return msgspec.json.decode(files[MANIFEST_FILE], type=manifest_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise create_bundle_error(location, f"{MANIFEST_FILE} is not valid ({error})") from error


def verify_format(location: str, version: int, supported_version: int) -> None:
    if version != supported_version:
        cause = f"it is in format {version}, and this version of claimwatch reads format {supported_version}"
        raise create_bundle_error(location, cause)


def compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def verify_checksum(location: str, files: dict[str, bytes], file_name: str, expected: str | None) -> None:
    if compute_checksum(files[file_name]) != expected:
        cause = f"{file_name} is cut short or altered (its checksum is not the one in {MANIFEST_FILE})"
        raise create_bundle_error(location, cause)


def compute_bundle_name(manifest: _NamedManifest) -> str:
    """The manifest lists the data files' checksums, so the hash in the name covers those files too."""
    return f"{manifest.name}-{compute_checksum(msgspec.json.encode(manifest))[:8]}"


def assemble_bundle(manifest: _NamedManifest, data_files: dict[str, bytes]) -> BundleFiles:
    """Add the encoded `manifest` to `data_files`, whose checksums it must already list."""
    encoded_manifest = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    return BundleFiles(compute_bundle_name(manifest), {MANIFEST_FILE: encoded_manifest, **data_files})


def write_bundle(bundle: BundleFiles, directory: Path) -> None:
    """Write the manifest last, so that a partly written bundle fails its checksums instead of loading."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in sorted(bundle.files, key=lambda name: name == MANIFEST_FILE):
        (directory / name).write_bytes(bundle.files[name])


def read_bundle(name_or_path: str) -> BundleFiles:
    """Read and verify a rumour bundle, given a shipped bundle's name or a directory.

    Raises:
        ClaimwatchError: The bundle is missing or invalid.
    """
    shipped_names = sorted(path.parent.name for path in SHIPPED_BUNDLES_DIRECTORY.glob(f"*/{MANIFEST_FILE}"))
    is_shipped = name_or_path in shipped_names
    directory = SHIPPED_BUNDLES_DIRECTORY / name_or_path if is_shipped else Path(name_or_path).expanduser()
    if not directory.is_dir():
        raise ClaimwatchError(
            f'There is no model "{name_or_path}". '
            f"Give {', '.join(shipped_names)}, or a directory made by `claimwatch train`."
        )
    location, files = str(directory), read_files(directory, [MANIFEST_FILE])
    is_format_2 = get_bundle_format(location, files) == CLAIM_FORMAT_VERSION
    data_names = decode_manifest(location, files, ClaimManifest).checksums if is_format_2 else _RUMOUR_BUNDLE_FILES
    files |= read_files(directory, data_names)
    for name in files.keys() & _TEXT_FILES:
        files[name] = files[name].replace(b"\r\n", b"\n")  # Git on Windows may convert line endings.
    if is_format_2:
        return _name_claim_bundle(read_claim_manifest(location, files), files)
    return BundleFiles(compute_bundle_name(read_manifest(location, files)), files)


def get_bundle_format(location: str, files: dict[str, bytes]) -> int:
    """Return the format of a rumour bundle. Raises `ClaimwatchError` if this release cannot read it."""
    if MANIFEST_FILE not in files:
        raise create_bundle_error(location, f"{MANIFEST_FILE} is missing")
    version = decode_manifest(location, files, _FormatHeader).format
    if version not in (FORMAT_VERSION, CLAIM_FORMAT_VERSION):
        cause = f"it is in format {version}, and this version of claimwatch reads formats 1 to {CLAIM_FORMAT_VERSION}"
        raise create_bundle_error(location, cause)
    return version


def is_claim_bundle(bundle: BundleFiles) -> bool:
    return get_bundle_format(bundle.name, bundle.files) == CLAIM_FORMAT_VERSION


def read_manifest(location: str, files: dict[str, bytes]) -> Manifest:
    """Verify a format-1 bundle's `files` and return its manifest. `location` identifies the bundle in errors."""
    if missing_names := set(_RUMOUR_BUNDLE_FILES) - files.keys():
        raise create_bundle_error(location, f"{min(missing_names)} is missing")
    verify_format(location, decode_manifest(location, files, _FormatHeader).format, FORMAT_VERSION)
    manifest = decode_manifest(location, files, Manifest)
    if len(manifest.calibration.bias) != len(manifest.labels) or set(manifest.rumour_labels) - set(manifest.labels):
        raise create_bundle_error(location, f"the labels in {MANIFEST_FILE} do not agree with its other settings")
    for name in (WEIGHTS_FILE, WORDS_FILE):
        verify_checksum(location, files, name, manifest.checksums.get(name))
    try:
        safetensors.deserialize(files[WEIGHTS_FILE])  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise create_bundle_error(location, f"{WEIGHTS_FILE} is not a safetensors file ({error})") from error
    return manifest


def pack_bundle(manifest: Manifest, weights: bytes, words: bytes) -> BundleFiles:
    """Return a format-1 bundle. The checksums in `manifest` are replaced with those of `weights` and `words`."""
    data_files = {WEIGHTS_FILE: weights, WORDS_FILE: words}
    checksums = {name: compute_checksum(content) for name, content in data_files.items()}
    return assemble_bundle(msgspec.structs.replace(manifest, checksums=checksums), data_files)


def read_claim_manifest(location: str, files: dict[str, bytes]) -> ClaimManifest:
    """Verify a format-2 bundle's `files` and return its manifest. `location` identifies the bundle in errors."""
    manifest = decode_manifest(location, files, ClaimManifest)
    for name in (*_CLAIM_DATA_FILES, *manifest.checksums):
        if name not in files:
            raise create_bundle_error(location, f"{name} is missing")
        verify_checksum(location, files, name, manifest.checksums.get(name))
    return manifest


def pack_claim_bundle(manifest: ClaimManifest, files: dict[str, bytes], thread_bundle: BundleFiles) -> BundleFiles:
    """Return a format-2 bundle with the claim model's `files` and those of the format-1 `thread_bundle`."""
    thread_files = dict(thread_bundle.files)
    thread_files[_THREAD_MANIFEST_FILE] = thread_files.pop(MANIFEST_FILE)
    files = files | thread_files
    manifest = msgspec.structs.replace(manifest, checksums={name: compute_checksum(files[name]) for name in files})
    return _name_claim_bundle(manifest, assemble_bundle(manifest, files).files)


def extract_thread_bundle(bundle: BundleFiles) -> BundleFiles:
    """Return the thread model of a format-2 `bundle`. A format-1 bundle is its own thread model."""
    if not is_claim_bundle(bundle):
        return bundle
    files = {name: bundle.files[name] for name in _RUMOUR_BUNDLE_FILES}
    files[MANIFEST_FILE] = bundle.files[_THREAD_MANIFEST_FILE]
    return BundleFiles(compute_bundle_name(read_manifest(bundle.name, files)), files)


def _name_claim_bundle(manifest: ClaimManifest, files: dict[str, bytes]) -> BundleFiles:
    return BundleFiles(f"{manifest.name}-{compute_checksum(files[MANIFEST_FILE])[:8]}", files)
