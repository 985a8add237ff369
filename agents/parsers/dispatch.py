"""Detects the format of a JSON payload, and dispatches it to that format's parser."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec import Raw, Struct, ValidationError
from msgspec.json import Decoder

from claimwatch.agents.parsers import bluesky, mastodon, reddit, x_v1, x_v2
from claimwatch.agents.parsers.custom import CustomParser
from claimwatch.agents.parsers.date_parser import DateOrder, DateParser
from claimwatch.agents.parsers.json_decoding import decode_json
from claimwatch.agents.parsers.validation import (
    NOT_A_POST,
    InvalidFileError,
    InvalidRecordError,
    Scalar,
    parse_id,
    sanitize_text,
    validate_item,
)
from claimwatch.schemas.items import DeadLetter, Delete, Item


class Format(NamedTuple):
    name: str
    source: str
    """The default source of its posts. `--source` overrides it."""


X_V1 = Format("x-v1.1", "x")
X_V2 = Format("x-v2", "x")
X_FLAT = Format("twarc2-flat", "x")
X_COMPLIANCE = Format("x-compliance", "x")
JETSTREAM_V1 = Format("jetstream-v1", "bluesky")
JETSTREAM_V2 = Format("jetstream-v2", "bluesky")
BLUESKY_THREAD = Format("bluesky-thread", "bluesky")
MASTODON = Format("mastodon", "mastodon")
REDDIT = Format("reddit", "reddit")
CUSTOM = Format("custom-json", "custom")

UNKNOWN_FORMAT = "the record is in no known format; for a file of your own, name its fields with --columns"

_X_FLAT_KEYS = frozenset(
    {"conversation_id", "referenced_tweets", "referenced_posts", "edit_history_tweet_ids", "edit_history_post_ids"}
    | {"public_metrics", "__twarc"}
)
_X_RESPONSE_KEYS = frozenset({"data", "includes", "errors", "meta", "matching_rules", "__twarc"})
_X_DATA = re.compile(rb'"(?:text|event_at|username|tweet_count)"|^\[\s*\]')
_MAX_ARRAY_DEPTH = 2

Members = dict[str, Raw]
"""The top-level members of a JSON object, with their values not decoded."""


class _MastodonFrame(Struct, gc=False):
    event: str
    payload: Raw = Raw()


_decode_members = Decoder(Members).decode
_decode_record = Decoder(dict[str, Any]).decode
_decode_list = Decoder(list[Raw]).decode
_decode_mastodon_frame = Decoder(_MastodonFrame).decode
_decode_scalar: Callable[[Raw], Scalar] = Decoder(Scalar).decode


class PayloadParser:
    """Detects each payload's format from its content, so one topic or file may mix formats.

    Args:
        columns: If not empty, every payload is parsed as a custom record with this field mapping.
        date_order: The order of day and month in dates such as 01/02/2024.
        whole_file: All payloads come from one file. The date order is then inferred across payloads, and
            `InvalidFileError` propagates. Otherwise parsing never raises, and the items of a payload do not depend
            on earlier payloads.
    """

    def __init__(
        self, columns: Mapping[str, str] | None = None, date_order: DateOrder | None = None, *, whole_file: bool = False
    ) -> None:
        self.date_parser = DateParser(date_order, infer_format=whole_file)
        self.custom_parser = CustomParser(columns or {}, self.date_parser)
        self.format: Format | None = None
        """The format of the last payload that was recognised."""
        self._force_custom = bool(columns)
        self._whole_file = whole_file
        self._array_depth = 0

    def parse_payload(self, payload: bytes, location: str, seen_at: int | None = None) -> tuple[str, list[Item]]:
        """Return the default source and the items: at least one, or none for a blank (keep-alive) payload.

        `seen_at` is the arrival time, used if the payload has no server timestamp. An unrecognised payload becomes a
        dead letter at `location`, with the source of the previous payload.
        """
        try:
            parsed_items = decode_json(
                payload, lambda valid_json: self._dispatch_payload(valid_json, location, seen_at)
            )
            items = [validate_item(item, location) for item in parsed_items]
        except InvalidRecordError as error:
            if self._whole_file and isinstance(error, InvalidFileError):
                raise
            items = [DeadLetter(location, str(error))] if payload.strip() else []
        return (self.format or CUSTOM).source, items

    def parse_event(self, event: str, data: bytes, location: str, seen_at: int | None = None) -> tuple[str, list[Item]]:
        """Like `parse_payload`, for a Mastodon server-sent event."""
        self.format = MASTODON
        try:
            items = [validate_item(item, location) for item in _parse_mastodon_event(event, data, seen_at)]
        except InvalidRecordError as error:
            items = [DeadLetter(location, str(error))]
        return MASTODON.source, items

    def _dispatch_payload(self, payload: bytes, location: str, arrived_at: int | None) -> list[Item]:
        if self.format is REDDIT and (items := reddit.try_parse_row(payload, arrived_at)):
            return items
        try:
            members = _decode_members(payload)
        except ValidationError:
            if not payload.lstrip().startswith(b"["):
                raise InvalidRecordError("the record is not a JSON object") from None
            return self._parse_array(payload, location, arrived_at)
        if self._force_custom or ("parent_id" in members and "text" in members):
            return self._parse_custom(payload, members, arrived_at)
        if "created_utc" in members and ("body" in members or "title" in members):
            self.format = REDDIT
            return reddit.parse_row(payload, arrived_at)
        if "did" in members and "kind" in members:
            self.format = JETSTREAM_V1
            return bluesky.parse_jetstream_v1(payload, arrived_at)
        if "id_str" in members or "in_reply_to_status_id" in members or "retweeted_status" in members:
            self.format = X_V1
            is_user = "screen_name" in members and "text" not in members and "full_text" not in members
            return [NOT_A_POST] if is_user else x_v1.parse_status(payload, arrived_at)
        if "account" in members and "content" in members:
            self.format = MASTODON
            return mastodon.parse_status(payload, arrived_at)
        if "id" not in members:
            return self._dispatch_envelope(payload, members, location, arrived_at)
        if "action" in members and "reason" in members and "text" not in members:
            self.format = X_COMPLIANCE
            return x_v2.parse_batch_result(payload, arrived_at)
        if not _X_FLAT_KEYS.isdisjoint(members) and "op" not in members and "root_id" not in members:
            self.format = X_FLAT
            return x_v2.parse_flattened_tweet(payload, arrived_at)
        if "user" in members and "text" in members and b'"screen_name"' in bytes(members["user"]):
            self.format = X_V1
            return x_v1.parse_status(payload, arrived_at)
        return self._parse_custom(payload, members, arrived_at)

    def _dispatch_envelope(self, payload: bytes, members: Members, location: str, arrived_at: int | None) -> list[Item]:
        """Parse a payload without a top-level `id`: a wrapper around posts, or a platform's notice."""
        if "$type" in members and ("payload" in members or "error" in members):
            self.format = JETSTREAM_V2
            return bluesky.parse_jetstream_v2(payload, arrived_at)
        if "thread" in members and b"app.bsky.feed." in bytes(members["thread"]):
            self.format = BLUESKY_THREAD
            return bluesky.parse_thread(payload, location).items or [NOT_A_POST]
        if "event" in members and ("stream" in members or "payload" in members):
            self.format = MASTODON
            frame = _decode_mastodon_frame(payload)
            data = bytes(frame.payload)
            if data[:1] == b'"':
                data = str(_decode_scalar(frame.payload)).encode()
            return _parse_mastodon_event(frame.event, data, arrived_at)
        if "kind" in members and "data" in members:
            self.format = REDDIT
            return reddit.parse_thing(payload, arrived_at)
        if "statuses" in members:
            return self._parse_array(members["statuses"], location, arrived_at)
        if "data" in members and b'"parent_id"' in (data := bytes(members["data"])):
            # Pushshift's API and many custom APIs wrap their rows in `data`, as X does.
            return self._parse_array(data if data[:1] == b"[" else b"[%b]" % data, location, arrived_at)
        if _is_x_response(members):
            self.format = X_V2
            return x_v2.parse_response(members, location, arrived_at)
        if any(bytes(members[key])[:1] == b"{" for key in x_v1.NOTICE_KEYS.intersection(members)):
            self.format = X_V1
            return x_v1.parse_notice(members, arrived_at)
        return self._parse_custom(payload, members, arrived_at)

    def _parse_custom(self, payload: bytes, members: Members, arrived_at: int | None) -> list[Item]:
        fields = {field for field, _, _ in self.custom_parser.get_layout(members)}
        if not ("op" in fields or ("text" in fields and len(fields) > 1) or {"id", "parent_id"} <= fields):
            raise InvalidRecordError(UNKNOWN_FORMAT)
        if "id" in fields or "op" in fields:
            self.format = CUSTOM
        return [self.custom_parser.parse_record(_decode_record(payload), arrived_at)]

    def _parse_array(self, array: bytes | Raw, location: str, arrived_at: int | None) -> list[Item]:
        if self._array_depth == _MAX_ARRAY_DEPTH:
            raise InvalidRecordError("the record is nested too deeply")
        items: list[Item] = []
        self._array_depth += 1
        try:
            for element in _decode_list(array):
                items += self.parse_payload(bytes(element), location, arrived_at)[1]
        finally:
            self._array_depth -= 1
        return items or [NOT_A_POST]


def _is_x_response(members: Members) -> bool:
    known_keys = _X_RESPONSE_KEYS.intersection(members)  # Collection tools add keys of their own.
    if "data" not in known_keys:
        return 0 < len(known_keys) == len(members) or "connection_issue" in members
    return not known_keys <= {"data", "meta"} or _X_DATA.search(members["data"]) is not None


def _parse_mastodon_event(event: str, data: bytes, arrived_at: int | None) -> list[Item]:
    if event in mastodon.STATUS_EVENTS:
        return decode_json(data, lambda valid_json: mastodon.parse_status(valid_json, arrived_at))
    if event == "delete":
        return [Delete(parse_id(sanitize_text(data.decode(errors="replace").strip().strip('"'))), arrived_at)]
    return [NOT_A_POST]
