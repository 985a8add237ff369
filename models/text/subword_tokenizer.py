"""The claim models' tokenizer, which their bundles contain, and the rule for which claims they can read."""

import lzma
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from tokenizers import Tokenizer

from claimwatch.models.nn.arrays import BoolArray, IndexArray, concatenate_ranges
from claimwatch.models.text.claim_text import normalize_claim

MIN_LETTERS = 3
_MIN_TEXTS_PER_KNOWN_TOKEN = 2
_MAX_JSON_BYTES = 256 * 2**20
_TEXTS_PER_CALL = 1024


class TokenizedTexts(NamedTuple):
    """Text i has the tokens `ids[starts[i] : starts[i] + lengths[i]]`, including the encoder's special tokens."""

    ids: IndexArray
    lengths: IndexArray

    @property
    def starts(self) -> IndexArray:
        return np.cumsum(self.lengths) - self.lengths

    def select_rows(self, rows: IndexArray | BoolArray) -> "TokenizedTexts":
        return TokenizedTexts(self.ids[concatenate_ranges(self.starts[rows], self.lengths[rows])], self.lengths[rows])


class SubwordTokenizer:
    """A pretrained encoder's tokenizer. Thread-safe, since it is configured only by the constructor."""

    def __init__(self, tokenizer_json: str, max_tokens: int) -> None:
        self._tokenizer = Tokenizer.from_str(tokenizer_json)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(max_tokens)
        self.vocabulary_size: int = self._tokenizer.get_vocab_size()

    @classmethod
    def from_bytes(cls, content: bytes, max_tokens: int) -> Self:
        """`content` is from `compress_tokenizer`."""
        return cls(lzma.LZMADecompressor().decompress(content, _MAX_JSON_BYTES).decode(), max_tokens)

    def tokenize_claims(self, texts: Sequence[str]) -> TokenizedTexts:
        id_lists = [
            encoding.ids
            for start in range(0, len(texts), _TEXTS_PER_CALL)
            for encoding in self._tokenizer.encode_batch_fast(
                [normalize_claim(text) for text in texts[start : start + _TEXTS_PER_CALL]]
            )
        ]
        lengths = np.fromiter(map(len, id_lists), np.int64, len(id_lists))
        return TokenizedTexts(np.fromiter(chain.from_iterable(id_lists), np.int64, lengths.sum()), lengths)

    def count_letters(self) -> IndexArray:
        """Return the number of letters in each token; 0 for a special token."""
        letter_counts = np.zeros(self.vocabulary_size, np.int64)
        for token, token_id in self._tokenizer.get_vocab().items():
            letter_counts[token_id] = sum(map(str.isalpha, token))
        letter_counts[list(self._tokenizer.get_added_tokens_decoder())] = 0
        return letter_counts


def compress_tokenizer(tokenizer_json: str) -> bytes:
    return lzma.compress(tokenizer_json.encode())


def find_known_tokens(texts: TokenizedTexts, vocabulary_size: int) -> BoolArray:
    """Return which tokens occur in at least two of `texts`."""
    text_indices = np.repeat(np.arange(len(texts.lengths)), texts.lengths)
    distinct_ids = np.unique(text_indices * vocabulary_size + texts.ids) % vocabulary_size
    return np.bincount(distinct_ids, minlength=vocabulary_size) >= _MIN_TEXTS_PER_KNOWN_TOKEN


def compute_readability(
    texts: TokenizedTexts, letter_counts: IndexArray, is_known: BoolArray, min_coverage: float
) -> BoolArray:
    """Return whether each text has `MIN_LETTERS` letters, of which at least `min_coverage` are in known tokens."""
    text_indices, letters = np.repeat(np.arange(len(texts.lengths)), texts.lengths), letter_counts[texts.ids]
    total_counts = np.bincount(text_indices, letters, len(texts.lengths))
    known_counts = np.bincount(text_indices, letters * is_known[texts.ids], len(texts.lengths))
    return (total_counts >= MIN_LETTERS) & (known_counts >= min_coverage * total_counts)
