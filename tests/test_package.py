"""The built distributions, and the declared dependencies."""

import ast
import importlib.metadata
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parents[1]
DIRECTORIES = ("agents", "infra", "models", "pipeline", "schemas")
PASSWORD = b"synthetic-database-password"


def list_source_files(directory):
    return [path for path in directory.rglob("*") if path.is_file() and "__pycache__" not in path.parts]


def normalize_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the project without .gitignore, in which an operator has saved a password."""
    directory = tmp_path_factory.mktemp("checkout")
    for name in (*DIRECTORIES, "src"):
        shutil.copytree(ROOT / name, directory / name, symlinks=True, ignore=shutil.ignore_patterns(".gitignore"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, directory)
    (directory / "infra/deploy/.env").write_bytes(b"POSTGRES_PASSWORD=" + PASSWORD)
    return directory


@pytest.mark.parametrize("options", [["--wheel"], []], ids=["from the checkout", "from the sdist"])
def test_the_wheel_has_every_source_file_under_one_name_and_no_deployment_file(checkout, tmp_path, options):
    subprocess.run([find_uv_bin(), "build", "--quiet", *options, "--out-dir", tmp_path, checkout], check=True)
    expected = {f"claimwatch/{name}" for name in ("__init__.py", "__main__.py", "py.typed")} | {
        f"claimwatch/{path.relative_to(checkout)}"
        for directory in DIRECTORIES
        for path in list_source_files(checkout / directory)
        if not path.is_relative_to(checkout / "infra/deploy")
    }
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    assert "claimwatch/models/bundles/fast/weights.safetensors" in expected
    if not options:
        with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
            assert [name for name in sdist.getnames() if "deploy" in name] == []


def test_every_imported_library_is_declared():
    imported_modules = {
        name.partition(".")[0]
        for directory in DIRECTORIES
        for path in (ROOT / directory).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in ([node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names])
    } - {*sys.stdlib_module_names, "_typeshed", "claimwatch"}
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    declared_names, providers = set(map(normalize_name, dependencies)), importlib.metadata.packages_distributions()
    assert "torch" in imported_modules
    assert [name for name in imported_modules if declared_names.isdisjoint(map(normalize_name, providers[name]))] == []
