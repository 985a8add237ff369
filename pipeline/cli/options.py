"""The options that several commands share."""

import functools
from collections.abc import Callable
from datetime import UTC
from pathlib import Path
from typing import Any

import click

from claimwatch.schemas.errors import ClaimwatchError

type Command = Callable[..., None]

DIRECTORY_TYPE = click.Path(file_okay=False, path_type=Path)

paths_argument = click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(path_type=Path))
bundle_output_option = click.option(
    "--out", "output_directory", required=True, type=DIRECTORY_TYPE, metavar="DIR",
    help="The bundle's directory, which gives it its name.",
)  # fmt: skip
replace_bundle_option = click.option("--force", is_flag=True, help="Replace the bundle that is in --out.")
format_option = click.option(
    "--format", "output_format", type=click.Choice(["table", "csv", "json"], case_sensitive=False), default="table",
    help="How to print rows. json is one object per line.",
)  # fmt: skip
model_option = click.option(
    "--model", metavar="NAME_OR_PATH", help="fast, accurate, or a directory made by `claimwatch train`."
)
parser_option = click.option(
    "--parser", metavar="MODULE:FUNCTION", help="Your own function from a record's bytes to posts."
)
missing_option = click.option(
    "--missing", type=click.File("w", encoding="utf-8", lazy=False), metavar="FILE",
    help="List here, one per line, the ids that replies name and no post has.",
)  # fmt: skip


def parse_time_option(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    """Return the ISO 8601 time `text` in Unix microseconds. A time without a zone is in UTC."""
    if text is None:
        return None
    from dateutil.parser import isoparse

    from claimwatch.schemas.timestamps import to_microseconds

    try:
        parsed = isoparse(text.strip())
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a time such as 2015-01-07 or 2015-01-07T11:30+01:00") from None
    return to_microseconds(parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC))


def validate_source_name(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    from claimwatch.pipeline.archives import options

    try:
        return options.validate_source_name(text)
    except ClaimwatchError as error:
        raise click.BadParameter(str(error)) from None


def add_read_options(command: Command) -> Command:
    """Add the options that control reading, and pass them to `command` as `options`."""

    @click.option(
        "--source", callback=validate_source_name, help="The name to keep these posts under. Ids are unique in it."
    )
    @click.option("--columns", metavar="FIELD=NAME,...", help="Your own headers or paths: id=msg_id,text=body.text")
    @click.option("--date-order", type=click.Choice(["dmy", "mdy"], case_sensitive=False), help="For 01/02/2024.")
    @functools.wraps(command)
    def invoke_with_options(source: str | None, columns: str | None, date_order: Any, **arguments: Any) -> None:
        from claimwatch.pipeline.archives.options import ReadOptions, parse_columns

        command(options=ReadOptions(source, parse_columns(columns or ""), date_order), **arguments)

    return invoke_with_options


def add_selection_options(command: Command) -> Command:
    """Add the options that select whole threads, and pass them to `command` as `selection`."""

    @click.option(
        "--since", callback=parse_time_option, metavar="TIME", help="Only threads whose claim is from this time on."
    )
    @click.option(
        "--until", callback=parse_time_option, metavar="TIME", help="Only threads whose claim is before this time."
    )
    @click.option("--community", multiple=True, help="Only claims of this subreddit, server or event. Repeatable.")
    @click.option(
        "--match", multiple=True, metavar="PHRASE", help="Only claims with this text, in any case. Repeatable."
    )
    @click.option("--lang", multiple=True, metavar="CODE", help="Only claims in this language. Repeatable.")
    @click.option(
        "--sample", type=click.FloatRange(0, 1, min_open=True), metavar="SHARE", help="A share of the threads."
    )
    @click.option("--seed", default=0, help="The seed of --sample.")
    @functools.wraps(command)
    def invoke_with_selection(**arguments: Any) -> None:
        from claimwatch.pipeline.archives.thread_filter import Selection

        selection = Selection(**{name: arguments.pop(name) for name in Selection.__dataclass_fields__})
        if selection.since is not None and selection.until is not None and selection.since >= selection.until:
            raise click.UsageError("--since must be before --until.")
        command(selection=selection, **arguments)

    return invoke_with_selection
