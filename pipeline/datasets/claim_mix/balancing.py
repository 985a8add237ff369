"""Selects the train split, so that neither a text's collection, its language nor its length predicts its label."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from claimwatch.pipeline.datasets.claim_mix.catalog import MODEL_WRITTEN
from claimwatch.pipeline.datasets.claim_mix.examples import Example, group_examples, shuffle_examples
from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR

type Caps = Mapping[str, tuple[int, int] | None]
type Stratum = tuple[bool, str]
"""Whether the language is English, and the label."""

TRAIN_SIZE = 42_000
RUMOUR_FRACTION = 0.42
ENGLISH_FRACTION = 0.53
MAX_CLASS_RATIO = 3
MIN_CLASS_SIZE = 150

_LABELS = (RUMOUR, NON_RUMOUR)
_OPPOSITE_LABELS = {RUMOUR: NON_RUMOUR, NON_RUMOUR: RUMOUR}
_MIN_TEXT_LENGTH = 15
_LENGTH_BIN_EDGES = (35, 55, 75, 100, 130, 170, 215, 260)
_MAX_BIN_RATIO = 1.5
_MAX_CAP_SCALE = 2.5
_SCALING_ITERATIONS = 5


def select_train(candidates: Iterable[Example], caps: Caps, seed: int) -> tuple[list[Example], list[Example]]:
    """Return train and the remaining candidates. The caps are scaled per stratum until train has its target size."""
    eligible = [
        example
        for example in shuffle_examples(candidates, seed, "selection")
        if caps[example.collection] is None or len(example.text) >= _MIN_TEXT_LENGTH
    ]
    examples_by_language = group_examples(eligible, lambda example: example.lang)
    scales: dict[Stratum, float] = dict.fromkeys(product((True, False), _LABELS), 1.0)
    train: list[Example] = []
    for _ in range(_SCALING_ITERATIONS):
        train = [example for members in examples_by_language.values() for example in _select(members, caps, scales)]
        sizes = Counter(_get_stratum(example) for example in train if example.collection != MODEL_WRITTEN)
        for stratum, size in sizes.items():
            scales[stratum] = min(_MAX_CAP_SCALE, scales[stratum] * _compute_target_size(stratum) / size)
    train_keys = {example.key for example in train}
    return train, [example for example in eligible if example.key not in train_keys]


def compute_length_auc(examples: Sequence[Example]) -> float | None:
    """Return the probability that a rumour is longer than a non-rumour, or None if a class is empty."""
    negatives = sorted(len(example.text) for example in examples if example.label == NON_RUMOUR)
    positives = [len(example.text) for example in examples if example.label == RUMOUR]
    if not positives or not negatives:
        return None
    rank_sum = sum(bisect_left(negatives, length) + bisect_right(negatives, length) for length in positives)
    return rank_sum / (2 * len(positives) * len(negatives))


def _get_stratum(example: Example) -> Stratum:
    return example.lang == "en", example.label


def _compute_target_size(stratum: Stratum) -> float:
    is_english, label = stratum
    language_fraction = ENGLISH_FRACTION if is_english else 1 - ENGLISH_FRACTION
    return TRAIN_SIZE * language_fraction * (RUMOUR_FRACTION if label == RUMOUR else 1 - RUMOUR_FRACTION)


def _select(examples: list[Example], caps: Caps, scales: Mapping[Stratum, float]) -> list[Example]:
    """Select from the shuffled `examples` of one language."""
    uncapped: list[Example] = []
    selected: list[Example] = []
    counts: Counter[tuple[str, str]] = Counter()
    for example in examples:
        collection_caps = caps[example.collection]
        if collection_caps is None:
            uncapped.append(example)
            continue
        cap = collection_caps[_LABELS.index(example.label)] * scales[_get_stratum(example)]
        if counts[example.collection, example.label] < cap:
            counts[example.collection, example.label] += 1
            selected.append(example)
    selected = _cap_majority_class(selected, uncapped)
    used_keys = {example.key for example in selected + uncapped}
    selected = _match_lengths(selected, uncapped, [example for example in examples if example.key not in used_keys])
    return uncapped + _cap_majority_class(selected, uncapped)


def _cap_majority_class(selected: list[Example], uncapped: list[Example]) -> list[Example]:
    sizes = Counter(example.label for example in selected + uncapped)
    max_size = max(MIN_CLASS_SIZE, MAX_CLASS_RATIO * min(sizes[label] for label in _LABELS))
    kept = []
    for example in reversed(selected):
        if sizes[example.label] > max_size:
            sizes[example.label] -= 1
        else:
            kept.append(example)
    return kept[::-1]


def _get_length_bin(example: Example) -> int:
    return bisect_right(_LENGTH_BIN_EDGES, len(example.text))


def _match_lengths(selected: list[Example], uncapped: list[Example], unused: list[Example]) -> list[Example]:
    """Bring the two classes' histograms of length together.

    A text in a bin where its class is over-represented is swapped for an unused text of the same collection and label.
    If there is none, and the bin's ratio exceeds `_MAX_BIN_RATIO`, it is dropped.
    """
    sizes = Counter(example.label for example in selected + uncapped)
    if len(sizes) < len(_LABELS):
        return selected
    histogram = Counter((example.label, _get_length_bin(example)) for example in selected + uncapped)
    replacements = group_examples(unused, lambda example: (example.collection, example.label, _get_length_bin(example)))

    def compute_ratio(label: str, length_bin: int) -> float:
        opposite = _OPPOSITE_LABELS[label]
        return (
            (histogram[label, length_bin] + 1) / (histogram[opposite, length_bin] + 1) * sizes[opposite] / sizes[label]
        )

    matched = []
    for example in selected:
        label, length_bin = example.label, _get_length_bin(example)
        ratio = compute_ratio(label, length_bin)
        if ratio <= 1:
            matched.append(example)
            continue
        available_bins = (
            index for index in range(len(_LENGTH_BIN_EDGES) + 1) if replacements.get((example.collection, label, index))
        )
        lowest_ratio, new_bin = min(((compute_ratio(label, index), index) for index in available_bins), default=(1, 0))
        if lowest_ratio < 1:
            matched.append(replacements[example.collection, label, new_bin].pop())
            histogram[label, length_bin] -= 1
            histogram[label, new_bin] += 1
        elif ratio > _MAX_BIN_RATIO and sizes[label] > MIN_CLASS_SIZE:
            histogram[label, length_bin] -= 1
            sizes[label] -= 1
        else:
            matched.append(example)
    return matched
