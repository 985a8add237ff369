"""Posts and labelled data sets must read an id identically, or labels would not match their posts and authors."""

import csv
import json

import pytest

from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.datasets.author_tables import read_authors
from claimwatch.pipeline.datasets.texts import read_texts
from claimwatch.schemas.errors import ClaimwatchError


def write_csv(path, *rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return [path]


def read_post_id(directory, cell):
    paths = write_csv(directory / "posts.csv", ["id", "parent_id", "created_at", "text"], [cell, "", "2024-01-20", "a"])
    [post] = (item for _, items in Archive(paths, ReadOptions()) for item in items)
    return post.id


def read_csv_text_id(directory, cell):
    paths = write_csv(directory / "texts.csv", ["id", "text", "labels"], [cell, "a", "flood"])
    return read_texts(paths, ReadOptions()).labelled.ids[0]


def read_json_text_id(directory, cell):
    (directory / "texts.jsonl").write_text(json.dumps({"id": cell, "text": "a", "labels": ["flood"]}))
    return read_texts([directory / "texts.jsonl"], ReadOptions()).labelled.ids[0]


def read_edge_source_id(directory, cell):
    return read_authors(write_csv(directory / "edges.csv", ["from", "to"], [cell, "ann"]), ReadOptions()).ids[0]


def read_user_id(directory, cell):
    return read_authors(write_csv(directory / "users.csv", ["id", "label"], [cell, "1"]), ReadOptions()).ids[0]


def read_mediaeval_id(directory, cell):
    (directory / "task_1_test.csv").write_text(f"id,text\n{cell},a\n")
    return read_texts([directory / "task_1_test.csv"], ReadOptions()).unlabelled.ids[0]


TABLE_READERS = [read_post_id, read_csv_text_id, read_json_text_id, read_edge_source_id, read_user_id]
ALL_READERS = [*TABLE_READERS, read_mediaeval_id]


@pytest.mark.parametrize("read_id", ALL_READERS)
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((cell, "12") for cell in ("12", " 12 ", "12.0", "12.00", "'12", '="12"')),
        *((cell, "012") for cell in ("012", "012.0", '="012"')),
        *((cell, cell) for cell in ("1e5", "1.10", "552784600502915073")),
    ],
)
def test_every_reader_normalizes_an_id_identically(tmp_path, read_id, cell, expected):
    assert read_id(tmp_path, cell) == expected


@pytest.mark.parametrize("read_id", ALL_READERS)
@pytest.mark.parametrize("cell", ["5E+17", "5.5278E+17", "5.5278e+17", "552784600502915072.0"])
def test_every_reader_rejects_a_rounded_id(tmp_path, read_id, cell):
    with pytest.raises(ClaimwatchError, match=r"line \d: .* was rounded by a spreadsheet"):
        read_id(tmp_path, cell)


@pytest.mark.parametrize("read_id", TABLE_READERS)
def test_decimal_comma_is_read_like_a_decimal_point(tmp_path, read_id):
    assert read_id(tmp_path, "12,0") == "12"
    with pytest.raises(ClaimwatchError, match="was rounded by a spreadsheet"):
        read_id(tmp_path, "5,5278E+17")
