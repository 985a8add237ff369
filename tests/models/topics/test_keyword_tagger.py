"""All texts in this file are synthetic."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claimwatch.models.topics.keyword_tagger import KeywordTagger, Sentence, expand_descriptions
from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.datasets.mediaeval import CATEGORIES
from claimwatch.pipeline.enrichment.topic_loader import load_tagger, read_topic_bundle
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import Post

CONSPIRACY_TEXTS = [
    "Ivermectin works, and that is why it is being suppressed",
    "Gates wants a microchip in every vaccine",
    "These jabs are POISON, wake up",
    "covid is one big hoax",
    "It was all a #Plandemic",
    "5G towers cause coronavirus!",
    "Depopulation has been the agenda all along",
    "Say no to the #NewWorldOrder",
    "Satanic elites run everything",
]
UNRELATED_TEXTS = [
    "Flu vaccines are free at the pharmacy from Monday",
    "Our puppy is microchipped and has had all his vaccines",
    "Nvidia says its new chips are on track for spring",
    "Police warn of a covid relief scam by text message",
    "5G rollout delayed by the coronavirus",
    "New 5G towers go up across the county",
    "Bird flu virus leads to the culling of 40,000 hens",
    "Researchers hope for a cure for hepatitis",
    "Rat poison kills two dogs in the park",
    "The bomb threat was a hoax, police say",
    "World population passes eight billion",
    "Fish and chips at the gate, anyone?",
    "My cat is satanic when hungry",
    "",
]


@pytest.fixture(scope="module")
def shipped_tagger():
    return load_tagger(read_topic_bundle("conspiracies"))


def make_tagger(about, needs=2):
    """Return a tagger of one topic. In its vocabulary, only "stolen" and "robbed" have similar vectors."""
    vocabulary = ["stolen", "robbed", "election", *(f"w{n}" for n in range(30))]
    word_vectors = np.eye(len(vocabulary))
    word_vectors[1] = [0.9, 0.3] + [0] * 31
    return KeywordTagger("test", expand_descriptions({"topic": Sentence(about, needs)}, vocabulary, word_vectors))


def has_tag(tagger, text):
    return bool(tagger.tag_texts([text])[0])


def test_each_shipped_topic_is_detected(shipped_tagger):
    assert shipped_tagger.categories == CATEGORIES
    topics = [[tag.topic for tag in tags] for tags in shipped_tagger.tag_texts(CONSPIRACY_TEXTS)]
    assert topics == [[name] for name in CATEGORIES]


def test_tags_are_in_category_order(shipped_tagger):
    (tags,) = shipped_tagger.tag_texts([". ".join(reversed(CONSPIRACY_TEXTS))])
    assert tuple(tag.topic for tag in tags) == CATEGORIES


def test_unrelated_texts_with_the_same_words_get_no_tag(shipped_tagger):
    assert [text for text in UNRELATED_TEXTS if has_tag(shipped_tagger, text)] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the ELECTION was stolen", True),
        ("they rigged the votes", True),
        ("robbed of an election", True),
        ("#StopTheSteal", True),
        ("𝐬𝐭𝐨𝐥𝐞𝐧\xa0election", True),
        ("Stop the steal!", True),
        ("stop the stealing", False),
        ("the election vote", False),
        ("stolen and rigged", False),
        ("election " + "and so on " * 30 + "stolen", False),
        ("and so on " * 30 + "a stolen election", True),
    ],
)
def test_match_requires_the_subject_and_another_idea_or_a_phrase(text, expected):
    tagger = make_tagger("Claims that the election, or a vote, was stolen or rigged: “stop the steal”")
    assert has_tag(tagger, text) is expected


def test_needs_counts_distinct_ideas():
    tagger = make_tagger("election stolen by machines", needs=3)
    assert not has_tag(tagger, "election stolen")
    assert has_tag(tagger, "machine stolen election")
    assert not has_tag(make_tagger("election stolen in the election"), "election")
    assert has_tag(make_tagger("elections"), "an election")


def test_description_of_only_stop_words_is_rejected():
    with pytest.raises(ClaimwatchError, match="no word to match"):
        make_tagger("It is what it is.")


@settings(max_examples=50)
@given(st.lists(st.one_of(st.text(), st.sampled_from(CONSPIRACY_TEXTS))))
def test_tags_are_independent_of_the_batch(shipped_tagger, texts):
    assert shipped_tagger.tag_texts(texts) == [shipped_tagger.tag_texts([text])[0] for text in texts]


def test_real_general_posts_get_no_tag(shipped_tagger, shared):
    paths = [shared / "feeds/reddit_pushshift/RC_2005-12.zst", shared / "feeds/bluesky_jetstream/capture_v1.jsonl"]
    texts = [item.text for _, items in Archive(paths, ReadOptions()) for item in items if isinstance(item, Post)]
    assert len(texts) > 1000
    assert not any(shipped_tagger.tag_texts(texts))
