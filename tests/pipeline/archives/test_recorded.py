"""Compares every recorded sample and thread data set with an oracle that shares no code with the readers."""

import json
import re
import tarfile
from collections import Counter
from compression import zstd
from pathlib import Path

import pytest

from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.schemas.items import DeadLetter, Delete, DeleteAuthor, Post, Repost

SHARED_DIRECTORY = Path(__file__).parents[4] / "shared"
FEED_PATHS = sorted(path for path in SHARED_DIRECTORY.glob("feeds/*/*") if not path.name.startswith("LICENSE"))

pytestmark = pytest.mark.skipif(not FEED_PATHS, reason="the recorded payloads and data sets are not in ../shared")


def iter_items(path):
    return (item for _, items in Archive([path], ReadOptions()) for item in items)


def iter_json_objects(value):
    """Yield `value` and every JSON object nested in it."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for child in value if isinstance(value, list) else ():
        yield from iter_json_objects(child)


def iter_expected_x_items(record):
    if "delete" in record:
        yield "delete", str(record["delete"]["status"]["id"])
    if "action" in record:
        yield "delete", record["id"]
    for tweet in iter_json_objects(record):
        if {"id", "text", "created_at"} <= tweet.keys():
            references = {entry["type"]: entry["id"] for entry in tweet.get("referenced_tweets", [])}
            post_id = tweet.get("edit_history_tweet_ids", [tweet.get("id_str") or str(tweet["id"])])[0]
            if "retweeted" in references or "retweeted_status" in tweet:
                yield "repost", post_id
            else:
                yield "post", post_id, references.get("replied_to") or tweet.get("in_reply_to_status_id_str")


def iter_expected_bluesky_items(record):
    commit = record.get("commit", {})
    if commit.get("collection") in ("app.bsky.feed.post", "app.bsky.feed.repost"):
        uri = f"at://{record['did']}/{commit['collection']}/{commit['rkey']}"
        if commit["operation"] == "delete":
            yield "delete", uri
        elif "subject" in commit["record"]:
            yield "repost", uri
        else:
            yield "post", uri, commit["record"].get("reply", {}).get("parent", {}).get("uri")


def iter_expected_mastodon_items(record):
    if record["event"] == "delete":
        yield "delete", record["payload"]
    elif record["event"].endswith("update") and (status := json.loads(record["payload"]))["visibility"] == "public":
        yield "post", status["id"], status["in_reply_to_id"]


def iter_expected_reddit_items(record):
    yield "post", ("t1_" if "body" in record else "t3_") + record["id"], record.get("parent_id")


@pytest.mark.parametrize("path", FEED_PATHS, ids=lambda path: path.name)
def test_recorded_feed_matches_the_oracle(path):
    content = path.read_bytes()
    if path.suffix == ".zst":
        content = zstd.decompress(content, options={zstd.DecompressionParameter.window_log_max: 31})
    lines = list(filter(bytes.strip, content.splitlines()))
    if path.suffix == ".sse":
        events = re.findall(r"^event: (.*)\ndata: (.*)", content.decode(), re.MULTILINE)
        lines = [json.dumps({"event": event, "payload": data}) for event, data in events]
    oracles = {
        "bluesky": iter_expected_bluesky_items,
        "mastodon": iter_expected_mastodon_items,
        "reddit": iter_expected_reddit_items,
    }
    oracle = oracles.get(path.parent.name.partition("_")[0], iter_expected_x_items)
    expected, invalid_line_count = set(), 0
    for line in lines:
        try:
            expected.update(oracle(json.loads(line)))
        except json.JSONDecodeError:
            invalid_line_count += 1
    items = list(iter_items(path))
    actual = {("post", item.id, item.parent_id) for item in items if isinstance(item, Post)}
    actual |= {("repost", item.id) for item in items if isinstance(item, Repost)}
    actual |= {("delete", item.id) for item in items if isinstance(item, Delete)}
    actual |= {("delete", item.author_id) for item in items if isinstance(item, DeleteAuthor)}
    assert actual == expected
    assert sum(isinstance(item, DeadLetter) for item in items) == invalid_line_count
    assert len(items) >= len(lines)


@pytest.mark.parametrize(
    ("name", "claim_count", "post_count", "labels"),
    [
        ("pheme9", 6425, 104_582, {"rumour": 2402, "non-rumour": 4023}),
        ("pheme5-germanwings", 469, 4489, {"rumour": 238, "non-rumour": 231}),
        ("pheme-follow-graph", 297, 5056, {"rumour": 297}),
        ("rumoureval2019-train", 365, 6683, {"true": 154, "false": 98, "unverified": 113}),
    ],
)
def test_data_set_with_thread_directories(name, claim_count, post_count, labels):
    path = SHARED_DIRECTORY / "data" / f"{name}.tar.xz"
    expected = Counter()
    with tarfile.open(path, "r|xz") as archive:
        for member in archive:
            match = re.search(r"/(\w+)/(?:source-tweets?|reactions|replies)/(\w+)\.json$", member.name)
            if match and not ("reddit" in member.name and json.load(archive.extractfile(member))["kind"] == "more"):
                expected[match.groups()] += 1
    actual = [item for item in iter_items(path) if isinstance(item, Post)]
    assert Counter(((post.root_id or post.id).split("_")[-1], post.id.split("_")[-1]) for post in actual) == expected
    roots = {post.id: post.archive_label for post in actual if not post.root_id and not post.parent_id}
    assert (len(roots), Counter(roots.values())) == (claim_count, labels)
    assert (
        len({post.id for post in actual})
        == len({(p.id, p.parent_id, p.root_id, p.author_id) for p in actual})
        == post_count
    )


def test_twitter15_and_16():
    path = SHARED_DIRECTORY / "data/twitter15-16.tar.xz"
    sizes, labels, line_count = Counter(), {}, 0
    with tarfile.open(path, "r|xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            _, source, *rest = member.name.split("/")
            rows = archive.extractfile(member).read().decode().splitlines()
            if rest[:1] == ["tree"]:
                sizes[source, rest[1][:-4]] = len({row.split("->")[1] for row in rows})
                line_count += len(rows)
            elif rest == ["label.txt"]:
                labels |= {(source, row.split(":")[1]): row.split(":")[0].replace("rumor", "rumour") for row in rows}
    actual_sizes, actual_labels, ids, item_count = Counter(), {}, set(), 0
    for source, items in Archive([path], ReadOptions()):
        item_count += len(items)
        for post in (item for item in items if isinstance(item, Post)):
            actual_sizes[source, post.root_id or post.id] += 1
            ids.add(f"{source} {post.id}")
            if not post.root_id and post.text:
                actual_labels[source, post.id] = post.archive_label
    assert (actual_sizes, actual_labels, item_count, len(ids)) == (sizes, labels, line_count, sizes.total())
    assert Counter(source for source, _ in labels) == {"twitter15": 1490, "twitter16": 818}
