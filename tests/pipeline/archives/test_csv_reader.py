import csv
import io
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter, Delete, Post, Repost, Skipped

NOON = 1_705_752_000_000_000
HEADER = "id,parent_id,created_at,text\n"
CLEAN_CSV = HEADER + "1,,2024-01-20T12:00:00Z,Café shut\n2,1,2024-01-20T12:00:00Z,Really?\n"
POSTS = [Post("1", "Café shut", None, None, None, NOON, NOON), Post("2", "Really?", "1", None, None, NOON, NOON)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        CLEAN_CSV.rstrip(),
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\r"),
        "sep=;\n" + CLEAN_CSV.replace(",", ";"),
        CLEAN_CSV.replace(",", "\t"),
        CLEAN_CSV.replace(",", "|"),
        CLEAN_CSV.replace(",", ", "),
        CLEAN_CSV.replace(HEADER, "ID,Parent ID,Created At,TEXT\n"),
        "Export of posts, January,,\n,,,\n\n" + CLEAN_CSV.replace("\n", "\n,,,\n\n"),
        CLEAN_CSV.replace("\n", ",,\n"),
        CLEAN_CSV.replace("2024-01-20T12:00:00Z", "1/20/24 12:00 PM"),
        ",id,parent_id,created_at,text\n0,1,,2024-01-20 12:00:00+00:00,Café shut\n1,2,1.0,2024-01-20 12:00,Really?\n",
    ],
)
def test_csv_dialects_give_the_same_posts(read_items, content):
    assert read_items(content) == POSTS


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('ab ,;\t|"\n\r{é\u2028'), min_size=1), st.sampled_from(",;\t|"), st.sampled_from([0, 1]))
def test_any_text_round_trips_through_csv_writer(read_items, texts, delimiter, quoting):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
    writer.writerow(["text", "id", "parent_id", "created_at"])
    writer.writerows([text, index, "", "2024-01-20"] for index, text in enumerate(texts))
    assert [post.text for post in read_items(file.getvalue())] == texts


def test_unquoted_text_with_delimiters_and_quotes(read_items):
    rows = '1,,2024-01-20,well, maybe, no\n2,1,2024-01-20,"Shut" they say\n3,1,2024-01-20,a\0b\n'
    assert [post.text for post in read_items(HEADER + rows)] == ["well, maybe, no", '"Shut" they say', "a\ufffdb"]


def test_unclosed_quote_affects_one_row(read_items):
    dead_letter, *posts = read_items(
        HEADER + '1,,2024-01-20,"open\n2,1,2024-01-20,b\n3,1,2024-01-20,"c\nd"\n4,1,2024-01-20,e\n'
    )
    assert dead_letter.location.endswith("line 2") and "quote" in dead_letter.reason
    assert [post.text for post in posts] == ["b", "c\nd", "e"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [(b'3,1,2024-01-20,"half', "cut short"), (b"3,1,2024-0", "3 cells"), (b"3,1,2024-01-20,caf\xe9\n", "not UTF-8")],
)
def test_invalid_row_is_a_dead_letter(read_items, row, cause):
    *posts, dead_letter = read_items(CLEAN_CSV.encode() + row)
    assert posts == POSTS and dead_letter.location.endswith("posts, line 4") and cause in dead_letter.reason


def test_oversized_row_does_not_affect_the_next(read_items):
    items = read_items(HEADER + "0,,2024-01-20," + "x" * 17 * 2**20 + "\n" + CLEAN_CSV.removeprefix(HEADER))
    assert "larger than 16 MiB" in items[0].reason and items[1:] == POSTS


FIELD_LIMIT_SCRIPT = """
import csv, sys
csv.field_size_limit(100)
from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
for _, items in Archive([sys.argv[1]], ReadOptions()):
    print([len(item.text) for item in items], csv.field_size_limit())
print(csv.field_size_limit())
"""


def test_long_cell_is_read_without_changing_the_global_field_size_limit(write_file):
    path = write_file("posts", f'{HEADER}1,,2024-01-20,"{"a,b " * 100_000}"\n')
    process = subprocess.run(
        [sys.executable, "-c", FIELD_LIMIT_SCRIPT, path], capture_output=True, text=True, check=True
    )
    assert process.stdout.splitlines() == ["[400000] 100", "100"]


def test_repeated_header_is_skipped(read_items):
    assert read_items(CLEAN_CSV + "\ufeff" + CLEAN_CSV) == [*POSTS, Skipped("not_a_post"), *POSTS]


def test_delete_list_requires_only_id_and_op(read_items):
    assert read_items("id,op\n1,delete\n") == [Delete("1")]


def test_later_date_determines_the_order_of_an_ambiguous_date(read_items):
    first, second = read_items(HEADER + "1,,02/01/2024 12:00,a\n2,1,20/01/2024 12:00,b\n")
    assert (first.seen_at, second.seen_at) == (NOON - 18 * 86_400 * 10**6, NOON)


def test_ambiguous_date_error_names_the_line_and_the_option(read_items):
    content = HEADER + "1,,01/01/2024,a\n2,1,02/01/2024,b\n3,1,03/01/2024,c\n"
    with pytest.raises(ClaimwatchError, match=r'posts, line 3: the date "02/01/2024".*--date-order'):
        read_items(content)
    assert read_items(content, date_order="dmy")[1].seen_at < read_items(content, date_order="mdy")[1].seen_at


@pytest.mark.parametrize("ids", [["5.5278E+17"], ["552784600502915000", "552785249420447000", "552786761534144000"]])
def test_rounded_ids_reject_the_file(read_items, ids):
    with pytest.raises(ClaimwatchError, match=rf"line {len(ids) + 1}: id .* was rounded by a spreadsheet"):
        read_items(HEADER + "".join(f"{post_id},,2024-01-20,a\n" for post_id in ids))


def test_trailing_zeros_are_accepted_after_an_exact_id(read_items):
    ids = ["552784600502915072", "552784600502915000", "552785249420447000", "552786761534144000"]
    assert [post.id for post in read_items(HEADER + "".join(f"{post_id},,2024-01-20,a\n" for post_id in ids))] == ids


def test_other_column_names_require_a_mapping(read_items):
    content = CLEAN_CSV.replace(HEADER, "id,reply_to,created_at,Body\n")
    with pytest.raises(ClaimwatchError, match=r"line 1: .*--columns text=COLUMN,parent_id=COLUMN"):
        read_items(content)
    assert read_items(content, columns={"parent_id": "reply_to", "text": "body"}) == POSTS


@pytest.mark.parametrize("convert_case", [str, str.upper])
def test_twarc_csv(read_items, convert_case):
    header = "id,conversation_id,referenced_tweets.replied_to.id,referenced_tweets.retweeted.id,author_id,created_at,"
    header += "text,entities.urls,author.username\n"
    links = '"[""https://example.org"", ""pic.twitter.com/a""]"'
    rows = f"2,1,1,,7,2024-01-20T12:00:00.000Z,a\\nb &amp; c,{links},ann\n3,3,,2,8,2024-01-20T12:00:00.000Z,a,,bob\n"
    post, repost, dead_letter = read_items(convert_case(header) + rows + "4,4,,,8,2024-01-20,a,[invalid,bob\n")
    url = "https://x.com/ann/status/2"
    assert post == Post("2", "a\nb & c", "1", "1", "7", NOON, NOON, "ann", url, links=("https://example.org",))
    assert repost == Repost("3", "2", "8", NOON) and isinstance(dead_letter, DeadLetter)
