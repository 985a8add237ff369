"""Connection settings for the Kafka clients: librdkafka, kafka-python and Faust."""

import logging
import ssl
from typing import Any

from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.settings import Settings

REQUEST_TIMEOUT_SECONDS = 10

_librdkafka_logger = logging.getLogger("claimwatch.librdkafka")
_librdkafka_logger.setLevel(logging.CRITICAL)  # librdkafka logs each failed attempt; callers report the outcome.


def parse_broker_addresses(settings: Settings) -> list[str]:
    """Return `host:port` for each broker in `settings.kafka`. The default port is 9092."""
    addresses = (address.strip().rpartition("://")[2] for address in settings.kafka.replace(";", ",").split(","))
    return [address if address.rpartition(":")[2].isdigit() else f"{address}:9092" for address in addresses if address]


def build_client_config(settings: Settings) -> dict[str, Any]:
    """Return the librdkafka configuration that producers and consumers share."""
    config = {
        "bootstrap.servers": ",".join(parse_broker_addresses(settings)),
        "client.id": "claimwatch",
        "reconnect.backoff.ms": 20,  # A new client also waits half of this between its first two connections.
        "reconnect.backoff.max.ms": 1000,
        "logger": _librdkafka_logger,
        "security.protocol": settings.protocol,
        "ssl.ca.location": settings.kafka_ca,
        "ssl.certificate.location": settings.kafka_certificate,
        "ssl.key.location": settings.kafka_key,
    }
    if settings.protocol.startswith("SASL"):
        config["sasl.mechanism"] = settings.kafka_mechanism
        config["sasl.username"], config["sasl.password"] = _require_credentials(settings)
    return {name: value for name, value in config.items() if value is not None}


def build_admin_config(settings: Settings) -> dict[str, Any]:
    """Return the keyword arguments of a kafka-python client."""
    config = {
        "bootstrap_servers": parse_broker_addresses(settings),
        "client_id": "claimwatch",
        "reconnect_backoff_ms": 20,
        "reconnect_backoff_max_ms": 1000,
        "request_timeout_ms": REQUEST_TIMEOUT_SECONDS * 1000,
        "security_protocol": settings.protocol,
        "ssl_context": create_ssl_context(settings),
    }
    if settings.protocol.startswith("SASL"):
        config["sasl_mechanism"] = settings.kafka_mechanism
        config["sasl_plain_username"], config["sasl_plain_password"] = _require_credentials(settings)
    return config


def create_ssl_context(settings: Settings) -> ssl.SSLContext | None:
    """Return a context that accepts the same certificates as librdkafka, or None if the protocol has no TLS.

    It verifies the chain and the host name. Python's default also sets `VERIFY_X509_STRICT`, which rejects a plain
    `openssl req -x509` authority, and `VERIFY_X509_PARTIAL_CHAIN`, which trusts an intermediate without its root.
    """
    if not settings.protocol.endswith("SSL"):
        return None
    variables = "CLAIMWATCH_KAFKA_CA"
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca)
        if settings.kafka_certificate:
            variables = "CLAIMWATCH_KAFKA_CERTIFICATE and CLAIMWATCH_KAFKA_KEY"
            context.load_cert_chain(settings.kafka_certificate, settings.kafka_key, password="")
    except OSError:
        raise ClaimwatchError(f"Bad Kafka setting: {variables} must name readable PEM, with no passphrase.") from None
    context.verify_flags &= ~(ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN)
    return context


def _require_credentials(settings: Settings) -> tuple[str, str]:
    if not (settings.kafka_user and settings.kafka_password):
        raise ClaimwatchError("A Kafka login needs both CLAIMWATCH_KAFKA_USER and CLAIMWATCH_KAFKA_PASSWORD.")
    return settings.kafka_user, settings.kafka_password
