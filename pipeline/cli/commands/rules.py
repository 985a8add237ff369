from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from claimwatch.pipeline.cli.options import format_option, validate_source_name
from claimwatch.pipeline.feeds.config import DEFAULT_X_URL

if TYPE_CHECKING:
    from claimwatch.infra.clients.postgres import Connection
    from claimwatch.pipeline.console.output import OutputFormat
    from claimwatch.pipeline.feeds.x.api import RulesClient

_platform_argument = click.argument("platform", type=click.Choice(["bluesky", "x"], case_sensitive=False))
_rules_argument = click.argument("rules", nargs=-1, required=True, metavar="RULE...")
_source_option = click.option(
    "--source", default="bluesky", callback=validate_source_name, help="bluesky: the feed's --source."
)
_url_option = click.option("--url", default=DEFAULT_X_URL, show_default=True, help="x: the server.")


@click.group("rules")
def command() -> None:
    """Change what a feed selects, even while it runs: Bluesky's keywords, or X's stream rules."""


@command.command("list")
@_platform_argument
@_source_option
@_url_option
@format_option
def list_rules(platform: str, source: str, url: str, output_format: OutputFormat) -> None:
    """Print the keywords or rules."""
    from claimwatch.pipeline.console.output import write_rows
    from claimwatch.pipeline.feeds.keywords import list_keywords

    if platform == "x":
        rules = _create_x_client(url).list_rules()
        write_rows(["id", "rule", "tag"], [(rule.id, rule.value, rule.tag) for rule in rules], output_format)
        return
    with _connect_database() as connection:
        keywords = list_keywords(connection, source)
    rows = [(keyword, "rules add" if is_persistent else "--keyword") for keyword, is_persistent in keywords]
    write_rows(["keyword", "given_by"], rows, output_format)


@command.command("add")
@_platform_argument
@_rules_argument
@click.option("--tag", help="x: a label for the rules.")
@_source_option
@_url_option
def add_rules(platform: str, rules: Sequence[str], tag: str | None, source: str, url: str) -> None:
    """Add keywords or rules. They persist until they are removed. Put a phrase in quotes."""
    from claimwatch.pipeline.console.output import log_progress
    from claimwatch.pipeline.feeds.keywords import add_keywords, parse_keywords

    if platform == "x":
        _create_x_client(url).add_rules(rules, tag)
    else:
        rules = parse_keywords(rules)
        with _connect_database() as connection:
            add_keywords(connection, source, rules, persistent=True)
    log_progress(f"Added: {', '.join(rules)}")


@command.command("remove")
@_platform_argument
@_rules_argument
@_source_option
@_url_option
def remove_rules(platform: str, rules: Sequence[str], source: str, url: str) -> None:
    """Remove keywords, or rules by id or text."""
    from claimwatch.pipeline.console.output import log_progress
    from claimwatch.pipeline.feeds.keywords import parse_keywords, remove_keywords

    if platform == "x":
        _create_x_client(url).remove_rules(rules)
    else:
        rules = parse_keywords(rules)
        with _connect_database() as connection:
            remove_keywords(connection, source, rules)
    log_progress(f"Removed: {', '.join(rules)}")


def _create_x_client(url: str) -> RulesClient:
    from claimwatch.pipeline.feeds.x.api import RulesClient, XApi

    return RulesClient(XApi(url))


@contextmanager
def _connect_database() -> Iterator[Connection]:
    from claimwatch.infra.clients.postgres import open_database
    from claimwatch.pipeline.runtime.connections import connect_servers

    with connect_servers(["postgres"]) as settings, open_database(settings) as connection:
        yield connection
