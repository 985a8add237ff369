"""Enqueues an alert for each claim that matches a rule. `alerts` has one row per claim and rule, so none repeats."""

from dataclasses import dataclass

from claimwatch.agents.storage.sources import list_sources
from claimwatch.infra.clients.postgres import Connection, to_json
from claimwatch.infra.clients.postgres_locks import lock_retention

MATCHES_RULE_SQL = "h.p_rumour >= %(min_probability)s and h.n_posts >= %(min_posts)s and h.label <> 'undetermined'"
"""Whether the history row `h` matches. An undetermined row never does, and every unreadable row is undetermined."""


@dataclass(frozen=True)
class AlertRule:
    """The field names are also the names of SQL parameters."""

    name: str
    min_probability: float
    min_posts: int
    source: str | None = None
    include_replays: bool = False
    """Also match the claims of replayed archives, whenever they were stored."""


# A new rule starts at the live claims that changed in the last hour, so that it does not alert on days of backlog.
_CREATE_RULE_SQL = """
    insert into alert_rules
    select %(name)s, coalesce(
        (select min(version) - 1 from claims where live_at > now() - interval '1 hour'),
        (select max(version) from claims), 0
    ), '{}'
    where not exists (select from alert_rules where rule = %(name)s)
    on conflict do nothing
"""
_LOCK_RULE_SQL = "select since, checked from alert_rules where rule = %s for update"
_IS_UNCHECKED_SQL = "source = %(source)s and c.version > %(checkpoint)s and (c.live_at is not null) = %(is_live)s"
# An unscored claim with fewer than `min_posts` posts cannot match, so it does not delay the checkpoint.
_NEXT_CHECKPOINT_SQL = f"""
    select least(
        (select min(version) - 1 from unscored_claims c where {_IS_UNCHECKED_SQL} and n_posts >= %(min_posts)s),
        (select max(version) from claims where source = %(source)s and version > %(checkpoint)s)
    )
"""
_ENQUEUE_SQL = f"""
    insert into alerts (source, claim_id, rule, as_of, n_posts, p_rumour, model)
    select source, c.claim_id, %(name)s, first_match.*
    from claims c join sources using (source), lateral (
        select as_of, n_posts, p_rumour, model from verdict_history h
        where (h.claim_id, h.source, h.model) = (c.claim_id, c.source, sources.model)
            and h.version > %(start_version)s and {MATCHES_RULE_SQL}
        order by window_start limit 1
    ) first_match
    where {_IS_UNCHECKED_SQL} and c.n_posts >= %(min_posts)s and not c.deleted
        and not exists (select from alerts a where (a.claim_id, a.source, a.rule) = (c.claim_id, c.source, %(name)s))
    on conflict do nothing
"""


def enqueue_alerts(connection: Connection, rule: AlertRule) -> int:
    """Enqueue an alert for each claim that has matched `rule` since its last checkpoint. Returns the alert count.

    A checkpoint is the claim version up to which the rule has been evaluated. `alert_rules.checked` stores them as
    `{"live SOURCE" or "replayed SOURCE": {"MIN_PROBABILITY MIN_POSTS": version}}`.
    """
    alert_count = 0
    thresholds_key = f"{rule.min_probability} {rule.min_posts}"
    with connection.transaction():
        connection.execute(_CREATE_RULE_SQL, vars(rule))
        ((rule_start_version, checkpoints),) = connection.execute(_LOCK_RULE_SQL, (rule.name,))
        lock_retention(connection, shared=True)
        for source in list_sources(connection, rule.source):
            for is_live in (True, False) if rule.include_replays else (True,):
                start_version = rule_start_version if is_live else 0
                source_checkpoints = checkpoints.setdefault(f"{'live' if is_live else 'replayed'} {source}", {})
                # For live claims, new thresholds start at the latest checkpoint of the rule's other thresholds.
                initial_checkpoint = max(source_checkpoints.values(), default=0) if is_live else 0
                checkpoint = source_checkpoints.get(thresholds_key, initial_checkpoint)
                parameters = vars(rule) | {
                    "source": source,
                    "is_live": is_live,
                    "start_version": start_version,
                    "checkpoint": max(checkpoint, start_version),
                }
                # The checkpoint is read first, so that the insert sees every verdict that the checkpoint covers.
                ((next_checkpoint,),) = connection.execute(_NEXT_CHECKPOINT_SQL, parameters)
                alert_count += connection.execute(_ENQUEUE_SQL, parameters).rowcount
                source_checkpoints[thresholds_key] = checkpoint if next_checkpoint is None else next_checkpoint
        connection.execute("update alert_rules set checked = %s where rule = %s", (to_json(checkpoints), rule.name))
    return alert_count
