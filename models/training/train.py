"""From the options of `train` and `evaluate` to a recipe, and from labelled threads to a bundle directory."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from claimwatch.models.artifacts.bundle_files import CARD_FILE, BundleFiles, read_manifest, write_bundle
from claimwatch.models.nn.config import RECIPES, Encoder, Manifest, Recipe, apply_overrides
from claimwatch.models.rumours.thread_model import ThreadModel
from claimwatch.models.text.checkpoint_cache import CheckpointCache
from claimwatch.models.training.corpus import count_labels, is_dev_thread, select_rumour_labels, validate_labels
from claimwatch.models.training.model_card import render_model_card
from claimwatch.models.training.stance import collect_stance_examples
from claimwatch.models.training.trainer import Trainer
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.threads import Thread

_INHERITED_FIELDS = ("encoder", "transformer", "word_width", "doubt_words", "architecture")
"""The recipe fields that the weights of a base bundle depend on."""


def resolve_recipe(
    name: str | None, encoder: str | None, seed: int, overrides: Sequence[str], base: BundleFiles | None = None
) -> Recipe:
    """Return the recipe `name` (by default that of `base`, else `fast`), with `encoder`, `seed` and `overrides`."""
    base_recipe = read_manifest(base.name, base.files).recipe if base else None
    recipe = RECIPES[name] if name else base_recipe or RECIPES["fast"]
    recipe = apply_overrides(replace(recipe, encoder=override_encoder(recipe.encoder, encoder), seed=seed), overrides)
    if base_recipe:
        require_inherited_fields(recipe, base_recipe, _INHERITED_FIELDS)
    return recipe


def override_encoder(encoder: Encoder, name_or_path: str | None) -> Encoder:
    """Return the encoder that `--encoder` names, or `encoder` if that is absent or the same."""
    if not name_or_path or name_or_path == encoder.name:
        return encoder
    directory = Path(name_or_path).expanduser()
    return Encoder(str(directory.resolve()) if directory.is_dir() else name_or_path)


def require_inherited_fields(recipe: object, base_recipe: object, fields: Sequence[str]) -> None:
    for field in fields:
        if getattr(recipe, field) != getattr(base_recipe, field):
            raise ClaimwatchError(
                f"--from keeps its bundle's {field}. Omit --from, or the option that changes {field}."
            )


def select_stance_threads(threads: Sequence[Thread], stance_archive: Sequence[Thread] | None) -> list[Thread]:
    """Return the stance head's training threads: `stance_archive`, or else `threads`, without any development set."""
    selected = [
        thread for thread in (threads if stance_archive is None else stance_archive) if not is_dev_thread(thread)
    ]
    if stance_archive is not None and not collect_stance_examples(selected):
        raise ClaimwatchError(
            "--stances: no reply in the archive has a stance. Give RumourEval 2019, or omit --stances."
        )
    return selected


def train_rumour_model(
    threads: Sequence[Thread],
    recipe: Recipe,
    cache: CheckpointCache,
    output_directory: Path,
    *,
    name: str,
    stance_archive: Sequence[Thread] | None = None,
    rumour_labels: Sequence[str] = (),
    base: BundleFiles | None = None,
) -> tuple[str, Manifest]:
    """Write a bundle and its model card to `output_directory`. Return the bundle's full name and its manifest."""
    labels = validate_labels(threads)
    base_model = base and ThreadModel(base, encode=lambda texts: cache.get_encoder(recipe.encoder).encode_posts(texts))
    if base_model and base_model.manifest.labels == labels and not rumour_labels:
        rumour_labels = base_model.manifest.rumour_labels
    selected_labels = select_rumour_labels(count_labels(threads), rumour_labels)
    stance_threads = select_stance_threads(threads, stance_archive)
    trainer = Trainer(threads, recipe, cache, stance_threads=stance_threads, base=base_model)
    bundle = trainer.train_bundle(name, selected_labels)
    manifest = read_manifest(bundle.name, bundle.files)
    write_bundle(bundle, output_directory)
    (output_directory / CARD_FILE).write_text(render_model_card(bundle.name, manifest), encoding="utf-8")
    return bundle.name, manifest
