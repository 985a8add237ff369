"""Building a `StaticEmbedding`: an encoder's vector for each word of its vocabulary, and for frequent corpus words."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from claimwatch.models.nn.config import Recipe
from claimwatch.models.text.checkpoint_cache import CachedEncoder
from claimwatch.models.text.static_embeddings import (
    HASHTAG_TOKEN,
    LINK_TOKEN,
    MASK_TOKENS,
    MENTION_TOKEN,
    NUMBER_TOKEN,
    RESERVED_TOKENS,
    UNKNOWN_TOKEN,
    StaticEmbedding,
    get_mask_token,
    tokenize_text,
)
from claimwatch.models.training.claim_head import compute_scaling
from claimwatch.models.training.corpus import get_event
from claimwatch.schemas.threads import Thread

MAX_ENCODER_WORDS, MAX_CORPUS_WORDS = 24_000, 16_000
MIN_THREADS_PER_WORD = 3
"""A corpus word enters the bundle only if this many threads use it, so that the bundle discloses no private word."""
_MASK_TOKEN_TEXTS = {LINK_TOKEN: "http", MENTION_TOKEN: "@", HASHTAG_TOKEN: "#", NUMBER_TOKEN: "2"}
"""The text that is encoded for a mask token. The other mask tokens get a zero vector."""


def count_words(threads: Sequence[Thread], *, by_event: bool) -> Counter[str]:
    """Count the threads that use each word; with `by_event`, excluding the event in which it is most frequent."""
    counts_by_event: dict[str, Counter[str]] = defaultdict(Counter)
    for thread in threads:
        words = {word for post in thread.posts for word in tokenize_text(post.text.lower())}
        counts_by_event[get_event(thread) if by_event else ""].update(words)
    total_counts: Counter[str] = Counter()
    max_counts: dict[str, int] = {}
    for counts in counts_by_event.values():
        total_counts.update(counts)
        max_counts.update((word, count) for word, count in counts.items() if count > max_counts.get(word, 0))
    return total_counts - Counter(max_counts) if by_event else total_counts


def build_static_embedding(counts: Counter[str], encoder: CachedEncoder, recipe: Recipe) -> StaticEmbedding:
    """Return vectors of `recipe.word_width` dimensions, reduced by PCA. `counts` is from `count_words`."""
    encoder_words = list(filter(_is_word, dict.fromkeys(map(str.lower, encoder.vocabulary))))[:MAX_ENCODER_WORDS]
    frequent_words = (word for word, count in counts.items() if count >= MIN_THREADS_PER_WORD and _is_word(word))
    corpus_words = sorted(frequent_words, key=lambda word: (-counts[word], word))[:MAX_CORPUS_WORDS]
    doubt_words = filter(_is_word, recipe.doubt_words)
    words = list(dict.fromkeys([*RESERVED_TOKENS, *encoder_words, *doubt_words, *corpus_words]))

    # PCA is fitted on the encoder's own words only. Partial whitening keeps the first components from dominating.
    encoder_vectors = encoder.encode_texts(encoder_words)
    mean, factor = compute_scaling(encoder_vectors)
    variances, components = np.linalg.eigh(np.cov((encoder_vectors - mean) * factor, rowvar=False))
    variances, components = variances[::-1][: recipe.word_width], components[:, ::-1][:, : recipe.word_width]
    vectors = (encoder.encode_texts([_MASK_TOKEN_TEXTS.get(word, word) for word in words]) - mean) * factor
    vectors = vectors @ (components / variances.clip(min=1e-6) ** 0.3)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    vectors[[word in MASK_TOKENS and word not in _MASK_TOKEN_TEXTS for word in words]] = 0
    quantized_vectors = (vectors * 256).round().clip(-127, 127).astype(np.int8)

    frequency_scores = np.log([2 + counts[word] for word in words]) / np.log(2 + max(counts.values(), default=0))
    frequency_scores[[not word[0].isalpha() for word in words]] = -1
    frequency_scores[words.index(UNKNOWN_TOKEN)] = 0
    return StaticEmbedding(words, quantized_vectors, frequency_scores.astype(np.float32), recipe.doubt_words)


def _is_word(text: str) -> bool:
    """Return whether `text` is one printable token, and not a mention, a link or a number."""
    return (
        tokenize_text(text) == [text] and text.isprintable() and get_mask_token(text) in (UNKNOWN_TOKEN, HASHTAG_TOKEN)
    )
