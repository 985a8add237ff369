"""A bundle's model card: its training data and their licence terms, its scores and its limits."""

from claimwatch.models.nn.config import Manifest

_TERMS_BY_SOURCE = {
    "pheme": "PHEME, by Zubiaga, Liakata, Procter, Kochkina and others, labelled by journalists. The annotations are "
    "CC BY; the tweets remain Twitter's. All of it is breaking news of 2014 and 2015, nearly all in English.",
    "rumoureval": "RumourEval 2019, by Gorrell and others; CC BY 4.0.",
    "twitter15": "Twitter15, by Ma, Gao and Wong; a research release.",
    "twitter16": "Twitter16, by Ma, Gao and Wong; a research release.",
}
_DEFAULT_TERMS = "The terms of this archive apply; state them here before you share the bundle."
_ENCODER_DESCRIPTIONS = {
    "nothing": "It reads static word vectors made with {}, and downloads nothing.",
    "claims": "It runs {} on each claim, and downloads that at first use.",
    "posts": "It runs {} on every post, and downloads that at first use.",
}


def render_model_card(name: str, manifest: Manifest) -> str:
    """Return the Markdown card of the bundle `name`."""
    recipe, training, architecture = manifest.recipe, manifest.training, manifest.recipe.architecture
    dimensions = f"{architecture.layers} layers, {architecture.heads} heads of width {architecture.width}"
    encoder = f"`{recipe.encoder.name}`" + (
        f" (revision `{recipe.encoder.revision}`)" if recipe.encoder.revision else ""
    )
    data_lines = [
        f"- {count:,} claims of `{source}`. {_get_terms(source)}" for source, count in training.sources.items()
    ]
    data_lines += [
        f"- Stances: {count:,} replies of `{source}`. {_get_terms(source)}"
        for source, count in training.stances.items()
    ]
    if training.base:
        data_lines.append(f"- It started from `{training.base}`, whose card applies as well.")
    fold_type = "whole events" if training.by_event else "claims drawn at random, which flatters it on new events"
    return f"""# Model card: {name}

A claimwatch bundle: SAMGAT over the reply tree ({dimensions})\
{", added to a linear path from the claim" if recipe.direct else ""}.
{_ENCODER_DESCRIPTIONS[recipe.transformer].format(encoder)} That model's licence applies too.

Labels: {", ".join(f"`{label}` ({count:,})" for label, count in training.labels.items())}.
`p_rumour` is the probability of {" or ".join(f"`{label}`" for label in manifest.rumour_labels)}. The verdict is
`undetermined` unless it or its complement reaches {manifest.calibration.confidence:.2f}.

## Data and terms

{"\n".join(data_lines)}

The bundle holds no post text. It holds single words, and a hash of each training claim.

## Scores

Macro-F1 {training.macro_f1:.3f} and accuracy {training.accuracy:.3f} on its validation folds, which were {fold_type}.
The same folds chose its settings. For a test that chose nothing, run `claimwatch evaluate`; the shipped bundles'
results are in claimwatch's `docs/evaluation-threads.md`.

## Limits

- A verdict follows the labels of the training data. None says whether a claim is true.
- Use verdicts to choose what a person reads first, never to act on a post or an account.
- The claim's wording carries most of the verdict, so an author can change the verdict by rewording.
- A claim in words that the training data seldom used, as in another language, is `undetermined`.
- It reads the first 2,000 characters of a post, and no images, linked pages, authors or times.
- {"A reply's stance is often wrong. Read the counts as a trend." if training.stances else "It gives no stances."}
"""


def _get_terms(source: str) -> str:
    return _TERMS_BY_SOURCE.get(source, _DEFAULT_TERMS)
