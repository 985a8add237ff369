"""Research data sets with one directory or file per thread: PHEME, RumourEval, Twitter15 and Twitter16.

A file's path identifies its thread, and often its label.
"""

import pickle
import re
import tempfile
from collections.abc import Iterator
from typing import IO, Self

import msgspec

from claimwatch.agents.parsers import reddit, x_v1
from claimwatch.agents.parsers.dispatch import Format
from claimwatch.agents.parsers.json_decoding import decode_json
from claimwatch.agents.parsers.timestamps import from_snowflake
from claimwatch.agents.parsers.twitter15 import parse_tree
from claimwatch.agents.parsers.validation import (
    MAX_RECORD_BYTES,
    InvalidRecordError,
    escape_unprintable,
    parse_id,
    sanitize_text,
    validate_item,
)
from claimwatch.pipeline.archives.containers import ArchiveMember
from claimwatch.pipeline.archives.file_reader import FormatBatch
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter, Item, Post

PHEME = Format("pheme", "pheme")
RUMOUREVAL = Format("rumoureval", "rumoureval")
TWITTER15 = Format("twitter15", "twitter15")
TWITTER16 = Format("twitter16", "twitter16")

_POST_DIRECTORIES = frozenset({"source-tweet", "source-tweets", "reactions", "replies"})
_PHEME_LABEL_BY_DIRECTORY = {"rumours": "rumour", "non-rumours": "non-rumour"}
_RUMOUREVAL_REDDIT_DIRECTORY = re.compile(r"reddit-\w+-data")
_RUMOUREVAL_TWITTER_DIRECTORY = re.compile(r"twitter-english|twitter-\w+-test-data")
_SPLIT_BY_KEY_FILE = {"train-key.json": "train", "dev-key.json": "dev", "final-eval-key.json": "test"}
_THREAD_METADATA_FILES = frozenset(
    {"structure.json", "annotation.json", "raw.json", "retweets.json", "urls.dat", "images.dat", "who-follows-whom.dat"}
)
_THREAD_METADATA_DIRECTORIES = frozenset({"images", "urls-content", "url-content", "context"})
_HEAD_BYTES = 64


class _RumourEvalKey(msgspec.Struct):
    subtaskaenglish: dict[str, str] = {}
    """Stance by post id."""
    subtaskbenglish: dict[str, str] = {}
    """Veracity label by thread id."""


class ResearchDatasetReader:
    """Reads the data-set files under one input path.

    A label file may come after its threads, so such threads are spooled to a temporary file until
    `iter_deferred_batches` is called.
    """

    def __init__(self) -> None:
        self._spool: IO[bytes] | None = None
        self._stance_by_post: dict[str, str] = {}
        self._split_and_label_by_thread: dict[str, tuple[str, str]] = {}
        # Twitter15 and Twitter16: keyed by the data set's directory, then by claim id.
        self._tree_labels: dict[str, dict[str, str]] = {}
        self._tree_texts: dict[str, dict[str, str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._spool:
            self._spool.close()

    def read_member(self, member: ArchiveMember) -> list[FormatBatch] | None:
        """Return the batches of `member` that are ready, or None, without consuming it, if it is in no data set."""
        parts = _split_path(member.path)
        directory, file_name = parts[-2:]
        if directory in _POST_DIRECTORIES and file_name.endswith(".json") and (dataset := _detect_dataset(parts[:-2])):
            return [(PHEME, _parse_pheme_post(member, parts))] if dataset is PHEME else self._spool_member(member)
        if file_name in _THREAD_METADATA_FILES and _detect_dataset(parts[:-1]):
            return []
        if directory in _THREAD_METADATA_DIRECTORIES and _detect_dataset(parts[:-2]):
            return []
        if file_name in _SPLIT_BY_KEY_FILE:
            return self._read_key_file(member, _SPLIT_BY_KEY_FILE[file_name])
        if directory == "tree" and file_name.endswith(".txt") and _peek_head(member).startswith(b"['"):
            dataset_directory = member.path.rsplit("/", 2)[0]
            if dataset_directory in self._tree_labels and dataset_directory in self._tree_texts:
                return [self._parse_tree_file(member)]
            return self._spool_member(member)
        if file_name == "label.txt" and re.match(rb"[\w-]+:\d+\s", _peek_head(member)):
            rows = (line.partition(":") for line in _read_lines(member))
            labels = {claim_id.strip(): label.replace("rumor", "rumour") for label, _, claim_id in rows}
            self._tree_labels[member.path.rpartition("/")[0]] = labels
            return []
        if file_name == "source_tweets.txt" and re.match(rb"\d+\t", _peek_head(member)):
            rows = (line.partition("\t") for line in _read_lines(member))
            self._tree_texts[member.path.rpartition("/")[0]] = {claim_id: text for claim_id, _, text in rows}
            return []
        return None

    def iter_deferred_batches(self) -> Iterator[FormatBatch]:
        """Parse the spooled files. Call this after the last member, when all labels are known."""
        if self._spool is None:
            return
        end_offset = self._spool.tell()
        self._spool.seek(0)
        while self._spool.tell() < end_offset:
            member = ArchiveMember(*pickle.load(self._spool))
            if member.path.endswith(".txt"):
                yield self._parse_tree_file(member)
            else:
                yield RUMOUREVAL, self._parse_rumoureval_post(member)

    def _spool_member(self, member: ArchiveMember) -> list[FormatBatch]:
        if self._spool is None:
            self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        pickle.dump((member.name, member.path, _read_content(member)), self._spool)
        return []

    def _read_key_file(self, member: ArchiveMember, split: str) -> list[FormatBatch]:
        try:
            key = decode_json(_read_content(member), msgspec.json.Decoder(_RumourEvalKey).decode)
        except InvalidRecordError as error:
            return [(RUMOUREVAL, [DeadLetter(escape_unprintable(member.name), str(error))])]
        self._stance_by_post |= key.subtaskaenglish
        self._split_and_label_by_thread |= {
            thread_id: (split, label) for thread_id, label in key.subtaskbenglish.items()
        }
        return []

    def _parse_rumoureval_post(self, member: ArchiveMember) -> list[Item]:
        event, thread_id = _split_path(member.path)[-4:-2]
        split, label = self._split_and_label_by_thread.get(thread_id, (None, None))
        location = escape_unprintable(member.name)
        try:
            if _RUMOUREVAL_REDDIT_DIRECTORY.fullmatch(event):
                event, thread_id = "reddit", f"t3_{thread_id}"
                # Only the first post is used: the replies that a file may nest also have files of their own.
                item = decode_json(_read_content(member), lambda payload: reddit.parse_thing(payload, None))[0]
            else:
                item = decode_json(_read_content(member), x_v1.parse_outer_status)
            if isinstance(item, Post):
                _assign_thread(item, thread_id, label, f"{split}/{event}" if split else event)
                item.archive_stance = self._stance_by_post.get(item.id.rpartition("_")[2])
        except InvalidRecordError as error:
            item = DeadLetter(location, str(error))
        return [validate_item(item, location)]

    def _parse_tree_file(self, member: ArchiveMember) -> FormatBatch:
        dataset_directory, _, file_name = member.path.rsplit("/", 2)
        name, claim_id = escape_unprintable(member.name), file_name.removesuffix(".txt")
        if dataset_directory not in self._tree_texts:
            raise ClaimwatchError(
                f"{name}: the text of the claim is in source_tweets.txt, which was not found. Pass the directory that"
                " contains source_tweets.txt, label.txt and tree/."
            )
        text = self._tree_texts[dataset_directory].get(claim_id, "")
        label = self._tree_labels.get(dataset_directory, {}).get(claim_id)
        dataset = TWITTER16 if "16" in dataset_directory.rpartition("/")[2] else TWITTER15
        return dataset, parse_tree(_read_content(member), claim_id, text, label, name)


def _detect_dataset(directories: list[str]) -> Format | None:
    """Return the data set in which the last of `directories` is a thread, or None, as for a user's `2024/replies`."""
    grandparent, parent, thread_id = directories[-3:]
    if parent in _PHEME_LABEL_BY_DIRECTORY:
        return PHEME
    if _RUMOUREVAL_REDDIT_DIRECTORY.fullmatch(parent) or _RUMOUREVAL_TWITTER_DIRECTORY.fullmatch(grandparent):
        return RUMOUREVAL
    return PHEME if from_snowflake(thread_id) else None


def _parse_pheme_post(member: ArchiveMember, parts: list[str]) -> list[Item]:
    label = _PHEME_LABEL_BY_DIRECTORY.get(parts[-4])
    event = parts[-5].removesuffix("-all-rnr-threads") if label else None
    if parts[-6] == "threads":  # The rumour-scheme release, threads/LANGUAGE/EVENT, contains only rumours.
        label, event = label or "rumour", event or parts[-4]
    location = escape_unprintable(member.name)
    try:
        post = decode_json(_read_content(member), x_v1.parse_outer_status)
        _assign_thread(post, parts[-3], label, event)
    except InvalidRecordError as error:
        return [DeadLetter(location, str(error))]
    return [validate_item(post, location)]


def _assign_thread(post: Post, thread_id: str, label: str | None, community: str | None) -> None:
    post.community = community and sanitize_text(community)
    post.edited_at = None  # A data set contains one version of each post.
    if post.id == thread_id:
        post.parent_id, post.root_id, post.archive_label = None, None, label
    else:
        post.root_id = parse_id(sanitize_text(thread_id), "the thread's folder name")


def _split_path(path: str) -> list[str]:
    """Return the remainder of `path`, then its last six components, padded on the left with empty strings."""
    return f"//////{path}".rsplit("/", 6)


def _peek_head(member: ArchiveMember) -> bytes:
    return member.content[:_HEAD_BYTES] if isinstance(member.content, bytes) else member.content.peek(_HEAD_BYTES)


def _read_content(member: ArchiveMember) -> bytes:
    return member.content if isinstance(member.content, bytes) else member.content.read(MAX_RECORD_BYTES + 1)


def _read_lines(member: ArchiveMember) -> list[str]:
    content = _read_content(member)
    if len(content) > MAX_RECORD_BYTES:
        raise ClaimwatchError(
            f"{escape_unprintable(member.name)}: the file is larger than {MAX_RECORD_BYTES >> 20} MiB. Split the data"
            " set."
        )
    return [line.rstrip("\r") for line in sanitize_text(content.decode("utf-8-sig", "replace")).split("\n")]
