"""A replay of all of PHEME-9, compared with offline scoring."""

import os
import random

import pytest

from tests.support.synthetic import CURRENT_QUERY, HISTORY_QUERY, assert_same_rows, check_no_future, score_offline

RESCORED_ROW_COUNT = int(os.environ.get("PHEME_ROWS", 1000))
"""The number of history rows to score again from only their own posts. All are compared with `score --history`."""


@pytest.mark.timeout(1200)
def test_pheme_satisfies_invariants_1_to_3(deployment, shared, tmp_path):
    archive_path = shared / "data" / "pheme9.tar.xz"
    deployment.run_command("replay", archive_path)

    assert deployment.fetch_value("select count(*) from current_verdicts") == 6425
    assert deployment.fetch_value("select sum(n_posts) from current_verdicts") == 104_582
    assert deployment.fetch_rows("select count(*), count(claim_id) from posts") == [(104_582, 104_582)]
    counts = deployment.fetch_value("select counts from runs")
    assert (counts["stored"], counts["dead_letter"], sum(counts.values())) == (104_582, 0, 105_354)

    history = deployment.fetch_rows(HISTORY_QUERY)
    offline_history = score_offline(deployment, archive_path, "--history")
    assert_same_rows(history, offline_history)
    latest_by_claim = {row[0]: (row[0], *row[2:]) for row in offline_history}
    assert_same_rows(deployment.fetch_rows(CURRENT_QUERY), list(latest_by_claim.values()))
    check_no_future(deployment, tmp_path, random.Random(0).sample(history, min(RESCORED_ROW_COUNT, len(history))))
