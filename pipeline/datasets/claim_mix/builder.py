"""Builds the mix: reads and normalizes every collection, splits it, and balances train."""

import csv
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from claimwatch.models.text.claim_text import normalize_claim
from claimwatch.pipeline.console.output import log_progress
from claimwatch.pipeline.datasets.claim_mix.balancing import select_train
from claimwatch.pipeline.datasets.claim_mix.catalog import COLLECTIONS, MODEL_WRITTEN, Collection
from claimwatch.pipeline.datasets.claim_mix.cues import neutralize_cues
from claimwatch.pipeline.datasets.claim_mix.data_directory import DataDirectory
from claimwatch.pipeline.datasets.claim_mix.examples import Example, compute_text_key, shuffle_examples
from claimwatch.pipeline.datasets.claim_mix.splits import split_examples
from claimwatch.schemas.errors import ClaimwatchError

type Mix = dict[str, list[Example]]
"""The examples of `train`, `validation`, `test` and `extra`."""

MAX_EXTRA_SIZE = 80_000


def build_mix(data_directory: Path, held_out: Iterable[str] = (), seed: int = 0) -> Mix:
    held_out_names = frozenset(held_out)
    valid_names = [collection.name for collection in COLLECTIONS if collection.name != MODEL_WRITTEN]
    if invalid_names := sorted(held_out_names.difference(valid_names)):
        raise ClaimwatchError(f"Cannot hold out {', '.join(invalid_names)}. Choose from: {', '.join(valid_names)}.")
    data = DataDirectory(data_directory)
    data.check_archives(archive for collection in COLLECTIONS for archive in collection.archives)
    examples_by_collection = {collection: _load_collection(collection, data) for collection in COLLECTIONS}
    candidates, validation, test = split_examples(examples_by_collection, held_out_names, seed)
    train, unused = select_train(candidates, {collection.name: collection.caps for collection in COLLECTIONS}, seed)
    extra = shuffle_examples(unused, seed, "extra")[:MAX_EXTRA_SIZE]
    mix = {
        "train": [neutralize_cues(example, seed) for example in train],
        "validation": validation,
        "test": test,
        "extra": [neutralize_cues(example, seed) for example in extra],
    }
    return {split: shuffle_examples(examples, seed, "output") for split, examples in mix.items()}


def _load_collection(collection: Collection, data: DataDirectory) -> list[Example]:
    """Return the collection's normalized examples, without those that have no letter or digit."""
    log_progress(f"Reading {collection.name}.")
    examples = []
    try:
        for example in collection.read_examples(data):
            text = normalize_claim(example.text)
            if key := compute_text_key(text):
                group = example.group or key
                examples.append(replace(example, text=text, key=key, group=group, collection=collection.name))
    except (KeyError, ValueError, csv.Error) as error:
        archives = ", ".join(f"{archive}.tar.xz" for archive in collection.archives)
        raise ClaimwatchError(f"Unexpected format of {collection.name} in {archives}: {error!r}.") from error
    return examples
