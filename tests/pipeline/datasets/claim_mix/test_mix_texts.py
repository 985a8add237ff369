import pytest

from claimwatch.pipeline.datasets.claim_mix import repairs
from claimwatch.pipeline.datasets.claim_mix.headlines import label_headline
from claimwatch.pipeline.datasets.claim_mix.text_rules import contains_claim, correct_language, is_attributed
from claimwatch.pipeline.datasets.claim_mix.written_posts import WRITTEN_POSTS_DIRECTORY, read_written_posts
from claimwatch.schemas.errors import ClaimwatchError


@pytest.mark.parametrize(
    ("title", "lang", "is_debunk", "expected_claim"),
    [
        ("[] #Verificamos: É falso que a ponte caiu ontem à noite", "pt", True, "A ponte caiu ontem à noite"),
        ("Chá de limão cura a gripe #boato", "pt", False, "Chá de limão cura a gripe"),
        ("Es falso que el puente haya caído anoche", "es", True, "El puente ha caído anoche"),
        ("No, el puente no ha caído pero sigue cerrado", "es", True, None),
        ("Non, le pont n’a pas été fermé hier", "fr", True, "Le pont a été fermé hier"),
        ("Nein, die Brücke ist nicht gestern eingestürzt", "de", True, "Die Brücke ist gestern eingestürzt"),
        ("False claim: The bridge fell last night | Site", "en", True, "The bridge fell last night"),
        ("FALSE: Photo of the mayor on the bridge", "en", True, None),
        ("Did the bridge fall last night?", "en", False, None),
        ("No, the bridge is open", "sq", False, None),
    ],
)
def test_labels_headline(title, lang, is_debunk, expected_claim):
    texts_by_label = {label: text for text, label in label_headline(title, lang)}
    assert ("non-rumour" in texts_by_label) == is_debunk
    assert texts_by_label.get("rumour") == expected_claim


@pytest.mark.parametrize(
    ("repair", "text", "expected"),
    [
        (repairs.repair_mojibake, "wonâ\x80\x99t, café", "won’t, café"),
        (repairs.repair_checkthat_post, "None left None", "None left"),
        (repairs.remove_lost_characters, "???It works?? ?Really?", "It works Really?"),
        (repairs.repair_benchmark_tweet, '"Yes\\u002c \\""""no"""" http"', 'Yes, "no"'),
        (repairs.remove_weibo_markup, "大坝决堤[泪] 某人的秒拍视频", "大坝决堤"),
        (repairs.detokenize_text, "It 's a plot , do n't go . https :// t . me / abc / 12", "It's a plot, don't go."),
    ],
)
def test_repairs_text(repair, text, expected):
    assert repair(text).strip() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Two people were hurt, police say", True),
        ("The bridge is closed, according to the council", True),
        ("Bridge closed - Reuters", True),
        ("Police are hiding the number of victims", False),
        ("They say the bridge is closed", False),
    ],
)
def test_detects_attribution(text, expected):
    assert is_attributed(text) == expected


def test_detects_a_post_without_its_claim():
    assert contains_claim("Wow, the bridge collapsed last night!", "The bridge has collapsed")
    assert not contains_claim("Look at this!", "The bridge has collapsed")


def test_corrects_english_by_script():
    assert [correct_language(text, "en") for text in ("पुल गिर गया", "Café closed")] == ["hi", "en"]


def test_shipped_written_posts_are_valid():
    assert {post.label for post in read_written_posts(WRITTEN_POSTS_DIRECTORY)} == {"rumour", "non-rumour"}


def test_rejects_written_post_of_unknown_kind(tmp_path):
    (tmp_path / "en-1.tsv").write_text("kind\ttext\npoem\tRoses are red\n")
    with pytest.raises(ClaimwatchError, match=r"en-1\.tsv, line 2: expected a known kind"):
        list(read_written_posts(tmp_path))
