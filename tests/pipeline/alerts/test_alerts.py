import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from claimwatch.pipeline.alerts.backtest import compute_wilson_interval
from tests.support.factories import HOUR_SECONDS, INJECTION_TEXT, make_thread, store_items
from tests.support.synthetic import make_post

RULE_OPTIONS = ("--min-posts", 3, "--probability", 0.8)
SECRET_PATH = "secret-path"


@pytest.fixture
def webhook():
    """A server that responds with the statuses in `queued_statuses`, and with 200 once that list is empty."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.queued_statuses.pop(0) if server.queued_statuses else 200
            server.idempotency_keys.append(self.headers["Idempotency-Key"])
            if status == 200:
                server.accepted_payloads.append(payload)
            self.send_response(status)
            self.send_header("Retry-After", "120" if status == 429 else "invalid")
            self.send_header("Location", "/redirected")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.queued_statuses, server.accepted_payloads, server.idempotency_keys = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}/{SECRET_PATH}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def poll_alerts(deployment, webhook, run_cli):
    """A function that runs `alerts --once`, and returns the claim ids of all payloads accepted so far."""

    def run_once(*options, status=0):
        run_cli(deployment, "alerts", "--once", "--webhook", webhook.url, *RULE_OPTIONS, *options, status=status)
        return [payload.get("claim_id") for payload in webhook.accepted_payloads]

    return run_once


def store_live_items(deployment, records, p_rumour=0.9):
    store_items(deployment, records, live=True, p_rumour=p_rumour)


def make_pending_alerts_due(deployment):
    deployment.fetch_rows("update alerts set due_at = now() where due_at is not null")


def test_a_fluctuating_verdict_alerts_once_per_rule_name(deployment, webhook, poll_alerts):
    probabilities = [0.9, 0.9, 0.5, 0.85, 0.4, 0.95, 0.3, 0.99, 0.99]
    alert_counts = []
    for record in make_thread("c", len(probabilities)):
        store_live_items(deployment, [record], lambda _, size: probabilities[size - 1])
        alert_counts.append(len(poll_alerts()))
    assert alert_counts == [0, 0, 0, 1, 1, 1, 1, 1, 1]
    (payload,) = webhook.accepted_payloads
    assert (payload["n_posts"], payload["p_rumour"]) == (4, 0.85)
    assert poll_alerts("--probability", 0.7) == ["c"]
    assert poll_alerts("--name", "another team") == ["c", "c"]


def test_each_threshold_has_its_own_checkpoint_and_a_new_one_skips_the_backlog(deployment, poll_alerts):
    store_live_items(deployment, make_thread("earlier", 3), 0.7)
    assert poll_alerts() == poll_alerts("--probability", 0.6) == []
    store_live_items(deployment, make_thread("c", 3), 0.7)
    assert poll_alerts() == []
    assert poll_alerts("--probability", 0.6) == ["c"]


def test_a_claim_that_is_scored_after_a_poll_still_alerts(deployment, poll_alerts):
    store_items(deployment, make_thread("slow", 3), live=True, score=False)
    assert poll_alerts() == []
    store_live_items(deployment, make_thread("next", 3))
    assert sorted(poll_alerts()) == ["next", "slow"]


def test_replays_alert_only_with_the_option_and_a_new_rule_skips_old_live_claims(deployment, poll_alerts):
    store_live_items(deployment, make_thread("yesterday", 3))
    deployment.fetch_rows("update claims set live_at = now() - interval '1 day'")
    store_items(deployment, make_thread("replayed", 3), p_rumour=0.9)
    assert poll_alerts() == []
    store_items(deployment, make_thread("replayed-later", 3, HOUR_SECONDS), p_rumour=0.9)
    assert poll_alerts() == []
    assert poll_alerts("--replays") == ["replayed", "replayed-later"]


def test_the_source_option_excludes_other_sources(deployment, poll_alerts):
    store_live_items(deployment, make_thread("excluded", 3))
    store_items(deployment, make_thread("included", 3), "second", live=True, p_rumour=0.9)
    assert poll_alerts("--source", "unknown") == []
    assert poll_alerts("--source", "second") == ["included"]


def test_an_undetermined_claim_never_alerts(deployment, poll_alerts):
    store_live_items(deployment, make_thread("undetermined", 5), 0.5)
    assert poll_alerts("--probability", 0.5) == []


@pytest.mark.parametrize(("status", "expected_delay"), [(500, 2), (302, 2), (429, 120)])
def test_a_webhook_failure_delays_all_pending_alerts(deployment, webhook, poll_alerts, status, expected_delay):
    store_live_items(deployment, [*make_thread("a", 3), *make_thread("b", 3, 10)])
    webhook.queued_statuses = [status]
    assert poll_alerts(status=1) == []
    delays = deployment.fetch_rows("select extract(epoch from due_at - raised_at)::float8 from alerts")
    assert len(webhook.idempotency_keys) == 1
    assert all(expected_delay <= delay < expected_delay + 30 for (delay,) in delays)
    make_pending_alerts_due(deployment)
    assert sorted(poll_alerts()) == ["a", "b"]
    assert (len(webhook.idempotency_keys), len(set(webhook.idempotency_keys))) == (3, 2)


def test_a_rejected_payload_does_not_delay_other_alerts(deployment, webhook, poll_alerts):
    store_live_items(deployment, [*make_thread("a", 3), *make_thread("b", 3, 10)])
    webhook.queued_statuses = [400]
    assert poll_alerts(status=1) == ["b"]


def test_a_pending_alert_stores_no_url_or_text_and_a_delete_cancels_it(deployment, webhook, poll_alerts, caplog):
    store_live_items(deployment, make_thread("c", 3))
    webhook.shutdown()
    webhook.server_close()
    poll_alerts(status=1)
    stored_text = str(deployment.fetch_rows("select * from alerts, alert_rules"))
    assert "could not be reached" in stored_text
    assert SECRET_PATH not in stored_text + caplog.text
    assert "Police" not in stored_text
    store_live_items(deployment, [{"op": "delete", "id": "c"}])
    make_pending_alerts_due(deployment)
    poll_alerts()
    assert deployment.fetch_rows("select sent_at, due_at, attempts from alerts") == [(None, None, 1)]


def test_post_text_is_exact_in_json_escaped_for_slack_and_omitted_with_no_text(deployment, webhook, poll_alerts):
    claim_fields = {"text": INJECTION_TEXT + "&" * 4000, "handle": "<!here>", "url": "https://a.example/>|<!everyone>"}
    store_live_items(deployment, make_thread("c", 3, **claim_fields))
    poll_alerts()
    poll_alerts("--name", "slack", "--body", "slack", "--dashboard", "https://dashboard.example/")
    poll_alerts("--name", "no-text", "--no-text")
    json_payload, slack_payload, no_text_payload = webhook.accepted_payloads
    assert json_payload["text"].startswith(INJECTION_TEXT)
    assert (no_text_payload["text"], no_text_payload["handle"]) == (None, None)
    assert "<!" not in json.dumps(slack_payload)
    assert "<@" not in json.dumps(slack_payload)
    text_object, links = slack_payload["blocks"][1]["text"], slack_payload["blocks"][-1]["text"]["text"]
    assert text_object["type"] == "plain_text"
    assert text_object["text"].endswith("&amp;…")
    assert len(text_object["text"]) <= 3000
    assert links.count("<") == links.count("|") == 2
    assert "<https://dashboard.example/#/claim?source=custom&amp;id=c|" in links


def test_two_concurrent_workers_send_each_alert_once_and_retry_a_failure(deployment, webhook):
    webhook.queued_statuses = [503]
    environment = {"CLAIMWATCH_WEBHOOK": webhook.url}
    processes = [
        deployment.start_command("alerts", *RULE_OPTIONS, env=environment, stderr=subprocess.PIPE) for _ in range(2)
    ]
    assert all("alerting" in process.stderr.readline() for process in processes)
    claim_ids = [f"c{index:02}" for index in range(20)]
    store_live_items(deployment, [record for claim_id in claim_ids for record in make_thread(claim_id, 3)])
    deployment.wait_until("select count(sent_at) = 20 from alerts")
    time.sleep(0.1)  # A duplicate delivery would arrive in this time.
    assert sorted(payload["claim_id"] for payload in webhook.accepted_payloads) == claim_ids
    for process in processes:
        process.terminate()
        assert SECRET_PATH not in process.communicate()[1]
        assert process.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [([], "--webhook"), (["--webhook", SECRET_PATH], "https://"), (["--dry-run", "--probability", 80], "0 to 1")],
)
def test_invalid_options_are_rejected_without_printing_the_url(deployment, run_cli, arguments, expected_message):
    stderr = run_cli(deployment, "alerts", *arguments, status=2).stderr
    assert expected_message in stderr
    assert SECRET_PATH not in stderr


def test_a_dry_run_counts_alerts_and_its_reviewed_sample_gives_the_precision(deployment, webhook, poll_alerts, run_cli):
    def run_json(*arguments):
        return list(map(json.loads, run_cli(deployment, *arguments, "--format", "json").stdout.splitlines()))

    def get_probability(claim_id, post_count):
        return [0.65, 0.85, 0.97][int(claim_id[1:]) % 3] if post_count == 3 else 0.1

    assert "no history" in run_cli(deployment, "alerts", "--dry-run", status=1).stderr
    records = [record for hour in range(48) for record in make_thread(f"c{hour:02}", 3 + hour % 2, hour * HOUR_SECONDS)]
    store_items(deployment, [*records, make_post("end", None, 48 * HOUR_SECONDS)], p_rumour=get_probability)

    assert "no sample" in run_cli(deployment, "evaluate", "--alerts", status=1).stderr
    volumes = run_json("alerts", "--dry-run", "--webhook", webhook.url, *RULE_OPTIONS, "--sample", 10)
    assert [(row["probability"], row["alerts"], row["per_day"]) for row in volumes] == [
        (0.6, 48, 24), (0.7, 32, 16), (0.8, 32, 16), (0.9, 16, 8), (0.95, 16, 8),
    ]  # fmt: skip
    assert webhook.idempotency_keys == []
    sample = deployment.fetch_rows("select claim_id, peak from alert_sample")
    assert len(sample) == 10
    assert {claim_id for claim_id, _ in sample} < set(poll_alerts("--replays"))
    assert len(webhook.accepted_payloads) == 32

    assert "is reviewed yet" in run_cli(deployment, "evaluate", "--alerts", status=1).stderr
    insert_review_sql = "insert into reviews (source, claim_id, label) values ('custom', %s, %s)"
    for claim_id, max_probability in [*sample, ("end", 1)]:
        deployment.fetch_rows(insert_review_sql, claim_id, "rumour" if max_probability > 0.9 else "non-rumour")
    rumour_count = sum(max_probability > 0.9 for _, max_probability in sample)
    assert [(row["probability"], row["reviewed"], row["precision"]) for row in run_json("evaluate", "--alerts")] == [
        (0.8, 10, rumour_count / 10), (0.9, rumour_count, 1), (0.95, rumour_count, 1),
    ]  # fmt: skip


@pytest.mark.parametrize("success_count", [0, 7, 20])
def test_the_wilson_interval_agrees_with_scipy(success_count):
    from scipy.stats import binomtest

    expected = binomtest(success_count, 20).proportion_ci(method="wilson")
    assert compute_wilson_interval(success_count, 20) == pytest.approx(expected, abs=1e-4)


def test_an_unreadable_claim_raises_no_alert_at_any_threshold(deployment, poll_alerts):
    records = [*make_thread("readable", 3), *make_thread("unreadable", 3)]
    store_live_items(deployment, records, lambda claim_id, _: 0.1 if claim_id == "readable" else None)
    assert poll_alerts("--probability", 0) == ["readable"]


def test_an_alert_has_no_current_probability_once_its_claim_is_unreadable(deployment, webhook, poll_alerts):
    store_live_items(deployment, make_thread("edited", 4), lambda _, size: 0.9 if size < 4 else None)
    assert poll_alerts() == ["edited"]
    (payload,) = webhook.accepted_payloads
    assert (payload["p_rumour"], payload["n_posts_now"], payload["p_rumour_now"]) == (0.9, 4, None)
