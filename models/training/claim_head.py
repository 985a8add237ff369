"""The claim head, a linear classifier on the claim alone, and its distillation from a transformer to word vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from claimwatch.models.nn.arrays import BoolArray, FloatArray, IndexArray, NamedArrays, StringArray
from claimwatch.models.rumours.heads import EncodeFunction, LinearHead
from claimwatch.models.text.checkpoint_cache import CheckpointCache
from claimwatch.models.text.static_embeddings import CsrMatrix, TextFeatures
from claimwatch.models.training.calibration import compute_blend_loss
from claimwatch.models.training.corpus import Corpus
from claimwatch.models.training.linear import (
    compute_ngram_scales,
    create_zero_head,
    fit_linear_heads,
    fit_student_head,
)

MIN_REPLY_TOKENS = 8
"""A shorter reply is too unlike a claim to be useful in distillation."""
MAX_DISTILLATION_REPLIES = 80_000
_TEACHER_BATCH_SIZE = 8192
_EARLY_STOPPING_LOSS_RATIO = 1.02


class FoldedLabels(NamedTuple):
    """Each row's label and validation fold."""

    y: IndexArray
    folds: IndexArray
    events: StringArray | None
    """Set only if the folds are whole events."""

    @property
    def training_masks(self) -> list[BoolArray]:
        """For each fold, the rows outside it; and lastly all rows."""
        return [self.folds != fold for fold in range(self.folds.max() + 2)]


class ClaimHeadFit(NamedTuple):
    heads: list[LinearHead]
    """One per training mask, so the last is trained on all rows."""
    penalty: float
    held_out_logits: FloatArray
    """Each row's logits from the head that was not trained on it."""


def fit_claim_head(
    features: TextFeatures,
    labels: FoldedLabels,
    penalties: Sequence[float],
    cache: CheckpointCache,
    initial_heads: Sequence[LinearHead] = (),
) -> ClaimHeadFit:
    """Try `penalties` in order until the held-out loss clearly rises, and return the best fit.

    `initial_heads` has one head per training mask, towards which that fit is regularised. The default is zero.
    """
    class_count = int(labels.y.max()) + 1
    initial_heads = initial_heads or [create_zero_head(features, class_count)] * len(labels.training_masks)

    def search_penalties() -> NamedArrays:
        head_iterators = []
        for mask, initial_head in zip(labels.training_masks, initial_heads, strict=True):
            training_features = features.select_rows(mask)
            scales = compute_ngram_scales(training_features, None if labels.events is None else labels.events[mask])
            head_iterators.append(fit_linear_heads(training_features, labels.y[mask], initial_head, scales, penalties))
        min_loss = np.inf
        best_fit: NamedArrays = {}
        for penalty in penalties:
            cache.report_progress(f"fitting a linear head, penalty {penalty:g}")
            heads = [next(iterator) for iterator in head_iterators]
            logits = np.stack([head(features) for head in heads])[labels.folds, np.arange(len(labels.y))]
            if (loss := compute_blend_loss([logits], labels.y, labels.events)) < min_loss:
                min_loss, best_fit = loss, _stack_heads(heads) | {"penalty": np.array([penalty]), "held_out": logits}
            elif loss > min_loss * _EARLY_STOPPING_LOSS_RATIO:
                break
        return best_fit

    arrays = cache.load_or_compute(["direct", features, labels, penalties, initial_heads], search_penalties)
    return ClaimHeadFit(_unstack_heads(arrays), float(arrays["penalty"][0]), arrays["held_out"])


def compute_scaling(vectors: FloatArray) -> FloatArray:
    """Return [2, width]: the mean and the factor that give the columns equal variance, and rows a norm of about 1."""
    std = vectors.std(0)
    return np.stack([vectors.mean(0), 1 / ((std + std.mean() / 100 + 1e-9) * vectors.shape[1] ** 0.5)])


def build_dense_features(vectors: FloatArray) -> TextFeatures:
    """Return features with `vectors` as the dense part, and no n-grams."""
    no_ngrams = CsrMatrix(np.empty(0, np.float32), np.empty(0, np.int64), np.zeros(len(vectors) + 1, np.int64))
    return TextFeatures(vectors, no_ngrams, np.ones(len(vectors), np.float32), np.zeros(len(vectors), bool))


def distil_claim_heads(
    corpus: Corpus,
    features: TextFeatures,
    encode: EncodeFunction,
    labels: FoldedLabels,
    penalties: Sequence[float],
    cache: CheckpointCache,
) -> list[LinearHead]:
    """Return, for each training mask, a student head over `features`, which has one row per text of `corpus`.

    The teacher is a head over the vectors of `encode`. It is trained on the mask's claims, and then also labels their
    replies, as if each were a claim.
    """
    claim_vectors = encode([corpus.texts[index] for index in corpus.text_indices[corpus.starts]])
    mean, factor = compute_scaling(claim_vectors)
    teachers = fit_claim_head(build_dense_features((claim_vectors - mean) * factor), labels, penalties, cache).heads

    reply_indices = np.flatnonzero(~corpus.is_claim & (features.token_counts >= MIN_REPLY_TOKENS))
    if len(reply_indices) > MAX_DISTILLATION_REPLIES:
        reply_indices = np.random.default_rng(0).choice(reply_indices, MAX_DISTILLATION_REPLIES, replace=False)
    text_indices = np.union1d(np.flatnonzero(corpus.is_claim), reply_indices)
    texts = [corpus.texts[index] for index in text_indices]

    def fit_students() -> NamedArrays:
        teacher_logits = []
        for start in range(0, len(texts), _TEACHER_BATCH_SIZE):
            cache.report_progress(f"running the teacher: {start:,} of {len(texts):,} posts")
            batch = build_dense_features((encode(texts[start : start + _TEACHER_BATCH_SIZE]) - mean) * factor)
            teacher_logits.append(np.stack([teacher(batch) for teacher in teachers]))
        students: list[LinearHead] = []
        for thread_mask, logits in zip(labels.training_masks, np.concatenate(teacher_logits, 1), strict=True):
            cache.report_progress(f"distilling: {len(students) + 1} of {len(teachers)}")
            is_training_text = np.isin(text_indices, corpus.text_indices[np.repeat(thread_mask, corpus.sizes)])
            rows = text_indices[is_training_text]
            students.append(
                fit_student_head(features.select_rows(rows), logits[is_training_text], corpus.is_claim[rows])
            )
        return _stack_heads(students)

    inputs = ["distil", texts, features, corpus.text_indices, labels, teachers]
    return _unstack_heads(cache.load_or_compute(inputs, fit_students))


def _stack_heads(heads: Sequence[LinearHead]) -> NamedArrays:
    return {key: np.stack(arrays) for key, arrays in zip(LinearHead._fields, zip(*heads, strict=True), strict=True)}


def _unstack_heads(arrays: NamedArrays) -> list[LinearHead]:
    return [LinearHead(*fields) for fields in zip(*(arrays[key] for key in LinearHead._fields), strict=True)]
