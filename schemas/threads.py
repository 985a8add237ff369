"""A complete thread, the input of training and evaluation."""

from msgspec import Struct

from claimwatch.schemas.items import Post


class Thread(Struct):
    """A claim and its replies, sorted by join time. Index 0 is the claim."""

    source: str
    posts: list[Post]
    """A deleted post has empty text."""
    parents: list[int]
    """The index of each post's parent, or -1 for the claim. In a prefix that excludes its parent, a post's is 0."""
    times: list[int]
    """The time at which each post joined the thread, in Unix microseconds. Non-decreasing."""
