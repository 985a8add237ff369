"""Webhook payloads. Post text is escaped for Slack, so that it cannot apply formatting or mention users."""

import html
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal
from urllib.parse import quote, urlencode

from claimwatch.schemas.labels import RUMOUR_DEFINITION

type PayloadFormat = Literal["json", "slack"]

_MAX_SLACK_TEXT_LENGTH = 1500
_SLACK_URL_LENGTH_LIMIT = 450


@dataclass
class Alert:
    """The verdict that matched the rule, and the claim's state at delivery time. The fields are the JSON keys."""

    rule: str
    source: str
    claim_id: str
    as_of: datetime
    n_posts: int
    p_rumour: float
    model: str
    n_posts_now: int
    p_rumour_now: float | None
    """None if the active model has not scored the claim, or cannot read its current text."""
    text: str | None
    handle: str | None
    url: str | None


def build_json_payload(alert: Alert, dashboard_url: str | None) -> dict[str, object]:
    return {"event": "claim_passed", **asdict(alert), "dashboard_url": _build_claim_url(alert, dashboard_url)}


def build_slack_payload(alert: Alert, dashboard_url: str | None) -> dict[str, object]:
    headline = f"Likely rumour: probability {alert.p_rumour:.2f} at {alert.n_posts:,} posts"
    if alert.p_rumour_now is not None and alert.n_posts_now != alert.n_posts:
        headline += f"; now {alert.p_rumour_now:.2f} at {alert.n_posts_now:,}"
    context = " · ".join(filter(None, (alert.handle, alert.source, alert.claim_id)))
    urls_by_title = {"Open the post": alert.url, "Open in claimwatch": _build_claim_url(alert, dashboard_url)}
    links = " · ".join(
        f"<{_escape_url(url)}|{title}>"
        for title, url in urls_by_title.items()
        if url and len(url) < _SLACK_URL_LENGTH_LIMIT
    )
    blocks: list[dict[str, object]] = [{"type": "header", "text": _build_text_object(headline)}]
    if alert.text and alert.text.strip():
        blocks.append({"type": "section", "text": _build_text_object(alert.text)})
    blocks.append({"type": "context", "elements": [_build_text_object(context), _build_text_object(RUMOUR_DEFINITION)]})
    if links:
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": links, "verbatim": True}})
    return {"text": headline, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


def _build_text_object(text: str) -> dict[str, object]:
    """Return a `plain_text` object. Slack's control characters (&, <, >) become entities; truncation splits none."""
    escaped = html.escape(text, quote=False)
    if len(escaped) > _MAX_SLACK_TEXT_LENGTH:
        prefix = escaped[:_MAX_SLACK_TEXT_LENGTH]
        escaped = (prefix.rpartition("&")[0] if "&" in prefix[-4:] else prefix) + "…"
    return {"type": "plain_text", "text": escaped, "emoji": False}


def _escape_url(url: str) -> str:
    return html.escape(quote(url, safe=":/?#@&=%+,;"), quote=False)


def _build_claim_url(alert: Alert, dashboard_url: str | None) -> str | None:
    query = urlencode({"source": alert.source, "id": alert.claim_id})
    return dashboard_url and f"{dashboard_url.rstrip('/')}/#/claim?{query}"
