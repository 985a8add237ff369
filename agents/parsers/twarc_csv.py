"""X API v2 posts as CSV rows written by twarc-csv."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from claimwatch.agents.parsers import x_v2
from claimwatch.agents.parsers.columns import normalize_column_name
from claimwatch.agents.parsers.date_parser import DateParser
from claimwatch.agents.parsers.json_decoding import decode_json
from claimwatch.agents.parsers.validation import InvalidRecordError, normalize_id, parse_id
from claimwatch.schemas.items import Item

_REFERENCE_COLUMNS = {kind: f"referenced_tweets.{kind}.id" for kind in ("replied_to", "retweeted", "quoted")}
_COLUMN_BY_NORMALIZED_NAME = {
    normalize_column_name(name): name
    for name in (
        *("id", "text", "author_id", "author.username", "created_at", "conversation_id", "lang", "entities.urls"),
        *("public_metrics.retweet_count", "public_metrics.reply_count", "attachments.media", "edit_history_tweet_ids"),
        *("referenced_tweets", *_REFERENCE_COLUMNS.values()),
    )
}
_decode_list = msgspec.json.Decoder(list[Any]).decode
_decode_string = msgspec.json.Decoder(str).decode


def match_header(header: Sequence[str]) -> list[str] | None:
    """Return `header` in twarc-csv's spelling, or None if it is not a twarc-csv header."""
    names = [_COLUMN_BY_NORMALIZED_NAME.get(normalize_column_name(name), name) for name in header]
    has_references = "referenced_tweets" in names or _REFERENCE_COLUMNS["replied_to"] in names
    return names if has_references and "id" in names and "text" in names else None


def parse_row(row: Mapping[str, str], date_parser: DateParser) -> list[Item]:
    """Rebuild the API's JSON object from `row`, and parse that.

    The row of a retweet has the original's text but not its parent or root, so it produces only a repost.
    """
    if row["id"].startswith('"'):  # Written with --json-encode-text.
        row = {
            name: decode_json(cell.encode(), _decode_string) if cell[:1] == '"' else cell for name, cell in row.items()
        }
        text = row["text"]
    else:
        text = row["text"].replace("\\n", "\n")
    get = row.get
    references = _parse_list(get("referenced_tweets"))  # Older versions of twarc-csv write one column with a list.
    for kind, column in _REFERENCE_COLUMNS.items():
        if referenced_id := normalize_id(get(column), column):
            references.append({"type": kind, "id": referenced_id})
    # URLs of the post's own media have no scheme.
    urls = (url for url in _parse_list(get("entities.urls")) if not isinstance(url, str) or "://" in url)
    links = [{"url": url} if isinstance(url, str) else url for url in urls]
    tweet = {
        "id": parse_id(normalize_id(row["id"], "id")),
        "text": text,
        "author_id": normalize_id(get("author_id"), "author_id"),
        "author": {"username": get("author.username") or None},
        "created_at": date_parser.parse_date(get("created_at")),
        "conversation_id": normalize_id(get("conversation_id"), "conversation_id"),
        "lang": get("lang") or None,
        "public_metrics": {name: get(f"public_metrics.{name}") for name in ("retweet_count", "reply_count")},
        "entities": {"urls": links},
        "attachments": {"media": _parse_list(get("attachments.media"))},
        "referenced_tweets": references,
        "edit_history_tweet_ids": _parse_list(get("edit_history_tweet_ids")),
    }
    try:
        return x_v2.build_items(msgspec.convert(tweet, x_v2.Tweet), {}, {}, None)
    except msgspec.ValidationError as error:
        raise InvalidRecordError(f"a cell has the wrong type: {error}") from None


def _parse_list(cell: str | None) -> list[Any]:
    return decode_json(cell.encode(), _decode_list) if cell else []
