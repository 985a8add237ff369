"""Downloads pinned jars from Maven Central, or from the mirror in the user's Maven settings."""

import hashlib
import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from claimwatch.infra.local_stack.download_cache import find_ca_bundle
from claimwatch.infra.local_stack.errors import StackError

MAVEN_CENTRAL_URL = "https://repo.maven.apache.org/maven2"
_ALTERNATIVE_REMEDIES = "configure a mirror in ~/.m2/settings.xml, or set CLAIMWATCH_KAFKA to your own broker"


def find_repository() -> tuple[str, tuple[str, str] | None]:
    """Return the URL and (username, password) for Central, applying Maven's mirror rules to `~/.m2/settings.xml`."""
    path = Path.home() / ".m2" / "settings.xml"
    if not os.access(path, os.R_OK):
        return MAVEN_CENTRAL_URL, None
    try:
        settings = ElementTree.parse(path)
    except ElementTree.ParseError as error:
        raise StackError(f"{path} is not valid XML: {error}. Correct it, so that its mirrors can be read.") from error

    mirrors = settings.findall("{*}mirrors/{*}mirror")
    for mirror in sorted(mirrors, key=lambda mirror: _get_field(mirror, "mirrorOf") != "central"):
        patterns = {pattern.strip() for pattern in _get_field(mirror, "mirrorOf").split(",")}
        if patterns & {"central", "*", "external:*"} and "!central" not in patterns:
            credentials_by_id = {
                _get_field(server, "id"): (_get_field(server, "username"), _get_field(server, "password"))
                for server in settings.findall("{*}servers/{*}server")
            }
            return _get_field(mirror, "url").rstrip("/"), credentials_by_id.get(_get_field(mirror, "id"))
    return MAVEN_CENTRAL_URL, None


def _get_field(element: ElementTree.Element, name: str) -> str:
    """Return the text of the child element `name`, with `${env.NAME}` references expanded."""
    text = element.findtext("{*}" + name, "").strip()
    return re.sub(r"\$\{env\.(\w+)\}", lambda match: os.environ.get(match[1], ""), text)


def download_jars(checksums: Mapping[str, str], output_directory: Path) -> None:
    """Download each jar in `checksums` (repository path -> SHA-256). A jar with a wrong checksum is not written."""
    base_url, credentials = find_repository()
    redacted_url = re.sub(r"//[^/]*@", "//", base_url)
    session = requests.Session()
    retries = Retry(2, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False)
    session.mount(base_url, HTTPAdapter(max_retries=retries))

    def download_jar(repository_path: str) -> None:
        file_name = repository_path.rpartition("/")[2]
        try:
            response = session.get(
                f"{base_url}/{repository_path}", auth=credentials, verify=find_ca_bundle() or True, timeout=(10, 60)
            )
        except requests.exceptions.SSLError as error:
            raise StackError(
                f"Cannot download Kafka: the certificate of {redacted_url} is not trusted. "
                "Set SSL_CERT_FILE to your network's CA bundle."
            ) from error
        except OSError as error:
            raise StackError(
                f"Cannot download Kafka: {redacted_url} cannot be reached. The first start needs the network. "
                f"Check the connection, {_ALTERNATIVE_REMEDIES}."
            ) from error
        if not response.ok:
            raise StackError(
                f"Cannot download Kafka: {redacted_url} returned HTTP {response.status_code} for {file_name}. "
                f"Try again, {_ALTERNATIVE_REMEDIES}."
            )
        if hashlib.sha256(response.content).hexdigest() != checksums[repository_path]:
            raise StackError(
                f"{file_name} from {redacted_url} has the wrong checksum, and was discarded. "
                f"Try again, {_ALTERNATIVE_REMEDIES}."
            )
        with (output_directory / file_name).open("wb") as file:
            file.write(response.content)
            file.flush()
            os.fsync(file)

    with session, ThreadPoolExecutor(6) as pool:
        list(pool.map(download_jar, checksums))  # The first exception cancels the pending downloads.
