"""`claimwatch evaluate`: cross-validate a recipe, or test a trained bundle."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from claimwatch.pipeline.cli.alerts_alias import AlertsAliasCommand
from claimwatch.pipeline.cli.commands.train import (
    CLAIM_RECIPE_NAMES,
    DIRECTORY_TYPE,
    add_recipe_options,
    open_cache_with_progress,
)
from claimwatch.pipeline.cli.options import add_read_options, format_option, paths_argument

if TYPE_CHECKING:
    from claimwatch.models.evaluation.tables import Table
    from claimwatch.pipeline.archives.options import ReadOptions
    from claimwatch.pipeline.console.output import OutputFormat

PLOT_FILE = "curves.png"


@click.command(cls=AlertsAliasCommand)
@paths_argument
@click.option("--model", "model_name", metavar="NAME_OR_PATH", help="Evaluate this bundle, without training.")
@click.option("--everyday", is_flag=True, help="With --model: score each post as a claim, and count the verdicts.")
@click.option("--service", is_flag=True, help="With --model: rank each community's rumours against a feed and news.")
@click.option(
    "--tfidf",
    "tfidf_path",
    type=click.Path(path_type=Path),
    help="With --service: add TF-IDF, trained on this archive.",
)
@click.option("--split", type=click.Choice(["events", "dev", "random"]), help="The default depends on the archive.")
@click.option("--event", "events", multiple=True, help="Only the threads of this event. Repeatable.")
@click.option("--baselines", is_flag=True, help="Add TF-IDF, logistic regression and a plain GAT.")
@click.option("--ablations", is_flag=True, help="Add SAMGAT without each of its components in turn.")
@click.option(
    "--out", "output_directory", type=DIRECTORY_TYPE, default="evaluation", show_default=True, metavar="DIR",
    help="The directory for the plots.",
)  # fmt: skip
@add_recipe_options
@format_option
@add_read_options
def command(
    paths: tuple[Path, ...],
    model_name: str | None,
    everyday: bool,
    service: bool,
    tfidf_path: Path | None,
    split: str | None,
    events: tuple[str, ...],
    baselines: bool,
    ablations: bool,
    output_directory: Path,
    recipe_name: str | None,
    encoder: str | None,
    overrides: tuple[str, ...],
    seed: int,
    stance_path: Path | None,
    rumour_labels: tuple[str, ...],
    cache_directory: Path | None,
    output_format: OutputFormat,
    options: ReadOptions,
) -> None:
    """Evaluate a recipe, or a bundle, on labelled threads.

    Without --model, trains once for each held-out event, or on random folds if there are no events.
    """
    training_options = {
        "--split": split,
        "--baselines": baselines,
        "--ablations": ablations,
        "--recipe": recipe_name,
        "--encoder": encoder,
        "--set": overrides,
        "--seed": seed,
        "--stances": stance_path,
        "--work": cache_directory,
    }
    if model_name and (conflicts := [option for option, value in training_options.items() if value]):
        raise click.UsageError(f"--model evaluates a trained bundle, and {conflicts[0]} is for training. Omit one.")
    if (everyday or service) and not model_name:
        raise click.UsageError(f"{'--everyday' if everyday else '--service'} needs --model.")
    if tfidf_path and not service:
        raise click.UsageError("--tfidf needs --service.")
    if recipe_name in CLAIM_RECIPE_NAMES:
        raise click.UsageError(
            f"To evaluate {recipe_name}, run `train` with it, then `evaluate --model` on other data."
        )
    from claimwatch.models.artifacts.bundle_files import read_bundle
    from claimwatch.models.evaluation.cross_validation import (
        EvaluationPlan,
        cross_validate,
        evaluate_model,
        filter_by_events,
    )
    from claimwatch.models.evaluation.plots import plot_curves
    from claimwatch.models.evaluation.service import build_service_tables
    from claimwatch.models.evaluation.tables import build_everyday_table, build_tables
    from claimwatch.models.rumours.interface import predict_standalone_claims
    from claimwatch.models.rumours.loading import load_model
    from claimwatch.models.text.checkpoint_cache import guard_directory_writes
    from claimwatch.models.training.claims.examples import ClaimExamples
    from claimwatch.models.training.corpus import count_labels, select_rumour_labels, validate_labels
    from claimwatch.models.training.train import resolve_recipe
    from claimwatch.pipeline.archives.thread_builder import read_threads
    from claimwatch.pipeline.console.output import log_progress

    model = load_model(read_bundle(model_name)) if model_name else None
    if model and everyday:
        texts_by_source = _read_texts_by_source(paths, options)
        verdicts = {
            source: predict_standalone_claims(model, texts)[0].labels for source, texts in texts_by_source.items()
        }
        return _print_tables([build_everyday_table(verdicts)], output_format)
    recipe = resolve_recipe(recipe_name, encoder, seed, overrides)
    threads = filter_by_events(list(read_threads(paths, options)), events)
    if model and service:
        validate_labels(threads)
        labels = select_rumour_labels(count_labels(threads), rumour_labels)
        baseline_training = None
        if tfidf_path:
            validate_labels(baseline_threads := list(read_threads([tfidf_path], options)))
            baseline_training = ClaimExamples.from_threads(baseline_threads, labels)
        test = ClaimExamples.from_threads(threads, labels)
        return _print_tables(list(build_service_tables(model, test, baseline_training)), output_format)
    if model:
        result = evaluate_model(model, threads, rumour_labels)
    else:
        plan = EvaluationPlan(recipe, split, rumour_labels, baselines, ablations)
        stance_archive = list(read_threads([stance_path])) if stance_path else None
        with open_cache_with_progress("Evaluating", cache_directory, output_directory) as cache:
            result = cross_validate(threads, plan, cache, stance_archive)

    tables = list(build_tables(result))
    _print_tables(tables, output_format)
    if result.training_overlap_count:
        log_progress(
            f"{result.training_overlap_count:,} of these {result.claim_count:,} claims were trained on, "
            "which inflates the scores."
        )
    if result.predictions:
        with guard_directory_writes(output_directory):
            plot_curves(tables, result.protocol, output_directory / PLOT_FILE)
        log_progress(f"Saved the plots in {output_directory / PLOT_FILE}")


def _read_texts_by_source(paths: Sequence[Path], options: ReadOptions) -> dict[str, list[str]]:
    """Return the distinct texts of each source's posts, including posts whose threads are not in the archive."""
    from claimwatch.pipeline.archives.archive import Archive
    from claimwatch.schemas.errors import ClaimwatchError
    from claimwatch.schemas.items import Post

    texts_by_source: dict[str, dict[str, None]] = {}
    for source, items in Archive(paths, options):
        for item in items:
            if isinstance(item, Post) and item.text:
                texts_by_source.setdefault(source, {})[item.text] = None
    if not texts_by_source:
        raise ClaimwatchError(f"{paths[0]}: no post has any text. Give an archive of posts.")
    return {source: list(texts) for source, texts in texts_by_source.items()}


def _print_tables(tables: Sequence[Table], output_format: OutputFormat) -> None:
    """In CSV and JSON, each row has its table's name. CSV has one header, with the columns of all tables."""
    from claimwatch.pipeline.console.output import write_rows

    if output_format == "csv":
        columns = list(dict.fromkeys(column for table in tables for column in table.columns))
        records = ((table.name, dict(zip(table.columns, row, strict=True))) for table in tables for row in table.rows)
        rows = ([name, *map(record.get, columns)] for name, record in records)
        return write_rows(["table", *columns], rows, output_format)
    for table in tables:
        if output_format == "json":
            write_rows(["table", *table.columns], ([table.name, *row] for row in table.rows), output_format)
        else:
            print(f"{table.name}:")
            write_rows(table.columns, table.rows, output_format)
            print()
