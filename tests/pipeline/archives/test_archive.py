import bz2
import gzip
import hashlib
import io
import json
import lzma
import shutil
import sys
import tarfile
import tracemalloc
import zipfile
from compression import zstd
from pathlib import Path

import pytest

from claimwatch.pipeline.archives.archive import Archive, InputSummary
from claimwatch.pipeline.archives.input_path import NamedStream
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter, Post


def make_json_lines(post_count):
    rows = (
        {"id": index, "parent_id": None, "created_at": 1e9, "text": hashlib.sha256(bytes(index % 999)).hexdigest()}
        for index in range(post_count)
    )
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def make_tar(content, name="data/posts", tar_format=tarfile.PAX_FORMAT):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=tar_format) as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, "posts"
        archive.addfile(link)
        for member, data in (("./._posts", b"\0\5\26\7"), (name, content), ("README.md", b"About")):
            info = tarfile.TarInfo(member)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def make_zip(content, name="data/posts"):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/data/._posts", b"\0\5\26\7")
        archive.writestr(name, content)
    return file.getvalue()


def compress_zstd_with_2_gib_window(content):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 20})
    frame = bytearray(compressor.compress(content) + compressor.flush())
    frame[5] = (31 - 10) << 3  # The window descriptor, as in Reddit's dumps.
    return bytes(frame)


ENCODERS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "gzip, concatenated": lambda data: gzip.compress(data[:100]) + gzip.compress(data[100:]),
    "bzip2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": compress_zstd_with_2_gib_window,
    "tar": make_tar,
    "tar.gz": lambda data: gzip.compress(make_tar(data)),
    "zip": make_zip,
    "bzip2 in tar in zip": lambda data: make_zip(make_tar(bz2.compress(data, 1))),
    "zip in tar": lambda data: make_tar(make_zip(data)),
}


@pytest.mark.parametrize("post_count", [3, 4000])
@pytest.mark.parametrize("input_kind", ["file", "directory", "standard input", "stream"])
@pytest.mark.parametrize("encoding", ENCODERS)
def test_every_container_and_input_kind_gives_the_same_posts(write_file, monkeypatch, encoding, input_kind, post_count):
    content = ENCODERS[encoding](make_json_lines(post_count))
    path = write_file("directory/no-extension", content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    stream = NamedStream("rows", io.BytesIO(content))
    inputs = {"file": path, "directory": path.parent, "standard input": Path("-"), "stream": stream}
    archive = Archive([inputs[input_kind]], ReadOptions())
    assert archive.total_bytes == (None if input_kind in ("standard input", "stream") else len(content))
    assert [post.id for _, items in archive for post in items] == list(map(str, range(post_count)))
    checksum = hashlib.sha256(content).hexdigest()
    if input_kind == "directory":
        checksum = hashlib.sha256(f"{checksum}  no-extension\n".encode()).hexdigest()
    assert archive.inputs == [InputSummary(archive.inputs[0].path, checksum, len(content), ("custom-json",))]
    assert (archive.read_bytes, archive.ignored_files) == (len(content), [])


@pytest.mark.parametrize("encoding", ["gzip", "bzip2", "xz", "zstd", "tar", "tar.gz"])
def test_truncated_file_gives_earlier_posts_and_a_dead_letter(read_items, encoding):
    content = ENCODERS[encoding](make_json_lines(6000))
    items = read_items(content[: len(content) * 3 // 4])
    posts = [item.id for item in items if isinstance(item, Post)]
    assert 500 < len(posts) < 6000 and posts == list(map(str, range(len(posts))))
    assert "cut short or damaged" in items[-1].reason


def test_tar_truncated_at_a_header_is_detected(read_items):
    content = make_tar(make_json_lines(3))
    assert "cut short or damaged" in read_items(content[: content.index(b"README.md")])[-1].reason


def test_wrong_checksum_is_detected(read_items):
    assert "damaged" in read_items(gzip.compress(make_tar(make_json_lines(3)))[:-8] + bytes(8))[-1].reason


@pytest.mark.parametrize("tar_format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_long_names_in_each_tar_format(read_items, tar_format):
    name = "é" * 40 + "/" + "b" * 90
    assert read_items(make_tar(make_json_lines(1) + b"invalid\n", name, tar_format))[1].location.endswith(
        f"posts/{name}, line 2"
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"Dear diary\n", "not a known format"),
        (bytes(range(256)) * 9, "not a known format"),
        (b'{"message": "hi"}\n', "line 1: .*--columns"),
        (b'{"data": {"id": 1, "message": "hi"}}\n', "line 1: .*--columns"),
        ("id,parent_id,created_at,text\n".encode("utf-16"), "UTF-16. Save it as UTF-8"),
        (make_zip(b"<Types/>", "[Content_Types].xml"), 'spreadsheet.*Save it as "CSV UTF-8"'),
        (make_zip(make_json_lines(3))[:-30], "cut short or damaged"),
        (gzip.compress(make_json_lines(3))[:20], "cut short or damaged"),
        (make_tar(b"Dear diary"), "no file in it contains posts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_input_in_no_known_format_raises(read_items, content, cause):
    with pytest.raises(ClaimwatchError, match=f"posts.*{cause}"):
        read_items(content)


def test_stream_is_read_from_its_position_beside_paths_and_left_open(write_file):
    stream = io.BytesIO(b"preamble\n" + make_json_lines(1) + b"invalid\n")
    stream.readline()
    path = write_file("posts", make_json_lines(2))
    archive = Archive([NamedStream("rows", stream), str(path)], ReadOptions())
    post, dead_letter, *file_posts = (item for _, items in archive for item in items)
    assert (post.id, dead_letter.location, len(file_posts)) == ("0", "rows, line 2", 2)
    assert [summary.path for summary in archive.inputs] == ["rows", str(path)]
    assert not stream.closed


def test_unusable_stream_raises_with_its_name(tmp_path):
    with pytest.raises(ClaimwatchError, match="rows: the stream is in text mode"):
        NamedStream("rows", io.StringIO("{}"))
    with pytest.raises(ClaimwatchError, match="rows: the file is empty"):
        list(Archive([NamedStream("rows", io.BytesIO())], ReadOptions()))
    with (tmp_path / "output").open("wb") as file, pytest.raises(ClaimwatchError, match="rows: cannot be read"):
        list(Archive([NamedStream("rows", file)], ReadOptions()))


def test_nesting_depth_is_limited(read_items):
    content = make_json_lines(1)
    for _ in range(8):
        content = gzip.compress(content)
    assert len(read_items(content)) == 1
    with pytest.raises(ClaimwatchError, match="more than 8 layers"):
        read_items(gzip.compress(content))


def test_missing_path_raises_in_the_constructor_with_an_escaped_name(tmp_path):
    with pytest.raises(ClaimwatchError, match=r"\\x1b\[2Jmissing: no such file"):
        Archive([tmp_path / "\x1b[2Jmissing"], ReadOptions())


def test_directory_with_several_formats(write_file, tmp_path):
    write_file("a/1.jsonl", b"invalid\n" + make_json_lines(1))
    write_file("a/2/comments", json.dumps({"id": "a", "body": "", "link_id": "t3_b", "created_utc": 1e9}))
    for name in ("notes.txt", "README", ".DS_Store", ".git/config"):
        write_file(f"a/{name}", "nothing")
    (tmp_path / "a/2/up").symlink_to(tmp_path / "a")
    archive = Archive([tmp_path / "a"], ReadOptions())
    batches = [(source, list(map(type, items))) for source, items in archive]
    assert batches == [("custom", [DeadLetter, Post]), ("reddit", [Post])]
    assert (archive.ignored_files, archive.inputs[0].formats) == (
        [f"{tmp_path}/a/notes.txt"],
        ("custom-json", "reddit"),
    )
    copied_archive = Archive(
        [Path(shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=lambda *_: ["up"]))], ReadOptions("mine")
    )
    assert {source for source, _ in copied_archive} == {"mine"}
    assert copied_archive.inputs[0].sha256 == archive.inputs[0].sha256


@pytest.mark.parametrize("encoding", ["plain", "zip"])
def test_read_bytes_increases_during_iteration(write_file, encoding):
    content = make_json_lines(40_000) if encoding == "plain" else make_zip(make_json_lines(40_000))
    archive = Archive([write_file("posts", content)], ReadOptions())
    progress = [archive.read_bytes for _ in archive]
    assert progress == sorted(progress) and progress[0] < progress[-1]


@pytest.mark.parametrize("file_format", ["lines", "array", "table"])
def test_peak_memory_is_independent_of_file_size(write_file, file_format):
    def measure_peak_bytes(post_count):
        row = json.dumps({"id": 1, "parent_id": None, "created_at": 1e9, "text": "x" * 500})
        content = {
            "lines": f"{row}\n" * post_count,
            "array": f"[{','.join([row] * post_count)}]",
            "table": "id,parent_id,created_at,text\n" + f"1,,2024-01-20,{'x' * 500}\n" * post_count,
        }[file_format]
        archive = Archive([write_file("posts", gzip.compress(make_tar(content.encode()), 1))], ReadOptions())
        tracemalloc.start()
        try:
            assert sum(len(items) for _, items in archive) == post_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(25_000) < 1.5 * measure_peak_bytes(2500)
