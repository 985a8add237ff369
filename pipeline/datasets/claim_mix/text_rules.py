"""Heuristics on a text's wording and script, which the readers use to discard doubtful labels."""

import re

from claimwatch.pipeline.datasets.claim_mix.examples import compute_text_key

_SOURCE = (
    r"police|officials?|authorities|prosecutors?|minist(?:er|ry)|spokes\w+|government|mayor|governor|president|pm"
    r"|chief|hospital|airline|court|cdc|rcmp|fbi|reuters|afp|ap|bbc|cnn|cbc|nbc|abc"
)
_ATTRIBUTION = re.compile(
    rf"\baccording to\b|\b(?:{_SOURCE})\b(?: \S+){{0,3}} (?:says?|said|confirm\w*|announc\w+|reports?|tells?|told)\b"
    rf"|\b(?:says?|said|via|per|confirmed by)(?: \S+){{0,2}} (?:{_SOURCE})\b"
    rf"|\b(?:{_SOURCE}):|[-–:(] ?(?:{_SOURCE})\W*$",
    re.IGNORECASE,
)
_FACT_CHECK_WORDING = re.compile(
    r"\b(?:fake|false(?:ly)?|fact.?check\w*|debunk\w*|misleading|misinformation|claim(?:s|ed|ing)?|circulat\w+"
    r"|shared|viral|rumou?rs?)\b|^(?:no|says)\b",
    re.IGNORECASE,
)
_SCRIPT_PATTERNS = {
    "hi": re.compile("[\u0900-\u097f]"),
    "ta": re.compile("[\u0b80-\u0bff]"),
    "und": re.compile("[\u0600-\u06ff\u0980-\u0b7f\u0c00-\u0eff\u1000-\u109f\u3040-\ud7af]"),
}
_NGRAM_LENGTH = 4
_MIN_CLAIM_OVERLAP = 0.2


def is_attributed(text: str) -> bool:
    """Return whether an English `text` names an authority or a news agency as its source."""
    return _ATTRIBUTION.search(text) is not None


def has_fact_check_wording(text: str) -> bool:
    """Return whether an English `text` describes a claim instead of making it."""
    return _FACT_CHECK_WORDING.search(text) is not None


def correct_language(text: str, lang: str) -> str:
    """Return `lang`, unless it is `en` and `text` is largely in a non-Latin script."""
    if lang == "en" and not text.isascii():
        for script_lang, pattern in _SCRIPT_PATTERNS.items():
            if len(pattern.findall(text)) > len(text) / 3:
                return script_lang
    return lang


def contains_claim(post: str, claim: str) -> bool:
    """Return whether `post` shares enough character n-grams with `claim`. If not, the claim was in an image."""
    post_key, claim_key = "".join(map(compute_text_key, post.split())), compute_text_key(claim)
    ngrams = [claim_key[index : index + _NGRAM_LENGTH] for index in range(len(claim_key) - _NGRAM_LENGTH + 1)]
    return sum(ngram in post_key for ngram in ngrams) >= _MIN_CLAIM_OVERLAP * len(ngrams)
