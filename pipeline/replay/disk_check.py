"""Checks that an archive fits on the local stack's disk."""

import shutil

from claimwatch.pipeline.runtime.connections import list_local_servers
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.settings import Settings

_OVERHEAD_BYTES_PER_ITEM = {"kafka": 550, "postgres": 650}
"""In addition to the encoded item, which each server stores once. Measured on PHEME; see docs/sizing.md."""
_MIN_STORED_ITEM_BYTES = 50
"""A filtered item is smaller than this, and is counted but not stored."""
_RESERVED_BYTES = 256 * 2**20


def check_disk_space(settings: Settings, item_count: float, byte_count: float) -> None:
    """Raise `ClaimwatchError` if `item_count` items of `byte_count` encoded bytes do not fit on the local servers.

    `settings` must come from the environment, without the local stack's addresses. Configured servers are not checked.
    """
    if not (servers := list_local_servers(settings)):
        return
    stored_count = min(item_count, byte_count / _MIN_STORED_ITEM_BYTES)
    required_bytes = _RESERVED_BYTES + sum(
        byte_count + stored_count * _OVERHEAD_BYTES_PER_ITEM[server] for server in servers
    )
    home = settings.create_directory(".")
    if required_bytes > (free_bytes := shutil.disk_usage(home).free):
        raise ClaimwatchError(
            f"This archive needs about {required_bytes / 1e9:.1f} GB under {home}, and {free_bytes / 1e9:.1f} GB is "
            "free. Nothing was sent. Set CLAIMWATCH_HOME to a larger disk, or select threads with --since or --sample."
        )
