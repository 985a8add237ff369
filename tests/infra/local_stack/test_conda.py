import socket

import pytest

from claimwatch.infra.local_stack import conda
from claimwatch.infra.local_stack.errors import StackError


@pytest.fixture
def condarc(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for key in ("CONDARC", "MAMBARC"):
        monkeypatch.delenv(key, raising=False)
    return tmp_path / ".condarc"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"channels": ["defaults", "conda-forge"]}, "https://conda.anaconda.org/conda-forge"),
        ({"channel_alias": "https://m.example/"}, "https://m.example/conda-forge"),
        ({"custom_channels": {"conda-forge": "https://m.example/cloud"}}, "https://m.example/cloud/conda-forge"),
        ({"channels": ["https://m.example/main", "https://m.example/conda-forge/"]}, "https://m.example/conda-forge"),
        ({"mirrored_channels": {"conda-forge": ["https://m.example/cf"]}}, "https://m.example/cf"),
    ],
)
def test_channel_url_follows_each_mirror_setting(settings, expected):
    assert conda.get_channel_url(settings) == expected


def test_connection_error_omits_credentials(condarc, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        closed_port = listener.getsockname()[1]
    condarc.write_text(f"mirrored_channels: {{conda-forge: ['http://me:secret@127.0.0.1:{closed_port}/t/secret/cf']}}")
    with pytest.raises(StackError, match=rf"Java from http://127\.0\.0\.1:{closed_port}.*needs the network") as raised:
        conda.install_package("openjdk", tmp_path / "java", "Java")
    assert "secret" not in str(raised.value)


def test_invalid_settings_error_names_the_file(condarc):
    condarc.write_text("channels: [")
    with pytest.raises(StackError, match=r"\.condarc is not a valid"):
        conda.read_conda_settings()
