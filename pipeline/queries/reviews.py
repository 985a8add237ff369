"""Analysts' labels. Reviews are append-only and never change a verdict; a claim's latest review is its current one."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from claimwatch.infra.clients.postgres import Connection
from claimwatch.infra.clients.postgres_locks import lock_source

Label = Literal["rumour", "non-rumour", "undetermined"]

MAX_NOTE_LENGTH = 4000
MAX_REVIEWER_LENGTH = 100
_COLUMNS_SQL = "reviewed_at, label, note, reviewer"


@dataclass
class Review:
    reviewed_at: datetime
    label: Label
    note: str | None
    reviewer: str | None


def list_reviews(connection: Connection, source: str, claim_id: str) -> list[Review]:
    """Return the claim's reviews, latest first."""
    query = f"select {_COLUMNS_SQL} from reviews where (claim_id, source) = (%s, %s) order by reviewed_at desc"
    return [Review(*row) for row in connection.execute(query, (claim_id, source))]


def add_review(
    connection: Connection, source: str, claim_id: str, label: Label, note: str, reviewer: str
) -> Review | None:
    """Insert a review and return it, or None if the claim does not exist.

    Takes the lock of `source`, so that retention cannot remove the claim concurrently.
    """
    query = f"""
        insert into reviews (source, claim_id, label, note, reviewer)
        select source, claim_id, %s, %s, %s from claims where (claim_id, source) = (%s, %s) returning {_COLUMNS_SQL}
    """
    parameters = (label, note.strip() or None, reviewer.strip() or None, claim_id, source)
    with connection.transaction():
        lock_source(connection, source)
        row = connection.execute(query, parameters).fetchone()
    return None if row is None else Review(*row)
