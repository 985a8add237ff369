"""The pipeline on inputs unlike PHEME: huge threads, many orphans, claims without replies, long texts, a large CSV.

python -m benchmarks.load PHEME [--only shapes,beside,memory,ceiling]
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.deployment import start_deployment
from benchmarks.inputs import generate_posts, iter_thread_copies, write_csv, write_json_lines
from benchmarks.latency import measure_latencies
from claimwatch.infra.clients.postgres import fetch_scalar
from claimwatch.pipeline.archives.thread_builder import read_threads
from claimwatch.pipeline.operations.item_producer import ItemProducer
from claimwatch.pipeline.storage.runs import get_stored_positions
from claimwatch.schemas.items import Post
from claimwatch.schemas.threads import Thread
from claimwatch.schemas.timestamps import SECOND


def measure_thread_shapes(threads: Sequence[Thread], texts: Sequence[str], work_directory: Path) -> None:
    """Compare the cost per post of each input, through `replay` and `score`, with that of PHEME's threads."""
    long_texts = [" ".join(batch) for batch in itertools.batched(texts, 40, strict=False)]
    posts_by_title: dict[str, Iterable[Post]] = {
        "ordinary threads": iter_thread_copies(threads),
        "ordinary threads, as CSV": iter_thread_copies(threads),
        "one thread of 100,000 replies": generate_posts(texts, 100_001, 100_001, chain_probability=0.3),
        "a chain 20,000 deep": generate_posts(texts, 20_001, 20_001, chain_probability=1),
        "deep threads of 2,000, as on Reddit": generate_posts(texts, 100_000, 2000, chain_probability=0.9),
        "claims with no replies": generate_posts(texts, 100_000, 1),
        "texts of 4 kB": generate_posts(long_texts, 20_000, 20, chain_probability=0.3),
    }
    reference = None
    for title, posts in posts_by_title.items():
        if "CSV" in title:
            path = write_csv(work_directory / "posts.csv", posts)
        else:
            path = write_json_lines(work_directory / "posts.jsonl", posts)
        with start_deployment() as deployment:
            replay = deployment.measure_replay(path)
            connection = deployment.connection
            p_rumour = fetch_scalar(connection, "select p_rumour from current_verdicts order by n_posts desc limit 1")
            postgres_bytes = fetch_scalar(connection, "select pg_database_size(current_database())")
            log_paths = Path(deployment.settings.home, "kafka", "data").rglob("*.log")
            kafka_bytes = sum(log_path.stat().st_blocks * 512 for log_path in log_paths)
            with deployment.measure_usage() as offline:
                deployment.run_command("score", path)
        reference = reference or replay
        time_ratio = reference.posts_per_second / replay.posts_per_second
        cpu_ratio = replay.compute_cpu_per_post() / reference.compute_cpu_per_post()
        print(
            f"{title}: {replay.posts_per_second:,.0f} posts/s;"
            f" {time_ratio:.2f}x the time and {cpu_ratio:.2f}x the CPU of ordinary threads"
        )
        print(f"    `score` takes {offline.seconds:.1f} s; the largest thread's p_rumour is {p_rumour:.3f}")
        post_count = replay.post_count
        print(f"    bytes per post: Postgres {postgres_bytes / post_count:.0f}, Kafka {kafka_bytes / post_count:.0f}")
        print(replay.format_process_usage(), flush=True)


def measure_huge_thread_latency(threads: Sequence[Thread], texts: Sequence[str], work_directory: Path) -> None:
    """Measure the latency of small threads while every second post belongs to one huge thread."""
    small_posts = sorted(iter_thread_copies(threads), key=lambda post: post.seen_at or 0)
    huge_posts = generate_posts(texts, 100_001, 100_001, chain_probability=0.3, id_prefix="huge")
    posts = [post for pair in zip(small_posts, huge_posts, strict=False) for post in pair]
    with start_deployment() as deployment:
        latencies_by_claim = measure_latencies(deployment, posts, posts_per_second=4000)
    huge_latencies = latencies_by_claim.pop("huge0")
    small_latencies = np.concatenate(list(latencies_by_claim.values()))
    print(
        f"beside a huge thread, at 4,000 posts/s: small threads wait {np.percentile(small_latencies, 99):.2f} s at the"
        f" 99th percentile and {small_latencies.max():.2f} s at most; the huge one {max(huge_latencies):.0f} s at most",
        flush=True,
    )


def measure_memory_growth(threads: Sequence[Thread], texts: Sequence[str], work_directory: Path) -> None:
    """Replay 1.5 million posts, of which a third are replies whose parents never arrive."""
    thread_posts = generate_posts(texts, 1_000_000, 10, chain_probability=0.3)
    orphans = (
        replace(post, parent_id=f"absent{post.id}", seen_at=(post.seen_at or 0) + index * SECOND)
        for index, post in enumerate(generate_posts(texts, 500_000, 1, id_prefix="o"))
    )
    path = write_json_lines(work_directory / "posts.jsonl", itertools.chain(thread_posts, orphans))
    with start_deployment() as deployment:
        replay = deployment.measure_replay(path)
    print(f"{replay.post_count:,} posts at {replay.posts_per_second:,.0f} posts/s. Peak MB in each fifth of the run:")
    for name in ("command", "agents", "scorer", "kafka"):
        samples = replay.resident_bytes[name]
        sample_count = int(replay.seconds * len(samples) / replay.total_seconds)  # Excludes reading the archive.
        peaks = (f"{part.max() / 1e6:.0f}" for part in np.array_split(np.array(samples[-sample_count:]), 5))
        print(f"    {name}: {', '.join(peaks)}", flush=True)


def measure_resolve_throughput(threads: Sequence[Thread], texts: Sequence[str], work_directory: Path) -> None:
    """Measure the resolve stage, which is serial within a source, on posts of which half are claims."""
    posts = list(generate_posts(texts, 300_000, 2))
    run_id = "resolve-only"
    with start_deployment() as deployment:
        deployment.processes["scorer"].suspend()
        producer = ItemProducer(deployment.settings, run_id, live=True)
        with deployment.measure_usage() as measurement:
            producer.send_items("one", posts)
            while sum(get_stored_positions(deployment.connection, run_id).values()) < len(posts):
                time.sleep(0.05)
        deployment.processes["scorer"].kill()
    print(f"resolve, with the scorer suspended: {measurement.posts_per_second:,.0f} posts/s of one source", flush=True)


BENCHMARKS = {
    "shapes": measure_thread_shapes,
    "beside": measure_huge_thread_latency,
    "memory": measure_memory_growth,
    "ceiling": measure_resolve_throughput,
}
"""Keyed by the values of --only."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pheme", type=Path, help="PHEME-9, as a directory or a tar archive")
    parser.add_argument("--only", default=",".join(BENCHMARKS), help="a subset of: %(default)s")
    arguments = parser.parse_args()
    names = arguments.only.split(",")
    if unknown_names := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"--only: {unknown_names[0]!r} is not one of {', '.join(BENCHMARKS)}")
    threads = list(read_threads([arguments.pheme]))
    texts = [post.text for thread in threads for post in thread.posts]
    with tempfile.TemporaryDirectory() as directory:
        for name in names:
            BENCHMARKS[name](threads, texts, Path(directory))


if __name__ == "__main__":
    main()
