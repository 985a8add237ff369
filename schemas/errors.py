"""The exceptions that the CLI reports as a message instead of a traceback."""


class ClaimwatchError(Exception):
    """An error that the user can correct. The message names the file or option, the value, the cause and the remedy."""


class ServerUnavailableError(ClaimwatchError):
    """Kafka or Postgres is unreachable. A worker that has already started retries with backoff."""
