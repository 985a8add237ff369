import hashlib
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click

from claimwatch.pipeline.cli.options import format_option, validate_source_name

if TYPE_CHECKING:
    from claimwatch.pipeline.alerts.delivery import Webhook
    from claimwatch.pipeline.alerts.messages import PayloadFormat
    from claimwatch.pipeline.alerts.rules import AlertRule
    from claimwatch.pipeline.console.output import OutputFormat


def _validate_url(_: click.Context, __: click.Parameter, url: str | None) -> str | None:
    """The error message omits `url`, which may be a secret."""
    if url is None:
        return None
    url = url.strip()
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and parts.hostname.encode("idna"):
            return url
    except ValueError:
        pass
    raise click.BadParameter("expected a URL that starts with https:// or http://")


def _validate_probability(_: click.Context, __: click.Parameter, probability: float) -> float:
    if not 0 <= probability <= 1:
        raise click.BadParameter(f"expected a number from 0 to 1, such as 0.8, not {probability:g}")
    return probability


@click.command("alerts")
@click.option(
    "--webhook", "webhook_url", envvar="CLAIMWATCH_WEBHOOK", show_envvar=True, callback=_validate_url, metavar="URL"
)
@click.option(
    "--probability", "min_probability", default=0.8, show_default=True, callback=_validate_probability,
    help="The minimum p_rumour.",
)  # fmt: skip
@click.option("--min-posts", type=click.IntRange(1, 10**9), default=10, show_default=True, help="Including the claim.")
@click.option("--source", callback=validate_source_name, help="Only this source.")
@click.option(
    "--body", "payload_format", type=click.Choice(["json", "slack"], case_sensitive=False),
    help="The payload format. Default: slack for hooks.slack.com, otherwise json.",
)  # fmt: skip
@click.option("--no-text", is_flag=True, help="Send neither the claim's text nor its author's handle.")
@click.option(
    "--dashboard",
    "dashboard_url",
    callback=_validate_url,
    metavar="URL",
    help="The URL of `serve`, for links to claims.",
)
@click.option(
    "--name", "rule_name", callback=validate_source_name,
    help="A claim alerts once for each name. Default: derived from the webhook's URL.",
)  # fmt: skip
@click.option(
    "--replays", "include_replays", is_flag=True, help="Also alert on replayed archives, including stored ones."
)
@click.option("--once", is_flag=True, help="Send the due alerts and exit, with status 1 if any is still pending.")
@click.option("--dry-run", is_flag=True, help="Send nothing: count alerts in the stored history, and draw a sample.")
@click.option(
    "--sample", "sample_size", type=click.IntRange(0, 10**6), default=50, show_default=True,
    help="The size of the sample. 0 keeps the previous sample.",
)  # fmt: skip
@format_option
def command(
    webhook_url: str | None,
    min_probability: float,
    min_posts: int,
    source: str | None,
    payload_format: PayloadFormat | None,
    no_text: bool,
    dashboard_url: str | None,
    rule_name: str | None,
    include_replays: bool,
    once: bool,
    dry_run: bool,
    sample_size: int,
    output_format: OutputFormat,
) -> None:
    """Notify a webhook when a live claim reaches a probability and a size, until Ctrl-C.

    Each claim alerts once, even if its verdict fluctuates. A failed delivery is retried, also after a restart.
    """
    from claimwatch.pipeline.alerts.delivery import Webhook
    from claimwatch.pipeline.alerts.rules import AlertRule

    rule_name = rule_name or "webhook-" + hashlib.sha256((webhook_url or "").encode(errors="replace")).hexdigest()[:8]
    rule = AlertRule(rule_name, min_probability, min_posts, source, include_replays)
    if dry_run:
        _run_backtest(rule, sample_size, output_format)
    elif webhook_url:
        if payload_format is None:
            payload_format = "slack" if urlsplit(webhook_url).hostname == "hooks.slack.com" else "json"
        _send_alerts(rule, Webhook(webhook_url, payload_format, not no_text, dashboard_url), once)
    else:
        raise click.UsageError("Pass --webhook URL, or set CLAIMWATCH_WEBHOOK. To send nothing, use --dry-run.")


def _run_backtest(rule: AlertRule, sample_size: int, output_format: OutputFormat) -> None:
    from claimwatch.infra.clients.postgres import connect_database
    from claimwatch.pipeline.alerts.backtest import AlertVolume, count_alert_volumes, draw_sample
    from claimwatch.pipeline.console.output import log_progress, write_rows
    from claimwatch.pipeline.storage.sessions import prepare_database
    from claimwatch.schemas.errors import ClaimwatchError

    with prepare_database() as settings, connect_database(settings) as connection:
        active_days, volumes = count_alert_volumes(connection, rule)
        if not active_days and not any(volume.alerts for volume in volumes):
            scope = f" in the source {rule.source!r}" if rule.source else ""
            raise ClaimwatchError(f"There is no history{scope}. Run `claimwatch replay` or `watch` first.")
        write_rows(AlertVolume._fields, volumes, output_format)
        log_progress(f"The history covers {24 * (active_days or 0):,.1f} hours, excluding hours with no activity.")
        if sample_size and (sampled_count := draw_sample(connection, rule, sample_size)):
            log_progress(
                f"Drew {sampled_count:,} alerts at {rule.min_probability:g}. "
                "Review them under Sample in `claimwatch serve`;"
            )
            log_progress("then `claimwatch evaluate --alerts` estimates their precision.")


def _send_alerts(rule: AlertRule, webhook: Webhook, once: bool) -> None:
    from claimwatch.agents.storage.sources import list_sources
    from claimwatch.infra.clients.postgres import connect_database
    from claimwatch.pipeline.alerts.worker import poll_alerts, run_alert_worker
    from claimwatch.pipeline.console.output import log_progress
    from claimwatch.pipeline.runtime.lifecycle import configure_logging, install_stop_handlers
    from claimwatch.pipeline.storage.sessions import prepare_database
    from claimwatch.schemas.errors import ClaimwatchError

    configure_logging(as_json=False, quiet=False)
    with prepare_database() as settings:
        with connect_database(settings) as connection:
            if rule.source and not list_sources(connection, rule.source):
                log_progress(f"There is no source {rule.source!r} yet. `claimwatch status` lists the sources.")
        stop_event = install_stop_handlers()
        if not once:
            log_progress(
                f"{rule.name}: alerting from p_rumour {rule.min_probability:g} and {rule.min_posts} posts. "
                "Ctrl-C stops it."
            )
            run_alert_worker(settings, rule, webhook, stop_event)
            return
        sent_count, pending_count = poll_alerts(settings, rule, webhook, stop_event)
        if pending_count:
            raise ClaimwatchError(
                f"Sent {sent_count:,} alerts; {pending_count:,} are pending a retry. Run this command again later."
            )
        log_progress(f"Sent {sent_count:,} alerts.")
