import pytest

from claimwatch.schemas.items import DeadLetter, Delete, DeleteAuthor, Edit, Post

NOON = 1_664_798_400_000_000
CLAIM = {"id": 1, "parent_id": None, "created_at": "2022-10-03T12:00:00Z", "text": "a &amp; b"}
REPLY = CLAIM | {"id": 2, "parent_id": 1}


def test_all_fields_are_parsed(parse_payload):
    metadata = {"author_id": 7, "seen_at": 1_664_798_401, "label": "Non-Rumor", "stance": "Deny", "event": "storm"}
    metadata |= {"lang": "en", "handle": "ann", "url": "u", "links": "a b", "repost_count": "3", "quoted_id": 9}
    assert parse_payload(CLAIM | metadata, "custom") == [
        Post(
            *("1", "a &amp; b", None, None, "7", NOON, NOON + 1_000_000, "ann", "u", "en", "storm", 3),
            links=("a", "b"),
            quoted_id="9",
            archive_label="non-rumour",
            archive_stance="deny",
        )
    ]


def test_op_field_selects_the_item_type(parse_payload):
    assert parse_payload(REPLY | {"op": "Edit"})[0].edited_at == NOON
    assert parse_payload(CLAIM | {"op": "edit"}) == [Edit("1", "a &amp; b", NOON)]
    assert parse_payload({"id": 1, "op": "delete"}, "custom") == [Delete("1")]
    assert parse_payload({"author_id": "ann", "op": "delete-author"}, seen_at=NOON) == [DeleteAuthor("ann", NOON)]
    assert parse_payload(CLAIM | {"op": "erase"}) == [
        DeadLetter("test-location", "op is none of create, edit, delete and delete-author")
    ]


def test_columns_map_nested_fields_case_insensitively(parse_payload):
    record = {"Msg ID": "m", "id": "other", "body": {"Text": "hi"}, "refs": [{"id": "p"}], "createdAt": 1_664_798_400}
    columns = {"id": "msg_id", "text": "body.text", "parent_id": "refs.0.id"}
    assert parse_payload(record, columns=columns) == [Post("m", "hi", "p", None, None, NOON, NOON)]
    assert parse_payload(record | {"refs": []}, columns=columns)[0].parent_id is None


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *[(2**63 + 1, "9223372036854775809"), (12.0, "12"), ("12.0", "12"), (" 12 ", "12"), ('="012"', "012")],
        *[("1e5", "1e5"), ("1.10", "1.10"), ("na", "na"), (2, "2")],
        *[(marker, None) for marker in ("", "NULL", "NaN", "NA", "\\N", float("nan"))],
    ],
)
def test_reformatted_ids_are_normalized(parse_payload, value, expected):
    assert parse_payload(REPLY | {"parent_id": value})[0].parent_id == expected


@pytest.mark.parametrize("value", ["5.5278E+17", "5,5278E+17", 5.527846005029151e17, "552784600502915072.0"])
def test_rounded_id_is_rejected(parse_payload, value):
    [dead_letter] = parse_payload(REPLY | {"parent_id": value})
    assert dead_letter.reason.startswith("parent_id") and "rounded by a spreadsheet" in dead_letter.reason


@pytest.mark.parametrize("date", ["0000-01-01T00:00:00Z", "9999-12-31T23:59:59Z", 253_402_300_799, 0, -5, "soon", None])
def test_invalid_date_is_accepted_for_a_reply_but_not_for_a_claim(parse_payload, date):
    assert parse_payload(REPLY | {"created_at": date}) == [Post("2", "a &amp; b", "1")]
    assert "a claim needs a time" in parse_payload(CLAIM | {"created_at": date})[0].reason
    assert parse_payload(CLAIM | {"created_at": date}, seen_at=NOON)[0].seen_at == NOON


def test_unmapped_parent_synonym_is_rejected(parse_payload):
    record = {"id": 2, "replyTo": 1, "text": "", "created_at": 1_664_798_400}
    assert "--columns parent_id=" in parse_payload(record)[0].reason
    assert parse_payload(record, columns={"parent_id": "replyTo"})[0].parent_id == "1"
    assert parse_payload(record, columns={"parent_id": ""})[0].parent_id is None


@pytest.mark.parametrize(
    "extra_key", ["conversation_id", "user", "id_str", "subreddit", "created_utc", "event", "limit"]
)
def test_platform_key_in_a_custom_record_does_not_change_the_format(parse_payload, extra_key):
    assert parse_payload(REPLY | {extra_key: "5"}, "custom")[0].parent_id == "1"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *((text, 1200) for text in ("1,200", "1.200", "1 200", "1\u202f200", "1'200", "1200.0", "1200,0")),
        ("1.200.000", 1_200_000),
        ("12.000", None),  # Ambiguous: 12 from pandas, or 12,000 from a German spreadsheet.
        ("1.2K", None),
    ],
)
def test_locale_formatted_counts(parse_payload, value, expected):
    assert parse_payload(CLAIM | {"repost_count": value})[0].repost_count == expected


@pytest.mark.parametrize("value", ["Rumour.", " RUMOR ", "ｒｕｍｏｕｒ"])
def test_label_is_normalized(parse_payload, value):
    assert parse_payload(CLAIM | {"label": value})[0].archive_label == "rumour"
