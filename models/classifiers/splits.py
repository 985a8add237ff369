"""Multi-label stratified folds that keep each group's rows together."""

from collections.abc import Sequence

import numpy as np

from claimwatch.models.classifiers.dataset import ABSENT, DISCUSSES, PROMOTES, Levels
from claimwatch.models.nn.arrays import IndexArray


def assign_stratified_folds(
    levels: Levels, fold_count: int, seed: int, groups: Sequence[str] | None = None
) -> IndexArray:
    """Return each row's fold, by iterative stratification (Sechidis, Tsoumakas and Vlahavas, 2011).

    The label with the fewest unassigned rows goes first. Each group that has it, largest first, is assigned to the
    fold with the largest deficit of that label. Without `groups`, each row is a group.
    """
    rng = np.random.default_rng(seed)
    group_indices = np.unique(groups, return_inverse=True)[1] if groups else np.arange(len(levels))
    # The last column is 1 for every row, so its sums are sizes.
    indicators = np.column_stack(
        [levels == DISCUSSES, levels == PROMOTES, (levels == ABSENT).all(1), np.ones(len(levels))]
    )
    group_counts = np.zeros((group_indices.max() + 1, indicators.shape[1]))
    np.add.at(group_counts, group_indices, indicators)
    deficits = np.tile(group_counts.sum(0) / fold_count, (fold_count, 1))
    folds = np.full(len(group_counts), -1)
    while (unassigned_counts := group_counts[folds < 0].sum(0)).any():
        label = np.where(unassigned_counts > 0, unassigned_counts, np.inf).argmin()
        pending_groups = rng.permutation(np.flatnonzero((folds < 0) & (group_counts[:, label] > 0)))
        for group in pending_groups[np.argsort(-group_counts[pending_groups, -1], kind="stable")]:
            folds[group] = np.lexsort((rng.random(fold_count), -deficits[:, -1], -deficits[:, label]))[0]
            deficits[folds[group]] -= group_counts[group]
    return np.asarray(folds[group_indices])
