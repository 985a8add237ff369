import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from claimwatch.infra.local_stack.download_cache import ensure_cached, find_ca_bundle
from claimwatch.infra.local_stack.errors import StackError


def create_jar(directory):
    (directory / "jar").touch()


def test_concurrent_callers_populate_once_and_all_see_the_result(tmp_path):
    calls = []

    def populate_slowly(directory):
        calls.append(directory)
        time.sleep(0.1)
        (directory / "jar").write_text("complete")

    def read_jar(_):
        return (ensure_cached(tmp_path / "kafka", populate_slowly) / "jar").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read_jar, range(4))) == ["complete"] * 4
    assert len(calls) == 1


def test_interrupted_download_is_discarded(tmp_path):
    def populate_partially(directory):
        (directory / "partial").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ensure_cached(tmp_path / "kafka", populate_partially)
    directory = ensure_cached(tmp_path / "kafka", create_jar)
    assert (directory / "jar").exists()
    assert not (directory / "partial").exists()


def test_deleted_required_file_is_downloaded_again(tmp_path):
    for _ in range(2):
        jar = ensure_cached(tmp_path / "kafka", create_jar, ["jar"]) / "jar"
        assert jar.exists()
        jar.unlink()


def test_unusable_cache_error_names_the_variable(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StackError, match="CLAIMWATCH_CACHE"):
        ensure_cached(tmp_path / "file/kafka", create_jar)


def test_ssl_cert_file_takes_precedence(monkeypatch):
    """Error messages recommend this variable."""
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "other.pem")
    monkeypatch.setenv("SSL_CERT_FILE", "expected.pem")
    assert find_ca_bundle() == "expected.pem"
