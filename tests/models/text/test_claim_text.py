import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from claimwatch.models.text.claim_text import MAX_CLAIM_LENGTH, normalize_claim

FRAGMENTS = ["RT", "@", "#", "&", "amp;", "lt;", "http", "://", "URL", "a.com", "/", " ", "\u200b", "e", "\u0301", "—"]
FRAGMENTS += ["(@a) May 1, 2020", "the dam has burst ", "x" * 130, "“", ".", "\n"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ｔｈｅ  dam\n\u200bburst", "The dam burst"),
        ("Salt &amp;amp; water &gt; pills, R&notes", "Salt & water > pills, R&notes"),
        ("Look https://t.co/abc and bit.ly/x1 www.example.org URL", "Look and"),
        ("It burstpic.twitter.com/abc", "It burst"),
        ("More at example.com or news.example.co.uk/2026/a...", "More at or"),
        ("大坝决堤http://t.cn/abc请转发", "大坝决堤 请转发"),
        ("RT @alice: ask @bob.bsky.social or @carol@example.social. Now", "ask or . Now"),
        (".@alice the #dam burst", "the dam burst"),
        ("It burst — really.— Alice B. (@alice) January 3, 2020", "It burst — really."),
        ("The dam has burst. " * 3, "The dam has burst."),
        ("The dam has burst. The dam has burst. The dam", "The dam has burst."),
        ("The dam has burst. " * 3 + "Leave now", "The dam has burst. Leave now"),
        ("“It’s «gone»”", '"It\'s "gone""'),
        ("https://t.co/abc @alice", ""),
    ],
)
def test_normalizes_text(text: str, expected: str) -> None:
    assert normalize_claim(text) == expected


@pytest.mark.parametrize(
    "text",
    ["The U.S. sold 3.5/10 and/or more", "Meet @ 5, ART fair", "ha ha ha", "The dam has burst. The dam has held."],
)
def test_preserves_plain_text(text: str) -> None:
    assert normalize_claim(text) == text


def test_truncates_at_a_word_boundary() -> None:
    words = [f"word{index}" for index in range(100)]
    assert normalize_claim(" ".join(words)).split() == words[:41]


def test_truncates_text_without_spaces() -> None:
    text = "".join(chr(0x4E00 + index) for index in range(400))
    assert normalize_claim(text) == text[:MAX_CLAIM_LENGTH]


@given(st.text() | st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join))
def test_is_idempotent_and_bounded(text: str) -> None:
    normalized = normalize_claim(text)
    assert normalize_claim(normalized) == normalized
    assert len(normalized) <= MAX_CLAIM_LENGTH


@pytest.mark.parametrize("fragment", ["a", "a.", "a-", "@", "&amp;", "—(@", " ", "\ufdfa"])
def test_long_input_takes_bounded_time(fragment: str) -> None:
    text = fragment * 1_000_000
    start = time.process_time()
    normalize_claim(text)
    assert time.process_time() - start < 0.2
