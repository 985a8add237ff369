import threading

from hypothesis import given
from hypothesis import strategies as st

from claimwatch.pipeline.enrichment import stories
from claimwatch.pipeline.enrichment.clustering import cluster_texts
from claimwatch.pipeline.enrichment.stories import StoryClusterer
from tests.support.factories import HOUR_SECONDS, store_items
from tests.support.synthetic import format_time, make_post

DAM_TEXT = "The north dam has burst and the town is flooding"
MAYOR_TEXT = "The mayor resigned last night over a bribery scandal"


def cluster_stories(deployment, clusterer):
    """Cluster the pending claims, and return each story's sorted claim ids."""
    clusterer.cluster_pending_claims(threading.Event())
    query = "select array_agg(claim_id order by claim_id) from claim_stories where story_id > 0 group by story_id"
    return sorted(claim_ids for (claim_ids,) in deployment.fetch_rows(query))


def test_paraphrases_are_clustered_and_short_or_unrelated_texts_are_not():
    texts = [
        DAM_TEXT,
        MAYOR_TEXT,
        "BREAKING @bob: north dam bursts, town flooded https://a.example/1",
        "lol",
        "lol",
        "",
        "",
        "北のダムが決壊して町が浸水しています",
        "速報：北のダムが決壊して町が浸水",
        "Mayor resigns in bribery scandal",
    ]
    assert cluster_texts(texts) == [0, 1, 0, 3, 4, 5, 6, 7, 7, 1]
    assert cluster_texts(["Coffee, cake, sunshine", "Coffee, exams, panic", "coffee cake sunshine!"]) == [0, 1, 0]


@given(st.lists(st.sampled_from([DAM_TEXT, MAYOR_TEXT, "", "the of and"]) | st.text(max_size=40), max_size=12))
def test_a_cluster_id_is_the_index_of_its_first_member(texts):
    cluster_ids = cluster_texts(texts)
    for index, cluster_id in enumerate(cluster_ids):
        assert cluster_id <= index
        assert cluster_ids[cluster_id] == cluster_id
    assert len({cluster_id for cluster_id, text in zip(cluster_ids, texts, strict=True) if text == DAM_TEXT}) <= 1


def test_stories_are_updated_by_new_claims_edits_and_deletes(deployment):
    clusterer = StoryClusterer(deployment.settings)
    store_items(deployment, [make_post("a", None, 0, DAM_TEXT), make_post("m", None, 5, MAYOR_TEXT)], score=False)
    store_items(deployment, [make_post("other-source", None, 0, DAM_TEXT)], "second", score=False)
    assert cluster_stories(deployment, clusterer) == []

    seconds_by_id = {"b": 60, "earlier": -60, "next-week": 168 * HOUR_SECONDS}
    claims = [make_post(claim_id, None, seconds, DAM_TEXT) for claim_id, seconds in seconds_by_id.items()]
    store_items(deployment, claims, score=False)
    assert cluster_stories(deployment, clusterer) == [["a", "b", "earlier"]]

    changes = [{"op": "delete", "id": "a"}, {"op": "edit", "id": "b", "text": MAYOR_TEXT, "seen_at": format_time(90)}]
    store_items(deployment, [*changes, make_post("c", None, 70, DAM_TEXT)], score=False)
    assert cluster_stories(deployment, clusterer) == [["b", "m"], ["c", "earlier"]]
    assert StoryClusterer(deployment.settings).cluster_pending_claims(threading.Event()) == 0


def test_a_story_is_not_split_at_batch_boundaries(deployment, monkeypatch):
    monkeypatch.setattr(stories, "_BATCH_SIZE", 7)
    monkeypatch.setattr(stories, "_BATCHES_PER_SCAN", 2)
    claims = [make_post(f"c{index:02}", None, index, [DAM_TEXT, MAYOR_TEXT][index % 2]) for index in range(30)]
    store_items(deployment, claims, score=False)
    assert list(map(len, cluster_stories(deployment, StoryClusterer(deployment.settings)))) == [15, 15]
