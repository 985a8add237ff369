"""Neutralizes formatting that marks one class. Each edit ignores the label, and applies only to training texts."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from claimwatch.models.text.claim_text import normalize_claim
from claimwatch.pipeline.datasets.claim_mix.examples import Example, compute_hash, compute_text_key


@dataclass(frozen=True)
class _Edit:
    name: str
    apply: Callable[[str], str]
    probability: float
    collection: str | None = None


def _toggle_final_period(text: str) -> str:
    if text[-1].isalnum() and ord(text[-1]) < 0x900:  # Indic and East Asian scripts have other terminators.
        return f"{text}."
    return text if text.endswith("..") else text.removesuffix(".")


_EDITS = (
    # Constraint's `real` texts have lost their commas.
    _Edit("commas", lambda text: text.replace(",", ""), 1.0, "constraint"),
    _Edit("commas", lambda text: text.replace(",", ""), 0.05),
    # Most of Weibo's non-rumours start with a headline in brackets.
    _Edit("brackets", lambda text: text.replace("【", " ").replace("】", " "), 1.0, "drweibo"),
    # Twitter15 and Twitter16 are in lower case.
    _Edit("case", str.lower, 0.08),
    # Snopes claims and Times posts end in a period, and headlines never do.
    _Edit("period", _toggle_final_period, 0.35),
)


def neutralize_cues(example: Example, seed: int) -> Example:
    """Return `example` with a random subset of the edits. Its key is unchanged, so the splits stay disjoint."""
    text = example.text
    for edit in _EDITS:
        if (
            edit.collection in (None, example.collection)
            and compute_hash(seed, edit.name, example.key) <= edit.probability
        ):
            text = edit.apply(text)
    if text == example.text:
        return example
    text = normalize_claim(text)
    return replace(example, text=text) if compute_text_key(text) == example.key else example
