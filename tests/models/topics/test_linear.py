import numpy as np
import pytest

from claimwatch.models.classifiers.tfidf_logistic import TfidfInputs
from claimwatch.models.text.tfidf import count_terms
from claimwatch.models.topics.linear import fit_linear


def test_author_features_are_used_only_if_informative():
    rng = np.random.default_rng(0)
    y = rng.random(300) < 0.4
    levels = np.where(y, 3, 1).astype(np.int8)[:, None]
    vectors = (rng.normal(size=(300, 2)) + y[:, None]).astype(np.float32)
    counts = count_terms(["the same words"] * 300)

    def compute_logits(*author_columns):
        inputs = TfidfInputs(counts, np.column_stack([vectors, *author_columns]).astype(np.float32))
        model, _ = fit_linear(inputs, levels, len(author_columns), None, 0, lambda _: None)
        return model(inputs)[:, 0]

    text_logits = compute_logits()
    assert compute_logits(rng.normal(size=300)) == pytest.approx(text_logits, abs=1e-5)
    assert ((compute_logits(4 * y + rng.normal(size=300)) > 0) == y).mean() > 0.95 > ((text_logits > 0) == y).mean()
