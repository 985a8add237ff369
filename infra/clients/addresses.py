"""Classifies network addresses without resolving them."""

import ipaddress


def is_loopback_host(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address. An IPv6 address may be in brackets."""
    try:
        return ipaddress.ip_address(host.removeprefix("[").removesuffix("]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
