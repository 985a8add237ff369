"""Generates benchmark inputs of various shapes and formats from PHEME's posts."""

import csv
import hashlib
import json
import random
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from claimwatch.schemas.items import Post
from claimwatch.schemas.threads import Thread
from claimwatch.schemas.timestamps import SECOND, to_datetime

_YEAR = 365 * 86_400 * SECOND
_START_TIME = 1_600_000_000 * SECOND
_POST_COLLECTION = "app.bsky.feed.post"


def to_custom_record(post: Post) -> dict[str, str | None]:
    fields = {name: getattr(post, name) for name in ("id", "parent_id", "root_id", "author_id", "text")}
    return fields | {"created_at": to_datetime(post.seen_at or 0).isoformat(), "label": post.archive_label}


def to_reddit_record(post: Post) -> dict[str, object]:
    """Return `post` as a row of a Pushshift dump."""
    row = {"id": post.id, "author": post.author_id, "created_utc": (post.seen_at or 0) // SECOND, "subreddit": "news"}
    if post.parent_id is None:
        return row | {"title": post.text, "selftext": "", "is_self": True, "num_comments": 0}
    parent_kind = "t3" if post.parent_id == post.root_id else "t1"
    return row | {"body": post.text, "parent_id": f"{parent_kind}_{post.parent_id}", "link_id": f"t3_{post.root_id}"}


def to_jetstream_event(post: Post) -> dict[str, object]:
    seen_at = post.seen_at or 0
    created_at = to_datetime(seen_at).isoformat()
    record: dict[str, object] = {"$type": _POST_COLLECTION, "createdAt": created_at, "text": post.text}
    if post.parent_id:
        record["reply"] = {
            role: {"uri": f"at://{_derive_did(post_id)}/{_POST_COLLECTION}/{post_id}"}
            for role, post_id in (("parent", post.parent_id), ("root", post.root_id))
        }
    commit = {"operation": "create", "collection": _POST_COLLECTION, "rkey": post.id, "record": record}
    return {"did": _derive_did(post.id), "time_us": seen_at, "kind": "commit", "commit": commit}


def _derive_did(post_id: str | None) -> str:
    return f"did:plc:{hashlib.sha256(str(post_id).encode()).hexdigest()[:24]}"


def write_json_lines(
    path: Path, posts: Iterable[Post], to_record: Callable[[Post], Mapping[str, object]] = to_custom_record
) -> Path:
    with path.open("wb") as file:
        file.writelines(msgspec.json.encode(to_record(post)) + b"\n" for post in posts)
    return path


def write_csv(path: Path, posts: Iterable[Post]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(to_custom_record(Post("", ""))))
        writer.writeheader()
        writer.writerows(map(to_custom_record, posts))
    return path


def iter_thread_copies(threads: Sequence[Thread], copy_count: int = 1) -> Iterator[Post]:
    """Yield the posts of `threads` `copy_count` times. Each copy has new ids, and is a year later than the last."""
    for copy_index in range(copy_count):
        for thread in threads:
            for post, timestamp in zip(thread.posts, thread.times, strict=True):
                yield replace(
                    post,
                    id=f"{copy_index}{post.id}",
                    parent_id=post.parent_id and f"{copy_index}{post.parent_id}",
                    root_id=post.root_id and f"{copy_index}{post.root_id}",
                    seen_at=timestamp + copy_index * _YEAR,
                )


def generate_posts(
    texts: Sequence[str], post_count: int, thread_size: int, chain_probability: float = 0.0, id_prefix: str = "t"
) -> Iterator[Post]:
    """Yield `post_count` posts, one second apart, in threads of `thread_size`.

    A reply's parent is the previous post with probability `chain_probability`, and otherwise the claim.
    """
    rng = random.Random(0)
    for index in range(post_count):
        root_id = f"{id_prefix}{index - index % thread_size}" if index % thread_size else None
        parent_id = f"{id_prefix}{index - 1}" if root_id and rng.random() < chain_probability else root_id
        author_id = f"author{rng.randrange(50_000)}"
        seen_at = _START_TIME + index * SECOND
        yield Post(f"{id_prefix}{index}", rng.choice(texts), parent_id, root_id, author_id, seen_at=seen_at)


def read_raw_tweets(pheme_path: Path) -> list[tuple[int, bytes]]:
    """Return the Unix milliseconds and the X v1.1 payload of each of PHEME's tweets, oldest first."""
    tweets_by_id = {}
    for path, content in _iter_files(pheme_path):
        directory, _, file_name = path.rpartition("/")
        if directory.endswith(("/source-tweets", "/reactions")) and file_name[0].isdigit():
            tweet = json.loads(content)
            created_at = datetime.strptime(tweet["created_at"], "%a %b %d %H:%M:%S %z %Y")
            payload = json.dumps(tweet, separators=(",", ":")).encode()
            tweets_by_id[tweet["id"]] = int(created_at.timestamp()) * 1000, payload
    return [tweets_by_id[tweet_id] for tweet_id in sorted(tweets_by_id)]


def _iter_files(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.is_dir():
        yield from ((str(file), file.read_bytes()) for file in path.rglob("*.json"))
        return
    with tarfile.open(path, "r|*") as archive:
        yield from ((member.name, file.read()) for member in archive if (file := archive.extractfile(member)))
