"""Measures each archive reader's single-core throughput against `orjson.loads` on the same bytes, and its peak memory.

    python benchmarks/readers.py [--megabytes 30] [--shared ../shared]

The input is the recorded payloads of the shared directory, repeated, and synthetic records for the formats that have no
recording. Each time is the best CPU time of three runs, and includes reading the file and computing its checksum.
"""

import argparse
import csv
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from compression import zstd
from functools import partial
from pathlib import Path

import orjson

from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.schemas.items import Post, Repost


def generate_custom_rows(row_count: int) -> Iterator[dict[str, str | None]]:
    for index in range(row_count):
        yield {
            "id": f"p{index}",
            "parent_id": f"p{index - 1}" if index % 12 else None,
            "created_at": f"2024-03-{1 + index % 28:02}T10:{index % 60:02}:00Z",
            "text": f"Synthetic post {index}: is there any source for the report that the bridge has been closed?",
            "author_id": f"u{index % 997}",
        }


def load_samples(feeds_directory: Path) -> dict[str, list[bytes]]:
    """Return sample records, keyed by the reader's name."""

    def read_lines(name: str) -> list[bytes]:
        return (feeds_directory / name).read_bytes().splitlines()

    jetstream_v1 = [
        line
        for line in read_lines("bluesky_jetstream/capture_v1.jsonl")
        if b'"collection":"app.bsky.feed.post"' in line
    ]
    jetstream_v2 = [
        {"$type": "message", "payload": {"did": event["did"], "time": "2026-07-04T14:38:08.090631Z", **event["commit"]}}
        for event in map(orjson.loads, jetstream_v1)
    ]
    mastodon_frames = [
        {"stream": ["public"], "event": "update", "payload": line.removeprefix(b"data: ").decode()}
        for line in read_lines("mastodon/docs_examples.sse")
        if b'"visibility":"public"' in line
    ]
    zstd_options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
    comments = zstd.decompress((feeds_directory / "reddit_pushshift/RC_2005-12.zst").read_bytes(), options=zstd_options)
    return {
        "X v1.1": read_lines("twitter_v1/original_format_examples.jsonl"),
        "X v2 stream": read_lines("twitter_v2/streaming_output_with_error.jsonl")[:7],
        "twarc2 raw": read_lines("twarc2/brexit.jsonl"),
        "twarc2 flattened": read_lines("twarc2/flat.jsonl"),
        "Jetstream v1, posts only": jetstream_v1,
        "Jetstream v2, posts only": list(map(orjson.dumps, jetstream_v2)),
        "Mastodon": list(map(orjson.dumps, mastodon_frames)),
        "Reddit comments": comments.splitlines(),
        "Reddit submissions": read_lines("reddit_pushshift/submissions_api.jsonl"),
        "Own JSON Lines": list(map(orjson.dumps, generate_custom_rows(1000))),
    }


def write_repeated_records(path: Path, records: list[bytes], size_bytes: int) -> None:
    block = b"\n".join(records) + b"\n"
    with path.open("wb") as file:
        for _ in range(max(1, size_bytes // len(block))):
            file.write(block)


def count_posts(path: Path) -> int:
    """Count posts and reposts, including those embedded in others."""
    return sum(isinstance(item, Post | Repost) for _, items in Archive([path], ReadOptions()) for item in items)


def decode_with_orjson(path: Path) -> None:
    with path.open("rb") as file:
        for line in file:
            orjson.loads(line)


def measure_cpu_seconds(operation: Callable[[], object]) -> float:
    def time_run() -> float:
        start = time.process_time()
        operation()
        return time.process_time() - start

    return min(time_run() for _ in range(3))


def measure_peak_megabytes(path: Path) -> float:
    """Return the peak resident memory of a child process that reads `path`."""
    return float(subprocess.run([sys.executable, __file__, "--peak", path], check=True, capture_output=True).stdout)


def get_process_peak_megabytes() -> float:
    if sys.platform == "linux":  # On Linux, a child inherits its parent's ru_maxrss.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def benchmark_json_readers(feeds_directory: Path, temporary_directory: Path, size_bytes: int) -> None:
    print("| reader | posts/s | MB/s | share of orjson's rate | peak MB | on 10x the bytes |")
    print("|---|--:|--:|--:|--:|--:|")
    path = temporary_directory / "archive"
    for name, records in load_samples(feeds_directory).items():
        write_repeated_records(path, records, size_bytes)
        reader_seconds = measure_cpu_seconds(partial(count_posts, path))
        share_of_orjson = measure_cpu_seconds(partial(decode_with_orjson, path)) / reader_seconds
        posts_per_second = count_posts(path) / reader_seconds
        megabytes_per_second = path.stat().st_size / reader_seconds / 1e6
        peak_megabytes = measure_peak_megabytes(path)
        write_repeated_records(path, records, 10 * size_bytes)
        print(
            f"| {name} | {posts_per_second:,.0f} | {megabytes_per_second:.0f} | {share_of_orjson:.2f}"
            f" | {peak_megabytes:.0f} | {measure_peak_megabytes(path):.0f} |",
            flush=True,
        )


def benchmark_other_inputs(data_directory: Path, temporary_directory: Path) -> None:
    print("\n| other input | posts | posts/s |\n|---|--:|--:|")
    rows = list(generate_custom_rows(100_000))
    csv_path, array_path = temporary_directory / "own.csv", temporary_directory / "own-array.json"
    with csv_path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    array_path.write_text(json.dumps(rows, indent=2))
    for path in (csv_path, array_path, data_directory / "pheme9.tar.xz", data_directory / "twitter15-16.tar.xz"):
        post_count = count_posts(path)
        posts_per_second = post_count / measure_cpu_seconds(partial(count_posts, path))
        print(f"| {path.name} | {post_count:,} | {posts_per_second:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=30, help="the size of each file that is timed")
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[2] / "shared")
    parser.add_argument("--peak", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peak:
        count_posts(arguments.peak)
        print(get_process_peak_megabytes())
        return
    feeds_directory = arguments.shared / "feeds"
    if not feeds_directory.is_dir():
        sys.exit(f"{feeds_directory}: no such directory. Pass the directory of recorded payloads with --shared.")
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_json_readers(feeds_directory, Path(temporary_directory), arguments.megabytes * 10**6)
        benchmark_other_inputs(arguments.shared / "data", Path(temporary_directory))


if __name__ == "__main__":
    main()
