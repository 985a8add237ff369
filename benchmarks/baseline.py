"""The plain baseline: the script that a researcher would write, with no Kafka and no database.

It runs float32 sentence-transformers on each post once, then the paper-size SAMGAT in DGL on the snapshots that the
pipeline scores. It uses all cores and the paper's batches of 120 trees, and its threads are already in memory.
"""

import time
from collections.abc import Sequence

import torch

from benchmarks.dgl_client import DGLClient
from claimwatch.models.nn.config import MINILM, Architecture
from claimwatch.models.nn.samgat import SAMGAT
from claimwatch.schemas.settings import DEFAULT_WINDOW_SECONDS
from claimwatch.schemas.threads import Thread
from claimwatch.schemas.timestamps import SECOND

ENCODER_WIDTH = 384


class Baseline:
    """On the CPU, the baseline runs in `dgl_reference.py`, which times it without start-up.

    DGL runs only on the CPU. On another `device`, only the encoder is timed, in this process, which favours the
    baseline.
    """

    def __init__(self, device: str = "cpu") -> None:
        self._client = DGLClient() if device == "cpu" else None
        if self._client:
            # Untrained weights cost the same to run. The inputs are unused: `time_baseline` computes its own.
            self._client.set_cases({"paper": SAMGAT(ENCODER_WIDTH, 2, Architecture())}, torch.empty(0), [])
        else:
            from sentence_transformers import SentenceTransformer

            self._encoder = SentenceTransformer(MINILM.name, device=device)
            self._encoder.encode(["A first call is slow."])

    def measure_rate(self, threads: Sequence[Thread]) -> float:
        """Return the throughput on `threads`, in posts per second."""
        texts = [post.text for thread in threads for post in thread.posts]
        if self._client:
            return len(texts) / self._client.time_baseline(list(map(_to_request, threads)), MINILM.name)
        start_time = time.monotonic()
        self._encoder.encode(texts)
        return len(texts) / (time.monotonic() - start_time)


def _to_request(thread: Thread) -> dict[str, object]:
    window = DEFAULT_WINDOW_SECONDS * SECOND
    size_by_window = {timestamp // window: size for size, timestamp in enumerate(thread.times, 1)}
    texts = [post.text for post in thread.posts]
    return {"texts": texts, "parents": thread.parents, "snapshot_sizes": list(size_by_window.values())}
