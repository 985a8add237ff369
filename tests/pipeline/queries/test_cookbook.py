"""Runs the code blocks of docs/cookbook.md on a history for which their results are known."""

import json
import re
import runpy
import threading
from pathlib import Path

import pandas as pd
import pytest

from claimwatch.pipeline.enrichment.stories import StoryClusterer
from tests.support.factories import HOUR_SECONDS, make_thread, store_items
from tests.support.synthetic import make_post

COOKBOOK = (Path(__file__).parents[3] / "docs" / "cookbook.md").read_text()
QUERIES = re.findall(r"```sql\n(.*?)```", COOKBOOK, re.DOTALL)
EXPECTED_ROWS = [
    [{"claim_id": "bridge", "new_replies": 1}],
    [{"claim_id": "bridge", "label_then": "rumour", "p_then": 0.8, "p_rumour": 0.9}],
    [{"n_posts": size} for size in range(1, 8)],
    [{"claim_id": "bridge", "previous_label": "non-rumour", "label": "rumour", "text": "Is this true?"}],
    [{"source": "demo", "rumours": 1, "median_minutes": 3, "median_posts": 4}],
    [{"claim_id": "bridge", "doubting": 0.5}],
    [{"claims": 2, "posts": 8, "first_text": "The harbour bridge is closed to traffic"}],
    [{"topic": "roads", "today": 2, "yesterday": 1, "rise": 1}],
    [{"site": "news.example", "claims": 1}],
    [{"claim_id": "old", "reviewed_as": "rumour", "model_says": "non-rumour"}],
]


@pytest.fixture
def populated(deployment):
    text = "The harbour bridge is closed to traffic"
    records = [
        *make_thread("bridge", 6, text=text, links="https://www.News.example/a?b"),
        make_post("last", "bridge", 2 * HOUR_SECONDS),
        *make_thread("copy", 1, 30, text),
        *make_thread("old", 2, -30 * HOUR_SECONDS),
    ]
    store_items(deployment, records, "demo", p_rumour=lambda _, size: 0.2 if size < 4 else 0.8 if size < 7 else 0.9)
    StoryClusterer(deployment.settings).cluster_pending_claims(threading.Event())
    deployment.fetch_rows("update verdict_history set n_deny = 1, n_query = 2")
    deployment.fetch_rows("insert into claim_topics select source, claim_id, 'roads', 1, null, 'm' from claims")
    for claim_id, label in (("bridge", "non-rumour"), ("bridge", "rumour"), ("old", "rumour")):
        deployment.fetch_rows("insert into reviews (source, claim_id, label) values ('demo', %s, %s)", claim_id, label)
    return deployment


@pytest.mark.parametrize(("query", "expected"), list(zip(QUERIES, EXPECTED_ROWS, strict=True)), ids=range(1, 11))
def test_each_query_returns_the_expected_rows(populated, run_cli, query, expected):
    rows = map(json.loads, run_cli(populated, "sql", query, "--format", "json").stdout.splitlines())
    assert [{column: row[column] for column in expected[0]} for row in rows] == expected


def test_the_pandas_example_reads_the_export_and_the_database(populated, run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (command,) = re.findall(r"```sh\nclaimwatch (.*?)\n```", COOKBOOK)
    run_cli(populated, *command.split())
    Path("example.py").write_text(re.findall(r"```python\n(.*?)```", COOKBOOK, re.DOTALL)[0])
    history = runpy.run_path("example.py")["history"]
    assert history.nlargest(1, "moved")[["claim_id", "minutes"]].values.tolist() == [["bridge", 120]]
    sqlalchemy_url = populated.settings.database.replace("postgresql:", "postgresql+psycopg:")
    assert len(pd.read_sql(QUERIES[2], sqlalchemy_url)) == 7
