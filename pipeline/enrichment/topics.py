"""The only writer of `claim_topics`. A claim's tags are a function of its text and the active topic model."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from claimwatch.agents.storage.postgres_posts import PostgresPostStore
from claimwatch.infra.clients.postgres import TEXT_ARRAY_SQL, Connection, Database, copy_rows, fetch_scalar, to_json
from claimwatch.infra.clients.postgres_locks import lock_retention
from claimwatch.models.artifacts.bundle_files import BundleFiles
from claimwatch.models.topics.tagger import Tag, Tagger
from claimwatch.pipeline.enrichment.topic_loader import (
    SHIPPED_TOPICS,
    SHIPPED_TOPICS_FILE,
    load_tagger,
    read_sentences,
    read_topic_bundle,
)
from claimwatch.pipeline.storage.model_registry import read_stored_bundle, store_bundle
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.tables.enrichment import claim_topics

_RETAG_BATCH_SIZE = 5000
_ACTIVE_MODEL_QUERY = "select topic_model from active_topics"
_CLAIM_PAGE_QUERY = """
    select claim_id, source, (select text from posts p where (p.id, p.source) = (c.claim_id, c.source))
    from claims c where (claim_id, source) > (%s, %s) order by claim_id, source limit %s
"""
_TOPIC_COUNTS_QUERY = """
    select topic, count(*), count(*) filter (where seen_at > newest - interval '24 hours'),
        count(*) filter (where seen_at <= newest - interval '24 hours' and seen_at > newest - interval '48 hours')
    from claim_topics join claims using (source, claim_id)
    join (select source, least(max(seen_at), now()) as newest from claims group by 1) ends using (source)
    where source = coalesce(%s, source) group by 1
"""


class TaggedClaims(NamedTuple):
    model_name: str
    texts: Mapping[str, str]
    """By claim id: the text that was tagged."""
    tags: dict[str, list[Tag]]
    """By claim id, for the claims with at least one tag."""


class TopicCount(NamedTuple):
    """A topic's number of claims. The field names are the output columns of `claimwatch topics`."""

    topic: str
    claims: int = 0
    last_day: int = 0
    """In the 24 hours up to each source's newest claim."""
    day_before: int = 0


def tag_claim_texts(tagger: Tagger, texts: Mapping[str, str]) -> TaggedClaims:
    tags_by_claim = zip(texts, tagger.tag_texts(list(texts.values())), strict=True)
    return TaggedClaims(tagger.name, texts, {claim_id: tags for claim_id, tags in tags_by_claim if tags})


@functools.cache
def _read_shipped_bundle() -> BundleFiles:
    return read_topic_bundle(SHIPPED_TOPICS)


def get_active_topic_bundle(connection: Connection) -> BundleFiles:
    """Return the bundle that `activate_topics` last stored, or else the shipped topics."""
    model_name = fetch_scalar(connection, _ACTIVE_MODEL_QUERY)
    return read_stored_bundle(connection, model_name) if model_name else _read_shipped_bundle()


def list_topic_names(connection: Connection) -> tuple[str, ...]:
    """Return the topics of the active model."""
    if fetch_scalar(connection, _ACTIVE_MODEL_QUERY):
        return load_tagger(get_active_topic_bundle(connection)).categories
    return tuple(read_sentences(SHIPPED_TOPICS_FILE))


def count_topic_claims(connection: Connection, source: str | None) -> list[TopicCount]:
    """Return the counts in `source`, or in all sources if it is None. The largest daily increase comes first."""
    counts = {topic: TopicCount(topic) for topic in list_topic_names(connection)}
    counts |= {row[0]: TopicCount(*row) for row in connection.execute(_TOPIC_COUNTS_QUERY, (source,))}
    return sorted(counts.values(), key=lambda count: (count.day_before - count.last_day, -count.claims))


def is_retagging_incomplete(connection: Connection) -> bool:
    """Return whether `activate_topics` is running or was interrupted."""
    return bool(fetch_scalar(connection, "select not complete from active_topics"))


class StreamTagger:
    """Tags claims in a scorer. A change of the active model takes effect with the next batch."""

    def __init__(self, database: Database) -> None:
        with database.transaction() as connection:
            bundle = get_active_topic_bundle(connection)
        self._tagger = load_tagger(bundle)

    def tag_claims(self, texts: Mapping[str, str]) -> TaggedClaims:
        """Tag `texts`, keyed by claim id, with "" for a deleted claim. Call it outside any transaction."""
        return tag_claim_texts(self._tagger, texts)

    def write_tags(self, connection: Connection, source: str, tagged_claims: TaggedClaims) -> None:
        """Store the result of `tag_claims`, tagging again if the active model has changed.

        The transaction must hold the shared retention lock, which writing the verdict history takes. It keeps the
        active model from changing until the commit.
        """
        if tagged_claims.texts:
            if _is_superseded(connection, tagged_claims.model_name):
                self._tagger = load_tagger(get_active_topic_bundle(connection))
                tagged_claims = self.tag_claims(tagged_claims.texts)
            _replace_tags(connection, source, tagged_claims)


def _is_superseded(connection: Connection, model_name: str) -> bool:
    return fetch_scalar(connection, _ACTIVE_MODEL_QUERY) not in (None, model_name)


def _replace_tags(connection: Connection, source: str, tagged_claims: TaggedClaims) -> None:
    """Replace the claims' rows. A claim whose text has changed is skipped: the scorer of the new text writes it."""
    model_name, tagged_texts, tags = tagged_claims
    from_clause = f"from claim_topics where source = %s and claim_id = any({TEXT_ARRAY_SQL})"
    stored_rows = connection.execute(f"select claim_id {from_clause}", (source, to_json(list(tagged_texts))))
    affected_ids = {*tags, *(claim_id for (claim_id,) in stored_rows)}
    stored_texts = PostgresPostStore(connection, source).get_texts(affected_ids)
    if current_ids := [claim_id for claim_id, text in stored_texts.items() if (text or "") == tagged_texts[claim_id]]:
        connection.execute(f"delete {from_clause}", (source, to_json(current_ids)))
        rows = ((source, claim_id, *tag, model_name) for claim_id in current_ids for tag in tags.get(claim_id, ()))
        copy_rows(connection, claim_topics, rows)


def activate_topics(database: Database, bundle: BundleFiles, tagger: Tagger, on_progress: Callable[[int], None]) -> int:
    """Make `bundle` the active model, tag every stored claim with its `tagger`, and return the claim count.

    Safe while scorers run. Until it returns, `active_topics.complete` is false and some claims have the previous
    model's tags. `on_progress` receives the running claim count.
    """
    with database.transaction() as connection:
        store_bundle(connection, bundle)
        lock_retention(connection, shared=False)
        connection.execute("delete from active_topics")
        connection.execute("insert into active_topics values (%s, false)", (bundle.name,))

    claim_count, last_key = 0, ("", "")
    while True:
        with database.transaction() as connection:
            rows = connection.execute(_CLAIM_PAGE_QUERY, (*last_key, _RETAG_BATCH_SIZE), binary=True).fetchall()
        texts_by_source: dict[str, dict[str, str]] = {}
        for claim_id, source, text in rows:
            texts_by_source.setdefault(source, {})[claim_id] = text or ""
        tagged_by_source = {source: tag_claim_texts(tagger, texts) for source, texts in texts_by_source.items()}
        with database.transaction() as connection:
            lock_retention(connection, shared=False)
            if _is_superseded(connection, bundle.name):
                raise ClaimwatchError(f"Another `claimwatch topics use` has started, and has replaced {bundle.name}.")
            for source, tagged_claims in tagged_by_source.items():
                _replace_tags(connection, source, tagged_claims)
            if not rows:
                connection.execute("update active_topics set complete = true")
                return claim_count
        claim_count, last_key = claim_count + len(rows), rows[-1][:2]
        on_progress(claim_count)
