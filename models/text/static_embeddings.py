"""Static word vectors: text to features with one regular expression and one table look-up per token.

Tokens are whole words. An out-of-vocabulary word, usually a name or a hashtag, is masked, as are mentions, links and
numbers: they identify events, and do not generalise to the next event.

The tokenizer, the n-gram hash and the cues are part of bundle format 1: a change alters the verdicts of stored bundles.
"""

import hashlib
import re
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from claimwatch.models.nn.arrays import BoolArray, DoubleArray, FloatArray, IndexArray, concatenate_ranges

MAX_CHARACTERS = 2000
"""The models read only this many leading characters of a post."""
NGRAM_BUCKET_COUNT = 65521
MASK_TOKENS = UNKNOWN_TOKEN, START_TOKEN, LINK_TOKEN, MENTION_TOKEN, HASHTAG_TOKEN, NUMBER_TOKEN = (
    "<word>",
    "<edge>",
    "<link>",
    "<mention>",
    "<hashtag>",
    "<number>",
)
_CUE_TOKENS = (LINK_TOKEN, MENTION_TOKEN, HASHTAG_TOKEN, NUMBER_TOKEN, "?", "!", ":", '"')
RESERVED_TOKENS = (UNKNOWN_TOKEN, START_TOKEN, *_CUE_TOKENS)
"""The first entries of every vocabulary."""
_FIRST_CUE_ID = len(RESERVED_TOKENS) - len(_CUE_TOKENS)
CUE_COUNT = len(_CUE_TOKENS) + 4
"""Style features: the presence of each cue token, three measures of capitalisation, and the length."""
_CUE_SCALE = 0.2

# Scripts written without spaces are tokenized one character at a time. Combining marks belong to their word.
_UNSPACED_RANGES = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD_PATTERN = rf"(?:[^\W{_UNSPACED_RANGES}]++|[\u0300-\u036f\u0900-\u0dff]++)++"
_TOKEN = re.compile(rf"https?://\S+|[A-Za-z]++(?![^\s.,:!?])|[@#]\w+|{_WORD_PATTERN}(?:'[a-zA-Z]+)?|[^\s\ufe0f]")
_LEADING_MENTIONS = re.compile(r"\A\W?(?:@[\w.@-]+\s+)+")


def strip_leading_mentions(text: str) -> str:
    """Return the first `MAX_CHARACTERS` of `text`, without the mentions that address a reply."""
    return _LEADING_MENTIONS.sub("", text[:MAX_CHARACTERS])


def tokenize_text(text: str) -> list[str]:
    """Split a post into words and punctuation marks."""
    text = strip_leading_mentions(text)
    if not text.isascii():
        text = text.replace("’", "'").replace("“", '"').replace("”", '"')
    return _TOKEN.findall(text)


def get_mask_token(token: str) -> str:
    """Return the replacement for an out-of-vocabulary `token`."""
    if token[0] in "@#" and len(token) > 1:
        return MENTION_TOKEN if token[0] == "@" else HASHTAG_TOKEN
    return NUMBER_TOKEN if token[0].isdigit() else LINK_TOKEN if "://" in token else UNKNOWN_TOKEN


def compute_fingerprints(texts: Sequence[str]) -> NDArray[np.int64]:
    """Return a 64-bit hash of each text's words. A bundle stores these to recognise its training texts."""
    lines = (
        " ".join(token for token in tokenize_text(text.lower()) if token.isalnum() and token != "url") for text in texts
    )
    return np.frombuffer(b"".join(hashlib.blake2b(line.encode(), digest_size=8).digest() for line in lines), "<i8")


class CsrMatrix(NamedTuple):
    """A compressed sparse row matrix, as the tuple that SciPy's `csr_array` takes. SciPy itself is slow to import."""

    values: FloatArray
    column_indices: IndexArray
    row_offsets: IndexArray
    """Row i has the entries from `row_offsets[i]` to `row_offsets[i + 1]`."""

    def __matmul__(self, matrix: FloatArray) -> FloatArray:
        values, indices, offsets, table = map(torch.from_numpy, (*self, matrix))
        return functional.embedding_bag(indices, table, offsets[:-1], mode="sum", per_sample_weights=values).numpy()

    def select_rows(self, rows: IndexArray | BoolArray) -> "CsrMatrix":
        lengths = np.diff(self.row_offsets)[rows]
        entries = concatenate_ranges(self.row_offsets[:-1][rows], lengths)
        return CsrMatrix(self.values[entries], self.column_indices[entries], np.concatenate([[0], np.cumsum(lengths)]))


class TextFeatures(NamedTuple):
    """One row per text."""

    dense: FloatArray
    """`CUE_COUNT` style features, then the sum of the word vectors divided by the square root of the token count."""
    ngrams: CsrMatrix
    """Hashed unigrams and bigrams."""
    vocabulary_coverage: FloatArray
    """The mean of `StaticEmbedding.frequency_scores` over the text's words; 0 if it has none."""
    has_doubt_word: BoolArray
    """Whether the text contains one of `Recipe.doubt_words`."""

    def select_rows(self, rows: IndexArray | BoolArray) -> "TextFeatures":
        return TextFeatures(
            self.dense[rows], self.ngrams.select_rows(rows), self.vocabulary_coverage[rows], self.has_doubt_word[rows]
        )

    @property
    def token_counts(self) -> IndexArray:
        return np.diff(self.ngrams.row_offsets) // 2


class _TokenIds(dict[str, int]):
    def __missing__(self, token: str) -> int:
        return self[get_mask_token(token)]


class StaticEmbedding:
    """A vocabulary with one vector per word.

    Args:
        words: The vocabulary, starting with `RESERVED_TOKENS`.
        vectors: [word_count, width], quantised in units of 1/256.
        frequency_scores: Each word's log frequency in training, scaled to [0, 1]. Negative for the tokens that do not
            count towards vocabulary coverage, such as punctuation marks.
        doubt_words: The words that set `TextFeatures.has_doubt_word`.
    """

    def __init__(
        self, words: Sequence[str], vectors: NDArray[np.int8], frequency_scores: FloatArray, doubt_words: Sequence[str]
    ) -> None:
        self.words, self.vectors, self.frequency_scores = words, vectors, frequency_scores
        self.width: int = vectors.shape[1]
        self._token_ids = _TokenIds(zip(words, range(len(vectors)), strict=True))
        self._is_doubt_word = np.zeros(len(words), bool)
        self._is_doubt_word[[self._token_ids[word] for word in doubt_words if word in self._token_ids]] = True
        self._float_vectors = vectors.astype(np.float32) / 256

    def extract_features(self, texts: Sequence[str]) -> TextFeatures:
        """Return the features of `texts`. A text's row does not depend on the other texts."""
        tokens_by_text = [tokenize_text(text) for text in texts]
        tokens = list(chain.from_iterable(tokens_by_text))
        ids = np.fromiter(map(self._token_ids.__getitem__, map(str.lower, tokens)), np.int64, len(tokens))
        token_counts = np.fromiter(map(len, tokens_by_text), np.int64, len(texts))
        offsets = np.concatenate([[0], np.cumsum(token_counts)])
        text_indices = np.repeat(np.arange(len(texts)), token_counts)
        is_first = np.arange(len(ids)) == offsets[text_indices]
        weights = (token_counts[text_indices] ** -0.5).astype(np.float32)

        def sum_by_text(values: NDArray[np.generic]) -> DoubleArray:
            return np.bincount(text_indices, values.astype(np.float64), len(texts)).astype(np.float64)

        cues = np.zeros((len(texts), CUE_COUNT), np.float32)
        is_cue = (ids >= _FIRST_CUE_ID) & (ids < len(RESERVED_TOKENS))
        cues[text_indices[is_cue], ids[is_cue] - _FIRST_CUE_ID] = 1
        is_title = np.fromiter(map(str.istitle, tokens), bool, len(tokens))
        is_upper = np.fromiter(map(str.isupper, tokens), bool, len(tokens)) & ~is_title
        cues[:, -4] = 2 * sum_by_text(is_upper) / np.maximum(token_counts, 1)
        cues[:, -3] = 2 * sum_by_text(is_title) / np.maximum(token_counts, 1)
        cues[:, -2] = sum_by_text(is_upper & is_first)
        cues[:, -1] = np.log1p(np.minimum(token_counts, 40)) - 3
        dense = np.hstack([cues * _CUE_SCALE, CsrMatrix(weights, ids, offsets) @ self._float_vectors])

        previous_ids = np.where(is_first, RESERVED_TOKENS.index(START_TOKEN), np.roll(ids, 1))
        buckets = np.stack([ids, (previous_ids + 1) * 1_000_003 + ids * 7919], 1).ravel() % NGRAM_BUCKET_COUNT
        ngrams = CsrMatrix(np.repeat(weights, 2), buckets, 2 * offsets)

        scores = self.frequency_scores[ids]
        coverage = sum_by_text(scores.clip(min=0)) / np.maximum(sum_by_text(scores >= 0), 1)
        return TextFeatures(dense, ngrams, coverage.astype(np.float32), sum_by_text(self._is_doubt_word[ids]) > 0)
