import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import matthews_corrcoef

from claimwatch.models.classifiers.metrics import compute_mcc


@pytest.mark.filterwarnings("ignore:A single label")
@settings(max_examples=40)
@given(arrays(np.int8, (12, 2), elements=st.integers(1, 3)), arrays(np.int8, (12, 2), elements=st.integers(0, 3)))
def test_mcc_matches_scikit_learn(actual, predicted):
    expected = [matthews_corrcoef(actual[:, column], predicted[:, column]) for column in range(2)]
    assert compute_mcc(actual, predicted) == pytest.approx(expected)
