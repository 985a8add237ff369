"""The scorer's throughput without servers, on the GPU if there is one, relative to the baseline on the same device.

    python -m benchmarks.gpu [BUNDLE] [ARCHIVE] [--repeats 3] [--no-baseline]

It imports no Kafka or Postgres client. Only the baseline on a CPU needs uv. For a ratio with the same encoder and
model as the baseline, give a bundle from `claimwatch train --recipe paper`.
"""

import argparse
import time
from importlib.resources import files
from pathlib import Path

from benchmarks.baseline import Baseline
from benchmarks.reporting import format_median_and_range
from claimwatch.agents.storage.temporary_database import open_temporary_database
from claimwatch.models.artifacts.bundle_files import read_bundle
from claimwatch.models.rumours.loading import load_model
from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.archives.thread_builder import ThreadBuilder, read_threads
from claimwatch.pipeline.scoring.offline import score_trees
from claimwatch.schemas.settings import DEFAULT_WINDOW_SECONDS
from claimwatch.schemas.timestamps import SECOND

DEMO_ARCHIVE_PATH = Path(str(files("claimwatch") / "pipeline" / "replay" / "synthetic.jsonl"))


def measure_scorer(bundle: str, archive_path: Path, repeat_count: int, with_baseline: bool = True) -> None:
    """Print the posts per second at which `bundle` scores every window of every thread in the archive."""
    model = load_model(read_bundle(bundle))
    with open_temporary_database() as database:
        trees = list(ThreadBuilder(database).read_archive(Archive([archive_path], ReadOptions())).iter_trees())
    post_count = sum(len(posts) for _, _, posts in trees)
    baseline = Baseline(model.device.type) if with_baseline else None
    threads = list(read_threads([archive_path])) if with_baseline else []

    def measure_rate() -> float:
        start_time = time.monotonic()
        list(score_trees(model, trees, DEFAULT_WINDOW_SECONDS * SECOND, history=True))
        return post_count / (time.monotonic() - start_time)

    measure_rate()  # warm-up
    rates, baseline_rates = [], []
    for _ in range(repeat_count):
        rates.append(measure_rate())
        if baseline:
            baseline_rates.append(baseline.measure_rate(threads))
    report = f"the scorer on {model.device}, {post_count:,} posts: {format_median_and_range(rates)} posts/s"
    if baseline_rates:
        ratios = [rate / max(baseline_rates) for rate in rates]
        report += f", {format_median_and_range(ratios, 1)} times the baseline on that device"
    print(report, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", nargs="?", default="accurate", help="a directory or name (default: %(default)s)")
    parser.add_argument("archive", nargs="?", type=Path, default=DEMO_ARCHIVE_PATH, help="default: the demo's sample")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-baseline", action="store_true", help="time only the scorer")
    arguments = parser.parse_args()
    measure_scorer(arguments.bundle, arguments.archive, arguments.repeats, not arguments.no_baseline)


if __name__ == "__main__":
    main()
