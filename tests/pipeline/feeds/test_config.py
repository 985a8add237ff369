import time

import pytest
from click.testing import CliRunner

from claimwatch.pipeline.cli.feed_options import build_platform_commands
from claimwatch.pipeline.feeds.bluesky.appview import parse_post_url
from claimwatch.pipeline.feeds.bluesky.platform import PUBLIC_API_URL, resolve_urls
from claimwatch.schemas.errors import ClaimwatchError
from tests.support.feed_servers import X_TOKEN


def parse_options(command_name, *arguments, token=X_TOKEN):
    """Return the platform that a command line creates, or the error text. No connection is opened."""
    platforms = []
    command = next(command for command in build_platform_commands(platforms.append) if command.name == command_name)
    result = CliRunner().invoke(command, arguments, env={"CLAIMWATCH_X_TOKEN": token, "X_BEARER_TOKEN": None})
    return platforms[0] if platforms else f"{result.output} {result.exception}"


@pytest.mark.parametrize(
    ("text", "seconds"), [("6h", 21600), ("1h30m", 5400), ("2 Hours ago", 7200), ("1.5d", 129600), ("0", 0)]
)
def test_since_accepts_durations(text, seconds):
    assert time.time() - parse_options("bluesky", "--since", text).config.since / 1e6 == pytest.approx(seconds, abs=2)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["bluesky", "--since", "6"], "neither a duration"),
        (["bluesky", "--since", "5ms"], "neither a duration"),
        (["bluesky", "--since", "2999-01-01"], "in the future"),
        (["bluesky", "--lang", "english"], "not a language code"),
        (["bluesky", "--stall", "0s"], "not a positive duration"),
        (["x", "--stream", "firehose", "--partitions", "9-3"], "not a list"),
        (["x", "--stream", "firehose", "--partitions", "21"], "has partitions 1 to 20"),
        (["x", "--partitions", "1"], "has no partitions"),
        (["x", "--stream", "sample", "--rule", "flood"], "filtered stream only"),
        (["x", "--url", "http://host.test"], "unencrypted"),
    ],
)
def test_invalid_options_are_explained(arguments, expected_message):
    assert expected_message in parse_options(*arguments)


def test_token_is_stripped_of_quotes_and_prefix_and_never_printed():
    assert parse_options("x", token=f' "Bearer {X_TOKEN}"\n')._api._token == X_TOKEN
    assert "is not set" in parse_options("x", token=None)
    assert "secret" not in (message := parse_options("x", token="secret\nX-Header: 1")) and "characters" in message


def test_partitions_restrict_each_partitioned_stream():
    streams = parse_options("x", "--stream", "firehose", "--stream", "compliance", "--partitions", "4-5,20").streams
    assert streams == ["firehose 4", "firehose 5", "firehose 20", "post-compliance 4", "user-compliance 4"]


def test_api_url_defaults_to_the_public_appview_only_for_bluesky_hosts():
    assert resolve_urls(parse_options("bluesky").config)[1] == PUBLIC_API_URL
    config = parse_options("bluesky", "--url", "ws://127.0.0.1:9/subscribe").config
    assert str(resolve_urls(config)[1]) == "http://127.0.0.1:9"


@pytest.mark.parametrize(
    "text",
    [
        "https://bsky.app/profile/did:plc:a/post/3k",
        " bsky.app/profile/did%3Aplc%3Aa/post/3k/?ref=share ",
        "at://did:plc:a/app.bsky.feed.post/3k",
    ],
)
def test_post_url_forms_are_parsed(text):
    assert parse_post_url(text) == ("did:plc:a", "3k")


def test_x_url_suggests_a_conversation_rule():
    with pytest.raises(ClaimwatchError, match="--rule conversation_id:20"):
        parse_post_url("https://x.com/ann/status/20?s=1")
