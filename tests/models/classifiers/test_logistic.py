import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from claimwatch.models.classifiers.logistic import Coefficients, LogisticObjective
from claimwatch.models.classifiers.tfidf_logistic import FeatureScales, TfidfInputs, fit_tfidf_logistic
from claimwatch.models.text.tfidf import count_terms


@pytest.mark.parametrize("multinomial", [False, True])
def test_loss_and_gradient_match_autograd(multinomial):
    torch.manual_seed(0)
    sparse, dense, offsets = (torch.rand(50, 12) < 0.2).float(), torch.randn(50, 4), torch.randn(50, 3)
    targets, sample_weights = torch.eye(3)[torch.randint(3, (50,))], torch.rand(50, 1)
    parameters = [torch.randn(shape, requires_grad=True) for shape in ((12, 3), (4, 3), (3,))]
    logits = offsets + sparse @ parameters[0] + dense @ parameters[1] + parameters[2]
    if multinomial:
        expected_loss = functional.cross_entropy(logits, targets, reduction="none") @ sample_weights[:, 0]
    else:
        expected_loss = functional.binary_cross_entropy_with_logits(logits, targets, sample_weights, reduction="sum")
    expected_loss.backward()

    arrays = csr_array(sparse.numpy()), dense.numpy(), targets.numpy(), sample_weights.numpy()
    objective = LogisticObjective(*arrays, multinomial=multinomial, offsets=offsets.numpy())
    loss, gradient = objective.compute_loss_and_gradient(
        Coefficients(*(value.detach().numpy() for value in parameters))
    )

    assert loss == pytest.approx(expected_loss.item(), rel=1e-5)
    for actual, parameter in zip(gradient, parameters, strict=True):
        assert actual == pytest.approx(parameter.grad.numpy(), abs=1e-4)


def test_warm_started_fits_match_scikit_learn_on_standardised_features():
    rng = np.random.default_rng(0)
    dense = rng.normal(5, 3, (300, 4)).astype(np.float32)
    scores = dense[:, 0] - dense[:, 1] + 3 * rng.normal(size=300)
    y = scores > np.median(scores)  # Balanced, so every sample weight is 1.
    inputs, scales = TfidfInputs(count_terms([""] * 300), dense), (0.05, 1.0)
    candidates = [FeatureScales((1.0,), np.full(4, scale)) for scale in scales]

    models = fit_tfidf_logistic(inputs, y[:, None], np.ones((300, 1), bool), candidates)

    for model, scale in zip(models, scales, strict=True):
        features = (dense - dense.mean(0)) / dense.std(0) * scale
        expected = LogisticRegression(tol=1e-8).fit(features, y).predict_proba(features)[:, 1]
        assert expit(model(inputs)[:, 0]) == pytest.approx(expected, abs=2e-3)
