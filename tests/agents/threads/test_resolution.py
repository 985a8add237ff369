"""Thread resolution, on both post stores."""

import itertools
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claimwatch.agents.storage.postgres_posts import PostgresPostStore
from claimwatch.agents.storage.sqlite_posts import SqlitePostStore
from claimwatch.agents.threads.resolution import WriteSet
from claimwatch.agents.threads.tree import Tree
from claimwatch.infra.clients.postgres import fetch_scalar, open_database
from claimwatch.models.nn.prefixes import resolve_parent_indices
from claimwatch.schemas.items import Delete, DeleteAuthor, Edit, Post, Repost

_source_numbers = itertools.count()


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def apply_batches(request):
    """A function that applies batches of items to an empty source. It returns the stored posts by id, and outcomes."""

    def apply_to_sqlite(*batches):
        with closing(sqlite3.connect("")) as database:
            store = SqlitePostStore(database, "s")
            outcomes = [outcome for items in batches for outcome in store.apply_items(items).outcomes]
            return get_stored_posts(store, batches), outcomes

    def apply_to_postgres(*batches):
        store, outcomes = PostgresPostStore(connection, f"s{next(_source_numbers)}"), []
        for items in batches:
            with connection.transaction():
                write_set = WriteSet(store, items, fetch_scalar(connection, "select nextval('versions')"))
                store.write_changes(write_set)
            outcomes += write_set.outcomes
        return get_stored_posts(store, batches), outcomes

    if request.param == "sqlite":
        yield apply_to_sqlite
    else:
        with open_database(request.getfixturevalue("new_deployment")().settings) as connection:
            yield apply_to_postgres


def get_stored_posts(store, batches):
    post_ids = {item.id for items in batches for item in items if isinstance(item, Post | Edit)}
    return {stored.post.id: stored for stored in store.get_posts(post_ids)}


def make_post(post_id, parent_id=None, root_id=None, text="text", seen_at=1, **fields):
    return Post(post_id, text, parent_id, root_id, seen_at=seen_at, **fields)


def apply_permutations(apply_batches, items):
    """Yield the stored posts after each permutation of `items`, applied as one batch and as one batch per item."""
    for permutation in itertools.permutations(items):
        yield apply_batches(list(permutation))[0]
        yield apply_batches(*([item] for item in permutation))[0]


def get_parent_ids(stored_posts, claim_id):
    tree = Tree(claim_id, [stored.to_node() for stored in stored_posts.values() if stored.claim_id == claim_id])
    ids = [node.id for node in tree.nodes]
    return {ids[index]: ids[parent] for index, parent in enumerate(resolve_parent_indices(tree.parents)) if index}


@st.composite
def generate_archives(draw):
    """Return posts, their edits and deletes, and batches that shuffle all of these with truncated copies."""
    ids = [str(number) for number in range(draw(st.integers(1, 9)))]
    references = st.none() | st.sampled_from([*ids, "absent"])
    posts = [
        make_post(
            post_id,
            draw(references),
            draw(references),
            "whole text",
            draw(st.integers(1, 5)),
            author_id=f"a{int(post_id) % 3}",
        )
        for post_id in ids
    ]
    truncated_copies = [
        make_post(post.id, post.parent_id, post.root_id, "whole", 7, author_id=post.author_id)
        for post in posts
        if draw(st.booleans())
    ]
    existing_ids = st.sampled_from(ids)
    edits = st.builds(Edit, existing_ids, st.sampled_from(["new", "newer"]), st.integers(8, 10))
    changes = draw(st.lists(edits | st.builds(Delete, existing_ids) | st.just(DeleteAuthor("a2")), max_size=3))
    items = draw(st.permutations(posts + truncated_copies + changes))
    boundaries = sorted(draw(st.sets(st.integers(1, len(items)), max_size=4)))
    return posts, changes, [items[start:end] for start, end in itertools.pairwise([0, *boundaries, len(items)])]


def find_expected_claim_id(posts, post_id):
    posts_by_id, visited_ids = {post.id: post for post in posts}, set()
    while post_id in posts_by_id and post_id not in visited_ids:
        visited_ids.add(post_id)
        post = posts_by_id[post_id]
        references = [reference for reference in (post.root_id, post.parent_id) if reference not in (None, post_id)]
        if not references:
            return post_id
        post_id = references[0]
    return None


@settings(max_examples=150)
@given(archive=generate_archives())
def test_stored_posts_do_not_depend_on_order_or_batching(apply_batches, archive):
    posts, changes, batches = archive
    stored_posts, outcomes = apply_batches(*batches)
    assert len(outcomes) == sum(map(len, batches))
    assert Counter(outcomes)["stored"] == len(stored_posts) == len(posts)
    for post in posts:
        is_deleted = Delete(post.id) in changes or DeleteAuthor(post.author_id) in changes
        edits = [
            (edit.seen_at, len(edit.text), edit.text)
            for edit in changes
            if isinstance(edit, Edit) and edit.id == post.id
        ]
        stored = stored_posts[post.id]
        assert stored.claim_id == find_expected_claim_id(posts, post.id)
        assert stored.post.text == ("" if is_deleted else max(edits)[2] if edits else "whole text")
        assert (stored.post.seen_at, stored.post.author_id) == (post.seen_at, None if is_deleted else post.author_id)


def test_deleted_post_keeps_its_replies(apply_batches):
    items = [make_post("c"), make_post("m", "c"), make_post("r", "m"), Delete("m")]
    for stored_posts in apply_permutations(apply_batches, items):
        assert get_parent_ids(stored_posts, "c") == {"m": "c", "r": "m"}
        assert (stored_posts["m"].post.deleted, stored_posts["m"].post.text) == (True, "")


def test_later_copy_or_edit_does_not_restore_a_deleted_post(apply_batches):
    later_items = [make_post("c", text="text again"), Edit("c", "edited", 5)]
    stored_posts, outcomes = apply_batches([make_post("c")], [Delete("c")], later_items)
    assert (stored_posts["c"].post.text, outcomes) == ("", ["stored", "delete", "duplicate", "duplicate"])


def test_root_with_an_alias_is_one_claim(apply_batches):
    edited = make_post("c", text="new", edited_at=5, aliases=("c2",))
    items = [make_post("c", text="old and long"), edited, make_post("a", "c"), make_post("b", "c2")]
    for stored_posts in apply_permutations(apply_batches, items):
        assert get_parent_ids(stored_posts, "c") == {"a": "c", "b": "c"}
        assert stored_posts["c"].post.text == "new"


def test_deleting_an_alias_deletes_the_post(apply_batches):
    items = [make_post("c"), make_post("c", edited_at=5, aliases=("c2",)), Delete("c2")]
    for stored_posts in apply_permutations(apply_batches, items):
        assert stored_posts["c"].post.deleted


def test_reply_whose_root_is_a_reply_joins_the_actual_claim(apply_batches):
    items = [make_post("c"), make_post("m", "c", "c"), make_post("r", "m", "m")]
    for stored_posts in apply_permutations(apply_batches, items):
        assert get_parent_ids(stored_posts, "c") == {"m": "c", "r": "m"}


def test_posts_in_cycles_or_with_foreign_parents_attach_to_the_root(apply_batches):
    cycles = [make_post("a", "b", "c"), make_post("b", "a", "c"), make_post("child", "a", "c")]
    other_posts = [
        make_post("self", "self", "c"),
        make_post("c"),
        make_post("other"),
        make_post("foreign", "other", "c"),
    ]
    stored_posts, _ = apply_batches(cycles + other_posts)
    assert get_parent_ids(stored_posts, "c") == {"a": "c", "b": "c", "child": "a", "self": "c", "foreign": "c"}


def test_self_parent_is_a_claim_and_a_rootless_cycle_is_orphaned(apply_batches):
    stored_posts, _ = apply_batches([make_post("c", "c"), make_post("a", "b"), make_post("b", "a")])
    assert {post_id: stored.claim_id for post_id, stored in stored_posts.items()} == {"c": "c", "a": None, "b": None}


def test_repost_creates_no_claim(apply_batches):
    stored_posts, outcomes = apply_batches([Repost("rt", "c"), make_post("c")])
    assert (list(stored_posts), outcomes) == (["c"], ["repost", "stored"])


def test_id_conflict_is_a_dead_letter(apply_batches):
    conflicting_post = make_post("1", text="quite another text", author_id="b")
    stored_posts, outcomes = apply_batches([make_post("1", author_id="a")], [conflicting_post])
    assert (stored_posts["1"].post.text, outcomes) == ("text", ["stored", "dead_letter"])


def test_deep_chain_of_orphans_is_resolved_when_its_root_arrives(apply_batches):
    orphans = [make_post(str(number), str(number - 1)) for number in range(3000, 0, -1)]
    stored_posts, _ = apply_batches(orphans, [make_post("0")])
    assert Counter(stored.claim_id for stored in stored_posts.values()) == {"0": 3001}
