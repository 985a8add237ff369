"""Explains a stored claim's verdict by the replies with the largest effects. Only models are cached, never posts."""

import threading
from dataclasses import dataclass
from functools import partial

from claimwatch.infra.clients.postgres import fetch_scalar
from claimwatch.models.nn.prefixes import truncate_thread
from claimwatch.pipeline.queries.leave_one_out import MAX_EXACT_POSTS, compute_reply_effects, remove_replies
from claimwatch.pipeline.queries.thread import read_thread
from claimwatch.pipeline.scoring.model_loader import BundleCache
from claimwatch.pipeline.storage.sessions import open_snapshot_transaction
from claimwatch.schemas.labels import STANCES
from claimwatch.schemas.settings import Settings

_MAX_ATTRIBUTION_COUNT = 5
_MIN_EFFECT = 0.0001
_MAX_CACHED_MODELS = 2


@dataclass
class ReplyAttribution:
    id: str
    effect: float
    """`p_rumour` with the reply, minus `p_rumour` without it."""


@dataclass
class Explanation:
    model: str
    n_posts: int
    p_rumour: float
    p_claim_alone: float
    exact: bool
    """False if the thread has more than `MAX_EXACT_POSTS` posts, so that only a shortlist of replies was evaluated."""
    movers: list[ReplyAttribution]
    """Sorted by descending magnitude of `effect`."""
    stances: dict[str, str]
    """Reply id to predicted stance. Empty if the bundle has no stance model."""
    readable: bool
    """False if the model cannot read the claim, so that the probabilities are no evidence."""


class Explainer:
    """Thread-safe. Explanations run one at a time, so that a burst of requests cannot starve the workers of CPU."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._bundle_cache = BundleCache(partial(open_snapshot_transaction, settings), _MAX_CACHED_MODELS)
        self._lock = threading.Lock()

    def explain_claim(self, source: str, claim_id: str, max_posts: int | None = None) -> Explanation | None:
        """Explain the verdict on the first `max_posts` posts (all if None), using their current text.

        Returns None if the claim does not exist or `source` has no active model.
        """
        with self._lock:
            with open_snapshot_transaction(self._settings) as connection:
                model_name = fetch_scalar(connection, "select model from sources where source = %s", source)
                stored_thread = read_thread(connection, source, claim_id)
            if model_name is None or stored_thread is None:
                return None
            model = self._bundle_cache.get_model(model_name)
            texts = [post.text or "" for post in stored_thread.posts[:max_posts]]
            post_count = len(texts)
            vectors = model.encode_posts(texts, [index == 0 for index in range(post_count)])
            thread = truncate_thread(vectors, stored_thread.tree.parents, post_count)
            p_rumour, effects = compute_reply_effects(model, thread)
            claim_prediction = model.predict_prefixes([remove_replies(thread, range(1, post_count))])

        post_ids = [node.id for node in stored_thread.tree.nodes]
        top_indices = sorted(effects, key=lambda index: -abs(effects[index]))[:_MAX_ATTRIBUTION_COUNT]
        stance_indices = model.get_stance_indices(thread.vectors, thread.parents).tolist()
        return Explanation(
            model=model_name,
            n_posts=post_count,
            p_rumour=p_rumour,
            p_claim_alone=float(claim_prediction.p_rumour[0]),
            exact=post_count <= MAX_EXACT_POSTS,
            movers=[
                ReplyAttribution(post_ids[index], effects[index])
                for index in top_indices
                if abs(effects[index]) >= _MIN_EFFECT
            ],
            stances={post_ids[index]: STANCES[stance] for index, stance in enumerate(stance_indices) if stance >= 0},
            readable=bool(claim_prediction.is_readable[0]),
        )
