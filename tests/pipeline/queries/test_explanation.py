import numpy as np
import pytest

from claimwatch.models.nn.prediction_types import Predictions, ThreadPrefixes
from claimwatch.pipeline.queries.explanation import Explainer
from claimwatch.pipeline.queries.leave_one_out import compute_reply_effects, remove_replies
from claimwatch.schemas.labels import STANCES
from tests.support.factories import store_items
from tests.support.synthetic import REPLIES, make_post


class AdditiveModel:
    """A stub whose `p_rumour` is the sum of the thread's vectors. `node_count` totals the nodes that it has scored."""

    node_count = 0

    def predict_prefixes(self, threads):
        self.node_count += sum(len(thread.parents) for thread in threads)
        p_rumour = np.array([thread.vectors.sum(dtype=float) for thread in threads])
        return Predictions(p_rumour, [], None, np.ones(len(threads), bool))


def test_the_children_of_a_removed_reply_are_attached_to_the_claim():
    thread = ThreadPrefixes(np.arange(5, dtype=np.float32)[:, None], np.array([-1, 0, 1, 4, 2]), [5])
    reduced = remove_replies(thread, [1])
    assert (reduced.vectors.ravel().tolist(), reduced.parents.tolist()) == ([0, 2, 3, 4], [-1, 0, 3, 1])
    assert remove_replies(thread, [4]).parents.tolist() == [-1, 0, 1, 0]


def test_the_largest_effects_in_a_large_thread_are_found_in_linear_time():
    post_count = 5000
    expected_effects = {7: 0.25, 2500: -0.125, 4999: 0.5}
    vectors = np.zeros((post_count, 1), np.float32)
    vectors[list(expected_effects), 0] = list(expected_effects.values())
    parents = np.arange(post_count) // 2
    parents[0] = -1
    model = AdditiveModel()
    p_rumour, effects = compute_reply_effects(model, ThreadPrefixes(vectors, parents, [post_count]))
    assert p_rumour == 0.625
    assert {index: effect for index, effect in effects.items() if effect} == expected_effects
    assert model.node_count < 50 * post_count


def iter_thread_records(claim_id, omitted_index=None):
    yield make_post(claim_id, None, 0, "Police say the harbour bridge is closed after a blast")
    for index, text in enumerate(REPLIES[:7], 1):
        if index != omitted_index:
            parent_id = f"{claim_id}-{index // 2}" if index > 1 else claim_id
            yield make_post(f"{claim_id}-{index}", parent_id, 60 * index, text, root_id=claim_id)


def test_an_effect_equals_the_change_in_the_stored_verdict_without_that_reply(deployment):
    store_items(deployment, iter_thread_records("c"))
    explainer = Explainer(deployment.settings)
    explanation = explainer.explain_claim("custom", "c")
    history = [p_rumour for (p_rumour,) in deployment.fetch_rows("select p_rumour from verdict_history order by as_of")]
    assert (explanation.p_claim_alone, explanation.p_rumour) == pytest.approx((history[0], history[-1]), abs=1e-5)
    assert explainer.explain_claim("custom", "c", 3).p_rumour == pytest.approx(history[2], abs=1e-5)
    assert explanation.movers
    for attribution in explanation.movers:
        claim_id = f"without-{attribution.id}"
        store_items(deployment, iter_thread_records(claim_id, int(attribution.id.removeprefix("c-"))))
        p_rumour = deployment.fetch_value("select p_rumour from current_verdicts where claim_id = %s", claim_id)
        assert attribution.effect == pytest.approx(explanation.p_rumour - p_rumour, abs=1e-5)
    (stance_counts,) = deployment.fetch_rows(
        "select n_support, n_deny, n_query, n_comment from current_verdicts where claim_id = 'c'"
    )
    assert stance_counts == tuple(map(list(explanation.stances.values()).count, STANCES))
