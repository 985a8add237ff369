"""Normalizes a claim's text, identically in training and at inference.

Links, mentions, bylines and repetition identify the platform or the collection, and say nothing about the claim.
"""

import html
import re
import unicodedata

MAX_CLAIM_LENGTH = 280
MAX_INPUT_LENGTH = 4000

_MAX_PASSES = 8
_MAX_WORD_LENGTH = 40
_MIN_REPEAT_LENGTH = 12

_CHARACTER_MAP = {
    **dict.fromkeys(map(ord, "‘’‚‛`´′‹›"), "'"),
    **dict.fromkeys(map(ord, "“”„‟«»″"), '"'),
    **dict.fromkeys([*range(0x20), *range(0x7F, 0xA0)], " "),
    # Soft hyphens, zero-width spaces, bidirectional controls, surrogates, byte-order marks and replacement characters.
    **dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF, 0xFFFC, 0xFFFD], ""),
    **dict.fromkeys([*range(0x202A, 0x202F), *range(0x2066, 0x206A), *range(0xD800, 0xE000)], ""),
}
# Only entities that end in a semicolon: `html.unescape` alone would also rewrite "R&notes".
_ENTITY = re.compile(r"&(?:amp;){0,8}(#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]{2,8});")
_BYLINE = re.compile(r"[—–][^—–]{0,80}\(@\w{1,30}\) ?[A-Z][a-z]{2,8}\.? \d{1,2}, \d{2,4}\s*$")
_LINK = re.compile(
    r"(?:(?i:https?):(?: ?/+)?|pic\.twitter\.com|(?<![A-Za-z0-9])www\.)[!-~]*"
    r"|(?<![\w.@-])(?:[A-Za-z0-9-]{1,63}\.){1,4}(?:[a-z]{2,12}/[!-~]*|(?:com|org|net|gov|edu)\b(?:\.[a-z]{2}\b)?)"
    r"|\bURL\b",
    re.ASCII,
)
_RETWEET_MARKER = re.compile(r"\bRT\b:?", re.ASCII)
_MENTION = re.compile(r"(?:^\.|(?<![A-Za-z0-9_]))@\w[\w-]{0,63}(?:[.@][a-z0-9][a-z0-9-]{0,62})*:?")


def normalize_claim(text: str) -> str:
    """Return `text` without links, mentions, bylines or repetition, in at most `MAX_CLAIM_LENGTH` characters.

    The function is idempotent, and reads only the first `MAX_INPUT_LENGTH` characters.
    """
    text = text[:MAX_INPUT_LENGTH]
    for _ in range(_MAX_PASSES):  # A removal or the truncation can expose another match.
        normalized = _apply_rules(text)
        if normalized == text:
            return text
        text = normalized
    return ""  # No fixed point within `_MAX_PASSES`: the text is deeply nested markup.


def truncate_text(text: str, max_length: int) -> str:
    """Cut `text` to `max_length` characters, at a space if one is near: Chinese and Thai have few."""
    if len(text) <= max_length:
        return text
    index = text.rfind(" ", max(1, max_length - _MAX_WORD_LENGTH), max_length + 1)
    return text[: index if index > 0 else max_length].rstrip()


def _apply_rules(text: str) -> str:
    if "&" in text:
        text = _ENTITY.sub(lambda match: html.unescape(f"&{match[1]};"), text)
    text = unicodedata.normalize("NFKC", text.translate(_CHARACTER_MAP))[:MAX_INPUT_LENGTH]
    if "(@" in text:
        text = _BYLINE.sub("", text)
    text = _LINK.sub(" ", text.replace("pic.twitter.com", " pic.twitter.com"))  # Embeds omit the space.
    if "RT" in text:
        text = _RETWEET_MARKER.sub(" ", text)
    if "@" in text:
        text = _MENTION.sub(" ", text)
    text = " ".join(text.replace("#", " ").split())
    return truncate_text(_collapse_repetition(text), MAX_CLAIM_LENGTH)


def _collapse_repetition(text: str) -> str:
    """If `text` starts with two or more copies of a passage, keep one. A final incomplete copy is removed too."""
    padded = text + " "
    start = _MIN_REPEAT_LENGTH
    for _ in range(_MAX_PASSES):
        period = text.find(text[:_MIN_REPEAT_LENGTH], start)
        if period < 0:
            break
        passage, end = text[:period], period
        while padded.startswith(passage, end):
            end += period
        if end > period:
            remainder = text[end:]
            return passage.rstrip() if passage.startswith(remainder) else passage + remainder
        start = period + 1
    return text
