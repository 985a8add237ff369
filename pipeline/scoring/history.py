"""Reads and writes the verdict history. No other module inserts into it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import astuple

from claimwatch.infra.clients.postgres import (
    TEXT_ARRAY_SQL,
    Connection,
    copy_rows,
    format_lateral_lookup_sql,
    format_timestamp_sql,
    to_json,
)
from claimwatch.infra.clients.postgres_locks import lock_retention
from claimwatch.pipeline.scoring.verdicts import ScoringJob
from claimwatch.pipeline.storage.verdict_sql import format_readable_sql
from claimwatch.schemas.messages import Verdict
from claimwatch.schemas.tables import core as tables

_CLAIM_HISTORY_SQL = "from verdict_history where (claim_id, source, model) = (r->>0, %s, %s)"
_VERDICT_COLUMNS_SQL = ", ".join(
    format_readable_sql("found") if name == "readable" else name for name in Verdict.__struct_fields__
)
_UPSERT_SCORES_SQL = f"""
    insert into scores
    select source, claim_id, %s, (r->>1)::int8, {format_timestamp_sql("(r->>2)::int8")}
    from {format_lateral_lookup_sql("select * from claims where (claim_id, source) = (r->>0, %s)")}
    on conflict (claim_id, source, model) do update
    set version = excluded.version, window_start = excluded.window_start where scores.version < excluded.version
    returning claim_id
"""
_SUPERSEDED_ROWS_SQL = f"""
    select ctid {_CLAIM_HISTORY_SQL} and window_start > coalesce({format_timestamp_sql("(r->>1)::int8")}, '-infinity')
"""
_DELETE_SUPERSEDED_ROWS_SQL = f"""
    delete from verdict_history
    where ctid = any(array(select found.ctid from {format_lateral_lookup_sql(_SUPERSEDED_ROWS_SQL)}))
"""


class ClaimStatus(NamedTuple):
    n_posts: int
    deleted: bool
    scored_version: int
    """The latest version of the claim that the model has scored, or 0."""


def get_claim_statuses(
    connection: Connection, source: str, model: str, claim_ids: Iterable[str]
) -> dict[str, ClaimStatus]:
    """Return the status under `model` of each of `claim_ids` that is stored."""
    query = f"""
        select c.claim_id, c.n_posts, c.deleted, coalesce(s.version, 0)
        from claims c left join scores s on (s.claim_id, s.source, s.model) = (c.claim_id, c.source, %s)
        where c.source = %s and c.claim_id = any({TEXT_ARRAY_SQL})
    """
    rows = connection.execute(query, (model, source, to_json(list(claim_ids))), binary=True)
    return {claim_id: ClaimStatus(*fields) for claim_id, *fields in rows.fetchall()}


def write_verdicts(
    connection: Connection, source: str, model: str, jobs: Sequence[ScoringJob], verdicts: Sequence[Sequence[Verdict]]
) -> list[Verdict]:
    """Replace the rows of `jobs[i]` from its `first_row` on with `verdicts[i]`, and return the rows written.

    Writes are fenced by version: a claim that is already scored at the job's version or later is skipped, so a stale
    worker cannot overwrite newer rows.
    """
    lock_retention(connection, shared=True)  # No row may be written for a claim that retention is deleting.
    score_rows = sorted((job.claim_id, job.version, _get_window_start(job, -1)) for job in jobs)
    cursor = connection.execute(_UPSERT_SCORES_SQL, (model, to_json(score_rows), source))
    accepted_claim_ids = {claim_id for (claim_id,) in cursor.fetchall()}

    # Delete everything after the last unchanged row: in a large thread, the previous latest row may be downsampled.
    last_unchanged_windows = [
        (job.claim_id, _get_window_start(job, job.first_row - 1) if job.first_row else None)
        for job in jobs
        if job.claim_id in accepted_claim_ids
    ]
    connection.execute(_DELETE_SUPERSEDED_ROWS_SQL, (to_json(last_unchanged_windows), source, model))
    written = [row for job_rows in verdicts if job_rows[0].claim_id in accepted_claim_ids for row in job_rows]
    copy_rows(connection, tables.verdict_history, map(astuple, written), time_type="timestamptz")
    return written


def read_verdicts_since(connection: Connection, source: str, model: str, min_versions: dict[str, int]) -> list[Verdict]:
    """Return the rows of each claim id in `min_versions` that were written at that version or later."""
    claim_rows = format_lateral_lookup_sql(f"select * {_CLAIM_HISTORY_SQL} and version >= (r->>1)::int8")
    query = f"select {_VERDICT_COLUMNS_SQL} from {claim_rows} order by claim_id, window_start"
    connection.execute("set local timezone = 'UTC'")
    return [Verdict(*row) for row in connection.execute(query, (to_json(list(min_versions.items())), source, model))]


def _get_window_start(job: ScoringJob, row_index: int) -> int:
    return job.tree.as_of[row_index] // job.tree.window * job.tree.window
