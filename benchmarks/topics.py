"""Benchmarks of topic and author models that their commands cannot run themselves.

python -m benchmarks.topics everyday ARCHIVE...   how many real posts get a shipped topic
python -m benchmarks.topics cost PHEME            the shipped topics' share of the pipeline's CPU time
python -m benchmarks.topics grid CAVES            the paper's grid, compared with encoding again for each setting
python -m benchmarks.topics large DIRECTORY       writes a synthetic graph of 1 million users and 20 million edges
"""

import argparse
import itertools
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.deployment import start_deployment
from claimwatch.infra.clients.postgres import Database
from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.archives.thread_builder import read_threads
from claimwatch.pipeline.enrichment.topic_loader import SHIPPED_TOPICS, load_tagger, read_topic_bundle
from claimwatch.pipeline.enrichment.topics import StreamTagger
from claimwatch.schemas.items import Post


def measure_tag_rate(paths: list[Path]) -> None:
    """Tag replies as well as claims, and print every tagged text for inspection."""
    tagger = load_tagger(read_topic_bundle(SHIPPED_TOPICS))
    for path in paths:
        posts = [item for _, items in Archive([path], ReadOptions()) for item in items if isinstance(item, Post)]
        claim_texts = {post.text for post in posts if not (post.parent_id or post.root_id)}
        texts = sorted({post.text for post in posts} - {""})
        start_seconds = time.process_time()
        tags_by_text = {text: tags for text, tags in zip(texts, tagger.tag_texts(texts), strict=True) if tags}
        microseconds_per_text = (time.process_time() - start_seconds) / len(texts) * 1e6
        print(f"{path.name}: {len(tags_by_text)} of {len(texts):,} distinct texts, {microseconds_per_text:.1f} µs each")
        print(f"    claims: {len(tags_by_text.keys() & claim_texts)} of {len(claim_texts):,}")
        print(f"    {Counter(tag.topic for tags in tags_by_text.values() for tag in tags)}")
        for text, tags in tags_by_text.items():
            print(f"    {tags[0].topic}: {text!r}")


def measure_tagging_cost(paths: list[Path], claim_count: int = 30_000) -> None:
    """Measure the worst case, in which every post is a claim.

    The difference between replays with and without topics is below their noise. So the scorer's two tagging calls are
    repeated alone on a replay's claims, and their CPU time, including Postgres, is divided by that of the replay.
    """
    posts = list(inputs.generate_posts([thread.posts[0].text for thread in read_threads(paths)], claim_count, 1))
    with (
        tempfile.TemporaryDirectory() as directory,
        start_deployment() as deployment,
        closing(Database(deployment.settings)) as database,
    ):
        archive = inputs.write_json_lines(Path(directory, "claims.jsonl"), posts)
        replay_cost = deployment.measure_replay(archive, "--source", "claims").compute_cpu_per_post()
        tagger = StreamTagger(database)
        for batch_size in (1000, 50):
            with deployment.measure_usage() as usage, database.transaction() as connection:
                for batch in itertools.batched(posts, batch_size, strict=False):
                    tagger.write_tags(connection, "claims", tagger.tag_claims({post.id: post.text for post in batch}))
            cost = (usage.cpu_microseconds["command"] + usage.cpu_microseconds["postgres"]) / claim_count
            print(f"in batches of {batch_size}: {cost:.1f} of {replay_cost:.0f} µs per claim, {cost / replay_cost:.1%}")


def measure_grid_time(paths: list[Path]) -> None:
    """Run one seed. The baseline that encodes for each setting is extrapolated from the encoding and fitting times."""
    from claimwatch.models.topics.config import TopicRecipe
    from claimwatch.models.topics.evaluation import Experiment
    from claimwatch.pipeline.datasets.texts import read_texts

    experiment = Experiment(read_texts(paths, ReadOptions()).labelled, None, lambda _: None, bf16=True)
    start_seconds = time.process_time()
    experiment.prepare_examples(TopicRecipe())
    encoding_seconds = time.process_time() - start_seconds
    points = sorted(experiment.evaluate_grid(TopicRecipe(), repeats=1), key=lambda point: -point.scores.mean())
    total_seconds = time.process_time() - start_seconds
    fitting_seconds = total_seconds - encoding_seconds
    for recipe, scores in points:
        print(f"{scores.mean():.3f} {recipe.pooling} {recipe.method} {'cannot-determine' * recipe.cannot_determine}")
    baseline_seconds = len(points) * encoding_seconds + 2 * fitting_seconds  # Each network serves two settings.
    print(
        f"encoding {encoding_seconds:.0f} s, fitting {fitting_seconds:.0f} s; "
        f"baseline {baseline_seconds:.0f} s: {baseline_seconds / total_seconds:.1f}x"
    )


def write_large_graph(paths: list[Path], user_count: int = 1_000_000, edge_count: int = 20_000_000) -> None:
    """Write a labelled, homophilous graph for `claimwatch authors train DIRECTORY`."""
    rng, (directory,) = np.random.default_rng(0), paths
    directory.mkdir(parents=True, exist_ok=True)
    is_spreader = np.arange(user_count) % 4 == 0
    follower_counts = np.exp(rng.normal(5 + is_spreader, 2)).astype(int)
    with (directory / "users.csv").open("w") as file:
        file.write("id,followers,label\n")
        file.writelines(
            map("{},{},{}\n".format, range(user_count), follower_counts.tolist(), is_spreader.tolist(), strict=True)
        )
    with (directory / "edges.csv").open("w") as file:
        file.write("from,to\n")
        for _ in range(edge_count // user_count):
            sources = rng.integers(user_count, size=user_count)
            targets = (user_count * rng.random(user_count) ** 2).astype(int)
            targets = np.where(rng.random(user_count) < 0.3, targets - targets % 4 + sources % 4, targets)
            file.writelines(map("{},{}\n".format, sources.tolist(), targets.tolist(), strict=True))


BENCHMARKS: dict[str, Callable[[list[Path]], None]] = {
    "everyday": measure_tag_rate,
    "cost": measure_tagging_cost,
    "grid": measure_grid_time,
    "large": write_large_graph,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("paths", nargs="+", type=Path)
    arguments = parser.parse_args()
    BENCHMARKS[arguments.benchmark](arguments.paths)


if __name__ == "__main__":
    main()
