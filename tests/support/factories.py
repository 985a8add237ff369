"""A synthetic archive with known contents, and functions that store and score posts without Kafka."""

import functools
import time

from claimwatch.agents.parsers.custom import CustomParser
from claimwatch.agents.parsers.date_parser import DateParser
from claimwatch.agents.storage.postgres_posts import PostgresPostStore
from claimwatch.agents.storage.sources import add_source
from claimwatch.agents.threads.resolution import WriteSet
from claimwatch.agents.threads.tree import Tree
from claimwatch.infra.clients.postgres import open_database
from claimwatch.models.artifacts.bundle_files import read_bundle
from claimwatch.models.rumours.loading import load_model
from claimwatch.pipeline.scoring.history import write_verdicts
from claimwatch.pipeline.scoring.verdicts import ScoringJob, compute_verdicts
from claimwatch.pipeline.storage.model_registry import store_bundle
from claimwatch.schemas.messages import Verdict
from claimwatch.schemas.timestamps import SECOND, to_datetime
from tests.support.synthetic import format_time, make_post

INJECTION_TEXT = (
    '=1+1 <img src=x onerror="window.hacked=1"><script>window.hacked=1</script> <!channel> <@U1> &amp; *bold* '
    "\x1b[2J\x1b]0;title\x07\u202e\r\n]]></data>"
)
"""Control syntax of spreadsheets, HTML, Slack, terminals and XML."""
DELETED_TEXT = "zebra marmalade"
"""Occurs only in deleted posts, so no output may contain it."""
DUPLICATE_COUNT = 200
HOUR_SECONDS = 3600
STUB_MODEL_NAME = "stub"

_UNSCORED_CLAIMS_SQL = """
    select claim_id, c.version, coalesce(s.version, 0) from unscored_claims c
    left join (select * from scores where model = %s) s using (source, claim_id) where source = %s
"""


def iter_archive_records():
    """Yield the records of the archive.

    In the thread `1001`, one reply is edited and one deleted. The claim `deleted` is deleted, `dam-*` are
    `DUPLICATE_COUNT` near duplicates, and `late` is 3 hours after the others. `undated` is a dead letter.
    """
    metadata = {"author_id": "a-ann", "handle": "Ann", "url": "https://x.com/Ann/status/1001", "reply_count": 41}
    metadata |= {"label": "rumour", "links": ["https://www.news.example/bridge"]}
    yield make_post("1001", None, 0, "Police say the harbour bridge is closed after a blast", **metadata)
    yield make_post(
        "1002", "1001", 70, "@Ann is this true? Mail me at bob@mail.example", author_id="a-bob", handle="bob"
    )
    yield make_post("1003", "1002", 130, "No source, this is fake https://news.example/ann", handle="cy")
    yield make_post("1004", "1001", 200, f"My {DELETED_TEXT} was there", author_id="a-dee", handle="dee")
    yield make_post("1005", "1004", 260, "Stay safe everyone")
    yield make_post("1006", "absent", 320, "Not true, I just drove over it", root_id="1001")
    yield {"op": "edit", "id": "1005", "text": "Stay safe, all of you", "seen_at": format_time(400)}
    yield {"op": "delete", "id": "1004", "seen_at": format_time(500)}
    yield make_post("1007", "1001", 2.5 * HOUR_SECONDS, "Has anyone confirmed it?")

    metadata = {"handle": "<b>@evil</b>", "url": "javascript:window.hacked=1", "community": "<i>"}
    yield make_post("injection", None, 30, INJECTION_TEXT, **metadata)
    yield make_post("injection-1", "injection", 100, INJECTION_TEXT, handle="=cmd()")
    yield make_post("deleted", None, 40, f"The {DELETED_TEXT} factory is on fire, reports say", handle="dee")
    yield make_post("deleted-1", "deleted", 100, "Really?")
    yield {"op": "delete", "id": "deleted", "seen_at": format_time(300)}
    yield make_post("quote", None, 600, "Look at what people are claiming today", quoted_id="1001")
    for index in range(DUPLICATE_COUNT):
        text = f"URGENT: the north dam has burst, leave town now! @user{index}"
        yield make_post(f"dam-{index:03}", None, 700 + index, text)
    yield make_post("late", None, 3 * HOUR_SECONDS, "Made lentil soup for lunch and it was lovely")
    yield make_post("late-1", "late", 3 * HOUR_SECONDS + 61, "Recipe please")
    yield make_post("late-2", "late", 3 * HOUR_SECONDS + 62, "Yum")
    yield {"id": "undated", "parent_id": None, "text": "A claim needs a date"}
    yield make_post("orphan", "unknown", 50, "This reply has no claim")


def make_thread(claim_id, post_count, start_seconds=0, text=None, **claim_fields):
    """Return a claim and `post_count - 1` direct replies at one-minute intervals."""
    replies = [
        make_post(f"{claim_id}-{index}", claim_id, start_seconds + 60 * index, "Is this true?")
        for index in range(1, post_count)
    ]
    return [make_post(claim_id, None, start_seconds, text, **claim_fields), *replies]


def store_items(deployment, items, source="custom", *, live=False, score=True, p_rumour=None):
    """Store `items` (records or parsed items) and, if `score`, score every unscored claim, with the workers' code.

    The model is the bundle `fast`, unless `p_rumour` replaces it: a constant, or a function of the claim's id and post
    count, which returns None for an unreadable claim.
    """
    parser = CustomParser({}, DateParser(None, infer_format=False))
    items = [parser.parse_record(item) if isinstance(item, dict) else item for item in items]
    uses_bundle = score and p_rumour is None
    model_name = _load_fast_model().name if uses_bundle else STUB_MODEL_NAME
    with open_database(deployment.settings) as connection, connection.transaction():
        add_source(connection, deployment.settings, source)
        store = PostgresPostStore(connection, source)
        ((version,),) = connection.execute("select nextval('versions')")
        store.write_changes(WriteSet(store, items, version, time.time_ns() // 1000 if live else None))
        if uses_bundle:
            store_bundle(connection, read_bundle("fast"))
        connection.execute("update sources set model = %s where source = %s", (model_name, source))
        if score:
            jobs = list(_iter_scoring_jobs(connection, store, source, model_name))
            verdicts = [_predict_verdicts(job, store) if uses_bundle else _make_verdicts(job, p_rumour) for job in jobs]
            write_verdicts(connection, source, model_name, jobs, verdicts)


@functools.cache
def _load_fast_model():
    return load_model(read_bundle("fast"))


def _iter_scoring_jobs(connection, store, source, model_name):
    rows = connection.execute(_UNSCORED_CLAIMS_SQL, (model_name, source))
    versions_by_claim = {claim_id: (version, scored_version) for claim_id, version, scored_version in rows}
    for claim_id, nodes in store.get_nodes(versions_by_claim).items():
        version, scored_version = versions_by_claim[claim_id]
        yield ScoringJob(source, version, Tree(claim_id, nodes.values()).compute_windows(60 * SECOND, scored_version))


def _predict_verdicts(job, store):
    model, post_ids = _load_fast_model(), job.tree.ids
    texts_by_id = store.get_texts(post_ids)
    texts = [texts_by_id[post_id] or "" for post_id in post_ids]
    vectors = model.encode_posts(texts, [index == 0 for index in range(len(texts))])
    return compute_verdicts(model, [job], [vectors])[0]


def _make_verdicts(job, p_rumour):
    source, claim_id = job.key
    verdicts = []
    for as_of, post_count in list(zip(job.tree.as_of, job.tree.sizes, strict=True))[job.first_row :]:
        probability = p_rumour(claim_id, post_count) if callable(p_rumour) else p_rumour
        is_readable = probability is not None
        probability = probability if is_readable else 0.5
        label = "rumour" if probability > 0.5 else "non-rumour" if probability < 0.5 else "undetermined"
        prediction = (post_count, label, probability, STUB_MODEL_NAME, None, None, None, None)
        window_start = to_datetime(as_of - as_of % job.tree.window)
        verdicts.append(
            Verdict(source, claim_id, to_datetime(as_of), *prediction, window_start, job.version, is_readable)
        )
    return verdicts
