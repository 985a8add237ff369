"""Bundles that 0.1.0 wrote keep their names and their predictions."""

import shutil
import zipfile

import pytest

from claimwatch.models.artifacts.bundle_files import read_bundle
from claimwatch.models.artifacts.task_bundle_files import read_task_bundle
from tests.compatibility.support import FIXTURES, assert_compatible, load_fixture, parse_json_lines, run_command

PREDICTIONS = load_fixture("predictions.json.xz")
# `authors predict` rounds to 4 decimals and `topics predict` to 3, so rounding alone can change the last digit by 1.
TOLERANCES = {"score": 1e-4, "authors": 1.01e-4, "topics": 1.01e-3}


@pytest.fixture(scope="module")
def bundle_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bundles")
    with zipfile.ZipFile(FIXTURES / "bundles.zip") as archive:
        archive.extractall(directory)
    shutil.copytree(FIXTURES / "inputs", directory / "inputs")
    return directory


@pytest.mark.parametrize(
    ("alias", "expected"), [("pheme-fast", "fast-61c02574"), ("pheme-accurate", "accurate-d1f42b3a")]
)
def test_shipped_bundle_keeps_its_name(alias, expected):
    assert read_bundle(alias).name == expected


@pytest.mark.parametrize("kind", [kind for kind in PREDICTIONS if not kind.startswith("shipped-")])
def test_stored_bundle_keeps_its_name(kind, bundle_directory):
    directory = bundle_directory / "bundles" / kind
    bundle = read_bundle(str(directory)) if kind.startswith("rumour-") else read_task_bundle(directory)
    assert bundle.name == PREDICTIONS[kind]["name"]


@pytest.mark.parametrize("kind", PREDICTIONS)
def test_bundle_gives_the_recorded_predictions(kind, bundle_directory, monkeypatch):
    monkeypatch.chdir(bundle_directory)  # the manifests name their encoder by a relative path
    arguments = PREDICTIONS[kind]["arguments"]
    if kind.startswith("shipped-") and arguments[0] == "score":  # The bundles of 0.1.0 ship under new aliases.
        arguments = [*arguments, "--model", f"pheme-{PREDICTIONS[kind]['name'].partition('-')[0]}"]
    rows = parse_json_lines(run_command(*arguments, "--format", "json"))
    assert_compatible(rows, PREDICTIONS[kind]["rows"], TOLERANCES[arguments[0]])
