from collections import Counter

import pytest

from claimwatch.pipeline.datasets.claim_mix import balancing
from claimwatch.pipeline.datasets.claim_mix.balancing import compute_length_auc, select_train
from claimwatch.pipeline.datasets.claim_mix.catalog import COLLECTIONS
from claimwatch.pipeline.datasets.claim_mix.examples import Example
from claimwatch.pipeline.datasets.claim_mix.splits import split_examples


def make_examples(collection, label, lengths, lang="en"):
    keys = [f"{collection}{label}{lang}{index}" for index in range(len(lengths))]
    return [
        Example("x" * length, label, lang, group=key, collection=collection, key=key)
        for key, length in zip(keys, lengths, strict=True)
    ]


@pytest.mark.parametrize(("minority_size", "expected_size"), [(0, 150), (20, 150), (100, 300)])
def test_caps_the_majority_class_of_a_language(minority_size, expected_size):
    candidates = make_examples("a", "rumour", [50] * minority_size) + make_examples("a", "non-rumour", [50] * 1000)
    train, unused = select_train(candidates, {"a": (1000, 1000)}, seed=0)
    assert Counter(example.label for example in train) == Counter(
        {"rumour": minority_size, "non-rumour": expected_size}
    )
    assert len(unused) == 1000 - expected_size


def test_matches_lengths_and_keeps_uncapped_collections():
    feed = make_examples("feed", "non-rumour", list(range(20, 120)) * 5)
    candidates = feed + make_examples("claims", "rumour", list(range(20, 280)) * 10)
    train, _ = select_train(candidates, {"feed": None, "claims": (200, 0)}, seed=0)
    assert compute_length_auc(candidates) > 0.75
    assert compute_length_auc(train) == pytest.approx(0.5, abs=0.05)
    assert set(feed) < set(train)


def test_scales_caps_to_the_target_size(monkeypatch):
    monkeypatch.setattr(balancing, "TRAIN_SIZE", 2000)
    candidates = [
        example
        for lang in ("en", "de")
        for label in ("rumour", "non-rumour")
        for example in make_examples("a", label, [50] * 1000, lang)
    ]
    train, _ = select_train(candidates, {"a": (900, 900)}, seed=0)
    assert len(train) == pytest.approx(2000, abs=10)
    assert sum(example.label == "rumour" for example in train) == pytest.approx(840, abs=10)
    assert sum(example.lang == "en" for example in train) == pytest.approx(1060, abs=10)


def test_length_auc_counts_ties_as_half():
    rumours = make_examples("a", "rumour", [2, 3])
    assert compute_length_auc(rumours + make_examples("a", "non-rumour", [1, 2])) == 0.875
    assert compute_length_auc(rumours) is None


@pytest.mark.parametrize(
    ("held_out", "expected_validation", "expected_test"),
    [(set(), {"en": 150, "de": 150}, {}), ({"checkthat2025"}, {}, {"en": 3000, "de": 400})],
)
def test_caps_validation_and_held_out_languages(held_out, expected_validation, expected_test):
    collection = next(collection for collection in COLLECTIONS if collection.name == "checkthat2025")
    examples = [example for lang in ("en", "de") for example in make_examples("a", "rumour", [50] * 3000, lang)]
    _, validation, test = split_examples({collection: examples}, held_out, seed=0)
    assert Counter(example.lang for example in validation) == expected_validation
    assert Counter(example.lang for example in test) == expected_test
