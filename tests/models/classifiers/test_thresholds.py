import numpy as np

from claimwatch.models.classifiers.thresholds import (
    apply_abstention,
    predict_levels,
    select_min_confidence,
    select_thresholds,
    to_level_probabilities,
)


def test_selected_thresholds_correct_the_errors_of_argmax():
    actual = np.array([[1, 1]] * 20 + [[2, 3]] * 5 + [[3, 3]] * 5, np.int8)
    p_mention, p_promotion = np.where(actual > 1, [0.3, 0.97], [0.02, 0.6]), np.where(actual == 3, 0.4, 0.05)
    probabilities = to_level_probabilities(p_mention, p_promotion)
    assert (predict_levels(probabilities, None) != actual).any(0).all()
    assert (predict_levels(probabilities, select_thresholds(probabilities, actual)) == actual).all()


def test_abstention_applies_only_where_it_raises_the_mcc():
    actual = np.array([[1, 1]] * 10 + [[3, 3]] * 10 + [[1, 3]] * 6, np.int8)
    p_mention = np.array([0.05] * 10 + [0.95] * 10 + [0.55] * 6)[:, None].repeat(2, 1)
    probabilities = to_level_probabilities(p_mention, np.ones(1))
    levels = predict_levels(probabilities, None)
    min_confidence = select_min_confidence(probabilities, levels, actual)
    assert apply_abstention(probabilities, levels, min_confidence)[-1].tolist() == [0, 3]
