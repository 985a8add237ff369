import base64
import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from claimwatch.infra.local_stack import maven
from claimwatch.infra.local_stack.errors import StackError

JAR = b"the bytes of a jar"
JARS = {"org/a/1/a-1.jar": hashlib.sha256(JAR).hexdigest()}


@pytest.fixture
def write_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / ".m2").mkdir()

    def write_mirrors(*mirrors):
        entries = "".join(
            f"<mirror><id>m</id><mirrorOf>{pattern}</mirrorOf><url>{url}</url></mirror>" for pattern, url in mirrors
        )
        (tmp_path / ".m2/settings.xml").write_text(
            f'<settings xmlns="http://maven.apache.org/SETTINGS/1.2.0"><mirrors>{entries}</mirrors><servers><server>'
            "<id>m</id><username>me</username><password>${env.MIRROR_KEY}</password></server></servers></settings>"
        )

    return write_mirrors


@pytest.fixture
def mirror(write_settings, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_authorized = self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:key").decode()
            self.send_response(200 if is_authorized else 401)
            self.end_headers()
            self.wfile.write(JAR)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        write_settings(("central", f"http://127.0.0.1:{server.server_port}/"))
        monkeypatch.setenv("MIRROR_KEY", "key")
        yield
        server.shutdown()


@pytest.mark.parametrize(
    ("mirrors", "expected"),
    [
        ([], maven.MAVEN_CENTRAL_URL),
        ([("*", "all")], "all"),
        ([("*", "all"), ("central", "exact")], "exact"),
        ([("snapshots, central", "listed")], "listed"),
        ([("*,!central", "others"), ("external:http:*", "blocker")], maven.MAVEN_CENTRAL_URL),
    ],
)
def test_mirror_selection_follows_maven_rules(write_settings, mirrors, expected):
    write_settings(*mirrors)
    assert maven.find_repository()[0] == expected


def test_download_uses_the_mirror_and_its_credentials(mirror, tmp_path):
    maven.download_jars(JARS, tmp_path)
    assert (tmp_path / "a-1.jar").read_bytes() == JAR


def test_wrong_checksum_is_rejected(mirror, tmp_path):
    with pytest.raises(StackError, match=r"a-1\.jar .* wrong checksum"):
        maven.download_jars(dict.fromkeys(JARS, "0" * 64), tmp_path)
    assert not (tmp_path / "a-1.jar").exists()


def test_http_error_includes_the_status_code(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("MIRROR_KEY", "wrong")
    with pytest.raises(StackError, match="returned HTTP 401"):
        maven.download_jars(JARS, tmp_path)


def test_connection_error_omits_credentials(write_settings, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        closed_port = listener.getsockname()[1]
    write_settings(("*", f"http://me:secret@127.0.0.1:{closed_port}"))
    with pytest.raises(StackError, match=r"http://127\.0\.0\.1:\d+ cannot be reached.*needs the network"):
        maven.download_jars(JARS, tmp_path)
