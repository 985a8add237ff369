"""`claimwatch train`: from labelled archives to a model bundle."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from claimwatch.pipeline.cli.options import Command, add_read_options, paths_argument
from claimwatch.pipeline.cli.task_alias import TaskAliasCommand

if TYPE_CHECKING:
    from claimwatch.models.artifacts.bundle_files import BundleFiles
    from claimwatch.models.text.checkpoint_cache import CheckpointCache
    from claimwatch.pipeline.archives.options import ReadOptions
    from claimwatch.schemas.threads import Thread

_DEFAULT_CACHE_DIRECTORY = ".claimwatch-work"
_THREAD_MODEL = "pheme-fast"
_SAMPLE_SIZE = 200
_MAX_UNREADABLE_FRACTION = 0.25
DIRECTORY_TYPE = click.Path(file_okay=False, path_type=Path)
CLAIM_RECIPE_NAMES = ("multilingual-fast", "multilingual-accurate")
_ARCHIVE_TYPE = click.Path(path_type=Path)
_RECIPE_OPTIONS = [
    click.option(
        "--recipe", "recipe_name",
        type=click.Choice(["fast", "accurate", "known-events", "paper", *CLAIM_RECIPE_NAMES]),
        help="The default is fast. The multilingual recipes made the shipped bundles fast and accurate.",
    ),
    click.option("--encoder", metavar="NAME_OR_PATH", help="A sentence-transformers model to replace the recipe's."),
    click.option(
        "--set", "overrides", multiple=True, metavar="NAME=VALUE", help="Override a recipe value, as in epochs=4."
    ),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The same seed gives the same model."),
    click.option(
        "--stances", "stance_path", type=click.Path(path_type=Path),
        help="An archive with stance labels, to train the stance classifier on.",
    ),
    click.option(
        "--rumour", "rumour_labels", multiple=True, metavar="LABEL",
        help="A label that counts towards p_rumour. Repeatable.",
    ),
    click.option(
        "--work", "cache_directory", type=DIRECTORY_TYPE, metavar="DIR",
        help="Keep encoded texts and checkpoints in this directory, for later runs.",
    ),
]  # fmt: skip


def add_recipe_options(command: Command) -> Command:
    """Add the options that `train` and `evaluate` share."""
    for option in reversed(_RECIPE_OPTIONS):
        command = option(command)
    return command


@contextmanager
def open_cache_with_progress(
    title: str, cache_directory: Path | None, output_directory: Path
) -> Iterator[CheckpointCache]:
    """Yield a cache that reports to a progress bar. The default is a temporary one in `output_directory`."""
    from claimwatch.models.text.checkpoint_cache import open_checkpoint_cache
    from claimwatch.pipeline.console.progress import open_progress_bar

    directory = cache_directory or output_directory / _DEFAULT_CACHE_DIRECTORY
    with (
        open_progress_bar(title) as update_bar,
        open_checkpoint_cache(directory, lambda text: update_bar(0, None, text), keep=bool(cache_directory)) as cache,
    ):
        yield cache


@click.command(cls=TaskAliasCommand)
@paths_argument
@click.option(
    "--out", "output_directory", required=True, type=DIRECTORY_TYPE, metavar="DIR",
    help="The bundle's directory, which also determines its name.",
)  # fmt: skip
@click.option(
    "--from", "base_name", metavar="NAME_OR_PATH", help="Start from this bundle, and keep its encoder and architecture."
)
@click.option("--force", is_flag=True, help="Replace the bundle that is in --out.")
@click.option(
    "--validation", "validation_path", type=_ARCHIVE_TYPE,
    help="Multilingual recipes: calibrate on this archive, instead of on 15% of the claims.",
)  # fmt: skip
@click.option(
    "--teacher", "teacher_name", metavar="NAME_OR_PATH", help="Multilingual recipes: also learn this bundle's outputs."
)
@click.option("--unlabelled", "unlabelled_path", type=_ARCHIVE_TYPE, help="More claims for --teacher to label.")
@click.option(
    "--threads", "thread_model_name", metavar="NAME_OR_PATH",
    help="Multilingual recipes: the bundle whose SAMGAT reads the replies. The default is --from's, or pheme-fast.",
)  # fmt: skip
@add_recipe_options
@add_read_options
def command(
    paths: tuple[Path, ...],
    output_directory: Path,
    base_name: str | None,
    force: bool,
    validation_path: Path | None,
    teacher_name: str | None,
    unlabelled_path: Path | None,
    thread_model_name: str | None,
    recipe_name: str | None,
    encoder: str | None,
    overrides: tuple[str, ...],
    seed: int,
    stance_path: Path | None,
    rumour_labels: tuple[str, ...],
    cache_directory: Path | None,
    options: ReadOptions,
) -> None:
    """Train a model bundle on labelled threads.

    After an interruption, the same command resumes from the last checkpoint.
    """
    from claimwatch.models.artifacts.bundle_files import (
        MANIFEST_FILE,
        extract_thread_bundle,
        is_claim_bundle,
        read_bundle,
    )
    from claimwatch.models.text.checkpoint_cache import guard_directory_writes
    from claimwatch.models.training.claims import train as claim_training
    from claimwatch.models.training.claims.trainer import ClaimTrainingInputs
    from claimwatch.models.training.corpus import count_labels
    from claimwatch.models.training.train import resolve_recipe, train_rumour_model
    from claimwatch.pipeline.archives.thread_builder import read_threads
    from claimwatch.pipeline.console.output import log_progress
    from claimwatch.schemas.errors import ClaimwatchError

    if (output_directory / MANIFEST_FILE).exists() and not force:
        raise ClaimwatchError(
            f"{output_directory} already contains a bundle. Give another --out, or replace it with --force."
        )
    base = read_bundle(base_name) if base_name else None
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", output_directory.resolve().name).strip("._-")[:64] or "model"

    def read_training_threads() -> list[Thread]:
        threads = list(read_threads(paths, options))
        log_progress(f"Training on {len(threads):,} threads.")
        if skipped_count := len(threads) - count_labels(threads).total():
            log_progress(f"Skipped {skipped_count:,} claims that have no label or no text.")
        if base:
            _warn_if_unreadable(base, threads)
        return threads

    @contextmanager
    def open_cache() -> Iterator[CheckpointCache]:
        with (
            guard_directory_writes(output_directory),
            open_cache_with_progress("Training", cache_directory, output_directory) as cache,
        ):
            yield cache

    if recipe_name in CLAIM_RECIPE_NAMES or (base and is_claim_bundle(base)):
        if stance_path:
            raise click.UsageError("A multilingual recipe takes its stances from --threads. Omit --stances.")
        if unlabelled_path and not teacher_name:
            raise click.UsageError("--unlabelled needs --teacher.")
        claim_recipe = claim_training.resolve_claim_recipe(recipe_name, encoder, seed, overrides, base)
        thread_source = base if base and not thread_model_name else read_bundle(thread_model_name or _THREAD_MODEL)
        teacher = read_bundle(teacher_name) if teacher_name else None
        validation_threads = list(read_threads([validation_path], options)) if validation_path else None
        texts = [thread.posts[0].text for thread in read_threads([unlabelled_path], options)] if unlabelled_path else []
        examples, validation, rumour_labels = claim_training.build_claim_examples(
            read_training_threads(), validation_threads, rumour_labels, seed
        )
        inputs = ClaimTrainingInputs(examples, validation, extract_thread_bundle(thread_source), base, teacher, texts)
        with open_cache() as cache:
            full_name, claim_manifest = claim_training.train_claim_model(
                inputs, claim_recipe, cache, output_directory, name
            )
        score_message = f"On validation claims: AUC {claim_manifest.training.validation_auc:.3f}."
    else:
        if validation_path or teacher_name or unlabelled_path or thread_model_name:
            raise click.UsageError("--validation, --teacher, --unlabelled and --threads need a multilingual --recipe.")
        recipe, threads = resolve_recipe(recipe_name, encoder, seed, overrides, base), read_training_threads()
        stance_archive = list(read_threads([stance_path])) if stance_path else None
        with open_cache() as cache:
            full_name, manifest = train_rumour_model(
                threads,
                recipe,
                cache,
                output_directory,
                name=name,
                stance_archive=stance_archive,
                rumour_labels=rumour_labels,
                base=base,
            )
        training, rumour_labels = manifest.training, manifest.rumour_labels
        fold_unit = "events" if training.by_event else "claims"
        score_message = f"On held-out {fold_unit}: macro-F1 {training.macro_f1:.3f}, accuracy {training.accuracy:.3f}."

    log_progress(f"p_rumour is the probability of {' or '.join(rumour_labels)}; --rumour overrides this.")
    log_progress(score_message)
    log_progress(f"Wrote {full_name}. Use it with --model {output_directory}")


def _warn_if_unreadable(base: BundleFiles, threads: list[Thread]) -> None:
    """Warn if `base` cannot read many of an evenly spaced sample of the claims."""
    from claimwatch.models.artifacts.bundle_files import is_claim_bundle
    from claimwatch.models.rumours.interface import predict_standalone_claims
    from claimwatch.models.rumours.loading import load_model
    from claimwatch.pipeline.console.output import log_progress

    texts = [text for thread in threads[:: len(threads) // _SAMPLE_SIZE + 1] if (text := thread.posts[0].text.strip())]
    if not texts:
        return
    fraction = 1 - predict_standalone_claims(load_model(base), texts)[0].is_readable.mean()
    if fraction > _MAX_UNREADABLE_FRACTION:
        consequence = (
            "It has learnt little of their language, so the result depends on your claims alone."
            if is_claim_bundle(base)
            else "They will stay undetermined. Use --from fast or --from accurate, which are multilingual."
        )
        log_progress(f"Warning: {base.name} cannot read {fraction:.0%} of these claims. {consequence}")
