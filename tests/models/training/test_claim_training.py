"""The multilingual recipes, through `train` and `evaluate --service`, on a small encoder and synthetic claims."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import claimwatch
from claimwatch.models.artifacts.bundle_files import extract_thread_bundle, read_bundle
from claimwatch.models.nn.claim_config import CLAIM_RECIPES
from claimwatch.models.training.claims.calibration import calibrate_claims
from claimwatch.models.training.claims.examples import ClaimExamples, split_validation
from tests.support.synthetic import make_post, write_jsonl


@pytest.fixture(scope="module")
def bundles(cli, encoder, archive_factory, tmp_path_factory):
    """An adapter bundle, and a static student of it."""
    directory, archive = tmp_path_factory.mktemp("claims"), archive_factory(200)
    options = [archive, "--encoder", encoder, "--set", "learning_rate=0.02", "--set", "rumour_rate=0.5"]
    cli("train", *options, "--recipe", "multilingual-accurate", "--out", directory / "adapter")
    teacher_options = ["--teacher", directory / "adapter", "--unlabelled", archive_factory(40, seed=5)]
    cli("train", *options, "--recipe", "multilingual-fast", "--out", directory / "static", *teacher_options)
    return directory


def measure_accuracy(model, archive, rumour_label="rumour"):
    labels = {thread.posts[0].id: thread.posts[0].archive_label for thread in claimwatch.read_threads(archive)}
    rows = claimwatch.score(archive, model=model)
    return np.mean([(row["p_rumour"] > 0.5) == (labels[row["claim_id"]] == rumour_label) for row in rows])


@pytest.mark.parametrize("network", ["adapter", "static"])
def test_a_recipe_learns_and_embeds_the_thread_model(bundles, archive_factory, network):
    assert measure_accuracy(bundles / network, archive_factory(seed=1)) > 0.95
    bundle = read_bundle(str(bundles / network))
    assert extract_thread_bundle(bundle) == read_bundle("pheme-fast")
    card = (bundles / network / "card.md").read_text()
    assert bundle.name in card and "`flood`" in card
    assert (read_bundle(str(bundles / "adapter")).name in card.partition("teacher")[2]) == (network == "static")


@pytest.mark.parametrize("network", ["adapter", "static"])
def test_training_from_a_bundle_learns_other_labels(cli, bundles, archive_factory, tmp_path, network):
    label_names = {"rumour": "ham", "non-rumour": "spam"}
    archive, test_archive = (archive_factory(120, label_names=label_names, seed=seed) for seed in (2, 3))
    options = ["--from", bundles / network, "--set", "learning_rate=0.005", "--set", "epochs=30"]
    messages = cli("train", archive, *options, "--out", tmp_path).stderr
    assert "probability of spam" in messages and "Warning" not in messages
    assert measure_accuracy(bundles / network, test_archive, "spam") < 0.05
    assert measure_accuracy(tmp_path, test_archive, "spam") > 0.95


def test_the_same_seed_gives_the_same_bundle(cli, encoder, archive_factory, tmp_path):
    options = [archive_factory(), "--encoder", encoder, "--recipe", "multilingual-fast"]
    for directory, seed in (("a", 1), ("b", 1), ("c", 2)):
        cli("train", *options, "--seed", seed, "--out", tmp_path / directory / "model")
    first, repeated, other = (read_bundle(str(tmp_path / directory / "model")).name for directory in "abc")
    assert first == repeated != other


@pytest.mark.parametrize(("base", "remedy"), [("fast", "depends on your claims"), ("pheme-fast", "--from fast")])
def test_training_warns_if_the_base_cannot_read_the_language(cli, tmp_path, base, remedy):
    texts = {"rumour": "ამბობენ რომ ხიდი დაკეტილია", "non-rumour": "დღეს მშვენიერი ამინდია"}
    posts = [
        make_post(f"{label}{n}", text=f"{text} {'კი ' * n}", label=label)
        for label, text in texts.items()
        for n in range(20)
    ]
    messages = cli("train", write_jsonl(tmp_path / "ka.jsonl", posts), "--from", base, "--out", tmp_path / "ka").stderr
    assert "cannot read 100% of these claims" in messages and remedy in messages
    if base == "fast":
        assert all(row["readable"] for row in claimwatch.score(tmp_path / "ka.jsonl", model=tmp_path / "ka"))


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--teacher", "accurate"], 2, "need a multilingual --recipe"),
        (["--recipe", "multilingual-fast", "--unlabelled", "posts.csv"], 2, "needs --teacher"),
        (["--from", "fast", "--stances", "posts.csv"], 2, "--threads"),
        (["--from", "fast", "--recipe", "paper"], 1, "pheme-fast"),
        (["--from", "pheme-fast", "--recipe", "multilingual-fast"], 1, "only one of them is multilingual"),
        (["--from", "fast", "--recipe", "multilingual-accurate"], 1, "keeps its bundle's network"),
        (["--recipe", "multilingual-fast", "--teacher", "pheme-fast"], 1, "not from a multilingual recipe"),
        (["--recipe", "multilingual-fast", "--set", "rumour_rate=1"], 1, "rumour_rate"),
    ],
)
def test_conflicting_options_name_the_cause(cli, archive_factory, tmp_path, options, status, cause):
    assert cause in cli("train", archive_factory(), "--out", tmp_path / "model", *options, status=status).stderr


def test_the_service_evaluation_ranks_each_collection_against_ordinary_posts(cli, bundles, archive_factory, tmp_path):
    claims = [thread.posts[0] for thread in claimwatch.read_threads(archive_factory(120, seed=7))]
    communities = {"rumour": "hoaxes", "non-rumour": "feed"}
    posts = [
        make_post(
            post.id, text=post.text, label=post.archive_label, community=communities[post.archive_label], lang="en"
        )
        for post in claims
    ]
    posts.append(make_post("link", text="https://example.com/a", label="rumour", community="hoaxes"))
    options = ["--model", bundles / "static", "--service", "--tfidf", archive_factory(), "--format", "json"]
    rows = [
        json.loads(line)
        for line in cli("evaluate", write_jsonl(tmp_path / "t.jsonl", posts), *options).stdout.splitlines()
    ]
    model_row, length_row, tfidf_row = (row for row in rows if row["table"] == "against_ordinary")
    assert (model_row["collection"], model_row["rumours"], model_row["others"]) == ("hoaxes", 61, 60)
    assert model_row["auc"] == model_row["recall_at_2%"] == pytest.approx(60 / 61)  # The unreadable one ranks last.
    assert length_row["auc"] < 0.5 < 0.95 < tfidf_row["auc"]
    assert next(row["auc"] for row in rows if row["table"] == "by_language") == 1
    assert [row["unreadable"] for row in rows if row["table"] == "labels"] == [0, pytest.approx(1 / 61)]


def create_examples(is_rumour, texts=None, communities=None):
    count = len(is_rumour)
    texts = texts or [f"claim {index}" for index in range(count)]
    return ClaimExamples(texts, np.array(is_rumour), np.array(communities or [""] * count), np.array([""] * count))


@given(seed=st.integers(0, 1000), separation=st.floats(0.5, 6), rumour_rate=st.floats(0.01, 0.5))
def test_the_thresholds_keep_their_error_limits_on_validation_claims(seed, separation, rumour_rate):
    rng, recipe = np.random.default_rng(seed), replace(CLAIM_RECIPES["multilingual-fast"], rumour_rate=rumour_rate)
    examples = create_examples([True] * 400 + [False] * 800, communities=["hoax"] * 400 + ["feed", "news"] * 400)
    logits = rng.normal(size=1200) + separation * examples.is_rumour + 0.5 * (examples.communities == "news")
    calibration = calibrate_claims(logits, examples, recipe)
    p_rumour = 1 / (1 + np.exp(-calibration.scale * logits - calibration.bias))
    assert calibration.non_rumour_threshold <= rumour_rate <= 0.5 <= calibration.rumour_threshold
    for community in ("feed", "news"):
        assert (
            p_rumour[examples.communities == community] >= calibration.rumour_threshold
        ).mean() <= recipe.max_flagged
    assert (p_rumour[examples.is_rumour] <= calibration.non_rumour_threshold).mean() <= recipe.max_cleared


def test_probabilities_average_to_the_rumour_rate_in_a_feed_with_that_rate():
    rng, recipe = np.random.default_rng(0), CLAIM_RECIPES["multilingual-fast"]
    examples = create_examples([True, False] * 5000)
    calibration = calibrate_claims(rng.normal(size=10_000) + 2 * examples.is_rumour, examples, recipe)
    feed_logits = rng.normal(size=100_000) + 2 * (rng.random(100_000) < recipe.rumour_rate)
    p_rumour = 1 / (1 + np.exp(-calibration.scale * feed_logits - calibration.bias))
    assert p_rumour.mean() == pytest.approx(recipe.rumour_rate, abs=0.005)


@given(st.lists(st.integers(0, 30), min_size=5, max_size=60), st.integers(0, 100))
def test_copies_of_a_text_are_on_one_side_of_the_validation_split(numbers, seed):
    texts = [f"{word} {'की' * (number + 1)}" for word in ("hoax", "chat") for number in (*numbers, 40, 41)]
    training, validation = split_validation(create_examples([text[0] == "h" for text in texts], texts), seed)
    assert sorted(training.texts + validation.texts) == sorted(texts)
    assert set(training.texts).isdisjoint(validation.texts)
    assert set(training.is_rumour) == set(validation.is_rumour) == {False, True}
