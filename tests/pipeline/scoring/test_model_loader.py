import os
import subprocess
import sys
from contextlib import closing
from unittest import mock

import pytest

from claimwatch.infra.clients.postgres import Database
from claimwatch.models.artifacts.bundle_files import WEIGHTS_FILE, read_bundle
from claimwatch.models.rumours.loading import load_model
from claimwatch.pipeline.scoring.model_loader import (
    BundleCache,
    configure_torch_environment,
    load_bundle_for_activation,
)
from claimwatch.pipeline.storage.model_registry import store_bundle
from claimwatch.schemas.errors import ClaimwatchError


@pytest.fixture
def database(deployment):
    with closing(Database(deployment.settings)) as database:
        yield database


def store_bundles(database, *bundles):
    with database.transaction() as connection:
        for bundle in bundles:
            store_bundle(connection, bundle)


@mock.patch.dict(os.environ)
def test_only_configuring_sets_environment_variables_and_existing_values_are_kept():
    os.environ.pop("OMP_WAIT_POLICY", None)
    load_model(read_bundle("fast"))
    assert "OMP_WAIT_POLICY" not in os.environ
    os.environ["OMP_NUM_THREADS"] = "3"
    configure_torch_environment()
    assert (os.environ["OMP_NUM_THREADS"], os.environ["OMP_WAIT_POLICY"]) == ("3", "PASSIVE")


def test_configuring_imports_neither_torch_nor_a_database_client():
    script = (
        "import sys; from claimwatch.pipeline.scoring.model_loader import configure_torch_environment; "
        "configure_torch_environment(); print(sorted({'torch', 'psycopg'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "[]\n"


def test_activation_accepts_shipped_and_stored_names(database):
    shipped = read_bundle("fast")
    store_bundles(database, shipped._replace(name="stored"))
    for name, expected_name in (("fast", shipped.name), ("stored", "stored")):
        files, model = load_bundle_for_activation(database, name)
        assert (files.name, model.name, files.files) == (expected_name, expected_name, shipped.files)


def test_activation_rejects_a_stored_bundle_that_cannot_load(database):
    shipped = read_bundle("fast")
    store_bundles(database, shipped._replace(name="corrupt", files=shipped.files | {WEIGHTS_FILE: b"truncated"}))
    with pytest.raises(ClaimwatchError, match=WEIGHTS_FILE):
        load_bundle_for_activation(database, "corrupt")


def test_cache_returns_the_same_model_until_it_is_evicted(database):
    store_bundles(database, *(read_bundle("fast")._replace(name=name) for name in ("first", "second")))
    cache = BundleCache(database.transaction, max_size=1)
    first_model = cache.get_model("first")
    assert cache.get_model("first") is first_model
    assert cache.get_model("second").name == "second"
    reloaded_model = cache.get_model("first")
    assert reloaded_model is not first_model and reloaded_model.name == "first"
