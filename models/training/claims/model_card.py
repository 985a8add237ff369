"""A format-2 bundle's model card: its design, its training data and their terms, its thresholds and its limits."""

from collections.abc import Mapping

from claimwatch.models.nn.claim_config import ClaimManifest
from claimwatch.models.text.subword_tokenizer import MIN_LETTERS
from claimwatch.schemas.labels import RUMOUR_DEFINITION

_NETWORK_DESCRIPTIONS = {
    "adapter": "Low-rank adapters on {}, which it downloads at first use.",
    "static": "A table of token vectors derived from {}, and one hidden layer. It downloads nothing.",
}


def render_claim_model_card(name: str, manifest: ClaimManifest) -> str:
    """Return the Markdown card of the bundle `name`."""
    recipe, training, calibration = manifest.recipe, manifest.training, manifest.calibration
    revision = f" (revision `{recipe.encoder.revision}`)" if recipe.encoder.revision else ""
    related_bundles = {"It started from": training.base, "Its teacher was": training.teacher}
    related_lines = "".join(f"- {role} `{bundle}`.\n" for role, bundle in related_bundles.items() if bundle)
    return f"""# Model card: {name}

{RUMOUR_DEFINITION}

## Design

- The claim: {_NETWORK_DESCRIPTIONS[recipe.network].format(f"`{recipe.encoder.name}`{revision}")}
  That model's licence applies too.
- The replies: SAMGAT and the stance classifier of `{training.thread_model}`, whose card applies too.
- `p_rumour` is calibrated for a feed in which {recipe.rumour_rate:.0%} of the claims are rumours.
- The label is `rumour` from {calibration.rumour_threshold:.3f}, and `non-rumour` up to
  {calibration.non_rumour_threshold:.3f}. In between it is `undetermined`.

## Data and terms

- Labels: {_format_counts(training.labels)}.
- Communities: {_format_counts(training.communities)}.
- Languages: {_format_counts(training.languages)}.
{related_lines}
The terms of that data apply. claimwatch's `docs/training-mix.md` has the credit and terms of each collection of
`claimwatch mix`: several are for research use, or state no licence. For other data, state its terms here before you
share the bundle. The bundle holds no post text. It holds a hash of each training claim, and which tokens occurred.

## Scores

AUC {training.validation_auc:.3f} on its readable validation claims, which also chose its thresholds and resemble its
training data. For a test on other data, run `claimwatch evaluate --service`; the shipped bundles' results are in
claimwatch's `docs/evaluation.md`.

## Limits

- No verdict says whether a claim is true. Use verdicts to choose what a person reads first, never to act on a post or
  an account.
- The claim's wording carries most of the verdict, so an author can change the verdict by rewording, or by naming a
  source that does not exist.
- A claim with fewer than {MIN_LETTERS} letters, or with under {recipe.min_coverage:.0%} of its letters in
  tokens of the training data, is not readable: it is `undetermined`, with `p_rumour` 0.
- A language with few training claims is read less accurately.
- It reads the first 280 characters of a claim, up to {recipe.max_tokens} tokens.
  It reads no images, linked pages, authors or times.
- The effect of replies is the thread model's. It is not calibrated again, and needs replies in that model's language.
"""


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"`{name or 'unspecified'}` ({count:,})" for name, count in counts.items())
