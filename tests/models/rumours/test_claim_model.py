"""The shipped format-2 bundles. All texts are synthetic, and none is in the training data."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claimwatch.models.artifacts.bundle_files import SHIPPED_BUNDLES_DIRECTORY, read_bundle
from claimwatch.models.nn.prediction_types import ThreadPrefixes
from claimwatch.models.rumours.interface import predict_standalone_claims
from claimwatch.models.rumours.loading import load_model
from claimwatch.models.text.static_embeddings import compute_fingerprints
from claimwatch.schemas.errors import ClaimwatchError
from tests.models.samples import CLAIM, DOUBTING_REPLIES, NEUTRAL_REPLIES

HOAXES = [
    "Drinking bleach cures cancer, and doctors are hiding it",
    "Voting machines switched thousands of ballots overnight to rig the election",
    "Las vacunas contienen microchips para controlar a la población",
    "Beber água quente com limão cura o câncer em três dias",
    "Impfungen verursachen Autismus, und die Regierung vertuscht es",
    "Les migrants touchent 2000 euros par mois sans travailler",
]
ORDINARY_POSTS = [
    "Police confirm two people were killed in a crash on the coast road, a spokesman said",
    "Finally finished knitting my first scarf and I love it",
    "Qué ganas de que llegue el fin de semana",
    "Bom dia, pessoal! Hoje o café ficou ótimo",
    "Ich freue mich so auf das Konzert heute Abend",
    "Joyeux anniversaire à ma petite sœur, je t'aime",
]
UNREADABLE_POSTS = ["", "https://example.com/a @someone", "😂😂😂", "12:30", "ამბობენ რომ ხიდი დაკეტილია", "ᓄᓇᕗᑦ ᓴᙱᓂᕗᑦ"]


@pytest.fixture(scope="module", params=["fast", "accurate"])
def model(request):
    return load_model(read_bundle(request.param), "cpu")


def predict_thread(model, texts, sizes):
    parents = np.array([-1] + [0] * (len(texts) - 1))
    return model.predict_prefixes([ThreadPrefixes(model.encode_posts(texts, parents < 0), parents, sizes)])


def test_hoaxes_outrank_news_and_chatter_in_several_languages(model):
    assert not np.isin(compute_fingerprints(HOAXES + ORDINARY_POSTS), model.training_fingerprints).any()
    hoaxes, ordinary_posts = (predict_standalone_claims(model, texts)[0] for texts in (HOAXES, ORDINARY_POSTS))
    assert (hoaxes.p_rumour[:, None] > ordinary_posts.p_rumour).mean() >= 0.95  # The AUC.
    assert hoaxes.labels[0] == "rumour" and "non-rumour" not in hoaxes.labels
    assert "rumour" not in ordinary_posts.labels and ordinary_posts.is_readable.all()


@pytest.mark.parametrize("claim", UNREADABLE_POSTS)
def test_an_unreadable_claim_is_undetermined_and_ranks_last_whatever_its_replies(model, claim):
    predictions = predict_thread(model, [claim, *DOUBTING_REPLIES], [1, 4])
    assert predictions.labels == ["undetermined"] * 2 and not predictions.is_readable.any()
    assert predictions.p_rumour.max() == 0 < predict_standalone_claims(model, ORDINARY_POSTS)[0].p_rumour.min()


def test_links_mentions_and_repetition_do_not_change_a_probability(model):
    variants = [CLAIM, f"@someone {CLAIM} https://example.com/a", f"RT @someone: {CLAIM}", f"{CLAIM} {CLAIM} {CLAIM}"]
    assert np.ptp(predict_standalone_claims(model, variants)[0].p_rumour) < 1e-5


@settings(max_examples=15)
@given(texts=st.lists(st.sampled_from(HOAXES + ORDINARY_POSTS + UNREADABLE_POSTS) | st.text(), min_size=1, max_size=8))
def test_a_probability_does_not_depend_on_the_other_texts_in_the_batch(model, texts):
    alone = [predict_standalone_claims(model, [text])[0].p_rumour[0] for text in texts]
    np.testing.assert_allclose(predict_standalone_claims(model, texts)[0].p_rumour, alone, atol=1e-4)


def test_replies_move_the_log_odds_as_in_the_thread_model(model):
    texts, sizes = [CLAIM, *DOUBTING_REPLIES, *NEUTRAL_REPLIES], [1, 4, 7]
    predictions, expected = (predict_thread(m, texts, sizes) for m in (model, load_model(read_bundle("pheme-fast"))))
    changes, expected_changes = (np.diff(np.log(p / (1 - p))) for p in (predictions.p_rumour, expected.p_rumour))
    np.testing.assert_allclose(changes, expected_changes, atol=1e-4)
    assert changes[0] > 0.1 and predictions.stances.tolist() == expected.stances.tolist()


def test_no_threads_give_no_rows(model):
    assert model.predict_prefixes([]).labels == [] and len(model.encode_posts([], [])) == 0


@pytest.mark.parametrize("name", ["fast", "accurate"])
def test_a_shipped_bundle_is_small_and_its_card_is_current(name):
    directory = SHIPPED_BUNDLES_DIRECTORY / name
    assert sum(path.stat().st_size for path in directory.iterdir()) < 25e6
    assert read_bundle(name).name in (directory / "card.md").read_text()


@pytest.fixture
def bundle_copy(tmp_path):
    return shutil.copytree(SHIPPED_BUNDLES_DIRECTORY / "fast", tmp_path / "copy")


@pytest.mark.parametrize("file_name", ["claim.safetensors", "tokenizer.json.xz", "thread.json", "words.txt"])
def test_a_truncated_or_missing_file_is_named(bundle_copy, file_name):
    path = bundle_copy / file_name
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ClaimwatchError, match=f"{file_name} is cut short"):
        read_bundle(str(bundle_copy))
    path.unlink()
    with pytest.raises(ClaimwatchError, match=f"cannot read {file_name}"):
        read_bundle(str(bundle_copy))


def test_a_manifest_cannot_list_a_file_outside_the_bundle(bundle_copy):
    manifest = json.loads((bundle_copy / "bundle.json").read_text())
    manifest["checksums"]["../secret"] = ""
    (bundle_copy / "bundle.json").write_text(json.dumps(manifest))
    with pytest.raises(ClaimwatchError, match=r"bundle\.json is not valid"):
        read_bundle(str(bundle_copy))


def test_the_name_covers_the_manifest_but_not_its_line_endings(bundle_copy):
    for file_name in ("bundle.json", "thread.json", "words.txt"):
        (bundle_copy / file_name).write_bytes((bundle_copy / file_name).read_bytes().replace(b"\n", b"\r\n"))
    assert read_bundle(str(bundle_copy)) == read_bundle("fast")
    manifest = json.loads((bundle_copy / "bundle.json").read_text())
    manifest["calibration"]["rumour_threshold"] = 0.9
    (bundle_copy / "bundle.json").write_text(json.dumps(manifest))
    assert read_bundle(str(bundle_copy)).name != read_bundle("fast").name
