import pytest

from claimwatch.infra.clients.addresses import is_loopback_host


@pytest.mark.parametrize("host", ["localhost", "LocalHost", "127.0.0.1", "127.8.9.1", "::1", "[::1]"])
def test_loopback_hosts(host):
    assert is_loopback_host(host)


@pytest.mark.parametrize("host", ["127.example.com", "localhost.example.com", "0.0.0.0", "192.0.2.1", "::", ""])
def test_other_hosts(host):
    assert not is_loopback_host(host)
