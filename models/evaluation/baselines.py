"""Models for comparison, trained on the same threads as the main model: the baselines, and the paper's ablations."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from claimwatch.models.evaluation.predictions import encode_threads
from claimwatch.models.nn.arrays import DoubleArray, FloatArray
from claimwatch.models.nn.plain_gat import PlainGAT
from claimwatch.models.rumours.heads import append_dense_columns, compute_softmax
from claimwatch.models.rumours.thread_model import ThreadModel
from claimwatch.models.text.static_embeddings import TextFeatures, strip_leading_mentions
from claimwatch.models.training.calibration import calibrate_logits
from claimwatch.models.training.claim_head import ClaimHeadFit, fit_claim_head
from claimwatch.models.training.corpus import Corpus
from claimwatch.models.training.graph_training import get_full_sizes
from claimwatch.models.training.trainer import Trainer
from claimwatch.schemas.threads import Thread

type NamedProbabilities = Iterator[tuple[str, DoubleArray]]
"""Each model's display name, and its probabilities [thread_count, label_count]."""

_ABLATIONS: dict[str, dict[str, object]] = {
    "weighted heads (6)": {"weighted_heads": False},
    "dynamic attention (11)": {"dynamic": False},
    "DropKey (12)": {"drop_key": 0.0},
    "top p_a (14)": {"p_a": 0},
    "cardinality (15)": {"cardinality": False},
    "post-level attention (21, 22)": {"post_attention": False},
    "event-level attention (23 to 26)": {"event_attention": False},
    "the threshold q (27)": {"q": 0.0},
}
"""The `Architecture` overrides that remove each component."""


def predict_with_claim_head(trainer: Trainer, threads: Sequence[Thread]) -> NamedProbabilities:
    """Yield the claim head's probabilities, calibrated without SAMGAT, if the recipe has a claim head."""
    if trainer.recipe.direct:
        texts, is_claim = [thread.posts[0].text for thread in threads], np.ones(len(threads), bool)
        features = trainer.feature_extractor.extract_features(texts, is_claim, trainer.encode_posts).claim_features
        yield "the claim alone", _predict_calibrated(trainer, trainer.claim_fit, features)


def predict_with_baselines(trainer: Trainer, threads: Sequence[Thread], graph_word_width: int) -> NamedProbabilities:
    """`graph_word_width` is the value selected for SAMGAT, so that the plain GAT has the same input."""
    tfidf = make_pipeline(
        TfidfVectorizer(
            ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|[^\w\s]", preprocessor=_normalize_text
        ),
        LogisticRegression(alpha=0.1, max_iter=1000),
    ).fit([thread.posts[0].text for thread in trainer.threads], trainer.y)
    yield "TF-IDF on the claim", tfidf.predict_proba([thread.posts[0].text for thread in threads])

    corpus = Corpus(threads)
    post_features = trainer.feature_extractor.extract_features(corpus.texts, corpus.is_claim, trainer.encode_posts)
    claim_features = post_features.claim_features.select_rows(corpus.claim_rows)
    training_features = append_dense_columns(trainer.claim_features, _pool_replies(trainer, trainer.corpus))
    test_features = append_dense_columns(claim_features, _pool_replies(trainer, corpus))
    linear_fit = fit_claim_head(training_features, trainer.folded_labels, trainer.recipe.penalties, trainer.cache)
    yield "logistic regression, claim and mean reply", _predict_calibrated(trainer, linear_fit, test_features)

    gat, extractor, _, blend = trainer.train_network(PlainGAT, replace(trainer.recipe, graph_words=(graph_word_width,)))
    dataset = trainer.dataset._replace(corpus=corpus, inputs=post_features.graph_inputs[:, : extractor.input_width])
    graph_logits = dataset.compute_logits(gat, np.arange(len(threads)), get_full_sizes(corpus))
    logits = np.tensordot(blend.factors, (trainer.claim_fit.heads[-1](claim_features), graph_logits), 1) + blend.biases
    yield "plain GAT in SAMGAT's place", compute_softmax(logits)


def predict_with_ablations(
    trainer: Trainer, threads: Sequence[Thread], rumour_labels: tuple[str, ...]
) -> NamedProbabilities:
    """Retrain SAMGAT without each of its components in turn."""
    recipe = trainer.recipe
    recipes_by_component = {
        component: replace(recipe, architecture=replace(recipe.architecture, **overrides))
        for component, overrides in _ABLATIONS.items()
    }
    recipes_by_component["the relation loss (20)"] = replace(recipe, relations=None)
    for component, ablated_recipe in recipes_by_component.items():
        bundle = trainer.train_bundle("ablation", rumour_labels, ablated_recipe)
        model = ThreadModel(bundle, encode=trainer.encode_posts)
        yield f"without {component}", model.predict_with_probabilities(encode_threads(model, threads))[1]


def _normalize_text(text: str) -> str:
    return " ".join("http" if "://" in word else word for word in strip_leading_mentions(text).lower().split()) or "."


def _pool_replies(trainer: Trainer, corpus: Corpus) -> FloatArray:
    """Return, for each thread, the sum of its replies' dense features divided by its post count."""
    vectors = trainer.feature_extractor.embedding.extract_features(corpus.texts).dense * ~corpus.is_claim[:, None]
    sums = np.stack([vectors[indices].sum(0) for indices in np.split(corpus.text_indices, corpus.starts[1:])])
    return np.asarray(sums / corpus.sizes[:, None], np.float32)


def _predict_calibrated(trainer: Trainer, fit: ClaimHeadFit, features: TextFeatures) -> DoubleArray:
    factors, biases, _ = calibrate_logits([fit.held_out_logits], trainer.y, trainer.folded_labels.events)
    return compute_softmax(factors[0] * fit.heads[-1](features) + biases)
