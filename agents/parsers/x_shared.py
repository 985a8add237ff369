"""Links, permalinks and edit histories, which are the same in X API v1.1 and v2."""

from collections.abc import Sequence

from msgspec import Struct

from claimwatch.agents.parsers import timestamps
from claimwatch.agents.parsers.validation import Scalar, parse_id
from claimwatch.schemas.items import Post
from claimwatch.schemas.timestamps import SECOND

_MAX_EDIT_DELAY = 2 * 3600 * SECOND  # X allows edits for at most one hour.


class Link(Struct, gc=False):
    url: str | None = None
    expanded_url: str | None = None
    unwound_url: str | None = None
    title: str | None = None
    description: str | None = None
    media_key: str | None = None


def get_link_targets(links: Sequence[Link]) -> tuple[str, ...]:
    """Return the distinct expanded URLs of `links`, excluding links to the post's own media."""
    urls = (link.unwound_url or link.expanded_url or link.url for link in links if not link.media_key)
    return tuple(dict.fromkeys(filter(None, urls)))


def format_permalink(handle: str | None, post_id: str) -> str:
    return f"https://x.com/{handle or 'i'}/status/{post_id}"


def apply_edit_history(post: Post, version_ids: Sequence[Scalar], arrived_at: int | None) -> None:
    """Give `post`, one version of an edited post, the id of the first version. `version_ids` is oldest first."""
    first_id, *later_ids = dict.fromkeys([*(parse_id(version, "an edit's id") for version in version_ids), post.id])
    if post.root_id == first_id or post.root_id in later_ids:
        post.root_id = None
    if post.id != first_id:
        post.edited_at = post.created_at or arrived_at
        first_created_at = timestamps.from_snowflake(first_id)
        if first_created_at and post.created_at and 0 <= post.created_at - first_created_at <= _MAX_EDIT_DELAY:
            post.created_at = first_created_at - first_created_at % SECOND
            post.seen_at = arrived_at or post.created_at
    post.id, post.aliases = first_id, tuple(later_ids)
