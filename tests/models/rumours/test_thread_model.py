"""`ThreadModel` with the shipped bundles, called as the scorer calls it."""

import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from claimwatch.models.artifacts.bundle_files import SHIPPED_BUNDLES_DIRECTORY, BundleFiles, read_bundle
from claimwatch.models.nn.prediction_types import ThreadPrefixes
from claimwatch.models.nn.samgat import SAMGAT
from claimwatch.models.rumours.thread_model import ThreadModel
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.labels import STANCES
from tests.models.samples import CLAIM, DOUBTING_REPLIES, NEUTRAL_REPLIES

random_texts = st.one_of(st.sampled_from([CLAIM, *DOUBTING_REPLIES, *NEUTRAL_REPLIES, ""]), st.text(max_size=40))


@pytest.fixture(scope="module")
def fast_model():
    return ThreadModel(read_bundle("pheme-fast"))


@pytest.fixture(scope="module", params=["pheme-fast", "pheme-accurate"])
def model(request):
    return ThreadModel(read_bundle(request.param))


def encode_thread(model, texts, parents=None, sizes=None):
    """By default, all replies are directly under the claim, and the whole thread is the only prefix."""
    parents = [-1] + [0] * (len(texts) - 1) if parents is None else parents
    vectors = model.encode_posts(texts, [parent < 0 for parent in parents])
    return ThreadPrefixes(vectors, np.array(parents), sizes or [len(texts)])


def predict_p_rumour(model, *threads):
    return model.predict_prefixes(threads).p_rumour


def test_doubting_replies_raise_p_rumour_and_neutral_replies_do_not(model):
    doubted_thread = encode_thread(model, [CLAIM, *DOUBTING_REPLIES * 2], sizes=[1, 7])
    predictions = model.predict_prefixes([doubted_thread, encode_thread(model, [CLAIM, *NEUTRAL_REPLIES * 2])])
    p_claim_only, p_doubted, p_neutral = predictions.p_rumour
    assert p_doubted > p_claim_only + 0.1 and abs(p_neutral - p_claim_only) < 0.03
    assert predictions.labels == ["undetermined", "rumour", "undetermined"]


def test_breaking_news_is_a_rumour_and_a_personal_post_is_not(model):
    claims = ["BREAKING: gunman reportedly holding 12 hostages at the station", "Just had the best sandwich for lunch"]
    predictions = model.predict_prefixes([encode_thread(model, [claim]) for claim in claims])
    assert predictions.labels == ["rumour", "non-rumour"]


@pytest.mark.parametrize(
    "claim",
    [
        "",
        " \n",
        "https://example.org/a",
        "🔥🔥🔥",
        "asdf qwer zxcv",
        "駅で爆発があったらしい",
        "СРОЧНО: полиция сообщает о взрыве в центре города",
        "La policía confirma que hay varios heridos en el centro de la ciudad",
        "Die Polizei hat in der Innenstadt einen Mann festgenommen, es gibt Verletzte",
    ],
)
def test_out_of_vocabulary_claim_is_undetermined_regardless_of_replies(model, claim):
    predictions = model.predict_prefixes([encode_thread(model, [claim, *DOUBTING_REPLIES], sizes=[1, 4])])
    assert predictions.labels == ["undetermined"] * 2 and predictions.p_rumour.tolist() == [0.5, 0.5]


def test_claim_vector_is_independent_of_other_texts_in_the_batch(model):
    words = f"{CLAIM} and police say that two people are hurt".split()
    claims = [" ".join(words[start:stop]) for start in range(3) for stop in range(5, len(words))] + ["news " * 900]
    batch_vectors = model.encode_posts(claims, [True] * len(claims))
    for index in range(0, len(claims), 4):
        np.testing.assert_allclose(model.encode_posts([claims[index]], [True])[0], batch_vectors[index], atol=1e-4)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(random_texts, st.floats(0, 1, exclude_max=True)), max_size=30),
    st.randoms(use_true_random=False),
)
def test_prediction_is_independent_of_reply_order_other_threads_and_other_prefixes(fast_model, replies, rng):
    texts = [CLAIM, *(text for text, _ in replies)]
    parents = np.array([-1, *(int(draw**3 * (index + 1)) for index, (_, draw) in enumerate(replies))])
    all_prefixes = encode_thread(fast_model, texts, parents, list(range(1, len(texts) + 1)))
    history = fast_model.predict_prefixes([encode_thread(fast_model, NEUTRAL_REPLIES), all_prefixes])

    order = [0, *rng.sample(range(1, len(texts)), len(replies))]
    shuffled = encode_thread(fast_model, [texts[i] for i in order], [-1, *np.argsort(order)[parents[order[1:]]]])
    assert predict_p_rumour(fast_model, shuffled)[0] == pytest.approx(history.p_rumour[-1], abs=1e-4)
    assert fast_model.predict_prefixes([shuffled]).stances[0].tolist() == history.stances[-1].tolist()

    size = rng.randint(1, len(texts))
    prefix = encode_thread(fast_model, texts[:size], parents[:size])
    assert predict_p_rumour(fast_model, prefix)[0] == pytest.approx(history.p_rumour[size], abs=1e-4)


def test_stances_are_counted_per_prefix_excluding_deleted_replies(fast_model):
    thread = encode_thread(fast_model, [CLAIM, "Is this confirmed? Source?", "", "So sad"], sizes=[1, 3, 4])
    counts = fast_model.predict_prefixes([thread]).stances
    assert counts.sum(1).tolist() == [0, 1, 2]
    assert dict(zip(STANCES, counts[-1].tolist(), strict=True)) == {"support": 0, "deny": 0, "query": 1, "comment": 1}


def test_empty_input_gives_empty_output(fast_model):
    assert fast_model.encode_posts([], []).shape == (0, fast_model.vector_width)
    assert fast_model.predict_prefixes([]).labels == []
    assert fast_model.predict_prefixes([encode_thread(fast_model, [CLAIM])._replace(sizes=[])]).labels == []


@pytest.mark.parametrize(("shape", "reply_count"), [("star", 100_000), ("chain", 20_000)])
def test_large_threads_take_linear_time_and_are_independent_of_reply_order(fast_model, shape, reply_count):
    vectors = fast_model.encode_posts([CLAIM, *DOUBTING_REPLIES, *NEUTRAL_REPLIES], [True] + [False] * 6)

    def time_prediction(count, shuffle_seed=None):
        indices = 1 + np.arange(count) % 6
        indices = indices if shuffle_seed is None else np.random.default_rng(shuffle_seed).permutation(indices)
        parents = np.r_[-1, np.zeros(count, int) if shape == "star" else np.arange(count)]
        start_time = time.process_time()
        (p_rumour,) = predict_p_rumour(fast_model, ThreadPrefixes(vectors[np.r_[0, indices]], parents, [count + 1]))
        return p_rumour, time.process_time() - start_time

    (small_p, small_seconds), (large_p, large_seconds) = (
        time_prediction(reply_count // 10),
        time_prediction(reply_count),
    )
    assert large_p == pytest.approx(small_p, abs=0.01) and large_seconds < 50 * small_seconds + 1
    if shape == "star":
        assert time_prediction(reply_count, shuffle_seed=1)[0] == pytest.approx(large_p, abs=1e-4)


def test_out_of_memory_error_splits_the_batch(fast_model, monkeypatch):
    threads = [encode_thread(fast_model, [CLAIM, *DOUBTING_REPLIES[:count]]) for count in range(4)] * 3
    expected, forward = predict_p_rumour(fast_model, *threads), SAMGAT.forward

    def run_with_memory_limit(network, projection, batch):
        if batch.node_count > 6:
            raise torch.OutOfMemoryError
        return forward(network, projection, batch)

    monkeypatch.setattr(SAMGAT, "forward", run_with_memory_limit)
    np.testing.assert_allclose(predict_p_rumour(fast_model, *threads), expected, atol=1e-5)
    with pytest.raises(torch.OutOfMemoryError):
        predict_p_rumour(fast_model, encode_thread(fast_model, [CLAIM, *NEUTRAL_REPLIES * 3]))


def test_fast_bundle_loads_without_importing_slow_libraries():
    code = """
import sys
from claimwatch.models.artifacts.bundle_files import read_bundle
files = read_bundle("pheme-fast")
assert "torch" not in sys.modules
from claimwatch.models.rumours.thread_model import ThreadModel
ThreadModel(files).encode_posts(["a claim"], [True])
print({"transformers", "sentence_transformers", "sklearn", "scipy"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"


@pytest.mark.parametrize("name", ["pheme-fast", "pheme-accurate"])
def test_loading_does_not_advance_the_global_random_generator(name):
    initial_state = torch.get_rng_state()
    ThreadModel(read_bundle(name))
    assert torch.equal(torch.get_rng_state(), initial_state)


@pytest.mark.parametrize(
    ("file_name", "corrupt", "message"),
    [
        ("weights.safetensors", lambda data: data[:1000], "weights.safetensors is cut short or altered"),
        ("words.txt", None, "cannot read words.txt"),
        ("bundle.json", lambda data: data[:100], "bundle.json is not valid"),
        ("bundle.json", lambda data: data.replace(b'"format": 1', b'"format": 9'), "in format 9"),
        ("bundle.json", lambda data: data.replace(b'"heads": 2', b'"heads": 3'), "do not fit its settings"),
        ("bundle.json", lambda data: data.replace(b'"nothing"', b'"claims"'), "do not fit its settings"),
    ],
)
def test_corrupt_bundle_is_rejected_with_the_cause(tmp_path, file_name, corrupt, message):
    path = shutil.copytree(SHIPPED_BUNDLES_DIRECTORY / "pheme-fast", tmp_path / "copy") / file_name
    path.write_bytes(corrupt(path.read_bytes())) if corrupt else path.unlink()
    with pytest.raises(ClaimwatchError, match=message):
        ThreadModel(read_bundle(str(path.parent)))


def test_bundle_name_depends_on_contents_but_not_on_path_card_or_line_endings(tmp_path, fast_model):
    directory = shutil.copytree(SHIPPED_BUNDLES_DIRECTORY / "pheme-fast", tmp_path / "copy")
    (directory / "card.md").write_text("edited")
    for path in (directory / "bundle.json", directory / "words.txt"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert ThreadModel(BundleFiles(*read_bundle(str(directory)))).name == fast_model.name
    manifest = json.loads((directory / "bundle.json").read_text())
    manifest["calibration"]["confidence"] = 0.9
    (directory / "bundle.json").write_text(json.dumps(manifest))
    assert read_bundle(str(directory)).name != fast_model.name


def test_unknown_bundle_name_lists_the_shipped_bundles():
    with pytest.raises(ClaimwatchError, match="Give accurate, fast, pheme-accurate, pheme-fast, or a "):
        read_bundle("quick")


@pytest.mark.parametrize("name", ["fast", "accurate", "pheme-fast", "pheme-accurate"])
def test_shipped_model_card_names_its_bundle(name):
    card = (SHIPPED_BUNDLES_DIRECTORY / name / "card.md").read_text()
    assert f"# Model card: {read_bundle(name).name}\n" in card
