"""The headline benchmarks: the whole pipeline and the plain baseline, in one run.

python -m benchmarks.table PHEME [--repeats 3] [--only fast,latency]
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from confluent_kafka import Producer

from benchmarks.deployment import CLAIMWATCH_COMMAND, Deployment, Measurement, start_deployment
from benchmarks.inputs import iter_thread_copies, read_raw_tweets, write_json_lines
from benchmarks.latency import measure_latencies
from benchmarks.reporting import format_median_and_range
from claimwatch.pipeline.archives.thread_builder import read_threads
from claimwatch.schemas.threads import Thread

_SAMPLE_THREAD_COUNT = 200
_SAMPLE_SEED_COUNT = 200


class BenchmarkSuite:
    """Each public method measures and prints one benchmark. Shared inputs are built on first use."""

    def __init__(self, pheme_path: Path, repeat_count: int, work_directory: Path) -> None:
        self._pheme_path = pheme_path
        self._repeat_count = repeat_count
        self._work_directory = work_directory
        self._threads = list(read_threads([pheme_path]))
        self._max_rate: float | None = None

    @cached_property
    def _sample_threads(self) -> list[Thread]:
        """The seeded sample whose scoring cost per post is closest to that of the whole archive."""
        target_cost = _estimate_cost_per_post(self._threads)
        samples = (
            random.Random(seed).sample(self._threads, _SAMPLE_THREAD_COUNT) for seed in range(_SAMPLE_SEED_COUNT)
        )
        return min(samples, key=lambda sample: abs(_estimate_cost_per_post(sample) - target_cost))

    @cached_property
    def _sample_path(self) -> Path:
        return write_json_lines(self._work_directory / "sample.jsonl", iter_thread_copies(self._sample_threads))

    @cached_property
    def _baseline_rate(self) -> float:
        """The baseline's best repeat, so that a disturbance cannot inflate a ratio."""
        from benchmarks.baseline import Baseline

        baseline = Baseline()
        rates = [baseline.measure_rate(self._sample_threads) for _ in range(self._repeat_count)]
        print(f"plain baseline: {format_median_and_range(rates)} posts/s", flush=True)
        return max(rates)

    @cached_property
    def _paper_bundle(self) -> str:
        """A bundle with the baseline's encoder and architecture. Its accuracy does not affect its speed."""
        directory = self._work_directory / "paper"
        small_threads = [thread for thread in self._threads[::40] if len(thread.posts) < 15]
        training_path = write_json_lines(self._work_directory / "training.jsonl", iter_thread_copies(small_threads))
        command = [*CLAIMWATCH_COMMAND, "train", str(training_path), "--recipe", "paper", "--out", str(directory)]
        if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise SystemExit(result.stderr)
        return str(directory)

    def _compare_with_baseline(self, title: str, measure: Callable[[], Measurement]) -> list[Measurement]:
        baseline_rate = self._baseline_rate
        measurements = [measure() for _ in range(self._repeat_count)]
        rates = [measurement.posts_per_second for measurement in measurements]
        ratios = format_median_and_range([rate / baseline_rate for rate in rates], 1)
        total_seconds = format_median_and_range([measurement.total_seconds for measurement in measurements], 1)
        print(f"{title}: {format_median_and_range(rates)} posts/s, {ratios} times the baseline")
        print(f"    {measurements[0].post_count:,} posts; {total_seconds} s with reading")
        print(measurements[-1].format_process_usage(), flush=True)
        return measurements

    def measure_fast_model(self) -> None:
        measurements = self._compare_with_baseline("PHEME with fast", lambda: _measure_replay("fast", self._pheme_path))
        self._max_rate = statistics.median(measurement.posts_per_second for measurement in measurements)

    def measure_accurate_model(self) -> None:
        self._compare_with_baseline("PHEME with accurate", lambda: _measure_replay("accurate", self._pheme_path))

    def measure_paper_model(self) -> None:
        self._compare_with_baseline(
            "the baseline's encoder, model and threads", lambda: _measure_replay(self._paper_bundle, self._sample_path)
        )

    def measure_scorer_alone(self) -> None:
        from benchmarks.gpu import measure_scorer

        measure_scorer(self._paper_bundle, self._sample_path, self._repeat_count)

    def measure_raw_topic(self) -> None:
        tweets = read_raw_tweets(self._pheme_path)

        def measure_ingestion() -> Measurement:
            with start_deployment(topic="tweets") as deployment:
                config = {"queue.buffering.max.messages": 10**6, "log_level": 0}
                producer = Producer({"bootstrap.servers": deployment.settings.kafka, **config})
                with deployment.measure_usage() as measurement:
                    for milliseconds, payload in tweets:
                        producer.produce("tweets", payload, timestamp=milliseconds)
                    producer.flush()
                    deployment.wait_until_scored(len(tweets))
                return measurement

        self._compare_with_baseline("raw X v1.1 payloads from a topic", measure_ingestion)

    def measure_samgat(self) -> None:
        subprocess.run([sys.executable, "-m", "benchmarks.samgat"], check=True)

    def measure_latency(self) -> None:
        """Measure at half of the maximum rate."""
        rate = (self._max_rate or _measure_replay("fast", self._pheme_path).posts_per_second) / 2
        posts = sorted(iter_thread_copies(self._threads), key=lambda post: post.seen_at or 0)
        for title, topic in (("in item batches", None), ("one post per record", "posts")):
            medians, percentiles_99 = [], []
            for _ in range(self._repeat_count):
                with start_deployment(topic=topic) as deployment:
                    latencies = np.concatenate(list(measure_latencies(deployment, posts, rate, topic).values()))
                medians.append(float(np.median(latencies)))
                percentiles_99.append(float(np.percentile(latencies, 99)))
            print(
                f"arrival to verdict at {rate:,.0f} posts/s, {title}: median {format_median_and_range(medians, 2)} s,"
                f" 99th percentile {format_median_and_range(percentiles_99, 2)} s"
            )

    def measure_tenfold_input(self) -> None:
        path = self._work_directory / "copies.jsonl"
        small, large = (
            _measure_replay("fast", write_json_lines(path, iter_thread_copies(self._threads, copy_count)))
            for copy_count in (1, 10)
        )
        time_ratio = small.posts_per_second / large.posts_per_second
        cpu_ratio = large.compute_cpu_per_post() / small.compute_cpu_per_post()
        print(f"{large.post_count:,} posts, per post: {time_ratio:.2f}x the time, {cpu_ratio:.2f}x the CPU")
        print(large.format_process_usage(), flush=True)

    def measure_commands(self) -> None:
        with start_deployment() as deployment:
            _time_command(deployment, "--help", "--help")
            _time_command(deployment, "sql on a running stack", "sql", "select * from verdict_changes limit 20")
            _time_command(deployment, "status", "status")
        # Without addresses, `demo` starts servers of its own.
        home = str(self._work_directory / "home")
        deployment.environment |= {"CLAIMWATCH_KAFKA": "", "CLAIMWATCH_DATABASE": "", "CLAIMWATCH_HOME": home}
        deployment.run_command("demo")
        _time_command(deployment, "a second demo", "demo")


BENCHMARKS: dict[str, Callable[[BenchmarkSuite], None]] = {
    "fast": BenchmarkSuite.measure_fast_model,
    "accurate": BenchmarkSuite.measure_accurate_model,
    "paper": BenchmarkSuite.measure_paper_model,
    "gpu": BenchmarkSuite.measure_scorer_alone,
    "topic": BenchmarkSuite.measure_raw_topic,
    "samgat": BenchmarkSuite.measure_samgat,
    "latency": BenchmarkSuite.measure_latency,
    "tenfold": BenchmarkSuite.measure_tenfold_input,
    "commands": BenchmarkSuite.measure_commands,
}
"""Keyed by the values of --only."""


def _estimate_cost_per_post(threads: Sequence[Thread]) -> float:
    """Scoring every prefix of a thread costs about the square of its size."""
    return sum(len(thread.posts) ** 2 for thread in threads) / sum(len(thread.posts) for thread in threads)


def _measure_replay(model: str, archive_path: Path) -> Measurement:
    with start_deployment(model) as deployment:
        print(f"    start-up {deployment.startup_seconds:.1f} s", flush=True)
        return deployment.measure_replay(archive_path)


def _time_command(deployment: Deployment, title: str, *arguments: str) -> None:
    durations = []
    for _ in range(3):
        start_time = time.monotonic()
        deployment.run_command(*arguments)
        durations.append(time.monotonic() - start_time)
    print(f"{title}: {format_median_and_range(durations, 2)} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pheme", type=Path, help="PHEME-9, as a directory or a tar archive")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default=",".join(BENCHMARKS), help="a subset of: %(default)s")
    arguments = parser.parse_args()
    names = arguments.only.split(",")
    if unknown_names := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"--only: {unknown_names[0]!r} is not one of {', '.join(BENCHMARKS)}")
    with tempfile.TemporaryDirectory() as directory:
        suite = BenchmarkSuite(arguments.pheme, arguments.repeats, Path(directory))
        for name in names:
            BENCHMARKS[name](suite)


if __name__ == "__main__":
    main()
