"""The polling loop of the `alerts` command."""

from contextlib import closing
from threading import Event

from claimwatch.infra.clients.postgres import connect_database
from claimwatch.infra.clients.retry import retry_transient_errors
from claimwatch.pipeline.alerts.delivery import Webhook, count_pending_alerts, deliver_alerts
from claimwatch.pipeline.alerts.rules import AlertRule, enqueue_alerts
from claimwatch.schemas.settings import Settings

POLL_INTERVAL_SECONDS = 2


def poll_alerts(settings: Settings, rule: AlertRule, webhook: Webhook, stop_event: Event) -> tuple[int, int]:
    """Enqueue new alerts and deliver the due ones. Returns the numbers of alerts sent and still pending."""
    with closing(connect_database(settings)) as connection:
        enqueue_alerts(connection, rule)
        sent_count = deliver_alerts(connection, rule.name, webhook, stop_event)
        return sent_count, count_pending_alerts(connection, rule.name)


def run_alert_worker(settings: Settings, rule: AlertRule, webhook: Webhook, stop_event: Event) -> None:
    """Call `poll_alerts` every `POLL_INTERVAL_SECONDS` until `stop_event` is set, retrying transient errors."""
    while not stop_event.is_set():
        retry_transient_errors(lambda: poll_alerts(settings, rule, webhook, stop_event), stop_event)
        stop_event.wait(POLL_INTERVAL_SECONDS)
