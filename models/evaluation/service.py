"""An evaluation that resembles service: rumours of one collection, ranked against an ordinary feed and news."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.pipeline import make_pipeline

from claimwatch.models.evaluation.predictions import predict_label_names
from claimwatch.models.evaluation.tables import Table
from claimwatch.models.nn.arrays import BoolArray, DoubleArray, IndexArray
from claimwatch.models.rumours.interface import RumourModel, predict_standalone_claims
from claimwatch.models.text.claim_text import normalize_claim
from claimwatch.models.text.static_embeddings import compute_fingerprints
from claimwatch.models.training.claims.examples import ClaimExamples, select_ordinary_masks
from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR, UNDETERMINED

FLAGGED_FRACTION = 0.02
ORDINARY_COMMUNITIES = ("feed", "news")
_MIN_CLAIMS_PER_CLASS = 20
_LENGTH_BIN_COUNT = 10
_METRIC_COLUMNS = ["model", "rumours", "others", "auc", "auc_matched_length", "recall_at_2%"]


def build_service_tables(
    model: RumourModel, test: ClaimExamples, baseline_training: ClaimExamples | None = None
) -> Iterator[Table]:
    """Score each claim of `test` alone, beside its length and, if `baseline_training` is given, TF-IDF."""
    predictions, probabilities = predict_standalone_claims(model, test.texts)
    lengths = np.array([len(normalize_claim(text)) for text in test.texts])
    scores = {model.name: predictions.p_rumour, "length": lengths.astype(float)}
    if baseline_training:
        scores["TF-IDF"] = _predict_with_tfidf(baseline_training, test.texts)
    is_ordinary = np.any(select_ordinary_masks(test, ORDINARY_COMMUNITIES), 0)

    def build_rows(name: str, positives: BoolArray, negatives: BoolArray) -> Iterator[list[object]]:
        if min(counts := (int(positives.sum()), int(negatives.sum()))) >= _MIN_CLAIMS_PER_CLASS:
            mask = positives | negatives
            for model_name, values in scores.items():
                yield [name, model_name, *counts, *_compute_metrics(values[mask], positives[mask], lengths[mask])]

    overlap_count = int(np.isin(compute_fingerprints(test.texts), model.training_fingerprints).sum())
    yield Table("run", ["protocol", "claims", "trained_on"], [["claims alone", len(test.texts), overlap_count]])
    communities = {name: test.communities == name for name in sorted(set(test.communities.tolist()))}
    rows = [row for name, mask in communities.items() for row in build_rows(name, mask & test.is_rumour, is_ordinary)]
    yield Table("against_ordinary", ["collection", *_METRIC_COLUMNS], rows)
    languages = {name: test.languages == name for name in sorted(set(test.languages.tolist()) - {""})}
    rows = [
        row
        for name, mask in languages.items()
        for row in build_rows(name, mask & test.is_rumour, mask & ~test.is_rumour)
    ]
    yield Table("by_language", ["language", *_METRIC_COLUMNS], rows)

    is_predicted_rumour, verdicts = predict_label_names(model, probabilities, binary=True) == RUMOUR, predictions.labels
    rows = [
        [*row, float(f1_score(test.is_rumour[mask], is_predicted_rumour[mask], average="macro")) if not index else None]
        for name, mask in communities.items()
        for index, row in enumerate(build_rows(name, mask & test.is_rumour, mask & ~test.is_rumour))
    ]
    yield Table("within_collection", ["collection", *_METRIC_COLUMNS, "macro_f1"], rows)

    rows, verdict_names = [], (RUMOUR, UNDETERMINED, NON_RUMOUR)
    for name, community_mask in communities.items():
        for label, mask in ((RUMOUR, community_mask & test.is_rumour), (NON_RUMOUR, community_mask & ~test.is_rumour)):
            if claim_count := int(mask.sum()):
                counts = Counter(verdicts[index] for index in np.flatnonzero(mask))
                fractions = [counts[verdict] / claim_count for verdict in verdict_names]
                rows.append([name, label, claim_count, *fractions, float(1 - predictions.is_readable[mask].mean())])
    yield Table("labels", ["collection", "true_label", "claims", *verdict_names, "unreadable"], rows)


def _compute_metrics(scores: DoubleArray, is_rumour: BoolArray, lengths: IndexArray) -> list[float | None]:
    """Return the AUC, the AUC among texts of similar length, and the recall at `FLAGGED_FRACTION` of the others."""
    bins = np.searchsorted(np.quantile(lengths, np.linspace(0, 1, _LENGTH_BIN_COUNT + 1)[1:-1]), lengths)
    bin_masks = [mask for index in np.unique(bins) if len(set(is_rumour[mask := bins == index])) == 2]
    pair_counts = [is_rumour[mask].sum() * (~is_rumour[mask]).sum() for mask in bin_masks]
    bin_aucs = [roc_auc_score(is_rumour[mask], scores[mask]) for mask in bin_masks]
    threshold = np.quantile(scores[~is_rumour], 1 - FLAGGED_FRACTION, method="higher")
    return [
        float(roc_auc_score(is_rumour, scores)),
        float(np.average(bin_aucs, weights=pair_counts)) if bin_masks else None,
        float((scores[is_rumour] > threshold).mean()),
    ]


def _predict_with_tfidf(training: ClaimExamples, texts: list[str]) -> DoubleArray:
    """Logistic regression on words and word pairs."""
    vectorizer = TfidfVectorizer(
        preprocessor=lambda text: normalize_claim(text).lower(), ngram_range=(1, 2), min_df=2, sublinear_tf=True
    )
    classifier = make_pipeline(vectorizer, LogisticRegression(class_weight="balanced", max_iter=1000))
    return np.asarray(classifier.fit(training.texts, training.is_rumour).decision_function(texts))
