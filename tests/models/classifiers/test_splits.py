import numpy as np
import pytest

from claimwatch.models.classifiers.splits import assign_stratified_folds


@pytest.mark.parametrize("seed", range(3))
def test_folds_balance_rare_labels_and_keep_groups_together(seed):
    rng = np.random.default_rng(seed)
    levels = np.where(rng.random((500, 4)) < [0.01, 0.03, 0.2, 0.5], 3, 1).astype(np.int8)
    folds = assign_stratified_folds(levels, 5, seed)
    positive_counts = np.array([(levels[folds == fold] == 3).sum(0) for fold in range(5)])
    assert np.ptp(positive_counts, axis=0).max() <= 2
    assert np.ptp(np.bincount(folds)) <= 15

    authors = rng.integers(60, size=500).astype(str).tolist()
    grouped_folds = assign_stratified_folds(levels, 5, seed, authors)
    assert len(set(zip(authors, grouped_folds, strict=True))) == len(set(authors))
