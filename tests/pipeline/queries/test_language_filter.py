import pytest

from claimwatch.infra.clients.postgres import open_database
from claimwatch.pipeline.archives.thread_filter import Selection
from claimwatch.pipeline.feeds.trending import list_trending_claims
from claimwatch.pipeline.queries.review_queue import QueueQuery, read_queue
from claimwatch.schemas.items import Post
from tests.support.factories import make_thread, store_items

LANGUAGES = ["en", "EN-gb", "en_US", "enm", "pt", "pt-BR", None]


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ((), set(LANGUAGES)),
        (("En",), {"en", "EN-gb", "en_US"}),
        (("en-us", "PT_br"), {"en_US", "pt-BR"}),
        (("e", "gb", ".*", "(", "\\", "%", "日本語"), set()),
    ],
)
def test_the_queue_watch_and_score_select_the_same_languages(deployment, codes, expected):
    records = [post for lang in LANGUAGES for post in make_thread(f"claim-{lang}", 2, lang=lang)]
    store_items(deployment, records, p_rumour=0.9)
    with open_database(deployment.settings) as connection:
        queue_rows = read_queue(connection, QueueQuery(lang=", ".join(codes))).rows
        trending_claims = list_trending_claims(connection, "custom", 10, after_version=0, languages=codes)
    assert {row.lang for row in queue_rows} == expected
    assert {claim.claim_id for claim in trending_claims} == {f"claim-{lang}" for lang in expected}
    assert {lang for lang in LANGUAGES if Selection(lang=codes).matches_claim(Post("c", "", lang=lang))} == expected
