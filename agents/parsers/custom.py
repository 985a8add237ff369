"""Custom records: JSON objects or CSV rows with the fields of `columns.FIELDS`, or with names that map to them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from claimwatch.agents.parsers.columns import FIELDS, normalize_column_name
from claimwatch.agents.parsers.date_parser import DateParser
from claimwatch.agents.parsers.validation import (
    NULL_MARKERS,
    InvalidFileError,
    InvalidRecordError,
    normalize_id,
    parse_count,
    parse_id,
    quote_value,
)
from claimwatch.schemas.items import Delete, DeleteAuthor, Edit, Item, Post

_PARENT_SYNONYM = re.compile(r"(?:parent|(?:in)?repl(?:y|ied)to)(?:post|message|comment|tweet|status)?(?:id)?")
_FIELD_ALIASES = {"event": "community", "language": "lang"}
_FIELD_BY_NORMALIZED_NAME = {normalize_column_name(field): field for field in FIELDS} | _FIELD_ALIASES
_CORE_FIELDS = {"id", "parent_id", "root_id", "author_id", "created_at", "seen_at", "text", "op"}
_METADATA_FIELDS = frozenset(FIELDS) - _CORE_FIELDS
_LABEL_ALIASES = {"rumor": "rumour", "nonrumor": "non-rumour", "nonrumour": "non-rumour"}

type Layout = tuple[tuple[str, str, tuple[str, ...]], ...]
"""For each field that a record has: the field's name, the record's key for it, and the path below that key."""


class CustomParser:
    """Parses the records of one file or topic.

    `columns` maps a field name to a key or dotted path in the records; "" declares that they have no such field.
    """

    def __init__(self, columns: Mapping[str, str], date_parser: DateParser) -> None:
        self._columns = tuple(columns.items())
        self._mapped_fields = frozenset(columns)
        self._date_parser = date_parser
        self.unseen_fields = {field for field, path in columns.items() if path}
        """The fields of `columns` that no record has had so far."""

    def get_layout(self, keys: Iterable[str]) -> Layout:
        return _compute_layout(tuple(keys), self._columns)

    def parse_record(self, record: Mapping[str, Any], seen_at: int | None = None) -> Item:
        """Convert `record` to an item. `seen_at` is the arrival time, used if the record has no `seen_at` field."""
        values = {}
        for field, key, path in self.get_layout(record):
            try:
                values[field] = _get_nested_value(record[key], path) if path else record[key]
            except LookupError:
                continue
        if self.unseen_fields:
            self.unseen_fields.difference_update(values)
        if "parent_id" not in values and "root_id" not in values and "parent_id" not in self._mapped_fields:
            _reject_parent_synonyms(tuple(record))
        return self._build_item(values, seen_at)

    def _build_item(self, values: dict[str, Any], arrived_at: int | None) -> Item:
        get = values.get
        created_at = self._date_parser.parse_date(get("created_at"))
        seen_at = ("seen_at" in values and self._date_parser.parse_date(values["seen_at"])) or arrived_at or created_at
        operation = normalize_column_name(_parse_keyword(get("op")) or "create") if "op" in values else "create"
        author_id = normalize_id(get("author_id"), "author_id")
        if operation == "deleteauthor":
            return DeleteAuthor(parse_id(author_id, "author_id"), seen_at)
        post_id = parse_id(normalize_id(get("id"), "id", nullable=False))
        if operation == "delete":
            return Delete(post_id, seen_at)
        if operation not in ("create", "edit"):
            raise InvalidRecordError("op is none of create, edit, delete and delete-author")
        if "text" not in values:
            raise InvalidRecordError("text is missing")
        text = values["text"]
        if type(text) is not str:
            if isinstance(text, dict | list):
                raise InvalidRecordError(
                    "text is an object or a list; name the field inside it with --columns text=PATH"
                )
            text = "" if text is None else str(text)
        parent_id, root_id = normalize_id(get("parent_id"), "parent_id"), normalize_id(get("root_id"), "root_id")
        post = Post(post_id, text, parent_id, root_id, author_id, created_at, seen_at)
        if operation == "edit":
            if seen_at is None:
                raise InvalidRecordError("an edit needs a time, in seen_at or created_at")
            if parent_id is None and root_id is None:
                return Edit(post_id, text, seen_at)
            post.edited_at = seen_at
        if not _METADATA_FIELDS.isdisjoint(values):
            _add_metadata(post, values)
        return post


@lru_cache(maxsize=256)
def _reject_parent_synonyms(keys: tuple[str, ...]) -> None:
    """Raise if a key such as `reply_to` is not mapped to `parent_id`: every reply would be parsed as a claim."""
    for key in keys:
        if _PARENT_SYNONYM.fullmatch(normalize_column_name(key)):
            raise InvalidFileError(
                f"the record has {quote_value(key)} but no parent_id. Say where the parent's id is with"
                " --columns parent_id=FIELD, or write parent_id= if every record is a claim"
            )


def _add_metadata(post: Post, values: Mapping[str, Any]) -> None:
    get = values.get
    post.handle, post.url = _parse_string(get("handle")), _parse_string(get("url"))
    post.lang, post.community = _parse_string(get("lang")), _parse_string(get("community"))
    post.attached_text = _parse_string(get("attached_text"))
    post.repost_count, post.reply_count = parse_count(get("repost_count")), parse_count(get("reply_count"))
    post.quoted_id = normalize_id(get("quoted_id"), "quoted_id")
    if label := _parse_keyword(get("label")):
        post.archive_label = _LABEL_ALIASES.get(normalize_column_name(label), label)
    post.archive_stance = _parse_keyword(get("stance"))
    if links := get("links"):
        post.links = tuple(filter(None, map(_parse_string, links if isinstance(links, list) else str(links).split())))


def _parse_string(value: object) -> str | None:
    """Return a scalar as stripped text, or None for a null marker, an object or a list."""
    if value is None or isinstance(value, dict | list):
        return None
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    return None if text in NULL_MARKERS else text


def _parse_keyword(value: object) -> str | None:
    """Normalise the value of an enumerated field: NFKC, lower case, no trailing period."""
    return (text := _parse_string(value)) and (unicodedata.normalize("NFKC", text).lower().rstrip(".") or None)


@lru_cache(maxsize=256)
def _compute_layout(keys: tuple[str, ...], columns: tuple[tuple[str, str], ...]) -> Layout:
    key_and_path_by_field: dict[str, tuple[str, tuple[str, ...]]] = {}
    for key in keys:
        field = _FIELD_BY_NORMALIZED_NAME.get(normalize_column_name(key))
        if field and (field not in key_and_path_by_field or key == field):
            key_and_path_by_field[field] = key, ()
    for field, path in columns:
        key_and_path_by_field.pop(field, None)
        first_segment, *inner_segments = path.split(".")
        if path and (flat_key := _find_key(keys, path)) is not None:
            key_and_path_by_field[field] = flat_key, ()
        elif inner_segments and (outer_key := _find_key(keys, first_segment)) is not None:
            key_and_path_by_field[field] = outer_key, tuple(inner_segments)
    return tuple((field, key, path) for field, (key, path) in key_and_path_by_field.items())


def _find_key(keys: Iterable[str], name: str) -> str | None:
    """Return `name` if it is in `keys`, else the first key that equals it after normalisation."""
    if name in keys:
        return name
    return next((key for key in keys if normalize_column_name(key) == normalize_column_name(name)), None)


def _get_nested_value(value: Any, path: Sequence[str]) -> Any:
    """Return the value at `path` inside `value`. Raise LookupError if there is none."""
    for segment in path:
        if isinstance(value, str):  # JSON inside a CSV cell or a JSON string.
            try:
                value = msgspec.json.decode(value.replace("\\u0000", "\\ufffd"))
            except ValueError, RecursionError:
                raise LookupError(segment) from None
        if isinstance(value, dict):
            value = value[_find_key(value, segment)]
        elif isinstance(value, list) and segment.isdecimal():
            value = value[int(segment)]
        else:
            raise LookupError(segment)
    return value
