"""The summary of a read archive: the outcome of each record, and how complete the threads are."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TextIO

from claimwatch.pipeline.console.output import escape_for_terminal, log_progress
from claimwatch.schemas.items import DeadLetter
from claimwatch.schemas.messages import OUTCOMES, Outcome

type SourceQuery = Callable[[str], Iterable[Any]]
"""Runs SQL that is valid in both Postgres and SQLite over `posts` and `aliases`, with `:source` bound to one source."""

MAX_REPORTED_DEAD_LETTERS = 5
_OUTCOME_NOUNS = {outcome: (outcome, f"{outcome}s") for outcome in ("duplicate", "edit", "delete", "repost")}
_OUTCOME_NOUNS |= {"not_a_post": ("not a post", "not posts"), "dead_letter": ("dead letter", "dead letters")}
_IS_MISSING_SQL = """
    not exists (select 1 from posts p where p.id = referenced.id and p.source = :source and p.placed)
    and not exists (select 1 from aliases a where a.alias = referenced.id and a.source = :source)
"""
_FROM_ORPHANS_SQL = (
    "from posts where source = :source and claim_id is null and coalesce(root_id, parent_id) is not null"
)


@dataclass
class ThreadCounts:
    """The thread statistics of one source."""

    source: str
    claim_count: int
    unanswered_count: int
    """Claims without replies."""
    rootless_count: int
    """Threads whose root is missing."""
    orphan_count: int
    """Replies that are not connected to a claim."""

    @classmethod
    def from_query(cls, source: str, claim_count: int, unanswered_count: int, query: SourceQuery) -> Self:
        ((orphan_count,),) = query(f"select count(*) {_FROM_ORPHANS_SQL}")
        anchors_sql = f"select distinct coalesce(root_id, parent_id) as id {_FROM_ORPHANS_SQL}"
        ((rootless_count,),) = query(f"select count(*) from ({anchors_sql}) referenced where {_IS_MISSING_SQL}")
        return cls(source, claim_count, unanswered_count, rootless_count, orphan_count)


@dataclass
class IngestSummary:
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    thread_counts: list[ThreadCounts] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    """The first `MAX_REPORTED_DEAD_LETTERS`. `outcomes["dead_letter"]` is the total."""
    ignored_files: Sequence[str] = ()

    def log_report(self) -> None:
        for line in self._iter_report_lines():
            log_progress(line)

    def _iter_report_lines(self) -> Iterator[str]:
        outcome_counts = (
            _format_count(self.outcomes[outcome], *_OUTCOME_NOUNS.get(outcome, (outcome, outcome)))
            for outcome in OUTCOMES
            if self.outcomes[outcome] or outcome == "stored"
        )
        yield f"Read {_format_count(self.outcomes.total(), 'item', 'items')}: {', '.join(outcome_counts)}."
        for dead_letter in self.dead_letters[:MAX_REPORTED_DEAD_LETTERS]:
            yield f"  Dead letter: {dead_letter.location}: {dead_letter.reason}"
        if self.ignored_files:
            yield f"Ignored {len(self.ignored_files):,} file(s) in no known format, such as {self.ignored_files[0]}."
        for counts in self.thread_counts:
            claims = _format_count(counts.claim_count, "claim", "claims")
            rootless = _format_count(counts.rootless_count, "thread lacks its", "threads lack their")
            orphans = _format_count(counts.orphan_count, "reply waits", "replies wait")
            yield (
                f"Source {counts.source}: {claims}, {counts.unanswered_count:,} of them with no replies; "
                f"{rootless} root, and {orphans} for a claim."
            )
        if any(counts.rootless_count for counts in self.thread_counts):
            yield "--missing FILE lists the ids to fetch."


def _format_count(count: int, singular: str, plural: str) -> str:
    return f"{count:,} {singular if count == 1 else plural}"


def write_missing_ids(query: SourceQuery, stream: TextIO) -> None:
    """Write each id that a source's replies reference as root or parent and that none of its posts has."""
    references_sql = " union ".join(
        f"select {column} as id from posts where source = :source" for column in ("root_id", "parent_id")
    )
    rows = query(f"select id from ({references_sql}) referenced where id is not null and {_IS_MISSING_SQL} order by id")
    stream.writelines(f"{escape_for_terminal(post_id)}\n" for (post_id,) in rows)
