"""Deployment settings. An entry point reads them once from `CLAIMWATCH_*` variables and passes them in."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import platformdirs
from msgspec import Meta, Struct

from claimwatch.schemas.errors import ClaimwatchError

DEFAULT_MODEL = "fast"
DEFAULT_WINDOW_SECONDS = 60

_CASE_INSENSITIVE_VARIABLES = ("CLAIMWATCH_KAFKA_PROTOCOL", "CLAIMWATCH_KAFKA_MECHANISM")
_PositiveInt = Annotated[int, Meta(gt=0)]
_Hours = Annotated[float, Meta(ge=0, le=1_000_000)]
_Gigabytes = Annotated[float, Meta(ge=0, le=1_000_000)]


class Settings(Struct, frozen=True, rename=lambda name: f"CLAIMWATCH_{name.upper()}"):
    """Each field is the variable `CLAIMWATCH_<FIELD>`. An empty `kafka` or `database` selects the local stack."""

    kafka: str = ""
    kafka_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None = None
    kafka_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "SCRAM-SHA-512"
    kafka_user: str | None = None
    kafka_password: str | None = None
    kafka_ca: str | None = None
    kafka_certificate: str | None = None
    kafka_key: str | None = None
    database: str = ""
    home: str = platformdirs.user_data_dir("claimwatch")
    prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "claimwatch"
    partitions: _PositiveInt = 6
    replication: _PositiveInt | None = None
    topic_hours: _PositiveInt = 72
    topic_gb: _Gigabytes = 50
    session_seconds: _PositiveInt = 10
    window_seconds: Annotated[int, Meta(gt=0, le=366 * 86400)] | None = None
    keep_hours: _Hours = 7 * 24
    keep_unanswered_hours: _Hours = 24
    keep_gb: _Gigabytes | None = None

    @property
    def protocol(self) -> str:
        """Kafka's security protocol. A password is sent without TLS only if `kafka_protocol` requires that."""
        if self.kafka_protocol:
            return self.kafka_protocol
        return "SASL_SSL" if self.kafka_user else "SSL" if self.kafka_ca or self.kafka_certificate else "PLAINTEXT"

    @classmethod
    def from_environment(cls, environ: Mapping[str, str] = os.environ) -> "Settings":
        """Parse `environ`, ignoring empty variables. Raises `ClaimwatchError` if a value is invalid."""
        variables = {name: value for name, value in environ.items() if value}
        variables |= {name: variables[name].upper() for name in _CASE_INSENSITIVE_VARIABLES if name in variables}
        if "@" in variables.get("CLAIMWATCH_KAFKA", ""):
            raise ClaimwatchError("CLAIMWATCH_KAFKA takes only host:port. For a login, set CLAIMWATCH_KAFKA_USER.")
        try:
            return msgspec.convert(variables, cls, strict=False)
        except msgspec.ValidationError as error:
            raise ClaimwatchError(f"Bad setting: {str(error).replace('$.', '')}") from None

    def to_environment(self) -> dict[str, str]:
        """Return the variables from which `from_environment` recreates these settings in a child process."""
        return {name: str(value) for name, value in msgspec.to_builtins(self).items() if value is not None}

    def create_directory(self, name: str) -> Path:
        """Return the subdirectory `name` of `home`, creating both with mode 0700 if they do not exist."""
        home = Path(self.home).expanduser()
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            (home / name).mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise ClaimwatchError(
                f"Cannot use {home}: {error.strerror}. Set CLAIMWATCH_HOME to a writable directory."
            ) from None
        return home / name

    def __repr__(self) -> str:
        return "Settings(...)"  # The fields contain passwords.
