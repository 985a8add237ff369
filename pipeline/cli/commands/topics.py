import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from claimwatch.models.topics.config import (
    AUTHOR_METHODS,
    METHODS,
    MINILM,
    POOLINGS,
    Method,
    Pooling,
    TextEncoder,
    TopicRecipe,
)
from claimwatch.pipeline.cli.options import (
    DIRECTORY_TYPE,
    Command,
    add_read_options,
    bundle_output_option,
    format_option,
    paths_argument,
    replace_bundle_option,
)

if TYPE_CHECKING:
    from claimwatch.models.topics.evaluation import Experiment
    from claimwatch.pipeline.archives.options import ReadOptions
    from claimwatch.pipeline.console.output import OutputFormat

_DEFAULT_RECIPE = TopicRecipe()


@click.group("topics", invoke_without_command=True)
@click.option("--source", help="Count only this source's claims.")
@format_option
@click.pass_context
def command(context: click.Context, source: str | None, output_format: OutputFormat) -> None:
    """Count the claims of each topic, the fastest rising first; or change, train and evaluate the topics.

    The last day is the 24 hours up to a source's newest claim.
    """
    if context.invoked_subcommand:
        return
    from claimwatch.infra.clients.postgres import open_database
    from claimwatch.pipeline.console.output import log_progress, write_rows
    from claimwatch.pipeline.enrichment.topics import TopicCount, count_topic_claims, is_retagging_incomplete
    from claimwatch.pipeline.runtime.connections import connect_servers

    with connect_servers(["postgres"]) as settings, open_database(settings) as connection:
        counts = count_topic_claims(connection, source)
        if is_retagging_incomplete(connection):
            log_progress(
                "Some claims still have older topics. If `claimwatch topics use` was interrupted, run it again."
            )
    write_rows(TopicCount._fields, counts, output_format)


@command.command("use")
@click.argument("topics", metavar="FILE_OR_DIR")
def use_topics(topics: str) -> None:
    """Change the topics, and tag every stored claim again. Running scorers switch too.

    Give a YAML file with a line `name: sentence` for each topic, a directory made by `topics train`, conspiracies for
    the nine shipped topics, or none.
    """
    from contextlib import closing

    from claimwatch.infra.clients.postgres import Database
    from claimwatch.pipeline.cli.status_bar import open_status_bar
    from claimwatch.pipeline.console.output import log_progress
    from claimwatch.pipeline.enrichment.topic_loader import load_tagger, read_topic_bundle
    from claimwatch.pipeline.enrichment.topics import activate_topics
    from claimwatch.pipeline.runtime.connections import connect_servers

    bundle = read_topic_bundle(topics)
    tagger = load_tagger(bundle)
    tagger.tag_texts(["Test text."])  # A model that cannot tag plain text must fail here, not in the scorers.
    with (
        connect_servers(["postgres"]) as settings,
        closing(Database(settings)) as database,
        open_status_bar("Tagging") as report,
    ):
        claim_count = activate_topics(database, bundle, tagger, lambda count: report(f"{count:,} claims"))
    log_progress(
        f"{bundle.name} is in use, with {len(tagger.categories)} topics. Read {claim_count:,} stored claims again."
    )


@command.command("explain")
@click.argument("topics", metavar="[FILE]", default="conspiracies")
@format_option
def explain_topics(topics: str, output_format: OutputFormat) -> None:
    """Show the ideas and words that each sentence of a YAML file expands to."""
    from claimwatch.models.topics.keyword_tagger import KeywordTagger
    from claimwatch.pipeline.console.output import write_rows
    from claimwatch.pipeline.enrichment.topic_loader import load_tagger, read_topic_bundle

    tagger = load_tagger(read_topic_bundle(topics))
    if not isinstance(tagger, KeywordTagger):
        raise click.UsageError(f"{topics} is a trained model, which has no sentences. Give a YAML file.")
    write_rows(["topic", "idea", "words"], tagger.iter_keyword_rows(), output_format)


def _add_experiment_options(callback: Command) -> Command:
    """Add the options that `train` and `evaluate` share.

    `callback` receives `recipes`, one per --method, and `load_experiment`, which reads the data when called.
    """

    @click.option(
        "--method", "methods", multiple=True, type=click.Choice(METHODS),
        help="linear (the default), words and fine-tuned read the text; one-step and two-step are the paper's. "
        "joint, and the paper's concatenation and two-towers, also read the author.",
    )  # fmt: skip
    @click.option("--with-authors", is_flag=True, help="Make joint the default method.")
    @click.option(
        "--encoder", "encoder_name", metavar="NAME_OR_PATH", help=f"Any transformer. The default is {MINILM.name}."
    )
    @click.option("--tokens", type=click.IntRange(8, 8192), default=MINILM.tokens, help="The maximum tokens per text.")
    @click.option("--pooling", type=click.Choice(POOLINGS), default=_DEFAULT_RECIPE.pooling, show_default=True)
    @click.option("--cannot-determine", is_flag=True, help="Abstain where that raises the MCC.")
    @click.option("--seed", type=click.IntRange(0, 2**31), default=0, help="The same seed gives the same model.")
    @click.option("--bf16", is_flag=True, help="Encode in bfloat16: faster on a GPU, or a CPU with AVX-512 BF16.")
    @click.option(
        "--work", "cache_directory", type=DIRECTORY_TYPE, metavar="DIR", help="Cache encodings for later runs."
    )
    @add_read_options
    @functools.wraps(callback)
    def invoke_with_experiment(
        *,
        paths: Sequence[Path],
        options: ReadOptions,
        methods: Sequence[Method],
        with_authors: bool,
        encoder_name: str | None,
        tokens: int,
        pooling: Pooling,
        cannot_determine: bool,
        seed: int,
        bf16: bool,
        cache_directory: Path | None,
        **parameters: Any,
    ) -> None:
        from claimwatch.models.topics.evaluation import Experiment
        from claimwatch.pipeline.cli.status_bar import open_status_bar
        from claimwatch.pipeline.datasets.texts import read_texts
        from claimwatch.pipeline.enrichment.topic_reports import require_labels

        encoder = TextEncoder(encoder_name or MINILM.name, None if encoder_name else MINILM.revision, tokens)
        methods = methods or ["joint" if with_authors else _DEFAULT_RECIPE.method]
        recipes = [TopicRecipe(method, encoder, pooling, cannot_determine, seed) for method in dict.fromkeys(methods)]

        def load_experiment(needs_authors: bool = any(method in AUTHOR_METHODS for method in methods)) -> Experiment:
            texts = read_texts(paths, options, needs_authors)
            require_labels(texts.labelled)
            report = click.get_current_context().with_resource(open_status_bar("Working"))
            return Experiment(texts.labelled, texts.graph, report, cache_directory, bf16)

        callback(recipes=recipes, load_experiment=load_experiment, **parameters)

    return invoke_with_experiment


@command.command("train")
@paths_argument
@bundle_output_option
@replace_bundle_option
@_add_experiment_options
def train_model(
    output_directory: Path, force: bool, recipes: list[TopicRecipe], load_experiment: Callable[[], Experiment]
) -> None:
    """Train a topic model on labelled texts. A test split is used only for evaluation."""
    from claimwatch.models.artifacts.task_bundle_files import prepare_output_directory
    from claimwatch.pipeline.enrichment.topic_reports import train_topic_bundle

    if len(recipes) > 1:
        raise click.UsageError("A bundle has one --method. Compare several with `evaluate`.")
    prepare_output_directory(output_directory, force)
    train_topic_bundle(load_experiment(), recipes[0], output_directory)


@command.command("evaluate")
@paths_argument
@click.option("--model", metavar="FILE_OR_DIR", help="Evaluate these descriptions or this model, without training.")
@click.option("--grid", is_flag=True, help="Cross-validate all 28 of the paper's settings, without the test split.")
@click.option("--repeats", type=click.IntRange(1, 100), default=5, show_default=True, help="How many seeds.")
@format_option
@_add_experiment_options
def evaluate_models(
    model: str | None,
    grid: bool,
    repeats: int,
    output_format: OutputFormat,
    recipes: list[TopicRecipe],
    load_experiment: Callable[..., Experiment],
) -> None:
    """Measure each category's MCC: on the data's test split, or else by repeated 5-fold cross-validation.

    Give --method several times to compare methods on the same splits.
    """
    from claimwatch.pipeline.console.output import write_rows
    from claimwatch.pipeline.enrichment import topic_reports
    from claimwatch.pipeline.enrichment.topic_loader import load_tagger, read_topic_bundle

    if model and grid:
        raise click.UsageError("--grid trains its own models, so omit --model.")
    if model:
        tagger = load_tagger(read_topic_bundle(model))
        table = topic_reports.evaluate_model(tagger, load_experiment(topic_reports.is_author_model(tagger)))
    elif grid:
        table = topic_reports.evaluate_paper_grid(load_experiment(), recipes[0], repeats)
    else:
        table = topic_reports.compare_recipes(load_experiment(), recipes, repeats)
    click.get_current_context().close()  # Closes the status bar before the table is printed.
    write_rows(table.columns, table.rows, output_format)


@command.command("predict")
@paths_argument
@click.option("--model", metavar="FILE_OR_DIR", default="conspiracies", help="Descriptions, or a trained model.")
@click.option(
    "--levels", "as_levels", is_flag=True, help="MediaEval's layout: a row per text, with 0 to 3 for each category."
)
@format_option
@add_read_options
def predict_topics(
    paths: Sequence[Path], model: str, as_levels: bool, output_format: OutputFormat, options: ReadOptions
) -> None:
    """Print the topics of texts, or of an archive's claims, with no servers.

    If some of the texts have no label, only those are printed.
    """
    from claimwatch.pipeline.cli.status_bar import open_status_bar
    from claimwatch.pipeline.console.output import log_progress, write_rows
    from claimwatch.pipeline.datasets.texts import read_texts
    from claimwatch.pipeline.enrichment.topic_loader import load_tagger, read_topic_bundle
    from claimwatch.pipeline.enrichment.topic_reports import build_prediction_table, is_author_model

    tagger = load_tagger(read_topic_bundle(model))
    texts = read_texts(paths, options, is_author_model(tagger))
    if texts.labelled.ids and texts.unlabelled.ids:
        log_progress(f"Skipping the {len(texts.labelled.ids):,} texts that have labels.")
    with open_status_bar("Tagging") as report:
        table = build_prediction_table(tagger, texts.prediction_inputs, texts.graph, as_levels, report)
    write_rows(table.columns, table.rows, output_format)
