"""From the options of `train` to a claim recipe, and from labelled threads to a format-2 bundle directory."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from claimwatch.models.artifacts.bundle_files import (
    CARD_FILE,
    BundleFiles,
    is_claim_bundle,
    read_claim_manifest,
    write_bundle,
)
from claimwatch.models.nn.claim_config import CLAIM_RECIPES, ClaimManifest, ClaimRecipe
from claimwatch.models.nn.config import apply_overrides
from claimwatch.models.text.checkpoint_cache import CheckpointCache
from claimwatch.models.training.claims.examples import ClaimExamples, split_validation
from claimwatch.models.training.claims.model_card import render_claim_model_card
from claimwatch.models.training.claims.trainer import ClaimTrainingInputs, train_claim_bundle
from claimwatch.models.training.corpus import count_labels, select_rumour_labels, validate_labels
from claimwatch.models.training.train import override_encoder, require_inherited_fields
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.threads import Thread

_INHERITED_FIELDS = ("network", "encoder", "rank", "adapted_layers", "width")
"""The recipe fields that the weights of a base bundle depend on."""


def resolve_claim_recipe(
    name: str | None, encoder: str | None, seed: int, overrides: Sequence[str], base: BundleFiles | None
) -> ClaimRecipe:
    """Return the recipe `name`, or else that of `base`, with `encoder`, `seed` and `overrides`."""
    if base and not (is_claim_bundle(base) and name in (None, *CLAIM_RECIPES)):
        raise ClaimwatchError(
            f"--recipe {name} cannot start from {base.name}: only one of them is multilingual. Omit --recipe; or use "
            "--from fast or accurate with a multilingual recipe, and --from pheme-fast or pheme-accurate with another."
        )
    base_recipe = read_claim_manifest(base.name, base.files).recipe if base else None
    recipe = replace(base_recipe, replay=1.0) if base_recipe and not name else CLAIM_RECIPES[name or ""]
    recipe = apply_overrides(replace(recipe, encoder=override_encoder(recipe.encoder, encoder), seed=seed), overrides)
    if base_recipe:
        require_inherited_fields(recipe, base_recipe, _INHERITED_FIELDS)
    return recipe


def build_claim_examples(
    threads: Sequence[Thread], validation_threads: Sequence[Thread] | None, requested_labels: Sequence[str], seed: int
) -> tuple[ClaimExamples, ClaimExamples, tuple[str, ...]]:
    """Return the training examples, the validation examples, and the labels that mean a rumour."""
    labels, rumour_labels = validate_labels(threads), select_rumour_labels(count_labels(threads), requested_labels)
    examples = ClaimExamples.from_threads(threads, rumour_labels)
    if validation_threads is None:
        return *split_validation(examples, seed), rumour_labels
    if unknown_labels := set(validate_labels(validation_threads)) - set(labels):
        raise ClaimwatchError(f'--validation has the label "{min(unknown_labels)}", which no training claim has.')
    return examples, ClaimExamples.from_threads(validation_threads, rumour_labels), rumour_labels


def train_claim_model(
    inputs: ClaimTrainingInputs, recipe: ClaimRecipe, cache: CheckpointCache, output_directory: Path, name: str
) -> tuple[str, ClaimManifest]:
    """Write a bundle and its model card to `output_directory`. Return the bundle's full name and its manifest."""
    if inputs.teacher and not is_claim_bundle(inputs.teacher):
        raise ClaimwatchError(f"--teacher {inputs.teacher.name} is not from a multilingual recipe. Try accurate.")
    bundle = train_claim_bundle(name, inputs, recipe, cache)
    manifest = read_claim_manifest(bundle.name, bundle.files)
    write_bundle(bundle, output_directory)
    (output_directory / CARD_FILE).write_text(render_claim_model_card(bundle.name, manifest), encoding="utf-8")
    return bundle.name, manifest
