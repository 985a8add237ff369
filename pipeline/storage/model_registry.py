"""Stored bundles and each source's active model. Bundles are in the database so that any host can load them."""

from collections.abc import Collection

from claimwatch.infra.clients.postgres import Connection, fetch_scalar
from claimwatch.models.artifacts.bundle_files import BundleFiles, read_bundle


def store_bundle(connection: Connection, bundle: BundleFiles) -> None:
    """Insert the files of `bundle`, unless a bundle with its name is already stored."""
    if not fetch_scalar(connection, "select true from model_files where model = %s", bundle.name):
        rows = [(bundle.name, file_name, content) for file_name, content in bundle.files.items()]
        with connection.transaction():
            connection.cursor().executemany("insert into model_files values (%s, %s, %b) on conflict do nothing", rows)


def read_stored_bundle(connection: Connection, name: str) -> BundleFiles:
    """Return the stored bundle with the full name `name`. Its `files` are empty if there is none."""
    rows = connection.execute("select name, content from model_files where model = %s", (name,), binary=True)
    return BundleFiles(name, dict(rows.fetchall()))


def find_bundle(connection: Connection, name_or_path: str) -> BundleFiles:
    """Resolve `name_or_path` as the full name of a stored bundle, the name of a shipped one, or a directory."""
    stored_bundle = read_stored_bundle(connection, name_or_path)
    return stored_bundle if stored_bundle.files else read_bundle(name_or_path)


def activate_bundle(connection: Connection, bundle: BundleFiles, sources: Collection[str]) -> None:
    """Store `bundle` and make it the model of `sources`. The reconciler then has their claims scored again."""
    store_bundle(connection, bundle)
    query = "update sources set model = %s, activated_at = clock_timestamp() where source = any(%s)"
    connection.execute(query, (bundle.name, list(sources)))
