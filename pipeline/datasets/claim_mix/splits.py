"""Assigns groups to splits, and removes every overlap between the splits."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set

from claimwatch.pipeline.datasets.claim_mix.catalog import Collection
from claimwatch.pipeline.datasets.claim_mix.examples import Example, compute_hash, group_examples, shuffle_examples

MAX_HELD_OUT_PER_LANGUAGE = 400


def split_examples(
    examples_by_collection: Mapping[Collection, list[Example]], held_out: Set[str], seed: int
) -> tuple[list[Example], list[Example], list[Example]]:
    """Return the candidates for train, then validation and test.

    A collection's splits do not depend on `held_out`, so holding out more never moves a text into train.
    """
    candidates: list[Example] = []
    validation: list[Example] = []
    test: list[Example] = []
    test_keys: set[str] = set()
    for collection, examples in sorted(examples_by_collection.items(), key=lambda item: item[0].name not in held_out):
        posts = [example for example in examples if example.usage != "training"]
        if collection.name in held_out:
            test_keys.update(example.key for example in examples)
            test_keys.update(_collect_keys(posts))
            test += _cap_languages(_deduplicate(posts), seed)
            continue
        validation_groups, test_groups = _assign_groups(collection, posts, seed)
        test += (post for post in posts if post.group in test_groups)
        validation += (post for post in posts if post.group in validation_groups)
        candidates += (example for example in examples if example.usage != "evaluation")
    test_keys |= _collect_keys(test)
    reserved_keys = test_keys | _collect_keys(validation)
    candidates = [example for example in candidates if reserved_keys.isdisjoint(example.all_keys)]
    validation = [example for example in validation if test_keys.isdisjoint(example.all_keys)]
    return _deduplicate(_remove_label_conflicts(candidates)), _deduplicate(validation), _deduplicate(test)


def _assign_groups(collection: Collection, posts: list[Example], seed: int) -> tuple[set[str], set[str]]:
    """Return the groups of validation and of test. Each language fills its quotas in hash order."""
    max_per_class = collection.max_validation_per_class or len(posts)
    largest_class_size = max(Counter(post.label for post in posts).values(), default=1)
    validation_fraction = min(collection.validation_fraction, max_per_class / largest_class_size)
    groups = group_examples(posts, lambda post: post.group)
    if collection.is_chronological:
        ordered_groups = sorted(groups, reverse=True)
    else:
        ordered_groups = sorted(groups, key=lambda group: compute_hash(seed, "split", group))
    language_sizes = Counter(post.lang for post in posts)
    test_sizes: Counter[str] = Counter()
    validation_sizes: Counter[str] = Counter()
    validation_class_sizes: Counter[str] = Counter()
    validation_groups, test_groups = set(), set()
    for group in ordered_groups:
        members = groups[group]
        lang = members[0].lang
        if test_sizes[lang] < collection.test_fraction * language_sizes[lang]:
            test_groups.add(group)
            test_sizes[lang] += len(members)
        elif validation_sizes[lang] < validation_fraction * language_sizes[lang]:
            class_sizes = validation_class_sizes + Counter(post.label for post in members)
            if max(class_sizes.values()) <= max_per_class:
                validation_groups.add(group)
                validation_sizes[lang] += len(members)
                validation_class_sizes = class_sizes
    return validation_groups, test_groups


def _cap_languages(posts: list[Example], seed: int) -> list[Example]:
    posts_by_language = group_examples(shuffle_examples(posts, seed, "hold-out"), lambda post: post.lang)
    return [
        post
        for lang, members in posts_by_language.items()
        for post in members[: None if lang == "en" else MAX_HELD_OUT_PER_LANGUAGE]
    ]


def _collect_keys(examples: Iterable[Example]) -> set[str]:
    return {key for example in examples for key in example.all_keys}


def _remove_label_conflicts(examples: list[Example]) -> list[Example]:
    label_counts = Counter(key for key, _ in {(example.key, example.label) for example in examples})
    return [example for example in examples if label_counts[example.key] == 1]


def _deduplicate(examples: list[Example]) -> list[Example]:
    return [copies[0] for copies in group_examples(examples, lambda example: example.key).values()]
