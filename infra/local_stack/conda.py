"""Installs a package from conda-forge or the user's mirror of it. rattler verifies each package's SHA-256."""

import asyncio
import os
import re
import shutil
from pathlib import Path
from typing import Any

import rattler
import yaml

from claimwatch.infra.local_stack.download_cache import find_ca_bundle
from claimwatch.infra.local_stack.errors import StackError


def read_conda_settings() -> dict[str, Any]:
    """Merge the user's conda and mamba configuration files. Later files and `CONDA_*` variables take precedence."""
    home = Path.home()
    paths = [Path("/etc/conda/.condarc"), home / ".config/conda/.condarc", home / ".conda/.condarc", home / ".condarc"]
    paths += [home / ".mambarc", *(Path(os.environ[key]) for key in ("CONDARC", "MAMBARC") if os.environ.get(key))]
    settings: dict[str, Any] = {}
    for path in filter(os.path.isfile, paths):
        try:
            settings.update(yaml.safe_load(os.path.expandvars(path.read_text(encoding="utf-8"))) or {})
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise StackError(f"{path} is not a valid conda settings file. Correct it or remove it.") from error
    for key in ("channel_alias", "ssl_verify"):
        if value := os.environ.get(f"CONDA_{key.upper()}"):
            settings[key] = value
    return settings


def get_channel_url(settings: dict[str, Any]) -> str:
    """Return the URL of conda-forge, or of its mirror in `settings`."""
    mirror_urls = (settings.get("mirrored_channels") or {}).get("conda-forge") or []
    channel_urls = [url for url in settings.get("channels") or [] if re.search(r"://.*/conda-forge/?$", url)]
    custom_url = (settings.get("custom_channels") or {}).get("conda-forge")
    base_url = custom_url or settings.get("channel_alias") or "https://conda.anaconda.org"
    return str([*mirror_urls, *channel_urls, base_url.rstrip("/") + "/conda-forge"][0]).rstrip("/")


def install_package(spec: str, prefix: Path, display_name: str) -> None:
    """Install `spec` and its dependencies in `prefix`. `display_name` names the package in error messages.

    Call this only in the launcher process: it sets `SSL_CERT_FILE`, which is the only way to pass rattler a CA bundle.
    """
    settings = read_conda_settings()
    channel_url = get_channel_url(settings)
    ssl_verify = str(settings.get("ssl_verify"))
    if ca_bundle := ssl_verify if Path(ssl_verify).is_file() else find_ca_bundle():
        os.environ["SSL_CERT_FILE"] = ca_bundle
    try:
        asyncio.run(_solve_and_install(spec, channel_url, prefix))
    except Exception as error:  # rattler's exceptions have no common base class.
        cause = f"{channel_url}: {str(error).strip().splitlines()[0]}"
        cause = re.sub(r"(?<=//)[^/]*@|/t/[^/]+", "", cause)  # Redact credentials and tokens.
        raise StackError(
            f"Cannot download {display_name} from {cause}. The first start needs the network. "
            "Check the connection, configure a mirror in ~/.condarc, set SSL_CERT_FILE to your network's CA bundle, "
            f"or install {display_name} and add it to PATH."
        ) from error


async def _solve_and_install(spec: str, channel_url: str, prefix: Path) -> None:
    cache = prefix / ".downloads"
    config = rattler.Config.load_from_default_locations("pixi")  # Provides mirrors and proxies.
    client = rattler.Client.from_config(config, timeout=1800)
    gateway = rattler.Gateway.from_config(config, cache_dir=cache / "repodata", client=client)
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve([channel_url], [spec], gateway=gateway, virtual_packages=virtual_packages)
    await rattler.install(
        records, prefix, cache_dir=cache / "packages", client=client, show_progress=False, execute_link_scripts=False
    )
    shutil.rmtree(cache)  # The installed files are hard links or copies.
