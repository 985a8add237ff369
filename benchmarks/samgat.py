"""SAMGAT's forward pass against the DGL reference with the same weights, and each bundle's cost per post.

    python -m benchmarks.samgat [ARCHIVE [BUNDLE...]]

Both implementations start from node vectors and parent lists, so each time includes graph construction. Times are CPU
times on one thread, measured alternately, each after a warm-up call.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file

from benchmarks.dgl_client import DGLClient
from claimwatch.models.artifacts.bundle_files import read_bundle
from claimwatch.models.evaluation.predictions import encode_threads
from claimwatch.models.nn.config import Architecture
from claimwatch.models.nn.prediction_types import ThreadPrefixes
from claimwatch.models.nn.prefixes import build_thread_prefixes
from claimwatch.models.nn.samgat import SAMGAT
from claimwatch.models.nn.tree_batch import TreeBatch, iter_batch_slices
from claimwatch.models.rumours.interface import RumourModel
from claimwatch.models.rumours.loading import load_model
from claimwatch.pipeline.archives.thread_builder import read_threads
from claimwatch.schemas.threads import Thread

INPUT_WIDTH = 384
REPEAT_COUNT = 5
CASES = {"one small tree": (1, 200), "a large batch": (1000, 1)}
"""The tree count, and the number of calls per timing."""


class Comparison(NamedTuple):
    node_count: int
    seconds: float
    dgl_seconds: float
    """Both are medians per call."""
    speedups: list[float]
    """DGL's time divided by claimwatch's, in each repeat."""
    max_logit_difference: float


def generate_trees(tree_count: int) -> list[list[int]]:
    """Return parent lists like PHEME's: a median of 12 posts, and most replies directly under the claim."""
    rng = np.random.default_rng(0)
    sizes = [12, *rng.lognormal(np.log(12), 0.8, tree_count - 1).astype(int).clip(1, 346)]
    return [[-1, *(0 if rng.random() < 0.6 else int(rng.integers(i)) for i in range(1, size))] for size in sizes]


def measure_cpu_seconds(function: Callable[[], object], call_count: int = 1) -> float:
    """Return the mean CPU time of `call_count` calls."""
    start_time = time.process_time()
    for _ in range(call_count):
        function()
    return (time.process_time() - start_time) / call_count


@torch.inference_mode()
def compare_with_dgl(client: DGLClient, trees: list[list[int]], call_count: int) -> Comparison:
    """Time the paper-size model on `trees`. Its weights are untrained, which costs the same to run."""
    torch.manual_seed(0)
    architecture = Architecture()
    network = SAMGAT(INPUT_WIDTH, 2, architecture).eval()
    sizes = np.array([len(tree) for tree in trees])
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    inputs = torch.randn(int(sizes.sum()), INPUT_WIDTH) / 3

    def compute_logits() -> torch.Tensor:
        logits = []
        for batch in iter_batch_slices(sizes, architecture.heads * architecture.width):
            projection = network.project(inputs[offsets[batch.start] : offsets[batch.stop]])
            logits.append(network(projection, TreeBatch.from_parent_lists(trees[batch])).logits)
        return torch.cat(logits)

    client.set_cases({"paper": network}, inputs, trees)
    with tempfile.TemporaryDirectory() as directory:
        client.record_logits(output_path := Path(directory, "logits.safetensors"))
        max_difference = float((compute_logits() - load_file(output_path)["logits/paper"]).abs().max())
    timings = []
    for _ in range(REPEAT_COUNT):
        compute_logits()
        timings.append((measure_cpu_seconds(compute_logits, call_count), client.time_forward(call_count)))
    median_seconds, median_dgl_seconds = map(statistics.median, zip(*timings, strict=True))
    speedups = [dgl_seconds / seconds for seconds, dgl_seconds in timings]
    return Comparison(len(inputs), median_seconds, median_dgl_seconds, speedups, max_difference)


def format_comparison(comparison: Comparison) -> str:
    node_count, seconds, dgl_seconds, speedups, max_difference = comparison
    return (
        f"{node_count:,} nodes: {seconds * 1e3:.2f} ms against DGL's {dgl_seconds * 1e3:.2f} ms, "
        f"{statistics.median(speedups):.1f}x ({min(speedups):.1f} to {max(speedups):.1f}); "
        f"logits differ by {max_difference:.0e} at most"
    )


def measure_model_costs(model: RumourModel, threads: Sequence[Thread]) -> Iterator[str]:
    """Encode each post once, and predict each thread at the end of each minute in which it grew."""
    start_time = time.process_time()
    encoded_threads = encode_threads(model, threads)
    encode_seconds = time.process_time() - start_time
    prefixes = []
    for thread, encoded in zip(threads, encoded_threads, strict=True):
        minutes = np.array(thread.times) // 60_000_000
        sizes = [*(np.flatnonzero(np.diff(minutes)) + 1).tolist(), len(thread.posts)]
        prefixes += build_thread_prefixes(encoded.vectors, thread.parents, sizes)
    predict_seconds = measure_cpu_seconds(lambda: model.predict_prefixes(prefixes))
    post_count = sum(len(thread.posts) for thread in threads)
    node_count = sum(sum(thread.sizes) for thread in prefixes)
    single_claim = [ThreadPrefixes(encoded_threads[0].vectors[:1], np.array([-1]), [1])]
    yield f"encode {encode_seconds / post_count * 1e6:.1f} µs per post"
    yield f"predict {predict_seconds / node_count * 1e6:.2f} µs per node of {node_count:,}"
    yield f"{measure_cpu_seconds(lambda: model.predict_prefixes(single_claim), 200) * 1e3:.2f} ms per call"
    yield f"{post_count / (encode_seconds + predict_seconds):,.0f} posts/s"


def main(arguments: Sequence[str]) -> None:
    torch.set_num_threads(1)
    with DGLClient() as client:
        for case, (tree_count, call_count) in CASES.items():
            print(f"{case}, {format_comparison(compare_with_dgl(client, generate_trees(tree_count), call_count))}")
    if arguments:
        threads = list(read_threads([Path(arguments[0])]))
        for name in arguments[1:] or ["fast", "accurate"]:
            print(f"{name}: {'; '.join(measure_model_costs(load_model(read_bundle(name), 'cpu'), threads))}")


if __name__ == "__main__":
    main(sys.argv[1:])
