import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claimwatch.pipeline.feeds.keywords import KeywordMatcher, parse_keywords
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import Post


@pytest.mark.parametrize(
    ("keyword", "text", "expected"),
    [
        ("ice", "ICE raid", True),
        ("ice", "the police, in Iceland", False),
        ("flood", "#Flood!", True),
        ("#flood", "a flood", False),
        ("flood*", "Flooding", True),
        ("flood*", "antiflood", False),
        ('"dam  broke"', "the dam\nbroke", True),
        ("don't", "Don’t", True),
        ("straße", "STRASSE", True),
        ("café", "cafe\u0301", True),
        ("地震", "東京で地震が", True),
        ("nhk", "これはNHKです", True),
        ("지진", "지진이 났다", True),
        ("c++ (a|b)", "C++ (a|b)", True),
        ("a.c", "abc", False),
        ("fire, flood", "flood", True),
        ("10,000 dead", "000 dead", False),
    ],
)
def test_keyword_matching(keyword, text, expected):
    assert KeywordMatcher(parse_keywords([keyword])).match_post(Post("1", text)) is expected


def test_link_cards_and_links_match_but_a_phrase_cannot_span_fields():
    matcher = KeywordMatcher(["dam broke", "example.org"])
    assert matcher.match_post(Post("1", "", attached_text="Dam broke"))
    assert matcher.match_post(Post("1", "", links=("https://example.org/a",)))
    assert not matcher.match_post(Post("1", "dam", attached_text="broke"))
    assert not KeywordMatcher([]).match_post(Post("1", "dam"))


@pytest.mark.parametrize("keyword", ["", " , ", "*", "fl*d", "a" * 201, "a\0"])
def test_invalid_keyword_is_rejected(keyword):
    with pytest.raises(ClaimwatchError, match="keyword"):
        parse_keywords([keyword])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.characters(codec="utf-8"), min_size=1, max_size=12))
def test_every_valid_keyword_matches_its_own_text(text):
    try:
        keywords = parse_keywords([text])
    except ClaimwatchError:
        return
    assert KeywordMatcher(keywords).match_post(Post("1", f"so {text} then"))
