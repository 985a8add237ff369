import json
import subprocess
import sys
import zlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from claimwatch.pipeline.archives import json_records
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter, Delete, Post

ROWS = [
    {"id": index, "parent_id": None, "created_at": "2024-01-20", "text": f"post {index}", "x": [{}]}
    for index in range(3)
]
LINES = [json.dumps(row) for row in ROWS]


@pytest.mark.parametrize(
    "content",
    [
        *[separator.join(LINES) for separator in ("\n", "\r\n\r\n", "\r", ",\n")],
        "\ufeff" + "\n".join(LINES),
        "\n".join("\ufeff" + line for line in LINES),
        *[json.dumps(ROWS, indent=indent) for indent in (None, 0, 2)],
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        f"[{LINES[0]}]\n[{LINES[1]}, {LINES[2]}]\n",
    ],
)
def test_json_with_any_line_layout(read_items, content):
    assert [post.text for post in read_items(content)] == ["post 0", "post 1", "post 2"]


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('a{}[],:"\\\né'), min_size=1), st.sampled_from([None, 0, 2]), st.integers(1, 40))
def test_array_splitting_is_independent_of_chunk_size(read_items, monkeypatch, texts, indent, chunk_bytes):
    monkeypatch.setattr(json_records, "CHUNK_BYTES", chunk_bytes)
    content = json.dumps([ROWS[0] | {"text": text} for text in texts], indent=indent)
    assert [post.text for post in read_items(content)] == texts


@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize("partial_line", [LINES[0][:30], LINES[0][:-20], LINES[0][:9], LINES[0][30:]])
def test_partial_line_does_not_affect_other_lines(read_items, index, partial_line):
    items = read_items("\n".join([*LINES[:index], partial_line, *LINES[index:]]))
    assert items.pop(index).location.endswith(f"posts, line {index + 1}")
    assert [post.id for post in items] == ["0", "1", "2"]


def test_truncated_array_element_does_not_affect_other_elements(read_items):
    items = read_items(f"[\n{LINES[0]},\n{LINES[1][:-15]}\n{LINES[2]},\n{LINES[0][:30]}")
    assert [type(item) for item in items] == [Post, DeadLetter, Post, DeadLetter]
    assert [item.location[-6:] for item in items[1::2]] == ["line 3", "line 5"]


def test_mapped_column_that_no_record_has_raises(read_items):
    with pytest.raises(ClaimwatchError, match="--columns parent_id=perent: no record has"):
        read_items("\n".join(LINES), columns={"parent_id": "perent"})


def test_rounded_id_rejects_the_file(read_items):
    with pytest.raises(ClaimwatchError, match=r"line 2: id .* was rounded"):
        read_items(LINES[0] + "\n" + json.dumps(ROWS[0] | {"id": 5.5e17}))


def test_server_sent_events(read_items):
    status = {"id": "1", "account": {}, "content": "hi", "visibility": "public", "created_at": "2024-01-20"}
    content = f":)\nevent: update \ndata: {json.dumps(status)}\n\n:thump\nevent: delete\ndata: 10\n"
    post, delete, second, dead_letter = read_items(content + "event: delete\r\ndata: 11\r\n\r\nevent: delete\ndata: 1")
    assert (post.text, delete, second) == ("hi", Delete("10"), Delete("11"))
    assert dead_letter.location.endswith("line 11")


MEMORY_LIMITED_SCRIPT = """
import resource, sys
from pathlib import Path
from claimwatch.pipeline.archives.archive import Archive, ClaimwatchError, ReadOptions
resource.setrlimit(resource.RLIMIT_AS, (300 * 2**20, 300 * 2**20))
try:
    archive = Archive([Path(sys.argv[1])], ReadOptions())
    print([getattr(item, "reason", "post") for _, items in archive for item in items])
except ClaimwatchError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.parametrize(
    ("prefix", "filler", "mebibytes", "expected"),
    [
        (LINES[0] + '\n{"text": "', b"x", 400, "['post', 'the record is larger than 16 MiB', 'post']"),
        (LINES[0] + '\n{"id": 1, "parent_id": 2, "text": [', b"[],", 15, "more than 500,000 values', 'post']"),
        (LINES[0] + '\n{"text": ', b"[", 0.25, "nested too deeply', 'post']"),
        ('[{"text": "', b"x", 400, "line 1: a JSON object is larger than 16 MiB"),
        ('[{"text": ', b"[", 400, "line 1: a JSON object is"),
    ],
    ids=["long line", "many values", "deep line", "long element", "deep element"],
)
def test_record_limits_bound_memory(write_file, prefix, filler, mebibytes, expected):
    block = zlib.compress(filler * (2**18 // len(filler)), wbits=31)
    parts = [zlib.compress(prefix.encode(), wbits=31), block * int(mebibytes * 4)]
    path = write_file("huge.gz", b"".join([*parts, zlib.compress(f"\n{LINES[1]}\n".encode(), wbits=31)]))
    assert (
        expected
        in subprocess.run(
            [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, path], capture_output=True, text=True, check=True
        ).stdout
    )
