"""The options that `feed`, `watch` and `follow` share, and the commands that turn them into a `Platform`."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from claimwatch.pipeline.cli.options import format_option, model_option, parse_time_option, validate_source_name
from claimwatch.pipeline.feeds.config import (
    DEFAULT_JETSTREAM_URL,
    DEFAULT_X_URL,
    BlueskyConfig,
    FeedConfig,
    FollowConfig,
    XConfig,
)
from claimwatch.schemas.languages import split_language_codes

if TYPE_CHECKING:
    from claimwatch.pipeline.feeds.platform import Platform

type PlatformHandler = Callable[..., None]
"""Receives the `Platform`, and the value of each extra option as a keyword argument."""
type OptionDecorator = Callable[[Any], Any]

_SECONDS_BY_UNIT = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS_BY_UNIT |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_UNIT_PATTERN = "|".join(sorted(_SECONDS_BY_UNIT, key=len, reverse=True))
_DURATION_TERM = re.compile(rf"(\d{{1,9}}(?:\.\d+)?) *({_UNIT_PATTERN})(?:(?<=[a-z][a-z])s)? *")
"""A number and a unit. One-letter units have no plural, so that `5ms` is not read as five minutes."""

WATCH_OPTIONS: list[OptionDecorator] = [
    click.option("--top", type=click.IntRange(1, 1000), default=20, show_default=True, help="How many claims to show."),
    model_option,
    format_option,
]


def _parse_duration(text: str) -> float | None:
    """Return the seconds in a duration such as `1h30m` or `2 hours ago`, or None if `text` is not one."""
    text = text.strip().lower().removesuffix(" ago")
    if text and not _DURATION_TERM.sub("", text):
        return sum(float(number) * _SECONDS_BY_UNIT[unit] for number, unit in _DURATION_TERM.findall(text))
    return None


def _parse_duration_option(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not (seconds := _parse_duration(text)):
        raise click.BadParameter(f"{text!r} is not a positive duration such as 30s, 10m or 1h30m")
    return seconds


def _parse_since_option(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    """Return the Unix microseconds of a past time, given in ISO 8601 or as a duration before now."""
    from claimwatch.schemas.timestamps import SECOND, get_current_microseconds

    if text is None:
        return None
    if (seconds := 0 if text.strip() in ("0", "now") else _parse_duration(text)) is not None:
        return get_current_microseconds() - round(seconds * SECOND)
    if not re.match(r" *\d{4}-\d\d-\d\d", text):
        raise click.BadParameter(f"{text!r} is neither a duration such as 6h nor a time such as 2027-01-07T11:30Z")
    if (timestamp := parse_time_option(context, parameter, text)) and timestamp > get_current_microseconds():
        raise click.BadParameter(f"{text!r} is in the future. A time with no zone is in UTC")
    return timestamp


def _parse_partitions_option(_: click.Context, __: click.Parameter, text: str | None) -> frozenset[int]:
    partitions: set[int] = set()
    for part in () if text is None else text.split(","):
        match = re.fullmatch(r" *(\d{1,3}) *(?:[-–] *(\d{1,3}) *)?", part)
        if not match or not (partition_range := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise click.BadParameter(f"{text!r} is not a list such as 1-10 or 1,3,5")
        partitions.update(partition_range)
    return frozenset(partitions)


def _parse_languages_option(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    codes = split_language_codes(",".join(values))
    if invalid_codes := [code for code in codes if not re.fullmatch(r"[A-Za-z]{2,3}([-_]\w+)*", code)]:
        raise click.BadParameter(f"{invalid_codes[0]!r} is not a language code such as en or pt-BR")
    return codes


display_language_option = click.option(
    "--lang",
    "languages",
    multiple=True,
    callback=_parse_languages_option,
    metavar="CODE",
    help="Show only claims in this language. The others are still stored. Repeatable.",
)


def _build_common_options(default_source: str, default_url: str) -> list[click.Parameter]:
    return [
        click.Option(["--url"], default=default_url, show_default=True, help="The server to read from."),
        click.Option(["--source"], default=default_source, callback=validate_source_name,
                     help="The name to store posts under."),
        click.Option(["--record"], type=click.Path(dir_okay=False, path_type=Path),
                     help="Append the raw stream to this archive. .zst, .gz, .bz2 and .xz are compressed."),
        click.Option(["--stop-after"], callback=_parse_duration_option, metavar="SPAN",
                     help="Stop after this duration, such as 10m."),
        click.Option(["--stall"], callback=_parse_duration_option, metavar="SPAN",
                     help="Reconnect after receiving nothing for this duration."),
    ]  # fmt: skip


def _build_jetstream_options() -> list[click.Parameter]:
    return [
        click.Option(["--since"], callback=_parse_since_option, metavar="SPAN|TIME",
                     help="Start this far back, such as 6h; 0 is now. The default is where the last run stopped."),
        *_build_common_options("bluesky", DEFAULT_JETSTREAM_URL),
        click.Option(["--api-url"], help="The server to fetch threads from. The default depends on --url."),
    ]  # fmt: skip


def _build_bluesky_options() -> list[click.Parameter]:
    return [
        click.Option(["--keyword", "-k", "keywords"], multiple=True, metavar="WORDS",
                     help="Only claims with this word or phrase, their replies and their quotes. Repeatable."),
        click.Option(["--lang", "langs"], multiple=True, callback=_parse_languages_option, metavar="CODE",
                     help="Only claims in this language. Repeatable."),
        click.Option(["--fetch-after"], type=click.IntRange(0), default=3, show_default=True, metavar="N",
                     help="Fetch a thread whose claim was missed once it has N replies; 0 is never."),
        *_build_jetstream_options(),
    ]  # fmt: skip


def _build_x_options() -> list[click.Parameter]:
    kinds = click.Choice(["filtered", "sample", "sample10", "firehose", "compliance"], case_sensitive=False)
    return [
        click.Option(["--stream", "streams"], type=kinds, multiple=True, default=["filtered"], show_default=True,
                     help="Repeatable. compliance delivers deletes."),
        click.Option(["--rule", "rules"], multiple=True, help="Add this rule to the filtered stream. Repeatable."),
        click.Option(["--partitions"], callback=_parse_partitions_option, metavar="LIST",
                     help="Read only these partitions, such as 1-10."),
        click.Option(["--backfill"], is_flag=True, help="Request up to 5 missed minutes. Needs Enterprise access."),
        *_build_common_options("x", DEFAULT_X_URL),
    ]  # fmt: skip


def _create_platform(config: FeedConfig) -> Platform:
    from claimwatch.pipeline.feeds.bluesky.platform import BlueskyPlatform, SingleThreadPlatform
    from claimwatch.pipeline.feeds.x.platform import XPlatform

    if isinstance(config, XConfig):
        return XPlatform(config)
    if isinstance(config, FollowConfig):
        return SingleThreadPlatform(config)
    assert isinstance(config, BlueskyConfig)
    return BlueskyPlatform(config)


def _build_command(
    name: str,
    help_text: str,
    config_class: type[FeedConfig],
    parameters: list[click.Parameter],
    handler: PlatformHandler,
    extra_options: Sequence[OptionDecorator],
) -> click.Command:
    """Return a command whose `parameters` fill the fields of `config_class`, and which then calls `handler`."""

    def invoke_handler(**values: Any) -> None:
        config = config_class(**{field.name: values.pop(field.name) for field in dataclasses.fields(config_class)})
        handler(_create_platform(config), **values)

    command = click.Command(name, callback=invoke_handler, params=parameters, help=help_text)
    for add_option in extra_options:
        add_option(command)
    return command


def build_platform_commands(
    handler: PlatformHandler,
    extra_options: Sequence[OptionDecorator] = (),
    extra_x_options: Sequence[OptionDecorator] = (),
) -> list[click.Command]:
    """Return the subcommands `bluesky` and `x`. Both get `extra_options`, and `x` also `extra_x_options`."""
    bluesky_help = "Bluesky's Jetstream. It needs no account."
    x_help = "X's v2 streams, with the bearer token in CLAIMWATCH_X_TOKEN."
    return [
        _build_command("bluesky", bluesky_help, BlueskyConfig, _build_bluesky_options(), handler, extra_options),
        _build_command("x", x_help, XConfig, _build_x_options(), handler, [*extra_x_options, *extra_options]),
    ]


def build_follow_command(
    help_text: str, handler: PlatformHandler, extra_options: Sequence[OptionDecorator] = ()
) -> click.Command:
    parameters = [click.Argument(["post"], metavar="URL"), *_build_jetstream_options()]
    return _build_command("follow", help_text, FollowConfig, parameters, handler, extra_options)


def run_watch_lazily(platform: Platform, **options: Any) -> None:
    """The handler of `watch` and `follow`. It defers the import of the pipeline, so that `--help` stays fast."""
    from claimwatch.pipeline.cli.watch import run_watch

    run_watch(platform, **options)
