import json
import tarfile
from pathlib import Path

import pytest

from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter, Post, Skipped

NOON = 1_420_632_000_000_000
ROOT_ID = str((NOON // 1000 - 1_288_834_974_657) << 22)


def make_tweet(post_id, parent_id=None, **fields):
    base = {"id_str": post_id, "text": "a &amp; b", "created_at": "Wed Jan 07 12:00:00 +0000 2015"}
    return json.dumps(base | {"in_reply_to_status_id_str": parent_id} | fields, indent=1)


@pytest.fixture(params=["directory", "tar in reverse order"])
def read_dataset(request, tmp_path):
    def read_dataset(name):
        path = tmp_path / name
        if request.param != "directory":
            with tarfile.open(tmp_path / "all.tar", "w") as archive:
                for file in sorted(path.rglob("*"), reverse=True):
                    archive.add(file, file.relative_to(tmp_path), recursive=False)
            path = tmp_path / "all.tar"
        archive = Archive([path], ReadOptions())
        sources_and_items = [(source, item) for source, items in archive for item in items]
        assert archive.ignored_files == []
        return {source for source, _ in sources_and_items}, [item for _, item in sources_and_items]

    return read_dataset


@pytest.mark.parametrize(
    ("thread_directory", "source_directory", "label"),
    [
        (f"storm-all-rnr-threads/non-rumours/{ROOT_ID}", "source-tweets", "non-rumour"),
        (f"storm/rumours/{ROOT_ID}", "source-tweet", "rumour"),
        (f"threads/en/storm/{ROOT_ID}", "source-tweets", "rumour"),
    ],
)
def test_pheme_layouts(write_file, read_dataset, thread_directory, source_directory, label):
    write_file(
        f"set/{thread_directory}/{source_directory}/{ROOT_ID}.json",
        make_tweet(ROOT_ID, "5", quoted_status=json.loads(make_tweet("6"))),
    )
    write_file(f"set/{thread_directory}/reactions/{ROOT_ID}.json", make_tweet(ROOT_ID, "5"))
    write_file(f"set/{thread_directory}/reactions/2.json", make_tweet("2"))
    write_file(f"set/{thread_directory}/reactions/3.json", make_tweet("3", "absent"))
    write_file(f"set/{thread_directory}/reactions/4.json", make_tweet("4")[:20])
    write_file(f"set/{thread_directory}/reactions/._2.json", b"\0\5")
    write_file(f"set/{thread_directory}/structure.json", "{}")
    sources, items = read_dataset("set")
    posts = [item for item in items if isinstance(item, Post)]
    assert sorted((post.id, post.parent_id, post.root_id, post.archive_label) for post in posts) == [
        ("2", None, ROOT_ID, None),
        ("3", "absent", ROOT_ID, None),
        *[(ROOT_ID, None, None, label)] * 2,
    ]
    assert (sources, {(post.community, post.text) for post in posts}) == ({"pheme"}, {("storm", "a & b")})
    assert [item.location[-6:] for item in items if isinstance(item, DeadLetter)] == ["4.json"]


def test_single_pheme_thread_keeps_its_label(write_file, read_items, monkeypatch):
    monkeypatch.chdir(
        write_file(f"storm/rumours/{ROOT_ID}/source-tweet/{ROOT_ID}.json", make_tweet(ROOT_ID)).parents[1]
    )
    [claim] = read_items(Path())
    assert (claim.archive_label, claim.community) == ("rumour", "storm")


def test_similar_directory_names_are_not_detected_as_a_data_set(write_file, read_dataset):
    for index, name in enumerate(["2024/replies/01.json", "2024/raw.json", "2024/images/1.json", "label.txt"]):
        write_file(f"set/{name}", json.dumps({"id": index, "parent_id": None, "created_at": 1e9, "text": ""}))
    sources, posts = read_dataset("set")
    assert (sources, len(posts)) == ({"custom"}, 4)


def test_rumoureval_labels_and_stances(write_file, read_dataset):
    row = {"created_utc": 1e9, "subreddit": "news"}
    submission = {"kind": "Listing", "data": {"children": [{"kind": "t3", "data": row | {"id": "a", "title": "T"}}]}}
    comment = {"kind": "t1", "data": row | {"id": "b", "body": "B", "link_id": "t3_a", "parent_id": "t3_a"}}
    write_file("set/reddit-dev-data/a/source-tweet/a.json", json.dumps(submission))
    write_file("set/reddit-dev-data/a/raw.json", json.dumps([submission]))
    write_file("set/reddit-dev-data/a/replies/b.json", json.dumps(comment))
    write_file("set/reddit-dev-data/a/replies/c.json", json.dumps({"kind": "more", "data": {"id": "c"}}))
    write_file("set/twitter-english/storm/1/source-tweet/1.json", make_tweet("1"))
    write_file("set/twitter-english/storm/1/replies/2.json", make_tweet("2", "1"))
    write_file("set/dev-key.json", json.dumps({"subtaskaenglish": {"b": "deny"}, "subtaskbenglish": {"a": "false"}}))
    write_file(
        "set/train-key.json", json.dumps({"subtaskaenglish": {"1": "support"}, "subtaskbenglish": {"1": "true"}})
    )
    sources, items = read_dataset("set")
    items.remove(Skipped("not_a_post"))
    assert sources == {"rumoureval"}
    assert {post.id: (post.root_id, post.community, post.archive_label, post.archive_stance) for post in items} == {
        "t3_a": (None, "dev/reddit", "false", None),
        "t1_b": ("t3_a", "dev/reddit", None, "deny"),
        "1": (None, "train/storm", "true", "support"),
        "2": ("1", "train/storm", None, None),
    }


def test_twitter15_nodes_with_the_same_tweet_id_get_distinct_ids(write_file, read_dataset, read_items):
    root, first, second, early = (
        str([user, ROOT_ID, delay]) for user, delay in zip("7898", ["0.0", "1.5", "2.0", "-1.0"], strict=True)
    )
    edges = [
        (first, first),
        (first, second),
        ("['ROOT', 'ROOT', '0.0']", root),
        (root, first),
        (root, second),
        (root, early),
    ]
    tree = write_file(f"set/twitter16/tree/{ROOT_ID}.txt", "".join(f"{parent}->{child}\n" for parent, child in edges))
    with pytest.raises(ClaimwatchError, match=r"Pass the directory that contains source_tweets\.txt"):
        read_items(tree.parent)
    write_file("set/twitter16/label.txt", f"non-rumor:{ROOT_ID}\r\n")
    write_file("set/twitter16/source_tweets.txt", f"{ROOT_ID}\tthe claim\r\n")
    sources, items = read_dataset("set")
    posts = [item for item in items if isinstance(item, Post)]
    assert (sources, len(items)) == ({"twitter16"}, len(edges))
    assert [
        (post.id, post.parent_id, post.text, post.archive_label, (post.seen_at - NOON) / 1e6) for post in posts
    ] == [
        (f"{ROOT_ID}-1", ROOT_ID, "", None, 90),
        (f"{ROOT_ID}-2", f"{ROOT_ID}-1", "", None, 120),
        (ROOT_ID, None, "the claim", "non-rumour", 0),
        (f"{ROOT_ID}-3", ROOT_ID, "", None, -60),
    ]
