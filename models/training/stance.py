"""Training the stance head, which classifies replies."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import f1_score

from claimwatch.models.rumours.heads import LinearHead, append_dense_columns
from claimwatch.models.text.checkpoint_cache import CheckpointCache
from claimwatch.models.text.static_embeddings import StaticEmbedding
from claimwatch.models.training.corpus import (
    MIN_EXAMPLES_PER_LABEL,
    assign_event_folds,
    assign_random_folds,
    get_event,
)
from claimwatch.models.training.linear import compute_ngram_scales, create_zero_head, fit_linear_heads
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.labels import STANCES
from claimwatch.schemas.threads import Thread

PENALTIES = (10.0, 3.0, 1.0)
PRIOR_EXPONENTS = (0.0, 0.2, 0.4, 0.6)
"""Candidate exponents of the class prior, which is applied to a head that was fitted with balanced classes."""
_FOLD_COUNT = 3


def collect_stance_examples(threads: Sequence[Thread]) -> list[tuple[Thread, int]]:
    """Return the thread and the post index of each reply that has both text and a stance label."""
    return [
        (thread, index)
        for thread in threads
        for index, post in enumerate(thread.posts)
        if index and post.text and post.archive_stance in STANCES
    ]


def fit_stance_head(
    examples: Sequence[tuple[Thread, int]], embedding: StaticEmbedding, seed: int, cache: CheckpointCache
) -> LinearHead:
    """Fit the head, selecting its penalty and prior exponent by macro-F1 on held-out events."""
    cache.report_progress("fitting the stance head")
    y = np.array([STANCES.index(thread.posts[index].archive_stance or "") for thread, index in examples], np.int64)
    counts = np.bincount(y, minlength=len(STANCES))
    if counts.min() < MIN_EXAMPLES_PER_LABEL:
        raise ClaimwatchError(
            f"Too few examples: each stance needs at least {MIN_EXAMPLES_PER_LABEL} replies, "
            f'but "{STANCES[counts.argmin()]}" has {counts.min()}. Add replies, or omit --stances.'
        )
    texts = [thread.posts[index].text for thread, index in examples]
    is_reply_to_claim = np.array([[thread.parents[index] == 0] for thread, index in examples], np.float32)
    features = append_dense_columns(embedding.extract_features(texts), is_reply_to_claim)
    events = np.array([get_event(thread) for thread, _ in examples])
    folds = assign_event_folds(events, y, _FOLD_COUNT)
    if folds is None:
        folds = assign_random_folds(y, _FOLD_COUNT, seed)
    zero_head, log_prior = create_zero_head(features, len(STANCES)), np.log(counts / len(y)).astype(np.float32)

    held_out_logits = np.empty((len(PENALTIES), len(y), len(STANCES)))
    for fold in set(folds):
        is_training = folds != fold
        training_features, held_out_features = features.select_rows(is_training), features.select_rows(~is_training)
        scales = compute_ngram_scales(training_features, events[is_training])
        heads = fit_linear_heads(training_features, y[is_training], zero_head, scales, PENALTIES)
        held_out_logits[:, ~is_training] = [head(held_out_features) for head in heads]
    _, penalty, exponent = max(
        (f1_score(y, (logits + exponent * log_prior).argmax(1), average="macro"), penalty, exponent)
        for penalty, logits in zip(PENALTIES, held_out_logits, strict=True)
        for exponent in PRIOR_EXPONENTS
    )
    (head,) = fit_linear_heads(features, y, zero_head, compute_ngram_scales(features, events), [penalty])
    return head._replace(bias=head.bias + exponent * log_prior)
