"""`claimwatch evaluate`, on synthetic archives and on the public data sets."""

import csv
import json
from collections import defaultdict
from pathlib import Path

import pytest

from claimwatch.models.evaluation import cross_validation
from claimwatch.models.training.corpus import get_event
from claimwatch.models.training.trainer import Trainer

SHARED_DIRECTORY = Path(__file__).parents[4] / "shared"
requires_shared_data = pytest.mark.skipif(not SHARED_DIRECTORY.is_dir(), reason="the data sets in ../shared are absent")


@pytest.fixture
def evaluator(cli, tmp_path):
    """Runs `evaluate`, and returns the rows of each table by name."""

    def run_evaluate(*arguments):
        tables = defaultdict(list)
        for line in cli("evaluate", *arguments, "--out", tmp_path, "--format", "json").stdout.splitlines():
            tables[(row := json.loads(line)).pop("table")].append(row)
        return tables

    return run_evaluate


def test_each_event_is_held_out_once(evaluator, small_recipe, archive_factory, tmp_path, monkeypatch):
    training_events = []

    def create_recording_trainer(threads, *arguments, stance_threads):
        training_events.append(frozenset(get_event(thread) for thread in [*threads, *stance_threads]))
        return Trainer(threads, *arguments, stance_threads=stance_threads)

    monkeypatch.setattr(cross_validation, "Trainer", create_recording_trainer)
    tables = evaluator(archive_factory(), *small_recipe, "--set", "epochs=1", "--set", "graph_words=[0]")
    assert len(set(training_events)) == 4 and all(len(events) == 3 for events in training_events)
    assert tables["run"] == [{"protocol": "one event left out, 4 splits", "claims": 80, "trained_on": 0}]
    assert [row["claims"] for row in tables["events"]] == [20, 20, 20, 20, 80]
    assert [row["model"] for row in tables["scores"]] == ["SAMGAT", "the claim alone"]
    assert tables["scores"][0]["macro_f1"] > 0.8
    assert [path.name for path in tmp_path.iterdir()] == ["curves.png"]


def test_only_models_and_prefixes_with_replies_detect_a_label_in_the_replies(
    evaluator, small_recipe, archive_factory, monkeypatch
):
    monkeypatch.setattr(cross_validation, "RANDOM_FOLDS", 2)
    options = ["--baselines", "--ablations", "--set", "graph_words=[32]", "--set", "learning_rate=0.02"]
    tables = evaluator(archive_factory(signal="replies", has_events=False), *small_recipe, *options)
    accuracy = {row["model"]: row["accuracy"] for row in tables["scores"]}
    assert len(accuracy) == 14 and "without the relation loss (20)" in accuracy
    assert accuracy["TF-IDF on the claim"] < 0.7 and accuracy["the claim alone"] < 0.7
    for name in ("SAMGAT", "logistic regression, claim and mean reply", "plain GAT in SAMGAT's place"):
        assert accuracy[name] > 0.75, name
    by_replies = {row["replies"]: row["accuracy"] for row in tables["by_replies"]}
    by_minutes = {row["minutes"]: row["accuracy"] for row in tables["by_minutes"]}
    assert by_replies[0] < 0.7 and by_replies[5] == accuracy["SAMGAT"]
    assert [by_minutes[5], by_minutes[15], by_minutes[30]] == [by_replies[0], by_replies[1], by_replies[5]]


def test_overlap_with_the_training_data_is_reported(cli, evaluator, trained_bundle, archive_factory, tmp_path):
    assert evaluator(archive_factory(100), "--model", trained_bundle)["run"][0]["trained_on"] == 80
    tables = evaluator(archive_factory(seed=1), "--model", trained_bundle, "--event", "fire")
    assert tables["run"][0]["claims"] == 20 and tables["run"][0]["trained_on"] == 0
    result = cli("evaluate", archive_factory(), "--model", trained_bundle, "--out", tmp_path, "--format", "csv")
    assert "80 of these 80 claims were trained on" in result.stderr
    (row,) = (row for row in csv.DictReader(result.stdout.splitlines()) if row["table"] == "scores")
    assert float(row["accuracy"]) > 0.95


def test_other_labels_are_mapped_to_rumour_or_non_rumour(cli, evaluator, trained_bundle, archive_factory):
    arguments = [archive_factory(label_names={"rumour": "gossip", "non-rumour": "chat"}), "--model", trained_bundle]
    assert "name with --rumour" in cli("evaluate", *arguments, status=1).stderr
    assert evaluator(*arguments, "--rumour", "gossip")["scores"][0]["accuracy"] > 0.95
    assert evaluator(*arguments, "--rumour", "chat")["scores"][0]["accuracy"] < 0.05


@pytest.mark.parametrize(
    ("archive_options", "options", "message"),
    [
        ({"has_events": False}, ["--split", "events"], "needs three events or more"),
        ({}, ["--split", "dev"], "needs RumourEval's dev set"),
        ({}, ["--event", "flod"], "The events are: fire, flood, storm, strike"),
        ({"claim_count": 10, "has_events": False}, [], "In the training set of split 1: Too few examples"),
    ],
)
def test_impossible_split_is_rejected_with_the_cause(cli, archive_factory, tmp_path, archive_options, options, message):
    assert message in cli("evaluate", archive_factory(**archive_options), "--out", tmp_path, *options, status=1).stderr


@requires_shared_data
def test_fast_labels_at_most_2_percent_of_everyday_posts_as_rumours(evaluator):
    *_, total = evaluator(SHARED_DIRECTORY / "feeds", "--model", "pheme-fast", "--everyday")["everyday"]
    assert total["posts"] > 1000 and total["rumour"] <= 0.02


@requires_shared_data
def test_stances_are_evaluated_on_the_dev_set_only(evaluator):
    *_, macro = evaluator(SHARED_DIRECTORY / "data" / "rumoureval2019-train.tar.xz", "--model", "fast")["stances"]
    assert 1400 < macro["replies"] < 1500 and macro["f1"] > 0.42
