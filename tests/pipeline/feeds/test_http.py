import time

import pytest

from claimwatch.pipeline.feeds.http import ConnectionClosedError, HttpStatusError, parse_url, redact_url
from claimwatch.pipeline.feeds.reconnection import Backoff
from claimwatch.pipeline.feeds.x import stream as x_stream
from claimwatch.schemas.errors import ClaimwatchError


def compute_delays(error, count):
    backoff = Backoff(x_stream.BACKOFF_POLICY)
    return [backoff.compute_next_delay(error) for _ in range(count)]


def test_backoff_follows_the_delays_that_x_documents():
    assert compute_delays(ConnectionClosedError(), 70) == [0.25 * n for n in range(65)] + [16] * 5
    assert compute_delays(HttpStatusError(503, {}, b""), 8) == [5, 10, 20, 40, 80, 160, 320, 320]
    assert compute_delays(HttpStatusError(429, {}, b"<html>"), 4) == [60, 120, 240, 480]


def test_rate_limit_reset_applies_only_when_no_requests_remain():
    reset_header = {"x-rate-limit-reset": str(int(time.time()) + 600)}
    assert 599 < compute_delays(HttpStatusError(429, reset_header | {"x-rate-limit-remaining": "0"}, b""), 1)[0] <= 601
    connection_limit_error = HttpStatusError(429, reset_header | {"x-rate-limit-remaining": "49"}, b"")
    assert compute_delays(connection_limit_error, 1) == [60]


@pytest.mark.parametrize(("header_value", "expected_delay"), [("7", 7), ("0", 1), ("9" * 400, 960), ("soon", 60)])
def test_retry_after_header_is_clamped_or_ignored(header_value, expected_delay):
    assert compute_delays(HttpStatusError(429, {"retry-after": header_value}, b""), 1) == [expected_delay]


def test_urls_are_normalized_and_redacted():
    url = parse_url(" WSS://ann:secret@Host.test/subscribe?key=secret ", "--url")
    assert redact_url(url) == "https://host.test/subscribe"
    assert redact_url(parse_url("host.test:6008", "--url")) == "https://host.test:6008"


@pytest.mark.parametrize("text", ["", "ftp://host.test", "ws://", "ws://host.test:port"])
def test_invalid_url_is_rejected(text):
    with pytest.raises(ClaimwatchError, match="--url is not a valid URL"):
        parse_url(text, "--url")
