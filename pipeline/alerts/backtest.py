"""Evaluates a rule on the stored history: its alert volume, and its precision on a reviewed random sample."""

import math
from typing import NamedTuple

from claimwatch.infra.clients.postgres import Connection
from claimwatch.pipeline.alerts.rules import MATCHES_RULE_SQL, AlertRule
from claimwatch.pipeline.queries.sql_fragments import SELECTED_SOURCES_SQL
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR

THRESHOLDS = (0.6, 0.7, 0.8, 0.9, 0.95)
_Z_95 = 1.96

_HISTORY_SQL = f"verdict_history h join {SELECTED_SOURCES_SQL} using (source, model)"
_VOLUME_SQL = f"""
    with matches as (
        select threshold, min(as_of) as_of from {_HISTORY_SQL}, unnest(%(thresholds)s::float8[]) threshold
        where {MATCHES_RULE_SQL.replace("%(min_probability)s", "threshold")}
        group by threshold, source, claim_id
    ), days as (
        select threshold, count(*) alerts from matches group by threshold, date_trunc('day', as_of, 'UTC')
    )
    select threshold, coalesce(sum(alerts), 0)::int8, coalesce(max(alerts), 0)
    from unnest(%(thresholds)s::float8[]) threshold left join days using (threshold) group by 1 order by 1
"""
_ACTIVE_DAYS_SQL = f"""
    select least(count(*) / 24.0, extract(epoch from max(last) - min(first)) / 86400)::float8
    from (
        select min(as_of) first, max(as_of) last from {_HISTORY_SQL} group by date_bin('1 hour', as_of, 'epoch')
    ) active_hours
"""
_READ_SAMPLE_SQL = """
    select probability, min_posts, peak, label from alert_sample left join current_reviews using (source, claim_id)
"""
_DRAW_SAMPLE_SQL = f"""
    insert into alert_sample
    select source, claim_id, %(min_probability)s, %(min_posts)s, peak
    from (
        select source, claim_id, max(p_rumour) peak from {_HISTORY_SQL} where {MATCHES_RULE_SQL} group by 1, 2
    ) matches
    join claims using (source, claim_id) where not deleted
    order by md5(source || ' ' || claim_id) limit %(sample_size)s
"""


class AlertVolume(NamedTuple):
    """The fields are the columns of `alerts --dry-run`."""

    probability: float
    min_posts: int
    alerts: int
    per_day: float | None
    busiest_day: int


class PrecisionEstimate(NamedTuple):
    """The fields are the columns of `evaluate --alerts`."""

    probability: float
    min_posts: int
    sampled: int
    reviewed: int
    """The number of sampled claims that are reviewed as rumour or non-rumour."""
    rumours: int
    precision: float | None
    low: float | None
    high: float | None


def count_alert_volumes(connection: Connection, rule: AlertRule) -> tuple[float | None, list[AlertVolume]]:
    """Return the history's duration in days, excluding hours with no rows, and the alert volume per threshold.

    The thresholds are `THRESHOLDS` and `rule.min_probability`.
    """
    parameters = vars(rule) | {"thresholds": sorted({*THRESHOLDS, rule.min_probability})}
    ((active_days,),) = connection.execute(_ACTIVE_DAYS_SQL, parameters)
    return active_days, [
        AlertVolume(threshold, rule.min_posts, count, count / active_days if active_days else None, max_daily_count)
        for threshold, count, max_daily_count in connection.execute(_VOLUME_SQL, parameters)
    ]


def draw_sample(connection: Connection, rule: AlertRule, sample_size: int) -> int:
    """Replace the alert sample with at most `sample_size` claims that match `rule`, and return their number.

    Claims are selected by a hash of their id, so a later or larger sample retains most of the reviewed ones.
    """
    with connection.transaction():
        connection.execute("lock table alert_sample in exclusive mode; delete from alert_sample")
        return connection.execute(_DRAW_SAMPLE_SQL, vars(rule) | {"sample_size": sample_size}).rowcount


def estimate_precision(connection: Connection) -> list[PrecisionEstimate]:
    """Estimate the precision at the sample's threshold and at each higher one in `THRESHOLDS`.

    Reviews of claims outside the sample are ignored, since those claims were not selected at random.
    """
    sample = connection.execute(_READ_SAMPLE_SQL).fetchall()
    if not sample:
        raise ClaimwatchError("There is no sample of alerts. Draw one with `claimwatch alerts --dry-run`.")
    sample_threshold, min_posts = sample[0][:2]
    estimates = []
    for threshold in [sample_threshold, *(value for value in THRESHOLDS if value > sample_threshold)]:
        labels = [label for _, _, max_probability, label in sample if max_probability >= threshold]
        rumour_count = labels.count(RUMOUR)
        reviewed_count = rumour_count + labels.count(NON_RUMOUR)
        precision = rumour_count / reviewed_count if reviewed_count else None
        interval = compute_wilson_interval(rumour_count, reviewed_count) if reviewed_count else (None, None)
        estimates.append(
            PrecisionEstimate(threshold, min_posts, len(labels), reviewed_count, rumour_count, precision, *interval)
        )
    if not estimates[0].reviewed:
        raise ClaimwatchError("None of the sample is reviewed yet. Run `claimwatch serve`, and open Sample.")
    return estimates


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of the proportion `success_count / trial_count`."""
    denominator = trial_count + _Z_95**2
    centre = (success_count + _Z_95**2 / 2) / denominator
    variance = success_count * (trial_count - success_count) / trial_count
    half_width = _Z_95 * math.sqrt(variance + _Z_95**2 / 4) / denominator
    return max(0.0, centre - half_width), min(1.0, centre + half_width)
