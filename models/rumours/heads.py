"""The per-post stage of the rumour model: from a post's text to its stance, its claim logits and SAMGAT's input."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from claimwatch.models.nn.arrays import BoolArray, DoubleArray, FloatArray, IndexArray
from claimwatch.models.nn.config import EncoderScope
from claimwatch.models.text.static_embeddings import CUE_COUNT, StaticEmbedding, TextFeatures
from claimwatch.schemas.labels import STANCES

type EncodeFunction = Callable[[Sequence[str]], FloatArray]
"""Maps texts to transformer vectors [text_count, width]."""

_CHALLENGE_INDICES = [STANCES.index("deny"), STANCES.index("query")]
_SIGNAL_SCALES = (0.3, 3, 1)
"""The scales of SAMGAT's first inputs: is the claim; has a doubt word (which is rare); P(deny or query)."""
_SIGNAL_COUNT = len(_SIGNAL_SCALES)
_INPUT_SCALE = 3


class LinearHead(NamedTuple):
    """A linear classifier over dense features and hashed n-grams. The field names are tensor keys in bundles."""

    dense: FloatArray
    """[feature_count, class_count]"""
    grams: FloatArray
    """[NGRAM_BUCKET_COUNT, class_count]"""
    bias: FloatArray
    """[class_count]"""

    def __call__(self, features: TextFeatures) -> FloatArray:
        # Multiply in torch: NumPy would start a second thread pool, which competes with torch's.
        dense_logits = (torch.from_numpy(features.dense) @ torch.from_numpy(self.dense)).numpy()
        logits: FloatArray = dense_logits + features.ngrams @ self.grams + self.bias
        return logits


def append_dense_columns(features: TextFeatures, columns: FloatArray) -> TextFeatures:
    return features._replace(dense=np.hstack([features.dense, columns], dtype=np.float32))


def compute_softmax(logits: NDArray[np.floating]) -> DoubleArray:
    return np.asarray(torch.from_numpy(logits).double().softmax(-1))


class PostFeatures(NamedTuple):
    claim_features: TextFeatures
    """The claim head's input, with a row for each claim only."""
    graph_inputs: FloatArray
    """SAMGAT's input, with a row for each post."""
    stances: IndexArray
    """[post_count, 2]: a reply's stance if its parent is a reply, and if its parent is the claim. -1 for none."""


class FeatureExtractor(NamedTuple):
    """Computes `PostFeatures`, in training and at inference. A post's features do not depend on other posts."""

    embedding: StaticEmbedding
    stance_head: LinearHead | None
    """Its last dense feature is whether the reply's parent is the claim."""
    encoder_scope: EncoderScope
    scaling: FloatArray
    """[2, width]: the mean and the factor that standardise the transformer's vectors. Width 0 without a transformer."""
    graph_word_width: int
    """The number of leading word-vector dimensions in SAMGAT's input. If 0, the style features are omitted too."""

    @property
    def transformer_width(self) -> int:
        return len(self.scaling.T)

    @property
    def input_width(self) -> int:
        if self.encoder_scope == "posts":
            return self.transformer_width
        if not self.graph_word_width:
            return _SIGNAL_COUNT
        return _SIGNAL_COUNT + CUE_COUNT + min(self.graph_word_width, self.embedding.width)

    @property
    def claim_width(self) -> int:
        return CUE_COUNT + self.embedding.width + self.transformer_width

    def extract_features(
        self, texts: Sequence[str], is_claim: BoolArray, encode: EncodeFunction | None
    ) -> PostFeatures:
        """`encode` may be None only if `encoder_scope` is "nothing". An empty text is a deleted post."""
        features = self.embedding.extract_features(texts)
        has_text = np.fromiter(map(bool, texts), bool, len(texts))
        is_reply = has_text & ~is_claim

        stances, p_challenge = np.full((len(texts), 2), -1), np.zeros(len(texts))
        if (head := self.stance_head) is not None:
            logits = head._replace(dense=head.dense[:-1])(features)[is_reply]
            stances[is_reply] = np.stack([logits.argmax(1), (logits + head.dense[-1]).argmax(1)], 1)
            p_challenge[is_reply] = compute_softmax(logits)[:, _CHALLENGE_INDICES].sum(1)

        is_in_scope = is_claim | (self.encoder_scope == "posts")
        vectors = np.zeros((is_in_scope.sum(), self.transformer_width), np.float32)
        if self.encoder_scope != "nothing" and (indices := np.flatnonzero(is_in_scope & has_text).tolist()):
            assert encode is not None
            mean, factor = self.scaling
            vectors[has_text[is_in_scope]] = (encode([texts[index] for index in indices]) - mean) * factor

        if self.encoder_scope == "posts":
            inputs = vectors
        else:
            signals = np.stack([is_claim, features.has_doubt_word & is_reply, p_challenge], 1) * _SIGNAL_SCALES
            inputs = np.hstack([signals, features.dense[:, : self.input_width - _SIGNAL_COUNT]], dtype=np.float32)
        claim_features = append_dense_columns(features.select_rows(is_claim), vectors[is_claim[is_in_scope]])
        return PostFeatures(claim_features, inputs * _INPUT_SCALE, stances)
