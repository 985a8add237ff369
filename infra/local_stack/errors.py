"""The exception type of the local stack."""


class StackError(Exception):
    """A local server could not be downloaded, started or stopped. The message is written for the user."""
