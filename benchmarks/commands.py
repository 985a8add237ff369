"""Times each command on a small and a large input, and compares it with a reference workload.

python -m benchmarks.commands PHEME [--posts 200000]

The inputs are three archives of `--posts` each: a Reddit dump of deep threads, a Jetstream recording in which five
posts in six are claims without replies, and a CSV of labelled threads. The commands on stored data see all three.
"""

import argparse
import itertools
import math
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.deployment import Deployment, start_deployment
from benchmarks.inputs import (
    generate_posts,
    iter_thread_copies,
    to_jetstream_event,
    to_reddit_record,
    write_csv,
    write_json_lines,
)
from claimwatch.pipeline.archives.thread_builder import read_threads
from claimwatch.pipeline.console.output import write_rows
from claimwatch.pipeline.exports.queries import ExportRequest, build_export_query
from claimwatch.schemas.threads import Thread

SMALL_POST_COUNT = 1000
_STARTUP = 'sql "select 1"'
_MODEL_LOAD = "score one.jsonl"
_SCORE = "score threads.csv"
_REPLAY = "replay threads.csv"
_HISTORY_SQL = "select * from verdict_history"


class Job(NamedTuple):
    command: str
    reference: str = _STARTUP
    """The expected cost: the command of an earlier job, or an export table or `_HISTORY_SQL` to time with COPY."""


JOBS = [
    Job(_STARTUP),
    Job(_MODEL_LOAD, _MODEL_LOAD),
    Job(_SCORE, _SCORE),
    Job("score reddit.jsonl", _SCORE),
    Job("score jetstream.jsonl", _SCORE),
    Job("score threads.csv --history --format csv", _SCORE),
    Job(_REPLAY, _REPLAY),
    Job("replay reddit.jsonl", _REPLAY),
    Job("replay jetstream.jsonl", _REPLAY),
    Job("replay threads.csv --source custom", _REPLAY),
    *map(Job, ["status", "doctor", "init", "model", "topics", "rules list bluesky", "retry", "prune"]),
    Job("alerts --dry-run", "verdicts"),
    Job("show t3_t0"),
    Job("show t3_t0 --why", _MODEL_LOAD),
    *(
        Job(f'sql "{_HISTORY_SQL}" --format {output_format}', _HISTORY_SQL)
        for output_format in ("table", "csv", "json")
    ),
    *(Job(f'sql "select count(*) from {view}"', "history") for view in ("verdict_changes", "verdicts_at(now())")),
    *(Job(f"export --out posts.{suffix}", "posts") for suffix in ("csv", "jsonl", "parquet")),
    Job("export --out posts.csv --share pseudonyms", "posts"),
    Job("export --out posts.graphml --source reddit", "posts"),
    *(Job(f"export --table {table} --out rows.csv", table) for table in ("verdicts", "history")),
    Job("stories", "score jetstream.jsonl"),
    Job("topics predict jetstream.jsonl", "score jetstream.jsonl"),
    Job("topics use conspiracies", "score jetstream.jsonl"),
    Job("evaluate threads.csv --model fast", "score threads.csv --history --format csv"),
    Job("authors train threads.csv --out authors", _SCORE),
    Job("authors predict threads.csv --model authors", _SCORE),
    Job("authors score --model authors --source custom", _SCORE),
    Job("model fast", _MODEL_LOAD),
    Job("sql --write \"update claims set live_at = '2020-01-01' where source = 'bluesky'\"", "verdicts"),
    Job("prune --source bluesky", "replay jetstream.jsonl"),
    Job("prune --source reddit --everything", "posts"),
]


def write_archives(directory: Path, threads: Sequence[Thread], post_count: int) -> None:
    texts = [post.text for thread in threads for post in thread.posts]
    comment_texts = [" ".join(batch) for batch in itertools.batched(texts, 3, strict=False)]
    comments = generate_posts(comment_texts, post_count, post_count // 100, chain_probability=0.9)
    write_json_lines(directory / "reddit.jsonl", comments, to_reddit_record)
    thread_posts = generate_posts(texts, post_count // 6, 5, chain_probability=0.3)
    lone_claims = generate_posts(texts, post_count - post_count // 6, 1, id_prefix="alone")
    write_json_lines(directory / "jetstream.jsonl", itertools.chain(thread_posts, lone_claims), to_jetstream_event)
    sampled_threads = threads[:: max(1, len(texts) // post_count)]
    copies = itertools.islice(iter_thread_copies(sampled_threads, math.ceil(post_count / len(texts)) + 1), post_count)
    write_csv(directory / "threads.csv", (replace(post, text=f"so {post.text}") for post in copies))
    write_json_lines(directory / "one.jsonl", generate_posts(texts, 1, 1))


def time_jobs(deployment: Deployment, jobs: Sequence[Job], directory: Path) -> Iterator[tuple[float, float]]:
    """Run `jobs` in order in `directory`, and yield the seconds of each job and of its reference."""
    seconds_by_command: dict[str, float] = {}
    for job in jobs:
        arguments = shlex.split(job.command)
        if arguments[0] == "replay":
            arguments.append("--no-workers")
        start_time = time.monotonic()
        deployment.run_command(*arguments, working_directory=directory)
        seconds = seconds_by_command[job.command] = time.monotonic() - start_time
        print(f"{seconds:6.2f} s  {job.command}", file=sys.stderr, flush=True)
        if job.reference in seconds_by_command:
            yield seconds, seconds_by_command[job.reference]
        else:
            yield seconds, seconds_by_command[_STARTUP] + _time_copy(deployment, job.reference, directory)


def _time_copy(deployment: Deployment, reference: str, directory: Path) -> float:
    """Return the seconds that Postgres's COPY takes to write the rows of `reference` to a CSV file."""
    query, parameters = reference, None
    if reference != _HISTORY_SQL:
        request = ExportRequest(reference)  # type: ignore[arg-type]
        query, parameters = build_export_query(request), vars(request)
    start_time = time.monotonic()
    with deployment.connection.cursor().copy(f"copy ({query}) to stdout (format csv)", parameters) as rows:
        (directory / "copy.csv").write_bytes(b"".join(rows))
    return time.monotonic() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pheme", type=Path, help="PHEME-9, as a directory or a tar archive")
    parser.add_argument("--posts", type=int, default=200_000)
    arguments = parser.parse_args()
    threads, timings = list(read_threads([arguments.pheme])), []
    for post_count in (SMALL_POST_COUNT, arguments.posts):
        with tempfile.TemporaryDirectory() as directory, start_deployment() as deployment:
            write_archives(Path(directory), threads, post_count)
            timings.append(list(time_jobs(deployment, JOBS, Path(directory))))
    rows = [
        (job.command, f"{small:.2f}", f"{large:.2f}", f"{reference:.2f}", f"{large / reference:.1f}")
        for job, (small, _), (large, reference) in zip(JOBS, *timings, strict=True)
    ]
    write_rows(["command", "small_s", "large_s", "reference_s", "ratio"], rows, "table")


if __name__ == "__main__":
    main()
