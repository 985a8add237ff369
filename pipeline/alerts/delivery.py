"""Delivers due alerts to a webhook. The payload is built at delivery time, so a pending alert stores no post text."""

import hashlib
import logging
from dataclasses import dataclass, field, replace
from threading import Event

import requests

from claimwatch.infra.clients.postgres import Connection, fetch_scalar
from claimwatch.pipeline.alerts.messages import Alert, PayloadFormat, build_json_payload, build_slack_payload
from claimwatch.pipeline.console.output import format_json_line
from claimwatch.pipeline.queries.sql_fragments import POST_URL_SQL

logger = logging.getLogger("claimwatch")

REQUEST_TIMEOUT_SECONDS = 10
INITIAL_RETRY_DELAY_SECONDS = 2
MAX_RETRY_DELAY_SECONDS = 900
_MAX_TEXT_LENGTH = 4000
_PAYLOAD_ERROR_STATUSES = (400, 413, 422)
"""These reject one payload. Any other failure is attributed to the webhook, and delays all of the rule's alerts."""

_NEXT_ALERT_SQL = f"""
    select a.attempts, p.deleted, a.rule, a.source, a.claim_id, a.as_of, a.n_posts, a.p_rumour, a.model,
        coalesce(v.n_posts, a.n_posts), case when v.readable then v.p_rumour end,
        left(coalesce(nullif(p.text, ''), p.attached_text), {_MAX_TEXT_LENGTH}), p.handle, {POST_URL_SQL}
    from (
        select * from alerts where rule = %s and due_at <= now()
        order by due_at, attempts, as_of, claim_id limit 1 for update skip locked
    ) a
    join posts p on (p.id, p.source) = (a.claim_id, a.source)
    left join current_verdicts v on (v.claim_id, v.source) = (a.claim_id, a.source)
"""
_ALERT_KEY_SQL = "(claim_id, source, rule) = (%(claim_id)s, %(source)s, %(rule)s)"
_RETRY_TIME_SQL = "clock_timestamp() + %(delay_seconds)s * interval '1 s'"
_CANCEL_SQL = f"update alerts set due_at = null, error = 'deleted first' where {_ALERT_KEY_SQL}"
_MARK_SENT_SQL = f"""
    update alerts set attempts = attempts + 1, error = null, due_at = null, sent_at = clock_timestamp()
    where {_ALERT_KEY_SQL}
"""
_SCHEDULE_RETRY_SQL = f"""
    update alerts set attempts = attempts + 1, error = %(error)s, due_at = {_RETRY_TIME_SQL} where {_ALERT_KEY_SQL}
"""
_DELAY_PENDING_SQL = f"""
    update alerts set due_at = (select due_at from alerts where {_ALERT_KEY_SQL})
    where ctid = any(array(
        select ctid from alerts where rule = %(rule)s and due_at is not null and due_at < {_RETRY_TIME_SQL}
        for update skip locked
    ))
"""


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)
    """A secret: it is never stored or logged."""
    payload_format: PayloadFormat = "json"
    include_text: bool = True
    dashboard_url: str | None = None


class _DeliveryError(Exception):
    """The message completes "The webhook ...", and is stored in `alerts.error`."""

    def __init__(self, message: str, retry_after_seconds: int = 0, is_payload_error: bool = False) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds
        self.is_payload_error = is_payload_error


def deliver_alerts(connection: Connection, rule_name: str, webhook: Webhook, stop_event: Event) -> int:
    """Deliver the rule's due alerts at least once each, and return the number delivered.

    A failed alert is rescheduled with exponential backoff, with no limit on attempts. An alert for a deleted claim is
    cancelled.
    """
    sent_count = 0
    while not stop_event.is_set():
        with connection.transaction():
            if (row := connection.execute(_NEXT_ALERT_SQL, (rule_name,)).fetchone()) is None:
                break
            attempt_count, is_deleted, *alert_fields = row
            alert = Alert(*alert_fields)
            alert_key = {"claim_id": alert.claim_id, "source": alert.source, "rule": rule_name}
            if is_deleted:
                connection.execute(_CANCEL_SQL, alert_key)
                continue
            try:
                _post_alert(webhook, alert)
            except _DeliveryError as error:
                _schedule_retry(connection, alert_key, attempt_count, error)
            else:
                connection.execute(_MARK_SENT_SQL, alert_key)
                logger.info("Sent an alert for %s in %s.", alert.claim_id, alert.source)
                sent_count += 1
    return sent_count


def count_pending_alerts(connection: Connection, rule_name: str) -> int:
    query = "select count(*) from alerts where rule = %s and due_at is not null"
    return int(fetch_scalar(connection, query, rule_name))


def _schedule_retry(
    connection: Connection, alert_key: dict[str, str], attempt_count: int, error: _DeliveryError
) -> None:
    backoff_seconds = INITIAL_RETRY_DELAY_SECONDS << min(attempt_count, 20)
    delay_seconds = min(MAX_RETRY_DELAY_SECONDS, max(error.retry_after_seconds, backoff_seconds))
    parameters = {**alert_key, "delay_seconds": delay_seconds, "error": str(error)}
    connection.execute(_SCHEDULE_RETRY_SQL, parameters)
    if not error.is_payload_error:
        connection.execute(_DELAY_PENDING_SQL, parameters)
    logger.warning("The webhook %s. Retrying in %d s.", error, delay_seconds)


def _post_alert(webhook: Webhook, alert: Alert) -> None:
    """Send `alert` in one POST request. Raises `_DeliveryError` unless the response has a 2xx status."""
    if not webhook.include_text:
        alert = replace(alert, text=None, handle=None)
    build_payload = build_slack_payload if webhook.payload_format == "slack" else build_json_payload
    body = format_json_line(build_payload(alert, webhook.dashboard_url)).encode()
    alert_hash = hashlib.sha256(format_json_line([alert.rule, alert.source, alert.claim_id]).encode()).hexdigest()
    headers = {"Content-Type": "application/json", "Idempotency-Key": alert_hash[:32], "User-Agent": "claimwatch"}
    try:
        with requests.post(
            webhook.url, body, headers=headers, timeout=REQUEST_TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as response:
            status, retry_after = response.status_code, response.headers.get("Retry-After", "")
    except requests.RequestException as error:  # Its message contains the secret URL.
        raise _DeliveryError(f"could not be reached ({type(error).__name__})") from None
    if not 200 <= status < 300:
        retry_after_seconds = int(retry_after[:9]) if retry_after.isascii() and retry_after.isdigit() else 0
        raise _DeliveryError(f"answered {status}", retry_after_seconds, status in _PAYLOAD_ERROR_STATUSES)
