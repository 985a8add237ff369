"""Measures the quality of explanations and stories on PHEME.

    python -m benchmarks.dashboard_quality PHEME9_DIRECTORY [--model fast]

Explanations: removing the top-ranked replies should change a verdict more than removing as many random replies.
Stories: the clusters are compared with the story names that PHEME's journalists assigned to its rumours.
"""

import json
import random
import threading
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import click
import numpy as np

from benchmarks.dashboard import use_temporary_schema
from claimwatch.agents.storage.postgres_posts import PostgresPostStore
from claimwatch.agents.storage.sources import add_source
from claimwatch.agents.threads.resolution import WriteSet
from claimwatch.infra.clients.postgres import open_database
from claimwatch.models.artifacts.bundle_files import read_bundle
from claimwatch.models.nn.prediction_types import ThreadPrefixes
from claimwatch.models.rumours.loading import load_model
from claimwatch.pipeline.archives.thread_builder import read_threads
from claimwatch.pipeline.console.output import print_progress, write_rows
from claimwatch.pipeline.enrichment.clustering import cluster_texts
from claimwatch.pipeline.enrichment.stories import StoryClusterer
from claimwatch.pipeline.queries.leave_one_out import compute_reply_effects, predict_probabilities, remove_replies
from claimwatch.pipeline.scoring.model_loader import configure_torch_environment
from claimwatch.schemas.items import Post
from claimwatch.schemas.threads import Thread

TUNING_EVENTS = ("charliehebdo", "ottawashooting")
MAX_THREAD_COUNT = 500
RANDOM_DRAW_COUNT = 10
EXPLANATION_METHODS = [
    # name, minimum thread size, `max_exact_posts`, numbers of replies to remove
    ("every reply tried", 11, 400, (1, 3)),
    ("a shortlist of 10", 60, 1, (1,)),
]
EXPLANATION_COLUMNS = ["method", "threads", "removed", "named_move", "random_move", "ratio", "share_of_wins"]
STORY_COLUMNS = ["events", "grouping", "rumours", "named_stories", "groups", "precision", "recall", "f1"]


def evaluate_explanations(threads: Sequence[Thread], model_name: str) -> Iterator[tuple[object, ...]]:
    """Yield rows of `EXPLANATION_COLUMNS`: the mean change in `p_rumour` without the top-ranked or random replies."""
    model, rng = load_model(read_bundle(model_name)), random.Random(0)
    for method, min_post_count, max_exact_posts, removal_counts in EXPLANATION_METHODS:
        eligible_threads = [thread for thread in threads if len(thread.posts) >= min_post_count]
        results_by_count: dict[int, list[tuple[float, float, float]]] = {count: [] for count in removal_counts}
        for thread in rng.sample(eligible_threads, min(MAX_THREAD_COUNT, len(eligible_threads))):
            post_count = len(thread.posts)
            is_claim = [index == 0 for index in range(post_count)]
            vectors = model.encode_posts([post.text for post in thread.posts], is_claim)
            full_thread = ThreadPrefixes(vectors, np.array(thread.parents), [post_count])
            p_rumour, effects = compute_reply_effects(model, full_thread, max_exact_posts)
            ranked_indices = sorted(effects, key=lambda index: -abs(effects[index]))
            for count in removal_counts:
                random_removals = [rng.sample(range(1, post_count), count) for _ in range(RANDOM_DRAW_COUNT)]
                removals = [ranked_indices[:count], *random_removals]
                variants = (remove_replies(full_thread, reply_indices) for reply_indices in removals)
                changes = np.abs(p_rumour - predict_probabilities(model, variants))
                results_by_count[count].append((changes[0], changes[1:].mean(), changes[0] > changes[1:].mean()))
        for count, results in results_by_count.items():
            ranked_change, random_change, win_rate = np.mean(results, axis=0).tolist()
            yield method, len(results), count, ranked_change, random_change, ranked_change / random_change, win_rate


def cluster_in_database(claims: Sequence[Post]) -> dict[str, Hashable]:
    """Cluster `claims` in a temporary schema as `claimwatch stories` does. Returns a cluster id by claim id."""
    with use_temporary_schema("dashboard_quality") as settings, open_database(settings) as connection:
        add_source(connection, settings, "pheme")
        store = PostgresPostStore(connection, "pheme")
        store.write_changes(WriteSet(store, claims, version=1))
        StoryClusterer(settings).cluster_pending_claims(threading.Event())
        rows = connection.execute("select claim_id, story_id from claim_stories")
        return {claim_id: story_id or claim_id for claim_id, story_id in rows}


def compute_b_cubed(predicted: Sequence[Hashable], expected: Sequence[Hashable]) -> tuple[float, float, float]:
    """Return the B-cubed precision, recall and F1 of the cluster ids `predicted` against `expected`."""
    pairs = list(zip(predicted, expected, strict=True))
    overlap_sizes, predicted_sizes, expected_sizes = Counter(pairs), Counter(predicted), Counter(expected)
    precision = sum(overlap_sizes[pair] / predicted_sizes[pair[0]] for pair in pairs) / len(pairs)
    recall = sum(overlap_sizes[pair] / expected_sizes[pair[1]] for pair in pairs) / len(pairs)
    return precision, recall, 2 * precision * recall / (precision + recall)


def evaluate_stories(threads: Sequence[Thread], directory: Path) -> Iterator[tuple[object, ...]]:
    """Yield rows of `STORY_COLUMNS`. All claims are clustered, but only rumours have a story name to compare with."""
    claims = sorted((thread.posts[0] for thread in threads), key=lambda claim: (claim.seen_at, claim.id))
    annotation_paths = directory.glob("**/rumours/*/annotation.json")
    annotations = {path.parent.name: json.loads(path.read_bytes()) for path in annotation_paths}
    duplicate_ids = cluster_texts([claim.text for claim in claims], min_similarity=0.999)
    clusterings: dict[str, dict[str, Hashable]] = {
        "stories": cluster_in_database(claims),
        "only the same words": {claim.id: cluster_id for claim, cluster_id in zip(claims, duplicate_ids, strict=True)},
        "one group for each event": {claim.id: claim.community for claim in claims},
    }
    for split, is_tuning_split in (("held out", False), ("tuned on", True)):
        claim_ids = [
            claim.id
            for claim in claims
            if claim.id in annotations and (claim.community in TUNING_EVENTS) == is_tuning_split
        ]
        expected = [annotations[claim_id]["category"] for claim_id in claim_ids]
        for method, cluster_ids in clusterings.items():
            predicted = [cluster_ids[claim_id] for claim_id in claim_ids]
            metrics = compute_b_cubed(predicted, expected)
            yield split, method, len(claim_ids), len(set(expected)), len(set(predicted)), *metrics


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", "model_name", default="fast")
def main(directory: Path, model_name: str) -> None:
    configure_torch_environment()
    with print_progress():
        threads = list(read_threads([directory]))
        write_rows(STORY_COLUMNS, evaluate_stories(threads, directory), "table")
        print()
        write_rows(EXPLANATION_COLUMNS, evaluate_explanations(threads, model_name), "table")


if __name__ == "__main__":
    main()
