import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from claimwatch.models.authors import config
from claimwatch.models.authors.config import AuthorRecipe, Network
from claimwatch.pipeline.cli.options import (
    DIRECTORY_TYPE,
    Command,
    add_read_options,
    bundle_output_option,
    format_option,
    paths_argument,
    replace_bundle_option,
)
from claimwatch.schemas.errors import ClaimwatchError

if TYPE_CHECKING:
    from claimwatch.pipeline.archives.options import ReadOptions
    from claimwatch.pipeline.console.output import OutputFormat

_PAPER_LAYER_COUNTS = range(3, 11)
_trained_model_option = click.option(
    "--model", "model_directory", required=True, type=DIRECTORY_TYPE, metavar="DIR",
    help="A directory made by `authors train`.",
)  # fmt: skip


@click.group("authors")
def command() -> None:
    """Train, evaluate and apply models of who spreads rumours. No other command scores authors.

    A score is a weak statistical guess about a person, and no evidence against them.
    """


def _add_recipe_options(callback: Command) -> Command:
    """Add the options that `train` and `evaluate` share. `callback` receives `recipes`, one per --method."""

    @click.option(
        "--method", "methods", multiple=True, type=click.Choice(config.METHODS),
        help="blend (the default) is a linear model and a graph network; paper is the paper's network alone.",
    )  # fmt: skip
    @click.option("--graph", type=click.Choice(config.SUBGRAPH_TYPES), help="Which edges the network reads.")
    @click.option(
        "--repair", type=click.Choice(config.REPAIRS), help="The edges to add for users with no incoming edge."
    )
    @click.option("--features", type=click.Choice(config.INPUT_TYPES), help="The network's inputs.")
    @click.option("--convolution", type=click.Choice(config.CONVOLUTIONS))
    @click.option("--layers", type=click.IntRange(1, 10))
    @click.option("--class-weights/--no-class-weights", default=None, help="Give both labels the same total weight.")
    @click.option("--text/--no-text", default=True, help="Use the authors' texts, if the data has them.")
    @click.option("--seed", type=click.IntRange(0, 2**31), default=0)
    @functools.wraps(callback)
    def invoke_with_recipes(methods: Sequence[config.Method], text: bool, seed: int, **parameters: Any) -> None:
        from msgspec.structs import replace

        overrides = {name: value for name in Network.__struct_fields__ if (value := parameters.pop(name)) is not None}
        recipes = []
        for method in dict.fromkeys(methods or [AuthorRecipe().method]):
            network = config.PAPER_NETWORK if method == "paper" else config.DEFAULT_NETWORK
            recipes.append(AuthorRecipe(method, replace(network, **overrides), text, seed))
        callback(recipes=recipes, **parameters)

    return invoke_with_recipes


@command.command("train")
@paths_argument
@bundle_output_option
@replace_bundle_option
@_add_recipe_options
@add_read_options
def train_model(
    paths: Sequence[Path], output_directory: Path, force: bool, recipes: list[AuthorRecipe], options: ReadOptions
) -> None:
    """Train an author model on labelled threads, or on tables of users and edges.

    A fifth of the labelled authors is held out, to measure the MCC that is shown with every score.
    """
    from claimwatch.models.artifacts.task_bundle_files import prepare_output_directory, write_task_bundle
    from claimwatch.models.authors.evaluation import iter_fold_models
    from claimwatch.pipeline.cli.status_bar import open_status_bar
    from claimwatch.pipeline.console.output import log_progress
    from claimwatch.pipeline.datasets.author_tables import read_authors

    if len(recipes) > 1:
        raise click.UsageError("A bundle has one --method. Compare several with `evaluate`.")
    prepare_output_directory(output_directory, force)
    graph = read_authors(paths, options)
    summary = f"{len(graph.ids):,} users, {(graph.labels > 0).sum():,} of them labelled, and {graph.edges.nnz:,} edges"
    log_progress(f"Training on {summary}.")
    with open_status_bar("Training") as report:
        model = next(iter_fold_models(recipes[0], graph, 1, report))
    bundle = model.to_bundle(output_directory.resolve().name)
    card = f"# {bundle.name}\n\nMethod {recipes[0].method}, on {summary}.\n\n{model.caveat}\n"
    write_task_bundle(bundle, output_directory, card)
    log_progress(f"{model.caveat} Wrote {bundle.name} to {output_directory}")


@command.command("evaluate")
@paths_argument
@click.option(
    "--model", "model_directory", type=DIRECTORY_TYPE, metavar="DIR",
    help="Evaluate this trained model, on authors that it was not trained on.",
)  # fmt: skip
@click.option("--grid", is_flag=True, help="Evaluate the paper's settings: with --layers, that depth; else 3 to 10.")
@click.option("--repeats", type=click.IntRange(1, 100), default=5, show_default=True, help="How many seeds.")
@click.option("--folds", type=click.IntRange(1, 5), default=5, show_default=True, help="How many of the 5 to run.")
@format_option
@_add_recipe_options
@add_read_options
def evaluate_models(
    paths: Sequence[Path],
    model_directory: Path | None,
    grid: bool,
    repeats: int,
    folds: int,
    output_format: OutputFormat,
    recipes: list[AuthorRecipe],
    options: ReadOptions,
) -> None:
    """Measure the MCC by repeated 5-fold cross-validation. Give --method several times to compare on the same folds."""
    import numpy as np
    from msgspec.structs import astuple

    from claimwatch.models.artifacts.task_bundle_files import read_task_bundle
    from claimwatch.models.authors import evaluation
    from claimwatch.models.authors.classifier import AuthorClassifier
    from claimwatch.pipeline.cli.status_bar import open_status_bar
    from claimwatch.pipeline.console.output import write_rows
    from claimwatch.pipeline.datasets.author_tables import read_authors

    if model_directory and grid:
        raise click.UsageError("--grid trains its own models, so omit --model.")
    model = AuthorClassifier.from_bundle(read_task_bundle(model_directory)) if model_directory else None
    graph = read_authors(paths, options)
    if model:
        test_rows = evaluation.find_unseen_authors(model, graph)
        mcc = evaluation.evaluate_classifier(model, graph, test_rows)
        write_rows(["model", "authors", "mcc"], [(model.name, len(test_rows), mcc)], output_format)
        return
    if grid:
        layer_count = click.get_current_context().params["layers"]
        networks = evaluation.iter_paper_networks(graph, [layer_count] if layer_count else _PAPER_LAYER_COUNTS)
        recipes = [AuthorRecipe("paper", network, seed=recipes[0].seed) for network in networks]
    network_columns = Network.__struct_fields__
    rows: list[tuple[Any, ...]] = []
    with open_status_bar("Evaluating") as report:
        for recipe in recipes:
            fold_models = evaluation.iter_fold_models(recipe, graph, repeats, report, folds)
            scores = [fold_model.settings.mcc for fold_model in fold_models]
            network_values = astuple(recipe.network) if recipe.method != "no-graph" else [None] * len(network_columns)
            rows.append((recipe.method, *network_values, float(np.mean(scores)), float(np.std(scores))))
    rows.sort(key=lambda row: -row[-2])
    write_rows(["method", *network_columns, "mcc", "deviation"], rows, output_format)


@command.command("predict")
@paths_argument
@_trained_model_option
@format_option
@add_read_options
def predict_labels(
    paths: Sequence[Path], model_directory: Path, output_format: OutputFormat, options: ReadOptions
) -> None:
    """Score users with no servers. `label` is MediaEval's: 1 for normal, 2 for a spreader.

    If some of the listed users have no label, only those are printed.
    """
    import numpy as np

    from claimwatch.models.artifacts.task_bundle_files import read_task_bundle
    from claimwatch.models.authors.classifier import AuthorClassifier
    from claimwatch.models.authors.graph import NORMAL, SPREADER, UNLABELLED
    from claimwatch.pipeline.console.output import log_progress, write_rows
    from claimwatch.pipeline.datasets.author_tables import read_authors

    model = AuthorClassifier.from_bundle(read_task_bundle(model_directory))
    graph = read_authors(paths, options)
    unlabelled_mask = graph.target_mask & (graph.labels == UNLABELLED)
    user_rows = np.flatnonzero(unlabelled_mask if unlabelled_mask.any() else graph.target_mask)
    rows = (
        (graph.ids[row], SPREADER if score >= model.settings.cut else NORMAL, round(score, 4), model.settings.mcc)
        for row, score in zip(user_rows, model.predict_scores(graph, user_rows).tolist(), strict=True)
    )
    write_rows(["author_id", "label", "score", "model_mcc"], rows, output_format)
    log_progress(model.caveat)


@command.command("score")
@_trained_model_option
@click.option("--source", help="Score only this source's authors.")
def score_stored_authors(model_directory: Path, source: str | None) -> None:
    """Score the authors of stored claims into the table author_scores, from the stored replies and reposts."""
    from contextlib import closing

    from claimwatch.agents.storage.sources import list_sources
    from claimwatch.infra.clients.postgres import Database
    from claimwatch.models.artifacts.task_bundle_files import read_task_bundle
    from claimwatch.models.authors.classifier import AuthorClassifier
    from claimwatch.pipeline.console.output import log_progress
    from claimwatch.pipeline.enrichment.author_scores import score_source
    from claimwatch.pipeline.runtime.connections import connect_servers

    model = AuthorClassifier.from_bundle(read_task_bundle(model_directory))
    with connect_servers(["postgres"]) as settings, closing(Database(settings)) as database:
        with database.transaction() as connection:
            sources = list_sources(connection, source)
        if not sources:
            cause = "There is no source yet" if source is None else f"There is no source {source!r}"
            raise ClaimwatchError(f"{cause}. Replay an archive or watch a feed first.")
        for name in sources:
            scored_count, flagged_count = score_source(database, name, model)
            log_progress(f"{name}: scored {scored_count:,} authors, and flagged {flagged_count:,}.")
    log_progress(model.caveat)


@command.command("forget")
@click.option("--source", help="Remove only this source's scores.")
def forget_scores(source: str | None) -> None:
    """Remove the stored scores."""
    from claimwatch.infra.clients.postgres import open_database
    from claimwatch.pipeline.console.output import log_progress
    from claimwatch.pipeline.enrichment.author_scores import delete_scores
    from claimwatch.pipeline.runtime.connections import connect_servers

    with connect_servers(["postgres"]) as settings, open_database(settings) as connection:
        log_progress(f"Removed {delete_scores(connection, source):,} scores.")
